//! Writes a stream's pictures as an H.264 video: with boxes, labels and trails drawn on them for
//! `sightd analyze --annotate`, and with none for a clip that has privacy masks.

mod canvas;
mod polyline;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

pub use self::canvas::Annotation;
use self::canvas::Canvas;
pub(crate) use self::polyline::draw_polyline;
use crate::backend::cpu::HostWarper;
use crate::files;
use crate::frame::{Frame, PictureSettings};
use crate::media::{self, Mp4Encoder, element};

/// Turns and masks frames, draws on them, and encodes them.
pub(crate) struct PictureWriter {
    warper: HostWarper,
    /// The first picture sets the size. A later one of another size is scaled to it.
    canvas: Option<Canvas>,
    encoder: Mp4Encoder,
}

impl PictureWriter {
    pub fn new(encoder: Mp4Encoder, settings: PictureSettings) -> Self {
        Self {
            warper: HostWarper::new(settings),
            canvas: None,
            encoder,
        }
    }

    /// Adds a frame, which must be in host memory, at video time `time`. Blocks while it encodes.
    pub fn write(
        &mut self,
        frame: &Frame,
        time: Duration,
        annotations: &[Annotation],
    ) -> Result<()> {
        let picture = self.warper.picture_of(frame)?;
        let canvas = match &mut self.canvas {
            Some(canvas) => canvas,
            None => {
                let canvas = Canvas::new(picture.format())?;
                self.encoder.start(&canvas.caps()?);
                self.canvas.insert(canvas)
            }
        };
        self.encoder
            .push(canvas.paint(&picture, annotations)?, time)
    }

    pub fn finish(self) -> Result<()> {
        self.encoder.finish()
    }
}

/// An annotated MP4 file that is being written. It is playable only after [`Self::finish`].
pub struct Annotator {
    path: PathBuf,
    writer: PictureWriter,
}

impl Annotator {
    pub fn create(path: &Path, settings: PictureSettings) -> Result<Self> {
        media::init()?;
        let file = files::create_restricted(path).with_context(|| cannot_write(path))?;
        let encoder = Mp4Encoder::new(file, element("mp4mux")?, 0);
        let encoder = encoder.with_context(|| cannot_write(path))?;
        Ok(Self {
            path: path.to_owned(),
            writer: PictureWriter::new(encoder, settings),
        })
    }

    /// Adds a frame, which must be in host memory, at video time `time`. Blocks while it encodes.
    pub fn write(
        &mut self,
        frame: &Frame,
        time: Duration,
        annotations: &[Annotation],
    ) -> Result<()> {
        let written = self.writer.write(frame, time, annotations);
        written.with_context(|| cannot_write(&self.path))
    }

    /// Finishes the file by writing its index. If no frame was written, the file stays empty.
    pub fn finish(self) -> Result<()> {
        let finished = self.writer.finish();
        finished.with_context(|| cannot_write(&self.path))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
