//! Takes video out of RTP payloads: H.264 (RFC 6184), H.265 (RFC 7798) and JPEG (RFC 2435).

use gstreamer as gst;

use super::packet::Packet;
use crate::media::{MediaError, element};
use crate::source::encoded::Loss;
use crate::source::inline::InlineElement;
use crate::source::nal::{Assembler, NalCodec, NalStream};
use crate::source::writer::FrameWriter;

const JPEG_PAYLOAD_TYPE: u8 = 26;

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
    Nal(Box<NalStream>),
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
                Self::Nal(Box::new(stream))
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
            Self::Nal(stream) => {
                if follows_gap {
                    stream.assembler.note_gap();
                }
                unpack(&packet.payload, packet.ticks, &mut stream.assembler);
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

fn unpack(payload: &[u8], ticks: u32, assembler: &mut Assembler) {
    let codec = assembler.codec();
    let Some((header, body)) = payload.split_at_checked(codec.header_bytes()) else {
        return;
    };
    let (kind, aggregate, fragment) = match codec {
        NalCodec::H264 => (header[0] & 0x1f, 24, 28),
        NalCodec::H265 => (header[0] >> 1, 48, 49),
    };
    if kind == aggregate {
        let mut rest = body;
        while let Some((size, units)) = rest.split_first_chunk() {
            let Some((unit, after)) = units.split_at_checked(u16::from_be_bytes(*size).into())
            else {
                return assembler.note_gap();
            };
            assembler.add_unit(unit, ticks);
            rest = after;
        }
    } else if kind != fragment {
        assembler.add_unit(payload, ticks);
    } else if let Some((&flags, part)) = body.split_first() {
        let (is_start, is_end) = (flags & 0x80 != 0, flags & 0x40 != 0);
        match codec {
            _ if !is_start => {}
            NalCodec::H264 => assembler.begin_unit(&[(header[0] & 0xe0) | (flags & 0x1f)]),
            NalCodec::H265 => {
                assembler.begin_unit(&[(header[0] & 0x81) | ((flags & 0x3f) << 1), header[1]])
            }
        }
        assembler.extend_unit(part);
        if is_end {
            assembler.end_unit(ticks);
        }
    }
}

/// GStreamer's depayloader, which rebuilds the headers that RTP leaves out of a JPEG.
pub(super) struct JpegDepacketizer {
    depayloader: InlineElement,
    sequence: u16,
    /// The packets so far make up the start of one picture.
    is_whole: bool,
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
            is_whole: false,
            loss: Loss::None,
        })
    }

    fn push(&mut self, packet: &Packet, follows_gap: bool, writer: &mut FrameWriter) {
        if follows_gap {
            self.loss = Loss::Before;
        }
        let is_first = packet.payload.get(1..4) == Some(&[0; 3]);
        self.is_whole = is_first || (self.is_whole && !follows_gap);
        if !self.is_whole {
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
        if let Some(picture) = self.depayloader.process(gst::Buffer::from_slice(bytes))
            && let Some(caps) = self.depayloader.output_caps()
        {
            writer.set_caps(caps);
            let loss = std::mem::replace(&mut self.loss, Loss::None);
            writer.write(picture, packet.ticks, Some(0), loss);
        }
    }
}
