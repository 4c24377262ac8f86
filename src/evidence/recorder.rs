//! Records one stream's clips.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use uuid::Uuid;

use super::clips::{Clip, ClipCutter, ClipSettings};
use super::store::EvidenceStore;
use super::{Medium, mp4};
use crate::source::GopRing;
use crate::sync::lock;

/// Clones record the same stream.
#[derive(Clone)]
pub struct ClipRecorder {
    cutter: Arc<Mutex<ClipCutter>>,
    store: EvidenceStore,
}

impl ClipRecorder {
    pub fn new(store: EvidenceStore) -> Self {
        Self {
            cutter: Arc::default(),
            store,
        }
    }

    /// With no settings, no video is kept for later events. Open clips are still completed.
    pub fn configure(&self, settings: Option<ClipSettings>) {
        self.cutter().configure(settings);
    }

    /// The GOP ring for the stream's next connection. The clips of the previous one end.
    pub fn new_ring(&self) -> GopRing {
        self.finish_clips();
        self.cutter().new_ring()
    }

    /// Gives a clip to an event whose frame was received `at` that time.
    pub fn add_event(&self, event: Uuid, at: Instant) {
        self.cutter().add_event(event, at);
    }

    /// Saves the clips that are complete. Call it for each analysed frame.
    pub fn poll(&self) {
        let complete = self.cutter().poll();
        self.save(complete);
    }

    /// Saves the open clips, as far as they have come.
    pub fn finish_clips(&self) {
        let ended = self.cutter().finish_clips();
        self.save(ended);
    }

    /// Keeps the video so far out of later clips, since the next frame will not continue it.
    pub fn clear_history(&self) {
        self.cutter().clear_history();
    }

    fn save(&self, clips: Vec<Clip>) {
        for Clip {
            events,
            frames,
            bytes,
        } in clips
        {
            self.store.save(Medium::Clip, events, bytes, move |file| {
                mp4::write(&frames, file)
            });
        }
    }

    fn cutter(&self) -> MutexGuard<'_, ClipCutter> {
        lock(&self.cutter)
    }
}
