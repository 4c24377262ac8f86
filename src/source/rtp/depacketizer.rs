//! Takes video out of RTP payloads: H.264 (RFC 6184), H.265 (RFC 7798) and JPEG (RFC 2435).

use gstreamer as gst;

use super::packet::Packet;
use crate::media::{MediaError, element};
use crate::source::encoded::Loss;
use crate::source::inline::InlineElement;
use crate::source::nal::{Assembler, NalCodec, NalStream};
use crate::source::writer::{FrameWriter, MAX_FRAME_BYTES};

const JPEG_PAYLOAD_TYPE: u8 = 26;
/// The size of a decoding order number (DON), which some payloads have before a NAL unit.
const DON_BYTES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Nal(NalCodec),
    Jpeg,
}

impl Codec {
    /// From an SDP's encoding name, in capitals.
    pub fn named(encoding: &str) -> Option<Self> {
        match encoding {
            "H264" => Some(Self::Nal(NalCodec::H264)),
            "H265" => Some(Self::Nal(NalCodec::H265)),
            "JPEG" => Some(Self::Jpeg),
            _ => None,
        }
    }

    /// The codec of a payload whose first bytes are common in it, and invalid in the others.
    pub(super) fn of_payload(payload: &[u8]) -> Option<Self> {
        match *payload {
            // A JPEG's first fragment: offset zero, and one of the standard types.
            [0, 0, 0, 0, 0 | 1 | 64 | 65, ..] => Some(Self::Jpeg),
            // Common types, in layer 0 and the lowest temporal layer.
            [header, 1, ..]
                if header & 1 == 0 && matches!(header >> 1, 1 | 19..=21 | 32..=35 | 48 | 49) =>
            {
                Some(Self::Nal(NalCodec::H265))
            }
            [header @ ..0x80, next, ..] => {
                let is_h264 = matches!(
                    (header & 0x1f, next & 0x3f),
                    (1 | 5 | 7 | 9, _) | (24, 0..=5) | (28, 1 | 5 | 7)
                );
                is_h264.then_some(Self::Nal(NalCodec::H264))
            }
            _ => None,
        }
    }
}

pub(super) enum Depacketizer {
    Nal {
        stream: Box<NalStream>,
        /// The SDP says that H.265's payloads have decoding order numbers.
        has_don: bool,
    },
    Jpeg(JpegDepacketizer),
}

impl Depacketizer {
    /// `caps` describe the track as its SDP does, and `parameter_sets` are those in it.
    pub fn new(
        codec: Codec,
        caps: &gst::Caps,
        parameter_sets: &[Vec<u8>],
    ) -> Result<Self, MediaError> {
        Ok(match codec {
            Codec::Nal(codec) => {
                let mut stream = NalStream::new(codec, parameter_sets);
                // Its frames do not continue those of any earlier depacketizer.
                stream.assembler.note_gap();
                Self::Nal {
                    stream: Box::new(stream),
                    has_don: announces_don(caps),
                }
            }
            Codec::Jpeg => Self::Jpeg(JpegDepacketizer::new(caps)?),
        })
    }

    pub fn push(
        &mut self,
        packet: &Packet,
        follows_gap: bool,
        writer: &mut FrameWriter,
    ) -> Result<(), MediaError> {
        match self {
            Self::Nal { stream, has_don } => {
                if follows_gap {
                    stream.assembler.note_gap();
                }
                if unpack(packet, *has_don, &mut stream.assembler).is_none() {
                    stream.assembler.note_gap();
                }
                if packet.has_marker {
                    stream.assembler.note_marker();
                }
                stream.write_finished(writer)
            }
            Self::Jpeg(jpeg) => {
                jpeg.push(packet, follows_gap, writer);
                Ok(())
            }
        }
    }
}

/// RFC 7798, section 4.4.1.
fn announces_don(caps: &gst::Caps) -> bool {
    let stated = caps
        .structure(0)
        .and_then(|fields| fields.get::<&str>("sprop-max-don-diff").ok());
    stated.is_some_and(|text| text.trim().parse::<u32>().is_ok_and(|most| most > 0))
}

