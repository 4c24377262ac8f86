//! Gets the snapshots and clips that a stream's rules ask for.

use std::io::Write;
use std::time::Instant;

use uuid::Uuid;

use super::Pictures;
use crate::config::StreamConfig;
use crate::evidence::{Archive, Medium, Recorder};
use crate::publish::Message;
use crate::publish::message::Body;
use crate::rules::RuleSettings;

pub struct Witness {
    archive: Archive,
    pub recorder: Recorder,
    pictures: Pictures,
}

impl Witness {
    pub fn new(config: &StreamConfig, archive: &Archive, pictures: &Pictures) -> Self {
        let witness = Self {
            archive: archive.clone(),
            recorder: Recorder::new(archive.clone()),
            pictures: pictures.clone(),
        };
        witness.configure(config);
        witness
    }

    pub fn configure(&self, config: &StreamConfig) {
        let RuleSettings { lines, zones, .. } = &config.rules;
        let is_wanted = lines.values().any(|l| l.clip) || zones.values().any(|z| z.clip);
        self.recorder.configure(is_wanted.then_some(config.clip));
    }

    /// Looks through the messages of a frame that was decoded `at` that time.
    pub fn observe(&self, messages: &[Message], rules: &RuleSettings, at: Instant) {
        let mut pictured = Vec::new();
        for (event, snapshot, clip) in messages.iter().filter_map(|m| asked_for(m, rules)) {
            if snapshot {
                pictured.push(event);
            }
            if clip {
                self.recorder.mark(event, at);
            }
        }
        if !pictured.is_empty() {
            self.take_snapshot(pictured);
        }
    }

    fn take_snapshot(&self, events: Vec<Uuid>) {
        let (shot, archive) = (self.pictures.next_as_evidence(), self.archive.clone());
        tokio::spawn(async move {
            match shot.await {
                Some(shot) => {
                    archive.save(
                        Medium::Snapshot,
                        events,
                        shot.jpeg.len(),
                        move |mut file| Ok(file.write_all(&shot.jpeg)?),
                    );
                }
                None => archive.fail(Medium::Snapshot, events, "the stream gave no picture"),
            }
        });
    }
}

/// An event's id, and whether its rule asks for a snapshot and for a clip.
fn asked_for(message: &Message, rules: &RuleSettings) -> Option<(Uuid, bool, bool)> {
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
