//! One attempt to read a source.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::channel::FrameChannel;
use super::pipeline::PipelineContext;
use super::{
    ConnectionPhase, DecodedFrame, Decoder, DisconnectReason, EncodedFrameTap, Losses, ReadMode,
    Source, SourceSettings, supervisor,
};
use crate::frame::{Frame, GpuTarget};

/// Dropping it stops its pipeline, in the background.
pub struct Connection {
    channel: Arc<FrameChannel>,
}

impl Connection {
    /// Returns at once. Whatever goes wrong comes out of [`Self::next`].
    ///
    /// With a `target`, frames are in that GPU's memory or in its pinned memory.
    pub fn open(settings: &SourceSettings, target: Option<GpuTarget>, mode: ReadMode) -> Self {
        Self::start(PipelineContext::new(
            settings.clone(),
            target,
            mode,
            Arc::default(),
        ))
    }

    /// A live connection that also shows its encoded pictures to `tap`.
    pub fn open_with_tap(
        settings: &SourceSettings,
        target: Option<GpuTarget>,
        tap: EncodedFrameTap,
    ) -> Self {
        let job = PipelineContext::new(settings.clone(), target, ReadMode::Live, Arc::default());
        let tap = Some(tap);
        Self::start(PipelineContext { tap, ..job })
    }

    fn start(job: PipelineContext) -> Self {
        let channel = job.channel.clone();
        supervisor::spawn(job);
        Self { channel }
    }

    /// The next frame or, after the last, why there are no more. Cancelling it loses nothing.
    pub async fn next(&self) -> Result<DecodedFrame, DisconnectReason> {
        self.channel.pop().await
    }

    /// [`Self::next`] for a thread that runs no tasks.
    pub fn next_blocking(&self) -> Result<DecodedFrame, DisconnectReason> {
        self.channel.pop_blocking()
    }

    /// What was lost since the last call.
    pub fn take_losses(&self) -> Losses {
        std::mem::take(&mut self.channel.state().losses)
    }

    pub fn phase(&self) -> ConnectionPhase {
        self.channel.state().phase
    }

    /// Known from the first frame on.
    pub fn decoder(&self) -> Option<Decoder> {
        self.channel.state().decoder
    }

    /// The length of a file that states one, known from the first frame on.
    pub fn duration(&self) -> Option<Duration> {
        self.channel.state().duration
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.channel.close(DisconnectReason::Closed);
    }
}

/// A video file's first frame, in host memory. Blocks.
pub fn first_frame(path: &Path) -> Result<Frame, DisconnectReason> {
    let settings = SourceSettings::new(Source::File(path.to_owned()));
    let first = Connection::open(&settings, None, ReadMode::Offline).next_blocking();
    supervisor::wait_for_teardowns();
    Ok(first?.frame)
}