/// Gives a packet's NAL units to the assembler, or returns `None` at one that is cut short.
///
/// Decoding order numbers are skipped, as a camera sends its units in the order that it encodes them.
fn unpack(packet: &Packet, has_don: bool, assembler: &mut Assembler) -> Option<()> {
    enum Form {
        Single,
        Aggregate,
        Fragment,
    }
    let (codec, ticks) = (assembler.codec(), packet.ticks);
    // A packet of padding alone has no header.
    let Some((header, body)) = packet.payload.split_at_checked(codec.header_bytes()) else {
        return Some(());
    };
    let (form, has_don) = match codec {
        NalCodec::H264 => match header[0] & 0x1f {
            kind @ (24 | 25) => (Form::Aggregate, kind == 25),
            kind @ (28 | 29) => (Form::Fragment, kind == 29),
            _ => (Form::Single, false),
        },
        NalCodec::H265 => match header[0] >> 1 {
            48 => (Form::Aggregate, has_don),
            49 => (Form::Fragment, has_don),
            _ => (Form::Single, has_don),
        },
    };
    let don_bytes = if has_don { DON_BYTES } else { 0 };
    match form {
        Form::Single => {
            assembler.begin_unit(header, ticks);
            assembler.extend_unit(body.get(don_bytes..)?);
            assembler.end_unit();
        }
        Form::Aggregate => {
            // In H.265, each further unit has one byte for the step to its number.
            let step_bytes = usize::from(has_don && codec == NalCodec::H265);
            let mut rest = body.get(don_bytes..)?;
            while let Some((size, units)) = rest.split_first_chunk() {
                let (unit, after) = units.split_at_checked(u16::from_be_bytes(*size).into())?;
                assembler.add_unit(unit, ticks);
                rest = after.get(step_bytes..).unwrap_or_default();
            }
        }
        Form::Fragment => {
            let (&flags, mut part) = body.split_first()?;
            let (is_start, is_end) = (flags & 0x80 != 0, flags & 0x40 != 0);
            if is_start {
                let unit_header: &[u8] = match codec {
                    NalCodec::H264 => &[(header[0] & 0xe0) | (flags & 0x1f)],
                    NalCodec::H265 => &[(header[0] & 0x81) | ((flags & 0x3f) << 1), header[1]],
                };
                assembler.begin_unit(unit_header, ticks);
                part = part.get(don_bytes..)?;
            }
            assembler.extend_unit(part);
            if is_end {
                assembler.end_unit();
            }
        }
    }
    Some(())
}

/// GStreamer's depayloader, which rebuilds the headers that RTP leaves out of a JPEG.
pub(super) struct JpegDepacketizer {
    depayloader: InlineElement,
    sequence: u16,
    /// The size of the unfinished picture, unless a part of it is missing.
    picture_bytes: Option<usize>,
    /// The depayloader has fragments that it has not made a picture of.
    holds_fragments: bool,
    loss: Loss,
}

impl JpegDepacketizer {
    fn new(described: &gst::Caps) -> Result<Self, MediaError> {
        let mut caps = gst::Caps::builder("application/x-rtp")
            .field("media", "video")
            .field("clock-rate", 90_000)
            .field("encoding-name", "JPEG")
            .field("payload", i32::from(JPEG_PAYLOAD_TYPE));
        // The payload cannot state a side above 2040 pixels, so the SDP does.
        for name in ["x-dimensions", "a-x-dimensions", "a-framesize"] {
            let value = described
                .structure(0)
                .and_then(|fields| fields.get::<&str>(name).ok());
            caps = caps.field_if_some(name, value);
        }
        Ok(Self {
            depayloader: InlineElement::start(element("rtpjpegdepay")?, &caps.build())?,
            sequence: 0,
            picture_bytes: None,
            holds_fragments: false,
            loss: Loss::None,
        })
    }

