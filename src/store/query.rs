//! Event search, with keyset pagination.
//!
//! The matching topics go through a k-way merge by time, with one index seek per topic and one per
//! event of the page. So a search for something rare takes no longer than any other, in a store of
//! any size. The exception is a search by rule or direction among events from before format 3,
//! which reads each of them.

use std::collections::BinaryHeap;
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Result, Row, params};
use uuid::Uuid;

use super::alerts::{self, ALERT, FollowUps};
use super::rows;

/// A field that is `None` or empty matches every event.
#[derive(Clone, Debug)]
pub struct EventQuery {
    pub stream: Option<String>,
    pub types: Vec<String>,
    pub label: Option<String>,
    /// The name of a line or a zone.
    pub rule: Option<String>,
    pub direction: Option<String>,
    /// Events from this time on.
    pub since: Option<Timestamp>,
    /// Events before this time.
    pub until: Option<Timestamp>,
    /// The `next` of the previous page.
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
    /// None on the last page.
    pub next: Option<PageCursor>,
}

#[derive(Debug)]
pub struct EventRow {
    pub id: Uuid,
    /// The message, as the sinks got it.
    pub json: String,
    /// Of an alert that has any.
    pub follow_ups: Option<FollowUps>,
}

/// A position in the order of a search, which new events and retention do not move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PageCursor {
    time: i64,
    number: i64,
}

impl fmt::Display for PageCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.time, self.number)
    }
}

impl FromStr for PageCursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let (time, number) = text.split_once('_')?;
            let (time, number) = (time.parse().ok()?, number.parse().ok()?);
            Some(Self { time, number })
        };
        read().ok_or("expected the `next` of an earlier page")
    }
}

impl EventQuery {
    pub const MAX_PAGE_SIZE: usize = 1000;

    pub(super) fn run(&self, database: &mut Connection) -> Result<EventPage> {
        // A read transaction, so that retention cannot remove rows during the search.
        let transaction = database.transaction()?;
        let mut seek = transaction.prepare_cached(
            "SELECT time, number FROM events INDEXED BY events_by_topic
             WHERE topic = ?1 AND time BETWEEN ?2 AND ?3 AND (time < ?3 OR number < ?4)
                 AND (?5 IS NULL OR ?5 = ifnull(json ->> 'line', json ->> 'zone'))
                 AND (?6 IS NULL OR ?6 = json ->> 'direction')
             ORDER BY time DESC, number DESC LIMIT 1",
        )?;
        let since = self.since.map_or(i64::MIN, Timestamp::as_millisecond);
        let mut latest = |topic: i64, before: PageCursor| {
            let PageCursor { time, number } = before;
            let values = params![topic, since, time, number, self.rule, self.direction];
            let found = seek.query_row(values, |row| {
                let (time, number) = (row.get(0)?, row.get(1)?);
                Ok((PageCursor { time, number }, topic))
            });
            found.optional()
        };
        let mut heads = BinaryHeap::new();
        for topic in self.topics(&transaction)? {
            heads.extend(latest(topic, self.start())?);
        }

        let mut fetch = transaction.prepare_cached(
            "SELECT id, json, type FROM events CROSS JOIN topics USING (topic) WHERE number = ?",
        )?;
        let mut events = Vec::new();
        let mut last = None;
        while events.len() < self.limit.clamp(1, Self::MAX_PAGE_SIZE)
            && let Some((cursor, topic)) = heads.pop()
        {
            events.push(fetch.query_row([cursor.number], |row| {
                let id = Uuid::from_bytes(row.get(0)?);
                let follow_ups = if row.get_ref(2)? == ALERT.into() {
                    alerts::follow_ups(&transaction, id)?
                } else {
                    None
                };
                Ok(EventRow {
                    id,
                    follow_ups,
                    json: rows::json(row, 1)?,
                })
            })?);
            heads.extend(latest(topic, cursor)?);
            last = Some(cursor);
        }
        let next = last.filter(|_| !heads.is_empty());
        Ok(EventPage { events, next })
    }

    fn start(&self) -> PageCursor {
        let time = self.until.map_or(i64::MAX, Timestamp::as_millisecond);
        let until = PageCursor { time, number: 0 };
        self.before.map_or(until, |before| before.min(until))
    }

    fn topics(&self, database: &Connection) -> Result<Vec<i64>> {
        let mut select = database.prepare_cached(
            "SELECT * FROM topics
             WHERE (?1 IS NULL OR stream = ?1) AND (?2 IS NULL OR label = ?2) ORDER BY topic",
        )?;
        let mut rows = select.query((&self.stream, &self.label))?;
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
        let is_crossing = kind == "line_crossed";
        Ok((self.types.is_empty() || self.types.contains(&kind))
            && agrees("rule", &self.rule, is_crossing || kind.starts_with("zone_"))
            && agrees("direction", &self.direction, is_crossing))
    }
}
