//! One attempt to read a source.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::inbox::Inbox;
use super::pipeline::Job;
use super::{Decoded, Decoder, End, Losses, Mode, Phase, Source, SourceSettings, Tap, supervisor};
use crate::frame::{Frame, GpuTarget};

/// Dropping it stops its pipeline, in the background.
pub struct Connection {
    inbox: Arc<Inbox>,
}

impl Connection {
    /// Returns at once. Whatever goes wrong comes out of [`Self::next`].
    ///
    /// With a `target`, frames are in that GPU's memory or in its pinned memory.
    pub fn open(settings: &SourceSettings, target: Option<GpuTarget>, mode: Mode) -> Self {
        Self::start(Job::new(settings.clone(), target, mode, Arc::default()))
    }

    /// A live connection that also shows its encoded pictures to `tap`.
    pub fn tapped(settings: &SourceSettings, target: Option<GpuTarget>, tap: Tap) -> Self {
        let job = Job::new(settings.clone(), target, Mode::Live, Arc::default());
        let tap = Some(tap);
        Self::start(Job { tap, ..job })
    }

    fn start(job: Job) -> Self {
        let inbox = job.inbox.clone();
        supervisor::spawn(job);
        Self { inbox }
    }

    /// The next frame or, after the last, why there are no more. Cancelling it loses nothing.
    pub async fn next(&self) -> Result<Decoded, End> {
        self.inbox.pop().await
    }

    /// [`Self::next`] for a thread that runs no tasks.
    pub fn next_blocking(&self) -> Result<Decoded, End> {
        self.inbox.pop_blocking()
    }

    /// What was lost since the last call.
    pub fn take_losses(&self) -> Losses {
        std::mem::take(&mut self.inbox.state().losses)
    }

    pub fn phase(&self) -> Phase {
        self.inbox.state().phase
    }

    /// Known from the first frame on.
    pub fn decoder(&self) -> Option<Decoder> {
        self.inbox.state().decoder
    }

    /// The length of a file that states one, known from the first frame on.
    pub fn duration(&self) -> Option<Duration> {
        self.inbox.state().duration
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.inbox.close(End::Closed);
    }
}

/// A video file's first frame, in host memory. Blocks.
pub fn first_frame(path: &Path) -> Result<Frame, End> {
    let settings = SourceSettings::new(Source::File(path.to_owned()));
    let first = Connection::open(&settings, None, Mode::Offline).next_blocking();
    supervisor::wait_for_teardowns();
    Ok(first?.frame)
}
