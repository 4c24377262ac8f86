//! Encodes raw video as H.264 in software, into an MP4 file.

use std::fs::File;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use gstreamer::{self as gst, prelude::*};

use super::codec::DEFAULT_FRAME_INTERVAL;
use super::error::describe;
use super::input::InputPad;
use super::pipeline::{PipelineGuard, element, location_of};

/// The file is playable only after [`Self::finish`].
pub struct Mp4Encoder {
    _pipeline: PipelineGuard,
    /// The pipeline names the file by this descriptor.
    _file: File,
    /// Pushing through a pad encodes on the caller's thread, so nothing queues up.
    input: InputPad,
    outcome: mpsc::Receiver<Result<(), String>>,
    previous_time: Option<Duration>,
}

impl Mp4Encoder {
    /// `muxer` is an `mp4mux`. With 0 `threads`, x264 uses every core.
    pub fn new(file: File, muxer: gst::Element, threads: u32) -> Result<Self> {
        let chain = [element("x264enc")?, muxer, element("filesink")?];
        let [encoder, _, sink] = &chain;
        sink.set_property("location", location_of(&file));
        encoder.set_property("threads", threads);
        encoder.set_property_from_str("speed-preset", "veryfast");
        encoder.set_property_from_str("pass", "qual");
        // In constant-quality mode the bit rate, in kbit/s, is only an upper limit.
        encoder.set_property("bitrate", 50_000_u32);

        let (sender, outcome) = mpsc::channel();
        let pipeline = PipelineGuard::until_end(move |error| {
            let _ = sender.send(error.map(describe).map_or(Ok(()), Err));
        });
        pipeline.add_many(&chain)?;
        gst::Element::link_many(&chain)?;
        let input = InputPad::new(encoder, false)?;
        pipeline.play().map_err(|_| failure(&outcome))?;
        Ok(Self {
            _pipeline: pipeline,
            _file: file,
            input,
            outcome,
            previous_time: None,
        })
    }

    /// States the format of the frames, before the first.
    pub fn start(&mut self, caps: &gst::Caps) {
        self.input.start(caps);
    }

    /// Adds a frame at video time `time`. Blocks while it encodes.
    pub fn push(&mut self, pixels: Vec<u8>, time: Duration) -> Result<()> {
        let previous_time = self.previous_time.replace(time);
        let interval = previous_time.map_or(DEFAULT_FRAME_INTERVAL, |previous| {
            time.saturating_sub(previous)
        });
        let mut buffer = gst::Buffer::from_mut_slice(pixels);
        let stamped = buffer.make_mut();
        stamped.set_pts(gst::ClockTime::try_from(time)?);
        stamped.set_duration(gst::ClockTime::try_from(interval)?);
        let pushed = self.input.push(buffer);
        pushed.map_err(|_| failure(&self.outcome))?;
        Ok(())
    }

    /// Finishes the file by writing its index. If no frame was added, the file stays empty.
    pub fn finish(self) -> Result<()> {
        if self.previous_time.is_none() {
            return Ok(());
        }
        if !self.input.finish() {
            return Err(failure(&self.outcome));
        }
        self.outcome.recv()?.map_err(|cause| anyhow!(cause))
    }
}

fn failure(outcome: &mpsc::Receiver<Result<(), String>>) -> anyhow::Error {
    let cause = outcome.try_iter().find_map(Result::err);
    anyhow!(cause.unwrap_or_else(|| "the encoder refused the picture".into()))
}
