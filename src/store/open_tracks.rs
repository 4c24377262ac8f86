//! The tracks and stays that have begun and not ended, so that the next start can end them after a crash.
//!
//! They are saved in the transaction that stores their events. A start reads only this small table,
//! however many events there are.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use rusqlite::{Connection, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tracing::warn;

use super::EventRecord;
use crate::attributes::Attributes;

#[derive(Default, Serialize, Deserialize)]
struct OpenTrack {
    /// The JSON of its `track_started`, and of the `zone_entered` of each zone that it is in.
    started: Option<String>,
    stays: BTreeMap<String, String>,
    /// The `frame` and the `time` of its latest event, and when that was stored.
    frame: u64,
    time: Timestamp,
    stored: i64,
    /// Those of its latest `track_updated`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    attributes: Option<Attributes>,
}

#[derive(Deserialize)]
struct TrackFields {
    /// Events of format 1 have none. Their `track` is not unique, so they are never ended here.
    track_uuid: String,
    frame: u64,
    zone: Option<String>,
    #[serde(default)]
    attributes: Attributes,
}

pub(super) struct OpenTracks {
    by_uuid: BTreeMap<String, OpenTrack>,
    /// The tracks that have a row, and those whose row is missing or out of date.
    saved: BTreeSet<String>,
    changed: BTreeSet<String>,
    /// When the previous process was last known to run, by the retention clock.
    last_alive: i64,
    /// The number of the last event that ends what the previous process left open.
    last_crash_ending: i64,
}

impl OpenTracks {
    pub fn new(rows: Vec<(String, String)>, last_alive: i64) -> Self {
        let saved: BTreeSet<_> = rows.iter().map(|(uuid, _)| uuid.clone()).collect();
        let parsed = rows
            .into_iter()
            .filter_map(|(uuid, state)| Some((uuid, serde_json::from_str(&state).ok()?)));
        Self {
            by_uuid: parsed.collect(),
            changed: saved.clone(),
            saved,
            last_alive,
            last_crash_ending: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_uuid.is_empty()
    }

    /// The events that end every open track and stay. They must be numbered directly after `head`.
    pub fn crash_endings(&mut self, head: i64) -> Vec<EventRecord> {
        let mut endings = Vec::new();
        for track in self.by_uuid.values() {
            let stays = track.stays.values().map(|json| (json, "zone_left"));
            let started = track.started.iter().map(|json| (json, "track_ended"));
            for (opening, kind) in stays.chain(started) {
                endings.extend(track.crash_ending(opening, kind, self.last_alive));
            }
        }
        if !endings.is_empty() {
            let count = endings.len();
            warn!("sightd did not stop cleanly; ending {count} tracks and stays that were open");
        }
        self.last_crash_ending = head + endings.len() as i64;
        endings
    }

    /// The `last_alive` to save with the events up to `number`. It stays at the time of the crash
    /// until all endings are saved, so that a second crash produces the same endings.
    pub fn last_alive(&self, number: i64, now: i64) -> i64 {
        if number < self.last_crash_ending {
            self.last_alive
        } else {
            now
        }
    }

    /// Updates the open tracks from an event, whether or not its write succeeds. Idempotent.
    pub fn observe(&mut self, record: &EventRecord, number: i64, now: i64) {
        let Ok(fields) = serde_json::from_str::<TrackFields>(&record.json) else {
            return;
        };
        let uuid = fields.track_uuid;
        let track = self.by_uuid.entry(uuid.clone()).or_default();
        if number > self.last_crash_ending {
            track.frame = fields.frame;
            track.time = track.time.max(record.time);
            track.stored = now;
        }
        match (&*record.kind, fields.zone) {
            ("track_started", _) => track.started = Some(record.json.clone()),
            ("track_updated", _) => track.attributes = Some(fields.attributes),
            ("track_ended", _) => *track = OpenTrack::default(),
            ("zone_entered", Some(zone)) => {
                track.stays.insert(zone, record.json.clone());
            }
            ("zone_left", Some(zone)) => {
                track.stays.remove(&zone);
            }
            _ => {}
        }
        if track.started.is_none() && track.stays.is_empty() {
            self.by_uuid.remove(&uuid);
        }
        if self.by_uuid.contains_key(&uuid) || self.saved.contains(&uuid) {
            self.changed.insert(uuid);
        } else {
            self.changed.remove(&uuid);
        }
    }

    pub fn save(&self, database: &Connection) -> Result<()> {
        let mut replace = database.prepare_cached("REPLACE INTO open_tracks VALUES (?, ?)")?;
        let mut delete = database.prepare_cached("DELETE FROM open_tracks WHERE track = ?")?;
        for uuid in &self.changed {
            match self.by_uuid.get(uuid) {
                Some(track) => replace.execute([uuid, &json!(track).to_string()])?,
                None => delete.execute([uuid])?,
            };
        }
        Ok(())
    }

    /// Call once the transaction of [`Self::save`] is committed.
    pub fn mark_saved(&mut self) {
        for uuid in std::mem::take(&mut self.changed) {
            if self.by_uuid.contains_key(&uuid) {
                self.saved.insert(uuid);
            } else {
                self.saved.remove(&uuid);
            }
        }
    }

    /// Makes the next save write every track, since a rebuilt store may have lost rows.
    pub fn mark_all_changed(&mut self) {
        self.changed.extend(self.by_uuid.keys().cloned());
    }
}

impl OpenTrack {
    /// Builds the event of type `kind` that ends `opening`. It copies the fields of `opening`, and
    /// derives its id from that event's.
    fn crash_ending(&self, opening: &str, kind: &str, last_alive: i64) -> Option<EventRecord> {
        let began = EventRecord::parse(opening)?;
        // The track was open for as long as the process ran, or it would have had an ending.
        let since_latest = SignedDuration::from_millis(last_alive.checked_sub(self.stored)?.max(0));
        let time = self.time.checked_add(since_latest).ok()?;
        let milliseconds = time.as_millisecond() - began.time.as_millisecond();
        let digest = Sha256::digest(began.id.as_bytes());
        let id = uuid::Builder::from_unix_timestamp_millis(
            time.as_millisecond() as u64,
            digest.first_chunk()?,
        );

        let mut event: Value = serde_json::from_str(opening).ok()?;
        event["type"] = kind.into();
        event["id"] = json!(id.into_uuid());
        event["frame"] = self.frame.into();
        event["time"] = format!("{time:.3}").into();
        event["seconds"] = (milliseconds as f64 / 1000.0).into();
        if let Some(occupancy) = event.get_mut("occupancy") {
            *occupancy = 0.into();
        }
        if let Some(attributes) = &self.attributes {
            event.as_object_mut()?.remove("attributes");
            if !attributes.is_empty() {
                event["attributes"] = json!(attributes);
            }
        }
        event["reason"] = "crashed".into();
        EventRecord::parse(&event.to_string())
    }
}
