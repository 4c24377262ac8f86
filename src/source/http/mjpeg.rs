//! Finds the pictures in an MJPEG stream by their JPEG markers (ITU-T T.81, annex B).
//!
//! Cameras get multipart's boundaries and lengths wrong in many ways, so those are never read.

use std::io::{self, BufRead, Read};
use std::sync::Arc;
use std::time::Instant;

use gstreamer as gst;

use super::{closed, not_a_stream};
use crate::geometry::Size;
use crate::media::rtp::CLOCK_RATE;
use crate::source::disconnect::DisconnectReason;
use crate::source::encoded::Loss;
use crate::source::output::SourceOutput;
use crate::source::writer::{FrameWriter, MAX_FRAME_BYTES};

pub(super) const ONE_PICTURE: &str = "a single picture";

const MARKER: u8 = 0xff;
const START_OF_IMAGE: u8 = 0xd8;
const END_OF_IMAGE: u8 = 0xd9;
/// The most that may come before the first picture.
const MAX_PREAMBLE_BYTES: u64 = 16 << 10;

pub(super) fn receive(
    mut body: impl BufRead,
    is_multipart: bool,
    output: &Arc<SourceOutput>,
) -> Result<(), DisconnectReason> {
    let mut preamble = body.by_ref().take(MAX_PREAMBLE_BYTES);
    match find_start(&mut preamble) {
        Err(_) if preamble.limit() == 0 => {
            return Err(not_a_stream("parts that are not JPEG pictures"));
        }
        found => found.map_err(closed)?,
    }
    let (mut writer, started) = (FrameWriter::new(output.clone()), Instant::now());
    let mut known_size = None;
    for count in 1_u64.. {
        let mut input = body.by_ref().take(MAX_FRAME_BYTES as u64);
        if let (bytes, Some(size)) = read_picture(&mut input).map_err(closed)? {
            let now = Instant::now();
            output.note_packet(now);
            if known_size.replace(size) != Some(size) {
                writer.set_caps(caps(size));
            }
            // The stream has no timestamps.
            let ticks = ((now - started).as_secs_f64() * CLOCK_RATE) as u64 as u32;
            writer.write(gst::Buffer::from_slice(bytes), ticks, Some(0), Loss::None);
        }
        match find_start(&mut body) {
            Err(_) if count == 1 && !is_multipart => return Err(not_a_stream(ONE_PICTURE)),
            found => found.map_err(closed)?,
        }
    }
    Ok(())
}

fn caps(size: Size) -> gst::Caps {
    gst::Caps::builder("image/jpeg")
        .field("parsed", true)
        .field("framerate", gst::Fraction::new(0, 1))
        .field("width", size.width.cast_signed())
        .field("height", size.height.cast_signed())
        .build()
}

fn read_byte(input: &mut impl Read) -> io::Result<u8> {
    let mut byte = [0];
    input.read_exact(&mut byte).map(|()| byte[0])
}

/// The code of the marker whose first byte has just been read. More such bytes may pad it.
fn read_code(input: &mut impl Read) -> io::Result<u8> {
    loop {
        match read_byte(input)? {
            MARKER => {}
            code => return Ok(code),
        }
    }
}

fn find_start(input: &mut impl BufRead) -> io::Result<()> {
    loop {
        input.skip_until(MARKER)?;
        if read_code(input)? == START_OF_IMAGE {
            return Ok(());
        }
    }
}

/// Reads from just after a picture's start to its end. One that is cut short by the next is skipped.
fn read_picture(input: &mut impl BufRead) -> io::Result<(Vec<u8>, Option<Size>)> {
    let (mut bytes, mut size) = (vec![MARKER, START_OF_IMAGE], None);
    loop {
        input.read_until(MARKER, &mut bytes)?;
        let code = read_code(input)?;
        bytes.push(code);
        match code {
            END_OF_IMAGE => {
                bytes.shrink_to_fit();
                return Ok((bytes, size));
            }
            START_OF_IMAGE => {
                bytes.truncate(2);
                size = None;
            }
            // A stuffed byte, and the markers without a segment.
            0x00 | 0x01 | 0xd0..=0xd7 => {}
            _ => {
                // A segment is read whole, since it may hold a thumbnail with markers of its own.
                let length = [read_byte(input)?, read_byte(input)?];
                bytes.extend(length);
                let start = bytes.len();
                bytes.resize(
                    start + usize::from(u16::from_be_bytes(length).saturating_sub(2)),
                    0,
                );
                input.read_exact(&mut bytes[start..])?;
                // The frame header of a baseline, extended or progressive picture.
                if let (0xc0..=0xc2, &[_, h1, h0, w1, w0, ..]) = (code, &bytes[start..]) {
                    let side = |high, low| u32::from(u16::from_be_bytes([high, low]));
                    size = Some(Size::new(side(w1, w0), side(h1, h0)));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_picture_is_read_past_its_thumbnail_and_a_truncated_one_is_skipped() {
        let picture = b"\xff\xd8\xff\xe1\x00\x06\xff\xd8\xff\xd9\xff\xc0\x00\x07\x08\x00\x02\x01\x00\xff\x00\xff\xd9";
        let stream = [&picture[..21], b"\r\n--part\r\n\r\n", picture].concat();
        let mut input = stream.as_slice();
        find_start(&mut input).unwrap();
        let expected = (picture.to_vec(), Some(Size::new(256, 2)));
        assert_eq!(read_picture(&mut input).unwrap(), expected);
    }
}
