//! The ids of a stream's events and tracks.

use std::collections::HashMap;

use sha2::{Digest, Sha256};
use uuid::{Builder, Uuid};

use super::Timing;
use crate::message::Subject;
use crate::object::Label;
use crate::track::Track;

pub struct IdGenerator {
    timing: Timing,
    events: u128,
    /// Added to the tracker's ids, which start at 1 for every new processor.
    track_offset: u64,
    last_track: u64,
    /// The UUID of each track that has not ended, by the tracker's id.
    uuids: HashMap<u64, Uuid>,
}

impl IdGenerator {
    /// Tracks get ids above `last_track`.
    pub fn new(timing: Timing, last_track: u64) -> Self {
        Self {
            timing,
            events: 0,
            track_offset: last_track,
            last_track,
            uuids: HashMap::new(),
        }
    }

    pub fn next_event(&mut self) -> Uuid {
        self.events += 1;
        match self.timing {
            Timing::Live => Uuid::now_v7(),
            Timing::Recorded { seed } => {
                Builder::from_custom_bytes(seed.wrapping_add(self.events).to_be_bytes()).into_uuid()
            }
        }
    }

    pub fn start_track(&mut self, track: &Track) {
        let uuid = match self.timing {
            Timing::Live => Uuid::now_v7(),
            Timing::Recorded { seed } => recorded_uuid(seed, track),
        };
        self.uuids.insert(track.id, uuid);
        self.last_track = self.last_track.max(self.track_offset + track.id);
    }

    pub fn end_track(&mut self, id: u64) {
        self.uuids.remove(&id);
    }

    /// `id` is the tracker's own id of a track that has started and not ended.
    pub fn subject(&self, id: u64, label: Label) -> Subject {
        Subject {
            track: self.track_offset + id,
            track_uuid: self.uuids[&id],
            label,
        }
    }

    pub fn last_track(&self) -> u64 {
        self.last_track
    }
}

/// Recordings of one name and size share a seed, and so do analyses with different detectors.
/// Hashing a track's first time, box and label gives their tracks different UUIDs.
fn recorded_uuid(seed: u128, track: &Track) -> Uuid {
    let rect = track.rect;
    let corners = [rect.x, rect.y, rect.right(), rect.bottom()];
    let hash = Sha256::new()
        .chain_update(seed.to_be_bytes())
        .chain_update(track.id.to_be_bytes())
        .chain_update(track.started.as_millis().to_be_bytes())
        .chain_update(
            corners
                .map(|edge| (edge.round() as i32).to_be_bytes())
                .as_flattened(),
        )
        .chain_update(track.label.as_bytes())
        .finalize();
    Builder::from_custom_bytes(bytemuck::pod_read_unaligned(&hash[..16])).into_uuid()
}
