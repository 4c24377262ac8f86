//! Starts the snapshots and clips that a camera's rules ask for when an event happens.

use std::io::Write;
use std::time::Instant;

use uuid::Uuid;

use super::SnapshotService;
use crate::evidence::{ClipRecorder, EvidenceStore, Medium};
use crate::message::{Body, Message};
use crate::rules::RuleSettings;
use crate::spec::StreamConfig;

pub struct EvidenceTrigger {
    evidence_store: EvidenceStore,
    pub recorder: ClipRecorder,
    snapshots: SnapshotService,
}

impl EvidenceTrigger {
    pub fn new(
        config: &StreamConfig,
        evidence_store: &EvidenceStore,
        snapshots: &SnapshotService,
    ) -> Self {
        let evidence_trigger = Self {
            evidence_store: evidence_store.clone(),
            recorder: ClipRecorder::new(evidence_store.clone()),
            snapshots: snapshots.clone(),
        };
        evidence_trigger.configure(config);
        evidence_trigger
    }

    pub fn configure(&self, config: &StreamConfig) {
        let RuleSettings { lines, zones, .. } = &config.rules;
        let is_wanted = lines.values().any(|l| l.clip) || zones.values().any(|z| z.clip);
        self.recorder
            .set_picture(&config.analysis.picture, &config.source);
        self.recorder.configure(is_wanted.then_some(config.clip));
    }

    /// Starts the evidence for the events among `messages`, whose frame was received `at` that time.
    pub fn observe(&self, messages: &[Message], rules: &RuleSettings, at: Instant) {
        let mut snapshot_events = Vec::new();
        for (event, snapshot, clip) in messages.iter().filter_map(|m| evidence_wanted(m, rules)) {
            if snapshot {
                snapshot_events.push(event);
            }
            if clip {
                self.recorder.add_event(event, at);
            }
        }
        self.recorder.poll();
        if !snapshot_events.is_empty() {
            self.take_snapshot(snapshot_events);
        }
    }

    /// Saves the next analysed frame as one snapshot for all of `events`.
    fn take_snapshot(&self, events: Vec<Uuid>) {
        let snapshot = self.snapshots.next_as_evidence();
        let evidence_store = self.evidence_store.clone();
        tokio::spawn(async move {
            match snapshot.await {
                Some(snapshot) => {
                    evidence_store.save(
                        Medium::Snapshot,
                        events,
                        snapshot.jpeg.len(),
                        move |mut file| Ok(file.write_all(&snapshot.jpeg)?),
                    );
                }
                None => evidence_store.fail(Medium::Snapshot, events, "the stream gave no picture"),
            }
        });
    }
}

/// An event's id, and whether its rule asks for a snapshot and for a clip.
fn evidence_wanted(message: &Message, rules: &RuleSettings) -> Option<(Uuid, bool, bool)> {
    let of_zone = |id, name: &str| rules.zones.get(name).map(|z| (id, z.snapshot, z.clip));
    match &message.body {
        Body::LineCrossed(event) => {
            let line = rules.lines.get(&*event.detail.line)?;
            Some((event.id, line.snapshot, line.clip))
        }
        Body::ZoneEntered(event) => of_zone(event.id, &event.detail.zone),
        Body::ZoneDwell(event) => of_zone(event.id, &event.detail.visit.zone),
        _ => None,
    }
}
