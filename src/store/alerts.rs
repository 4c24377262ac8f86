//! What the store keeps of alerts besides their messages: cooldowns, and the sizes of incidents.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Result, params};
use serde::Deserialize;
use uuid::{Builder, Uuid};

use super::database::select_all;
use super::{EventRecord, EventStore};
use crate::sync::lock;

/// The `type` of an alert.
pub(super) const ALERT: &str = "alert";

/// By the names of the alert and of the stream.
pub type Cooldowns = HashMap<(Arc<str>, Arc<str>), Cooldown>;

/// The latest alert of one name on one stream.
#[derive(Clone, Copy, Debug)]
pub struct Cooldown {
    /// The alert's id.
    pub incident: Uuid,
    pub began: Timestamp,
}

/// The events that followed an alert during its cooldown.
#[derive(Clone, Copy, Debug, Default)]
pub struct FollowUps {
    pub events: i64,
    pub latest: Timestamp,
}

#[derive(Deserialize)]
struct AlertFields {
    alert: String,
    to: Vec<String>,
    raised: Timestamp,
}

/// Whether the alert with this JSON is addressed to `sink`.
pub(super) fn is_addressed_to(json: &str, sink: &str) -> bool {
    let fields = serde_json::from_str::<AlertFields>(json);
    fields.is_ok_and(|fields| fields.to.iter().any(|name| name == sink))
}

impl EventStore {
    /// The cooldowns that were saved when the store was opened. They are returned once.
    pub fn take_cooldowns(&self) -> Cooldowns {
        std::mem::take(&mut lock(&self.shared.cooldowns))
    }

    /// Counts one more event, at `time`, in the incident of the alert with this id. Never blocks.
    pub fn extend_incident(&self, alert: Uuid, time: Timestamp) {
        let mut incidents = lock(&self.shared.follow_ups);
        let follow_ups = incidents.entry(alert).or_default();
        follow_ups.events += 1;
        follow_ups.latest = time;
    }
}

pub(super) fn load_cooldowns(database: &Connection) -> Result<Cooldowns> {
    let mut cooldowns = Cooldowns::new();
    for (alert, stream, id, began) in select_all(database, "SELECT * FROM cooldowns")? {
        let cooldown = Cooldown {
            incident: Uuid::from_bytes(id),
            began: Timestamp::from_millisecond(began).unwrap_or_default(),
        };
        cooldowns.insert((alert, stream), cooldown);
    }
    Ok(cooldowns)
}

/// If `record` is an alert, saves its cooldown, which so outlives the alert's own retention.
pub(super) fn save_cooldown(database: &Connection, record: &EventRecord) -> Result<()> {
    if &*record.kind == ALERT
        && let Ok(AlertFields { alert, raised, .. }) = serde_json::from_str(&record.json)
    {
        let (id, began) = (record.id.as_bytes(), raised.as_millisecond());
        database
            .prepare_cached("REPLACE INTO cooldowns VALUES (?, ?, ?, ?)")?
            .execute(params![alert, &*record.stream, id, began])?;
    }
    Ok(())
}

/// Adds to the incidents, and removes those that began before `cutoff`, in milliseconds since 1970.
pub(super) fn save_follow_ups(
    database: &Connection,
    incidents: &HashMap<Uuid, FollowUps>,
    cutoff: i64,
) -> Result<()> {
    if incidents.is_empty() {
        return Ok(());
    }
    let mut add = database.prepare_cached(
        "INSERT INTO incidents VALUES (?1, ?2, ?3)
         ON CONFLICT DO UPDATE SET events = events + ?2, latest = ?3",
    )?;
    for (id, FollowUps { events, latest }) in incidents {
        add.execute(params![id.as_bytes(), events, latest.as_millisecond()])?;
    }
    // An alert's id starts with its time.
    let oldest = Builder::from_unix_timestamp_millis(cutoff.max(0) as u64, &[0; 10]).into_uuid();
    database
        .prepare_cached("DELETE FROM incidents WHERE id < ?")?
        .execute([oldest.as_bytes()])?;
    Ok(())
}

pub(super) fn follow_ups(database: &Connection, alert: Uuid) -> Result<Option<FollowUps>> {
    let mut select =
        database.prepare_cached("SELECT events, latest FROM incidents WHERE id = ?")?;
    let found = select.query_row([alert.as_bytes()], |row| {
        Ok(FollowUps {
            events: row.get(0)?,
            latest: Timestamp::from_millisecond(row.get(1)?).unwrap_or_default(),
        })
    });
    found.optional()
}
