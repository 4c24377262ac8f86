//! Stored events: the filters of a search, an event's JSON, and `/api/v1/events/{id}`.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Extension, Path, Query, State};
use axum::http::StatusCode;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::event_pages::Position;
use super::peers::{self, Question, Scope, ScopeQuery};
use super::times::{given, parse_time, parse_timezone};
use super::{Api, ApiError, ApiState, messages};
use crate::attributes::AttributeFilter;
use crate::evidence::{EvidenceStore, Medium};
use crate::message::{Direction, Kind, Message, Outage};
use crate::spec::Right;
use crate::store::{self, EventRow};

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = store::EventQuery::MAX_PAGE_SIZE;

/// An empty name or time is the same as none.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    /// Only this stream's.
    stream: Option<String>,
    /// Only these types, separated by commas.
    types: Option<String>,
    /// Only those about an object with this label, in any case.
    label: Option<String>,
    /// Only those of tracks whose latest attributes are these: `helmet:bare,colour:red,colour:blue`.
    #[serde(default)]
    #[schemars(with = "String")]
    attributes: AttributeFilter,
    /// Only those of the track with this `track_uuid`.
    #[serde(alias = "track_uuid")]
    track: Option<String>,
    /// Only the alerts with this name.
    alert: Option<String>,
    /// Only those of the line or the zone with this name.
    rule: Option<String>,
    /// Only crossings in this direction.
    direction: Option<Direction>,
    /// Only those from this time on: RFC 3339, or a date or a time in `timezone`.
    since: Option<String>,
    /// Only those before this time.
    until: Option<String>,
    /// An IANA name; UTC by default.
    timezone: Option<String>,
    /// The `next` of the page before.
    before: Option<String>,
    /// The most events in the page; 100 by default.
    #[schemars(range(min = 1, max = MAX_PAGE_SIZE))]
    limit: Option<usize>,
    /// With `fleet`, the other nodes' too.
    #[serde(default)]
    pub scope: Scope,
}

impl Search {
    /// The query for the store of `node`.
    pub fn to_query(&self, node: Option<&String>) -> Result<store::EventQuery, ApiError> {
        let limit = self.limit.unwrap_or(DEFAULT_PAGE_SIZE);
        if !(1..=MAX_PAGE_SIZE).contains(&limit) {
            let reason = format!("limit: expected 1 to {MAX_PAGE_SIZE}");
            return Err(ApiError::bad_request(reason));
        }
        let kinds = given(&self.types).map(messages::parse_kinds).transpose()?;
        let types = kinds
            .into_iter()
            .flatten()
            .map(|kind| kind.name().to_owned());
        let before = given(&self.before).map(|text| {
            let wrong = || ApiError::bad_request("before: expected the `next` of a page");
            Position::parse(text).ok_or_else(wrong)
        });
        let track = given(&self.track).map(Uuid::parse_str).transpose();
        let not_a_uuid = "track: expected a `track_uuid`, since the numbers of tracks repeat after a restart and on other nodes";
        let timezone = parse_timezone(&self.timezone)?;
        let name = |text| given(text).map(str::to_owned);
        Ok(store::EventQuery {
            types: types.collect(),
            before: before.transpose()?.map(|before| before.in_store_of(node)),
            stream: name(&self.stream),
            label: name(&self.label),
            attributes: self.attributes.clone(),
            track: track.map_err(|_| ApiError::bad_request(not_a_uuid))?,
            alert: name(&self.alert),
            rule: name(&self.rule),
            direction: self.direction.map(|direction| direction.name().to_owned()),
            since: parse_time("since", &self.since, &timezone)?,
            until: parse_time("until", &self.until, &timezone)?,
            limit,
        })
    }
}

/// An event as the sinks get it, and where its evidence is.
#[derive(Serialize, JsonSchema)]
pub struct StoredEvent {
    #[serde(flatten)]
    #[schemars(with = "Message")]
    message: Value,
    /// The path of its picture, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    snapshot: Option<String>,
    /// The path of its clip, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    clip: Option<String>,
    /// True while its clip is still being recorded or written, and else absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    clip_pending: Option<bool>,
    /// How far into that clip the event is.
    #[serde(skip_serializing_if = "Option::is_none")]
    clip_offset_seconds: Option<f64>,
    /// The path of the part of an alert's picture around its object, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    crop: Option<String>,
    /// Of a `stream_down`: whether sightd brought it about, as in a handover, so that it is no fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    planned: Option<bool>,
    /// Of an alert that other events have followed.
    #[serde(skip_serializing_if = "Option::is_none")]
    incident: Option<Incident>,
}

