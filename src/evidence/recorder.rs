//! Records one stream's clips.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use uuid::Uuid;

use super::gop_ring::{Clip, GopRing};
use super::{ClipSettings, EvidenceStore, Medium};
use crate::ingest::{self, EncodedFrameTap};
use crate::sync::lock;

#[derive(Clone)]
pub struct ClipRecorder {
    gop_ring: Arc<Mutex<GopRing>>,
    evidence_store: EvidenceStore,
}

impl ClipRecorder {
    pub fn new(evidence_store: EvidenceStore) -> Self {
        let gop_ring = Arc::default();
        Self {
            gop_ring,
            evidence_store,
        }
    }

    /// With no settings it holds no packets, but for the clips that are under way.
    pub fn configure(&self, settings: Option<ClipSettings>) {
        self.gop_ring().settings = settings;
    }

    /// For the stream's connections.
    pub fn tap(&self) -> EncodedFrameTap {
        let recorder = self.clone();
        Arc::new(move |packet| {
            let ended = recorder.gop_ring().push(&packet);
            recorder.save(ended);
        })
    }

    /// Gives a clip to an event whose frame was decoded `at` that time.
    pub fn add_event(&self, event: Uuid, at: Instant) {
        self.gop_ring().add_event(event, at);
    }

    /// Saves the clips that are under way, as far as they have come.
    pub fn finish_clips(&self) {
        let ended = self.gop_ring().finish_clips();
        self.save(ended);
    }

    fn save(&self, clips: Vec<Clip>) {
        for Clip {
            events, segment, ..
        } in clips
        {
            (self.evidence_store).save(Medium::Clip, events, segment.bytes, move |file| {
                ingest::write_mp4(&segment.packets, file)
            });
        }
    }

    fn gop_ring(&self) -> MutexGuard<'_, GopRing> {
        lock(&self.gop_ring)
    }
}
