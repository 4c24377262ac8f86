//! Records one stream's clips.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use uuid::Uuid;

use super::reel::{Clip, Reel};
use super::{Archive, ClipSettings, Medium};
use crate::ingest::{self, Tap};
use crate::sync::lock;

#[derive(Clone)]
pub struct Recorder {
    reel: Arc<Mutex<Reel>>,
    archive: Archive,
}

impl Recorder {
    pub fn new(archive: Archive) -> Self {
        let reel = Arc::default();
        Self { reel, archive }
    }

    /// With no settings it holds no packets, but for the clips that are under way.
    pub fn configure(&self, settings: Option<ClipSettings>) {
        self.reel().settings = settings;
    }

    /// For the stream's connections.
    pub fn tap(&self) -> Tap {
        let recorder = self.clone();
        Arc::new(move |packet| {
            let ended = recorder.reel().push(&packet);
            recorder.save(ended);
        })
    }

    /// Gives a clip to an event whose frame was decoded `at` that time.
    pub fn mark(&self, event: Uuid, at: Instant) {
        self.reel().mark(event, at);
    }

    /// Saves the clips that are under way, as far as they have come.
    pub fn cut(&self) {
        let ended = self.reel().cut();
        self.save(ended);
    }

    fn save(&self, clips: Vec<Clip>) {
        for Clip {
            events, footage, ..
        } in clips
        {
            (self.archive).save(Medium::Clip, events, footage.bytes, move |file| {
                ingest::write_mp4(&footage.packets, file)
            });
        }
    }

    fn reel(&self) -> MutexGuard<'_, Reel> {
        lock(&self.reel)
    }
}
