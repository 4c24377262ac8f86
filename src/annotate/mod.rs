//! Writes a video with boxes, labels and trails drawn on it, for `sightd analyze --annotate`.

mod canvas;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use gstreamer::{self as gst, prelude::*};

pub use self::canvas::Annotation;
use self::canvas::Canvas;
use crate::files;
use crate::frame::Frame;
use crate::media::{
    self, DEFAULT_FRAME_INTERVAL, InputPad, PipelineGuard, describe, element, location_of,
};

/// An H.264 MP4 file that is being written. It is playable only after [`Self::finish`].
pub struct Annotator {
    path: PathBuf,
    pipeline: PipelineGuard,
    _file: File,
    /// Pushing through a pad encodes on the caller's thread, so nothing queues up.
    input: InputPad,
    outcome: mpsc::Receiver<Result<(), String>>,
    /// The first frame sets the size. A later frame of another size is scaled to it.
    canvas: Option<Canvas>,
    previous_time: Option<Duration>,
}

impl Annotator {
    pub fn create(path: &Path) -> Result<Self> {
        media::init()?;
        let chain = [
            element("x264enc")?,
            element("mp4mux")?,
            element("filesink")?,
        ];
        let [encoder, _, sink] = &chain;
        let file = files::create_restricted(path)
            .with_context(|| format!("cannot write {}", path.display()))?;
        sink.set_property("location", location_of(&file));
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
        let this = Self {
            path: path.to_owned(),
            pipeline,
            _file: file,
            input,
            outcome,
            canvas: None,
            previous_time: None,
        };
        this.pipeline.play().map_err(|_| this.failure())?;
        Ok(this)
    }

    /// Adds a frame, which must be in host memory, at video time `time`. Blocks while it encodes.
    pub fn write(
        &mut self,
        frame: &Frame,
        time: Duration,
        annotations: &[Annotation],
    ) -> Result<()> {
        let canvas = match &mut self.canvas {
            Some(canvas) => canvas,
            None => {
                let canvas = Canvas::new(frame.format())?;
                self.input.start(&canvas.caps()?);
                self.canvas.insert(canvas)
            }
        };
        let mut buffer = gst::Buffer::from_mut_slice(canvas.paint(frame, annotations)?);
        let previous_time = self.previous_time.replace(time);
        let interval = previous_time.map_or(DEFAULT_FRAME_INTERVAL, |previous| {
            time.saturating_sub(previous)
        });
        buffer.make_mut().set_pts(gst::ClockTime::try_from(time)?);
        buffer
            .make_mut()
            .set_duration(gst::ClockTime::try_from(interval)?);
        self.input.push(buffer).map_err(|_| self.failure())?;
        Ok(())
    }

    /// Finishes the file by writing its index. If no frame was written, the file stays empty.
    pub fn finish(self) -> Result<()> {
        if self.canvas.is_none() {
            return Ok(());
        }
        if !self.input.finish() {
            return Err(self.failure());
        }
        self.outcome
            .recv()?
            .map_err(|cause| self.cannot_write(&cause))
    }

    fn failure(&self) -> anyhow::Error {
        let cause = self.outcome.try_iter().find_map(Result::err);
        self.cannot_write(
            cause
                .as_deref()
                .unwrap_or("the encoder refused the picture"),
        )
    }

    fn cannot_write(&self, cause: &str) -> anyhow::Error {
        anyhow!("cannot write {}: {cause}", self.path.display())
    }
}
