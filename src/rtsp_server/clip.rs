//! A video file as RTP packets.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use gstreamer::{self as gst, prelude::*};
use gstreamer_app::AppSink;

use crate::media::{self, InputPad, PipelineGuard, rtp};
use crate::source::{
    DisconnectReason, EncodedFrame, FileSource, Overrun, Read, RingReader, SourceOutput,
};

pub(super) const PAYLOAD_TYPE: u32 = 96;
pub(super) const SSRC: u32 = 1;

#[derive(Clone)]
pub(super) struct PacketizedFrame {
    /// The RTP timestamp, in the first pass through the clip.
    pub ticks: u32,
    /// Shared by the repeats of a frame.
    pub packets: Arc<Vec<Vec<u8>>>,
}

#[derive(Default)]
pub(super) struct Clip {
    /// The RTP encoding name.
    pub encoding: String,
    /// In decoding order.
    pub frames: Vec<PacketizedFrame>,
    pub interval: Duration,
    /// The most frames from one keyframe to the next.
    pub gop_frames: usize,
}

impl Clip {
    pub fn read(path: &Path) -> Result<Self> {
        media::init()?;
        let output = Arc::new(SourceOutput::default());
        let mut reader = output.ring().reader(Overrun::Wait);
        let source = FileSource::start(path, output)?;
        let mut clip = Self::default();
        let error = clip.packetize(&mut reader).err();
        let end = source.end_reason(error, !clip.frames.is_empty());
        ensure!(end == DisconnectReason::Finished, end);

        let ticks = || clip.frames.iter().map(|frame| frame.ticks);
        let span = ticks().max().unwrap_or(0) - ticks().min().unwrap_or(0);
        ensure!(
            span > 0,
            "{} needs at least two pictures with timestamps",
            path.display()
        );
        let steps = (clip.frames.len() - 1) as f64;
        clip.interval = Duration::from_secs_f64(f64::from(span) / rtp::CLOCK_RATE / steps);
        Ok(clip)
    }

    /// The RTP ticks that `frames` frames take.
    pub fn ticks_of(&self, frames: usize) -> u32 {
        (frames as f64 * self.interval.as_secs_f64() * rtp::CLOCK_RATE).round() as u64 as u32
    }

    /// Each of `parts` in turn, looped or cut to its length.
    pub fn concatenate(parts: [(&Self, Duration); 2]) -> Result<Self> {
        let [(first, _), (second, _)] = parts;
        ensure!(
            first.encoding == second.encoding
                && first.interval.abs_diff(second.interval) < first.interval / 100,
            "both clips must have the same codec and frame rate"
        );
        let mut whole = Self {
            encoding: first.encoding.clone(),
            frames: Vec::new(),
            interval: first.interval,
            gop_frames: first.gop_frames.max(second.gop_frames),
        };
        for (part, length) in parts {
            let count = length.div_duration_f64(whole.interval).round() as usize;
            for (index, frame) in part.frames.iter().enumerate().cycle().take(count) {
                let pass_start = whole.ticks_of(whole.frames.len() - index);
                let ticks = frame.ticks.wrapping_sub(part.frames[0].ticks);
                whole.frames.push(PacketizedFrame {
                    ticks: ticks.wrapping_add(pass_start),
                    packets: frame.packets.clone(),
                });
            }
        }
        Ok(whole)
    }

    fn packetize(&mut self, reader: &mut RingReader) -> Result<(), DisconnectReason> {
        let mut frames = std::iter::from_fn(|| match reader.read(Duration::MAX) {
            Read::Frame(frame) => Some(frame),
            _ => None,
        })
        .peekable();
        let Some(first) = frames.peek() else {
            return Ok(());
        };
        let media_type = media::media_type(&first.format.caps);
        let codec = media::nal_codec(media_type).ok_or_else(|| {
            DisconnectReason::Unsupported(format!(
                "the clip must be H.264 or H.265, not {media_type}"
            ))
        })?;
        self.encoding = codec.to_uppercase();
        let mut payloader = Payloader::start(codec)?;
        let mut position_in_gop = 0;
        for frame in frames {
            position_in_gop = if frame.info.is_keyframe {
                1
            } else {
                position_in_gop + 1
            };
            self.gop_frames = self.gop_frames.max(position_in_gop);
            payloader.push(&frame)?;
        }
        payloader.input.finish();
        while let Some(sample) = payloader.sink.try_pull_sample(gst::ClockTime::ZERO) {
            if let Some(packet) = sample.buffer() {
                self.add(packet);
            }
        }
        Ok(())
    }

    fn add(&mut self, packet: &gst::BufferRef) {
        let (Some([_, ticks]), Ok(bytes)) = (rtp::header_words(packet), packet.map_readable())
        else {
            return;
        };
        match self.frames.last_mut() {
            Some(frame) if frame.ticks == ticks => {
                Arc::make_mut(&mut frame.packets).push(bytes.to_vec());
            }
            _ => self.frames.push(PacketizedFrame {
                ticks,
                packets: Arc::new(vec![bytes.to_vec()]),
            }),
        }
    }
}

/// GStreamer's RTP payloader. Its packets collect in `sink`.
struct Payloader {
    input: InputPad,
    sink: AppSink,
    _pipeline: PipelineGuard,
}

impl Payloader {
    fn start(codec: &str) -> Result<Self, DisconnectReason> {
        let (payloader, sink) = (
            media::element(&format!("rtp{codec}pay"))?,
            media::app_sink()?,
        );
        for (name, value) in [
            ("pt", PAYLOAD_TYPE),
            ("ssrc", SSRC),
            ("timestamp-offset", 0),
        ] {
            payloader.set_property(name, value);
        }
        // An error also fails the push that caused it.
        let pipeline = PipelineGuard::new(|_| {});
        pipeline.add_many([&payloader, sink.upcast_ref()])?;
        payloader.link(&sink)?;
        let input = InputPad::new(&payloader, false)?;
        pipeline.play()?;
        Ok(Self {
            input,
            sink,
            _pipeline: pipeline,
        })
    }

    fn push(&mut self, frame: &EncodedFrame) -> Result<(), DisconnectReason> {
        self.input
            .set_format(&frame.format.caps, &frame.format.segment);
        match self.input.push(frame.buffer(false)) {
            Ok(_) => Ok(()),
            Err(flow) => Err(DisconnectReason::Decoding(format!(
                "the payloader stopped: {flow}"
            ))),
        }
    }
}