    fn push(&mut self, packet: &Packet, follows_gap: bool, writer: &mut FrameWriter) {
        const HEADER_BYTES: usize = 12;
        if follows_gap {
            self.loss = Loss::Before;
        }
        let is_first = packet.payload.get(1..4) == Some(&[0; 3]);
        let earlier_bytes = if is_first {
            Some(0)
        } else {
            self.picture_bytes.filter(|_| !follows_gap)
        };
        self.picture_bytes = earlier_bytes
            .map(|bytes| bytes + HEADER_BYTES + packet.payload.len())
            .filter(|&bytes| bytes <= MAX_FRAME_BYTES);
        if self.picture_bytes.is_none() {
            return;
        }
        // The depayloader gets consecutive numbers, as it knows nothing of foreign packets.
        self.sequence = self.sequence.wrapping_add(1);
        let kind = (u8::from(packet.has_marker) << 7) | JPEG_PAYLOAD_TYPE;
        let (sequence, ticks) = (self.sequence.to_be_bytes(), packet.ticks.to_be_bytes());
        let bytes = [
            &[0x80, kind][..],
            &sequence,
            &ticks,
            &[0; 4],
            &packet.payload,
        ]
        .concat();
        let mut buffer = gst::Buffer::from_slice(bytes);
        if is_first && self.holds_fragments {
            // Only this flag makes the depayloader drop them. It would put them before this picture.
            buffer.make_mut().set_flags(gst::BufferFlags::DISCONT);
            self.loss = Loss::Before;
        }
        let picture = self.depayloader.process(buffer);
        self.holds_fragments = picture.is_none();
        if packet.has_marker {
            self.picture_bytes = None;
        }
        if let Some(picture) = picture
            && let Some(caps) = self.depayloader.output_caps()
        {
            writer.set_caps(caps);
            let loss = std::mem::replace(&mut self.loss, Loss::None);
            writer.write(picture, packet.ticks, Some(0), loss);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use super::*;
    use crate::source::gop_ring::{Overrun, Read};
    use crate::source::output::SourceOutput;

    fn packet(payload: &[u8]) -> Packet<'_> {
        Packet {
            payload: payload.into(),
            ..Packet::default()
        }
    }

    /// The first picture in these payloads.
    fn unpacked(codec: NalCodec, has_don: bool, payloads: &[&[u8]]) -> (Vec<u8>, Loss) {
        let mut assembler = Assembler::new(codec);
        for payload in payloads {
            unpack(&packet(payload), has_don, &mut assembler).unwrap();
        }
        let picture = assembler.take_finished().unwrap();
        (picture.bytes, picture.loss)
    }

    #[test]
    fn a_unit_without_its_end_bit_is_whole_and_one_without_its_start_is_a_loss() {
        let (start, middle, next) = ([0x7c, 0x85, 0xb8], [0x7c, 0x05, 7], [0x41, 0xe0]);
        assert_eq!(
            unpacked(NalCodec::H264, false, &[&start, &middle, &next]),
            (vec![0, 0, 0, 1, 0x65, 0xb8, 7], Loss::None)
        );
        let (_, loss) = unpacked(NalCodec::H264, false, &[&next, &middle, &next]);
        assert_eq!(loss, Loss::Inside);
    }

    #[test]
    fn decoding_order_numbers_are_skipped() {
        let h265: [&[u8]; 5] = [
            &[96, 1, 9, 9, 0, 3, 64, 1, 5, 9, 0, 3, 66, 1, 6],
            &[98, 1, 0x80 | 19, 9, 9, 0x80],
            &[98, 1, 0x40 | 19, 7],
            &[38, 1, 9, 9, 0x40],
            &[2, 1, 9, 9, 0x80],
        ];
        let expected: [&[u8]; 4] = [
            &[0, 0, 0, 1, 64, 1, 5],
            &[0, 0, 0, 1, 66, 1, 6],
            &[0, 0, 0, 1, 38, 1, 0x80, 7],
            &[0, 0, 0, 1, 38, 1, 0x40],
        ];
        assert_eq!(unpacked(NalCodec::H265, true, &h265).0, expected.concat());

        let h264: [&[u8]; 4] = [
            &[0x79, 9, 9, 0, 2, 0x67, 5],
            &[0x7d, 0x85, 9, 9, 0xb8],
            &[0x7c, 0x45, 7],
            &[0x41, 0xe0],
        ];
        let expected = [0, 0, 0, 1, 0x67, 5, 0, 0, 0, 1, 0x65, 0xb8, 7];
        assert_eq!(unpacked(NalCodec::H264, false, &h264).0, expected);
    }

    #[test]
    fn a_jpeg_that_lost_its_end_is_not_joined_to_the_next() {
        crate::media::init().unwrap();
        let output = Arc::<SourceOutput>::default();
        let mut reader = output.ring().reader(Overrun::Skip);
        let mut writer = FrameWriter::new(output.clone());
        let mut jpeg = JpegDepacketizer::new(&gst::Caps::new_empty()).unwrap();
        // The first fragment of a picture of 16x16 pixels, with the standard tables.
        let first = [0, 0, 0, 0, 1, 50, 2, 2, 1, 2, 3, 4];
        for (has_marker, follows_gap) in [(true, false), (false, false), (true, true)] {
            let packet = Packet {
                has_marker,
                ..packet(&first)
            };
            jpeg.push(&packet, follows_gap, &mut writer);
        }
        let [before, after] = [(); 2].map(|()| match reader.read(Duration::ZERO) {
            Read::Frame(frame) => frame,
            _ => panic!("no frame"),
        });
        assert_eq!(
            (after.size(), after.info.loss),
            (before.size(), Loss::Before)
        );
    }
}
