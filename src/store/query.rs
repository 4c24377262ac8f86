//! Event search, with keyset pagination.
//!
//! The matching topics go through a k-way merge by time, with one index seek per topic and one per
//! event of the page. So a search for something rare takes no longer than any other, in a store of
//! any size. The exception is a search by rule or direction among events from before format 3,
//! or by an alert's name, which reads each of them. One by attributes reads an index of the events
//! that have any. A track's few events have an index of their own.

use std::collections::{BinaryHeap, HashMap};

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Params, Result, Row, ToSql};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::alerts::{self, ALERT, FollowUps};
use super::database::TRACK;
use super::{attributes, rows};
use crate::attributes::{AttributeFilter, Attributes, Match};
use crate::object::is_same_label;

/// The conditions on a row of `events` that its topic does not settle.
const CONDITIONS: &str = "time BETWEEN ?2 AND ?3 AND (time < ?3 OR number < ?4)
    AND (?5 IS NULL OR ?5 = ifnull(json ->> 'line', json ->> 'zone'))
    AND (?6 IS NULL OR ?6 = json ->> 'direction')
    AND (?7 IS NULL OR ?7 = json ->> 'alert')";

pub(super) const SELECT_BY_ID: &str = "SELECT number FROM events WHERE id = ?";

pub(super) fn select_by_track() -> String {
    format!(
        "SELECT time, number, topic, events.* FROM events
         WHERE {TRACK} = CAST(?1 AS BLOB) AND {CONDITIONS} ORDER BY time DESC, number DESC"
    )
}

/// A field that is `None` or empty matches every event.
#[derive(Clone, Debug)]
pub struct EventQuery {
    pub stream: Option<String>,
    pub types: Vec<String>,
    /// In any case.
    pub label: Option<String>,
    /// Of the latest attributes of the event's track.
    pub attributes: AttributeFilter,
    /// A `track_uuid`.
    pub track: Option<Uuid>,
    /// The name of an alert.
    pub alert: Option<String>,
    /// The name of a line or a zone.
    pub rule: Option<String>,
    pub direction: Option<String>,
    /// Events from this time on.
    pub since: Option<Timestamp>,
    /// Events before this time.
    pub until: Option<Timestamp>,
    /// The position of the previous page's last event.
    pub before: Option<PageCursor>,
    /// The page size, clamped to between 1 and [`Self::MAX_PAGE_SIZE`].
    pub limit: usize,
}

impl Default for EventQuery {
    fn default() -> Self {
        Self {
            stream: None,
            types: Vec::new(),
            label: None,
            attributes: AttributeFilter::default(),
            track: None,
            alert: None,
            rule: None,
            direction: None,
            since: None,
            until: None,
            before: None,
            limit: 100,
        }
    }
}

#[derive(Debug)]
pub struct EventPage {
    /// The newest first, by their `time`.
    pub events: Vec<EventRow>,
    pub has_more: bool,
}

#[derive(Debug)]
pub struct EventRow {
    pub id: Uuid,
    pub position: PageCursor,
    /// The message, as the sinks got it.
    pub json: String,
    /// The latest of its track, which `json` may not have.
    pub attributes: Attributes,
    /// Of an alert that has any.
    pub follow_ups: Option<FollowUps>,
}

/// A position in the order of a search, which new events and retention do not move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PageCursor {
    /// The event's, in milliseconds since 1970.
    pub time: i64,
    /// Orders the events of one store that have the same time. It is above 0.
    pub number: i64,
}

impl EventQuery {
    pub const MAX_PAGE_SIZE: usize = 1000;

    pub(super) fn run(&self, database: &mut Connection) -> Result<EventPage> {
        // A read transaction, so that retention cannot remove rows during the search.
        let transaction = database.transaction()?;
        let limit = self.limit.clamp(1, Self::MAX_PAGE_SIZE);
        // One more than the page holds tells whether there is a next page.
        let mut positions = match self.track {
            Some(track) => self.of_track(&transaction, track, limit + 1)?,
            None => self.of_topics(&transaction, limit + 1)?,
        };
        let has_more = positions.len() > limit;
        positions.truncate(limit);
        let events = positions.iter().map(|at| fetch(&transaction, at.number));
        Ok(EventPage {
            events: events.collect::<Result<_>>()?,
            has_more,
        })
    }

    /// The values of `?1`, which is `key`, and of the parameters of [`CONDITIONS`].
    fn values<K: ToSql>(&self, key: K, before: PageCursor) -> impl Params {
        let since = self.since.map_or(i64::MIN, Timestamp::as_millisecond);
        let (PageCursor { time, number }, alert) = (before, &self.alert);
        (key, since, time, number, &self.rule, &self.direction, alert)
    }

