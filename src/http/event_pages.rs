//! `/api/v1/events`: a page of events, merged from the stores of all nodes that are asked.
//!
//! Events are ordered by their time, then by their node's name, and then as their store orders them.
//! So one position says for every node where the next page begins.

use std::cmp::{Ordering, Reverse};
use std::fmt;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Extension, Query, State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::events::{self, Search, StoredEvent};
use super::peers::{self, Answers, Missing, Question, Scope};
use super::{Api, ApiError, ApiState};
use crate::spec::Right;
use crate::store::{EventPage, PageCursor};

#[derive(Serialize, JsonSchema)]
pub struct Page {
    #[schemars(with = "Vec<StoredEvent>")]
    events: Vec<Value>,
    /// The `before` that gives the next page. Absent on the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
    /// With `scope=fleet`, the nodes whose events are left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    missing: Option<Vec<Missing>>,
}

/// An event's place in the order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    time: i64,
    /// `None` in a page of one node alone.
    node: Option<String>,
    number: i64,
}

impl Position {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, '_');
        Some(Self {
            time: parts.next()?.parse().ok()?,
            number: parts.next()?.parse().ok()?,
            node: parts.next().map(str::to_owned),
        })
    }

    /// The cursor before which the store of `node` has the events that come before this position.
    pub fn in_store_of(&self, node: Option<&String>) -> PageCursor {
        let order = node.zip(self.node.as_ref());
        let number = match order.map(|(store, own)| store.cmp(own)) {
            Some(Ordering::Less) => i64::MAX,
            Some(Ordering::Greater) => 0,
            Some(Ordering::Equal) | None => self.number,
        };
        PageCursor {
            time: self.time,
            number,
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.time, self.number)?;
        self.node.iter().try_for_each(|node| write!(f, "_{node}"))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FindEvents {
    search: Search,
    right: Right,
}

#[derive(Serialize, Deserialize)]
pub struct FoundEvents {
    events: Vec<(PageCursor, Value)>,
    has_more: bool,
}

impl Question for FindEvents {
    const NAME: &'static str = "events";
    type Answer = FoundEvents;

    async fn answer(self, api: Arc<Api>) -> Result<FoundEvents, ApiError> {
        let query = self.search.to_query(api.peers.node.as_ref())?;
        let found = api.deps.store.query(query).await;
        let EventPage { events, has_more } = found.map_err(ApiError::internal)?;
        let positions: Vec<_> = events.iter().map(|event| event.position).collect();
        let events = events::describe(api, events, self.right).await?;
        Ok(FoundEvents {
            events: positions.into_iter().zip(events).collect(),
            has_more,
        })
    }
}

pub async fn list(
    State(api): ApiState,
    Extension(right): Extension<Right>,
    Query(search): Query<Search>,
) -> Result<Json<Page>, ApiError> {
    let (scope, query) = (search.scope, search.to_query(None)?);
    let since = api.peers.since_or_retention(query.since);
    let asked = peers::ask_all(&api, scope, since, FindEvents { search, right });
    let Answers {
        mut answers,
        missing,
    } = asked.await?;
    for (node, found) in &mut answers {
        if *node != api.peers.node {
            for (_, event) in &mut found.events {
                events::link_through_fleet(event);
            }
        } else if scope == Scope::Local {
            *node = None;
        }
    }
    let (events, next) = merge(answers, query.limit);
    Ok(Json(Page {
        events,
        next: next.map(|next| next.to_string()),
        missing,
    }))
}

/// The newest `limit` events, and the last one's position if there are more.
fn merge(
    answers: Vec<(Option<String>, FoundEvents)>,
    limit: usize,
) -> (Vec<Value>, Option<Position>) {
    let (mut all, mut has_more) = (Vec::new(), false);
    for (node, found) in answers {
        has_more |= found.has_more;
        for (PageCursor { time, number }, event) in found.events {
            let node = node.clone();
            all.push((Reverse(Position { time, node, number }), event));
        }
    }
    all.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    has_more |= all.len() > limit;
    all.truncate(limit);
    let last = all.last().filter(|_| has_more);
    let next = last.map(|(Reverse(position), _)| position.clone());
    (all.into_iter().map(|(_, event)| event).collect(), next)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_pages_of_three_nodes_hold_each_event_once_although_times_repeat() {
        let mut random = fastrand::Rng::with_seed(1);
        let stores = [("a_1", 40), ("b", 3), ("c.example", 60)].map(|(node, count)| {
            let times = (1..=count).map(|number| (random.i64(-3..4), number));
            let mut events: Vec<_> = times
                .map(|(time, number)| PageCursor { time, number })
                .collect();
            events.sort_by_key(|&cursor| Reverse(cursor));
            (node.to_owned(), events)
        });
        let page = |before: Option<&Position>, limit| {
            let answers = stores.iter().map(|(node, events)| {
                let start = before.map(|before| before.in_store_of(Some(node)));
                let mut older = events.iter().filter(|&&at| start.is_none_or(|s| at < s));
                let describe = |at: &PageCursor| (*at, json!([at.time, node, at.number]));
                let found = FoundEvents {
                    events: older.by_ref().take(limit).map(describe).collect(),
                    has_more: older.next().is_some(),
                };
                (Some(node.clone()), found)
            });
            merge(answers.collect(), limit)
        };
        let (all, next) = page(None, 103);
        assert_eq!((all.len(), next), (103, None));
        assert!(all.is_sorted_by_key(|event| Reverse(event[0].as_i64())));
        for limit in [1, 7, 60, 102] {
            let (mut paged, mut next) = page(None, limit);
            while let Some(position) = next {
                let events;
                (events, next) = page(Position::parse(&position.to_string()).as_ref(), limit);
                assert!(!events.is_empty());
                paged.extend(events);
            }
            assert_eq!(paged, all, "{limit}");
        }
    }
}
