//! Files a track's earlier events, and their counts, under its latest attributes.
//!
//! An event's JSON stays as the sinks got it. The column `attributes` has its track's latest ones, as
//! JSON, and is null if there are none.

use rusqlite::{Connection, Result, params};
use serde::Deserialize;

use super::database::TRACK;
use super::{CountChanges, EventRecord};
use crate::attributes::Attributes;

pub(super) const TRACK_UPDATED: &str = "track_updated";

#[derive(Deserialize)]
struct Update {
    track_uuid: String,
    #[serde(default)]
    attributes: Attributes,
}

/// As the column and the counts have them.
pub(super) fn to_text(attributes: &Attributes) -> Option<String> {
    let text = serde_json::to_string(attributes).ok();
    text.filter(|_| !attributes.is_empty())
}

pub(super) fn from_text(text: &str) -> Attributes {
    serde_json::from_str(text).unwrap_or_default()
}

/// Applies the `track_updated` that has `number` and `json`, and notes in `counts` what it moves.
pub(super) fn refile(
    database: &Connection,
    number: i64,
    json: &str,
    counts: &mut CountChanges,
) -> Result<()> {
    let Ok(update) = serde_json::from_str::<Update>(json) else {
        return Ok(());
    };
    let new = to_text(&update.attributes);
    let earlier = format!("{TRACK} = CAST(?1 AS BLOB) AND number < ?2 AND attributes IS NOT ?3");
    let values = params![update.track_uuid, number, new];
    let mut select = database.prepare_cached(&format!(
        "SELECT json, stored, attributes FROM events WHERE {earlier}"
    ))?;
    let mut rows = select.query(values)?;
    while let Some(row) = rows.next()? {
        let (json, stored, old): (String, i64, Option<String>) = row.try_into()?;
        if let Some(event) = EventRecord::parse(&json) {
            counts.move_event(&event, stored, old.as_deref(), new.as_deref());
        }
    }
    let update = format!("UPDATE events SET attributes = ?3 WHERE {earlier}");
    database.prepare_cached(&update)?.execute(values)?;
    Ok(())
}

/// Fills the column in a store that was rebuilt from its events' JSON. Its counts are right already.
pub(super) fn restore(database: &Connection) -> Result<()> {
    let mut select = database.prepare(
        "SELECT number, json FROM events CROSS JOIN topics USING (topic)
         WHERE type = ? ORDER BY number",
    )?;
    let mut rows = select.query([TRACK_UPDATED])?;
    while let Some(row) = rows.next()? {
        let (number, json): (i64, String) = row.try_into()?;
        refile(database, number, &json, &mut CountChanges::default())?;
    }
    Ok(())
}