    fn of_topics(&self, database: &Connection, count: usize) -> Result<Vec<PageCursor>> {
        let source = if self.attributes.is_empty() {
            "FROM events INDEXED BY events_by_topic WHERE"
        } else {
            ", attributes FROM events INDEXED BY events_with_attributes
             WHERE attributes IS NOT NULL AND"
        };
        let mut seek = database.prepare_cached(&format!(
            "SELECT time, number, topic {source} topic = ?1 AND {CONDITIONS}
             ORDER BY time DESC, number DESC"
        ))?;
        let mut tested = HashMap::new();
        let mut latest = |topic: i64, before: PageCursor| -> Result<_> {
            let mut rows = seek.query(self.values(topic, before))?;
            while let Some(row) = rows.next()? {
                if self.has_attributes(row, &mut tested)? {
                    return position_and_topic(row).map(Some);
                }
            }
            Ok(None)
        };
        let mut heads = BinaryHeap::new();
        for topic in self.topics(database)? {
            heads.extend(latest(topic, self.start())?);
        }
        let mut positions = Vec::new();
        while positions.len() < count
            && let Some((position, topic)) = heads.pop()
        {
            positions.push(position);
            heads.extend(latest(topic, position)?);
        }
        Ok(positions)
    }

    fn of_track(
        &self,
        database: &Connection,
        track: Uuid,
        count: usize,
    ) -> Result<Vec<PageCursor>> {
        let topics = self.topics(database)?;
        let mut select = database.prepare_cached(&select_by_track())?;
        let values = self.values(track.to_string(), self.start());
        let (mut positions, mut tested) = (Vec::new(), HashMap::new());
        let mut rows = select.query(values)?;
        while positions.len() < count
            && let Some(row) = rows.next()?
        {
            let (position, topic) = position_and_topic(row)?;
            if topics.binary_search(&topic).is_ok() && self.has_attributes(row, &mut tested)? {
                positions.push(position);
            }
        }
        Ok(positions)
    }

    /// Whether the attributes in `row` match. `tested` saves parsing them again.
    fn has_attributes(&self, row: &Row, tested: &mut HashMap<String, bool>) -> Result<bool> {
        if self.attributes.is_empty() {
            return Ok(true);
        }
        let Ok(text) = row.get_ref("attributes")?.as_str() else {
            return Ok(false);
        };
        if let Some(&matches) = tested.get(text) {
            return Ok(matches);
        }
        let matches = self.attributes.test(&attributes::from_text(text)) == Match::Yes;
        tested.insert(text.to_owned(), matches);
        Ok(matches)
    }

    fn start(&self) -> PageCursor {
        let time = self.until.map_or(i64::MAX, Timestamp::as_millisecond);
        let until = PageCursor { time, number: 0 };
        self.before.map_or(until, |before| before.min(until))
    }

    /// In ascending order.
    fn topics(&self, database: &Connection) -> Result<Vec<i64>> {
        let mut select = database.prepare_cached(
            "SELECT * FROM topics WHERE ?1 IS NULL OR stream = ?1 ORDER BY topic",
        )?;
        let mut rows = select.query([&self.stream])?;
        let mut topics = Vec::new();
        while let Some(row) = rows.next()? {
            if self.may_match(row)? {
                topics.push(row.get(0)?);
            }
        }
        Ok(topics)
    }

    fn may_match(&self, topic: &Row) -> Result<bool> {
        let kind: String = topic.get("type")?;
        let agrees = |column, wanted: &Option<String>, is_old_with_field: bool| {
            // The column is missing until the migration, and null for the events from before it.
            match (wanted, topic.get::<_, String>(column)) {
                (None, _) => true,
                (Some(wanted), Ok(found)) => *wanted == found,
                (Some(_), Err(_)) => is_old_with_field,
            }
        };
        let has_label = |wanted: &String| {
            let label = topic.get::<_, String>("label");
            label.is_ok_and(|label| is_same_label(wanted, &label))
        };
        let is_crossing = kind == "line_crossed";
        Ok((self.types.is_empty() || self.types.contains(&kind))
            && self.label.as_ref().is_none_or(has_label)
            && (self.alert.is_none() || kind == ALERT)
            && agrees("rule", &self.rule, is_crossing || kind.starts_with("zone_"))
            && agrees("direction", &self.direction, is_crossing))
    }
}

fn position_and_topic(row: &Row) -> Result<(PageCursor, i64)> {
    let (time, number, topic) = row.try_into()?;
    Ok((PageCursor { time, number }, topic))
}

pub(super) fn find(database: &mut Connection, id: Uuid) -> Result<Option<EventRow>> {
    let transaction = database.transaction()?;
    let number = transaction
        .prepare_cached(SELECT_BY_ID)?
        .query_row([id.as_bytes()], |row| row.get(0))
        .optional()?;
    number.map(|number| fetch(&transaction, number)).transpose()
}

fn fetch(database: &Connection, number: i64) -> Result<EventRow> {
    let mut select = database.prepare_cached(
        "SELECT id, json, type, time, events.* FROM events CROSS JOIN topics USING (topic)
         WHERE number = ?",
    )?;
    select.query_row([number], |row| {
        let (id, time) = (Uuid::from_bytes(row.get(0)?), row.get(3)?);
        let follow_ups = if row.get_ref(2)? == ALERT.into() {
            alerts::follow_ups(database, id)?
        } else {
            None
        };
        // The column is missing until the migration.
        let attributes = row.get::<_, String>("attributes").ok();
        Ok(EventRow {
            attributes: attributes
                .as_deref()
                .map(attributes::from_text)
                .unwrap_or_default(),
            id,
            position: PageCursor { time, number },
            follow_ups,
            json: rows::json(row, 1)?,
        })
    })
}
