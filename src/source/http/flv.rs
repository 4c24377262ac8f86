//! Takes H.264 or H.265 out of FLV (its specification's annex E, and Enhanced RTMP).

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Instant;

use super::closed;
use crate::source::disconnect::DisconnectReason;
use crate::source::nal::{NalCodec, NalStream};
use crate::source::output::SourceOutput;
use crate::source::writer::FrameWriter;

const VIDEO_TAG: u8 = 9;
const TICKS_PER_MILLISECOND: u32 = 90;

enum Content<'a> {
    /// A decoder configuration record (ISO/IEC 14496-15).
    Configuration(&'a [u8]),
    /// NAL units, and the milliseconds from the tag's time to their presentation.
    Frame(&'a [u8], i32),
    Other,
}

pub(super) fn receive(
    mut body: impl Read,
    output: &Arc<SourceOutput>,
) -> Result<(), DisconnectReason> {
    let mut header = [0; 9];
    body.read_exact(&mut header).map_err(closed)?;
    let mut writer = FrameWriter::new(output.clone());
    let (mut stream, mut length_bytes, mut tag) = (None::<NalStream>, 4, Vec::new());
    loop {
        let (kind, milliseconds) = read_tag(&mut body, &mut tag).map_err(closed)?;
        if kind != VIDEO_TAG || tag.is_empty() {
            continue;
        }
        output.note_packet(Instant::now());
        let (codec, content) = parse_video(&tag)
            .ok_or_else(|| DisconnectReason::no_usable_video("FLV with another codec"))?;
        stream.take_if(|stream| stream.assembler.codec() != codec);
        let stream = stream.get_or_insert_with(|| NalStream::new(codec, &[]));
        match content {
            Content::Configuration(record) => {
                let (bytes, sets) =
                    parse_configuration(codec, record).unwrap_or((length_bytes, Vec::new()));
                length_bytes = bytes;
                for set in sets {
                    stream.assembler.add_unit(set, 0);
                }
            }
            Content::Frame(mut units, delay) => {
                let ticks = milliseconds
                    .wrapping_add_signed(delay)
                    .wrapping_mul(TICKS_PER_MILLISECOND);
                while let Some(unit) = take_unit(&mut units, length_bytes) {
                    stream.assembler.add_unit(unit, ticks);
                }
                if !units.is_empty() {
                    stream.assembler.note_gap();
                }
                // A tag is nearly always a whole picture, like the packets up to an RTP marker.
                stream.assembler.note_marker();
                stream.write_finished(&mut writer)?;
            }
            Content::Other => {}
        }
    }
}

/// Reads a tag's data into `data`, and returns its type and its time in milliseconds.
fn read_tag(input: &mut impl Read, data: &mut Vec<u8>) -> io::Result<(u8, u32)> {
    // The size of the previous tag comes first.
    let mut header = [0; 15];
    input.read_exact(&mut header)?;
    let [_, _, _, _, kind, s2, s1, s0, t2, t1, t0, t3, ..] = header;
    data.resize(u32::from_be_bytes([0, s2, s1, s0]) as usize, 0);
    input.read_exact(data)?;
    Ok((kind, u32::from_be_bytes([t3, t2, t1, t0])))
}

/// `None` for another codec.
fn parse_video(tag: &[u8]) -> Option<(NalCodec, Content<'_>)> {
    let (&first, rest) = tag.split_first()?;
    let is_enhanced = first & 0x80 != 0;
    let (codec, packet_type, rest) = match (is_enhanced, first & 0x0f, rest) {
        (true, packet_type, [b'a', b'v', b'c', b'1', rest @ ..]) => {
            (NalCodec::H264, packet_type, rest)
        }
        (true, packet_type, [b'h', b'v', b'c', b'1', rest @ ..]) => {
            (NalCodec::H265, packet_type, rest)
        }
        (false, 7, [packet_type, rest @ ..]) => (NalCodec::H264, *packet_type, rest),
        // The number that most vendors gave H.265 before Enhanced RTMP.
        (false, 12, [packet_type, rest @ ..]) => (NalCodec::H265, *packet_type, rest),
        _ => return None,
    };
    let content = match (is_enhanced, packet_type, rest) {
        (true, 0, record) | (false, 0, [_, _, _, record @ ..]) => Content::Configuration(record),
        (_, 1, [d2, d1, d0, units @ ..]) => {
            Content::Frame(units, i32::from_be_bytes([*d2, *d1, *d0, 0]) >> 8)
        }
        (true, 3, units) => Content::Frame(units, 0),
        _ => Content::Other,
    };
    Some((codec, content))
}

/// The size of the length before each NAL unit of a frame, and the parameter sets.
fn parse_configuration(codec: NalCodec, record: &[u8]) -> Option<(usize, Vec<&[u8]>)> {
    let mut rest = record.get(if codec == NalCodec::H264 { 4 } else { 21 }..)?;
    let length_bytes = (take_number(&mut rest, 1)? & 3) + 1;
    let arrays = match codec {
        NalCodec::H264 => 2,
        NalCodec::H265 => take_number(&mut rest, 1)?,
    };
    let mut sets = Vec::new();
    for _ in 0..arrays {
        let count = match codec {
            NalCodec::H264 => take_number(&mut rest, 1)? & 0x1f,
            NalCodec::H265 => take_number(&mut rest, 3)? & 0xffff,
        };
        for _ in 0..count {
            sets.push(take_unit(&mut rest, 2)?);
        }
    }
    Some((length_bytes, sets))
}

fn take_number(input: &mut &[u8], bytes: usize) -> Option<usize> {
    let digits = input.split_off(..bytes)?;
    Some(
        digits
            .iter()
            .fold(0, |sum, &digit| (sum << 8) | usize::from(digit)),
    )
}

fn take_unit<'a>(input: &mut &'a [u8], length_bytes: usize) -> Option<&'a [u8]> {
    let length = take_number(input, length_bytes)?;
    input.split_off(..length)
}