/// An alert's own event, and those that followed during its cooldown.
#[derive(Serialize, JsonSchema)]
struct Incident {
    /// How many there are.
    events: i64,
    /// When the latest was, by the server's clock.
    #[schemars(extend("format" = "date-time"))]
    latest: String,
}

impl StoredEvent {
    fn new(
        row: EventRow,
        evidence_store: &EvidenceStore,
        right: Right,
    ) -> serde_json::Result<Self> {
        let link = |medium: Medium| {
            let exists = right >= Right::Pictures && evidence_store.path(row.id, medium).is_file();
            exists.then(|| medium.api_path(row.id))
        };
        let snapshot = link(Medium::Snapshot);
        // This is read first, so that a clip that is finished meanwhile is one or the other.
        let is_pending = right >= Right::Pictures && evidence_store.is_clip_pending(row.id);
        let clip = link(Medium::Clip);
        let clip_offset = clip
            .as_ref()
            .and_then(|_| evidence_store.clip_offset(row.id));
        let mut message: Value = serde_json::from_str(&row.json)?;
        // A `track_updated` is the record of what was known at its time.
        if !row.attributes.is_empty() && message["type"] != Kind::TrackUpdated.name() {
            message["attributes"] = serde_json::to_value(&row.attributes)?;
        }
        let is_down = message["type"] == Kind::StreamDown.name();
        let cause = message["cause"].as_str().filter(|_| is_down);
        Ok(Self {
            planned: cause.map(Outage::is_planned),
            message,
            crop: snapshot.as_ref().and_then(|_| link(Medium::Crop)),
            snapshot,
            clip_pending: (is_pending && clip.is_none()).then_some(true),
            clip,
            clip_offset_seconds: clip_offset.map(|offset| offset.as_secs_f64()),
            incident: row.follow_ups.map(|follow_ups| Incident {
                events: follow_ups.events + 1,
                latest: format!("{:.3}", follow_ups.latest),
            }),
        })
    }
}

/// Each row as the JSON of a [`StoredEvent`].
pub async fn describe(
    api: Arc<Api>,
    rows: Vec<EventRow>,
    right: Right,
) -> Result<Vec<Value>, ApiError> {
    // Checking for evidence files blocks on the disk.
    let described = tokio::task::spawn_blocking(move || {
        let describe =
            |row| serde_json::to_value(StoredEvent::new(row, &api.deps.evidence_store, right)?);
        rows.into_iter().map(describe).collect::<Result<_, _>>()
    });
    let events = described.await.map_err(ApiError::internal)?;
    events.map_err(ApiError::internal)
}

/// Makes the paths of another node's event work on this node.
pub fn link_through_fleet(event: &mut Value) {
    for medium in Medium::ALL {
        if let Some(Value::String(path)) = event.get_mut(medium.name()) {
            path.push_str("?scope=fleet");
        }
    }
}

/// The time that a UUID of version 7 starts with, as the ids of the daemon's events and tracks do.
pub fn time_of_id(id: Uuid) -> Option<Timestamp> {
    let (seconds, _) = id.get_timestamp()?.to_unix();
    Timestamp::from_second(seconds.try_into().ok()?).ok()
}

#[derive(Clone, Serialize, Deserialize)]
pub struct GetEvent {
    id: Uuid,
    right: Right,
}

impl Question for GetEvent {
    const NAME: &'static str = "event";
    type Answer = Value;

    async fn answer(self, api: Arc<Api>) -> Result<Value, ApiError> {
        let row = api.deps.store.event(self.id).await;
        let rows = Vec::from_iter(row.map_err(ApiError::internal)?);
        let event = describe(api, rows, self.right).await?.pop();
        event.ok_or_else(|| {
            let reason = format!("there is no event {}, or it has expired", self.id);
            ApiError(StatusCode::NOT_FOUND, reason)
        })
    }

    fn created(&self) -> Option<Timestamp> {
        time_of_id(self.id)
    }
}

pub async fn get(
    State(api): ApiState,
    Extension(right): Extension<Right>,
    Path(id): Path<Uuid>,
    Query(ScopeQuery { scope }): Query<ScopeQuery>,
) -> Result<Json<Value>, ApiError> {
    let (node, mut event) = peers::ask_any(&api, scope, GetEvent { id, right }).await?;
    if node != api.peers.node {
        link_through_fleet(&mut event);
    }
    Ok(Json(event))
}
