//! `/api/v1/events`: the stored events, and their evidence.

use axum::Json;
use axum::extract::{Extension, Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::{Api, ApiError, ApiState, file, messages};
use crate::evidence::{EvidenceStore, Medium};
use crate::message::{Direction, Message};
use crate::spec::Right;
use crate::store::{self, EventRow};

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = store::EventQuery::MAX_PAGE_SIZE;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    /// Only this stream's.
    stream: Option<String>,
    /// Only these types, separated by commas.
    types: Option<String>,
    /// Only those about an object with this label.
    label: Option<String>,
    /// Only those of the line or the zone with this name.
    rule: Option<String>,
    /// Only crossings in this direction.
    direction: Option<Direction>,
    /// Only those from this time on.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    since: Option<Timestamp>,
    /// Only those before this time.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    until: Option<Timestamp>,
    /// The `next` of the page before.
    before: Option<String>,
    /// The most events in the page; 100 by default.
    #[schemars(range(min = 1, max = MAX_PAGE_SIZE))]
    limit: Option<usize>,
}

impl Search {
    fn into_query(self) -> Result<store::EventQuery, ApiError> {
        let bad_request = |reason: &str| ApiError(StatusCode::BAD_REQUEST, reason.into());
        let limit = self.limit.unwrap_or(DEFAULT_PAGE_SIZE);
        if !(1..=MAX_PAGE_SIZE).contains(&limit) {
            return Err(bad_request(&format!(
                "limit: expected 1 to {MAX_PAGE_SIZE}"
            )));
        }
        let kinds = self
            .types
            .as_deref()
            .map(messages::parse_kinds)
            .transpose()?;
        let types = kinds
            .into_iter()
            .flatten()
            .map(|kind| kind.name().to_owned());
        let before = self.before.map(|cursor| cursor.parse()).transpose();
        Ok(store::EventQuery {
            types: types.collect(),
            before: before.map_err(|_| bad_request("before: expected the `next` of a page"))?,
            stream: self.stream,
            label: self.label,
            rule: self.rule,
            direction: self.direction.map(|direction| direction.name().to_owned()),
            since: self.since,
            until: self.until,
            limit,
        })
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Page {
    events: Vec<StoredEvent>,
    /// The `before` that gives the next page. Absent on the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
}

/// An event as the sinks get it, and where its evidence is.
#[derive(Serialize, JsonSchema)]
struct StoredEvent {
    #[serde(flatten)]
    #[schemars(with = "Message")]
    message: Value,
    /// The path of its picture, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    snapshot: Option<String>,
    /// The path of its clip, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    clip: Option<String>,
    /// How far into that clip the event is.
    #[serde(skip_serializing_if = "Option::is_none")]
    clip_offset_seconds: Option<f64>,
    /// The path of the part of an alert's picture around its object, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    crop: Option<String>,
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
        let clip = link(Medium::Clip);
        let clip_offset = clip
            .as_ref()
            .and_then(|_| evidence_store.clip_offset(row.id));
        Ok(Self {
            message: serde_json::from_str(&row.json)?,
            crop: snapshot.as_ref().and_then(|_| link(Medium::Crop)),
            snapshot,
            clip,
            clip_offset_seconds: clip_offset.map(|offset| offset.as_secs_f64()),
            incident: row.follow_ups.map(|follow_ups| Incident {
                events: follow_ups.events + 1,
                latest: format!("{:.3}", follow_ups.latest),
            }),
        })
    }
}

pub async fn list(
    State(api): ApiState,
    Extension(right): Extension<Right>,
    Query(search): Query<Search>,
) -> Result<Json<Page>, ApiError> {
    let found = api.deps.store.query(search.into_query()?).await;
    let store::EventPage { events, next } = found.map_err(ApiError::internal)?;
    // Checking for evidence files blocks on the disk.
    let linked = tokio::task::spawn_blocking(move || {
        let link = |stored| StoredEvent::new(stored, &api.deps.evidence_store, right);
        events.into_iter().map(link).collect::<Result<_, _>>()
    });
    let events = linked.await.map_err(ApiError::internal)?;
    Ok(Json(Page {
        events: events.map_err(ApiError::internal)?,
        next: next.map(|cursor| cursor.to_string()),
    }))
}

pub async fn snapshot(
    State(api): ApiState,
    Path(id): Path<Uuid>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    evidence(&api, id, Medium::Snapshot, "image/jpeg", &headers).await
}

pub async fn crop(
    State(api): ApiState,
    Path(id): Path<Uuid>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    evidence(&api, id, Medium::Crop, "image/jpeg", &headers).await
}

pub async fn clip(
    State(api): ApiState,
    Path(id): Path<Uuid>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    evidence(&api, id, Medium::Clip, "video/mp4", &headers).await
}

pub(super) async fn evidence(
    api: &Api,
    id: Uuid,
    medium: Medium,
    media_type: &'static str,
    headers: &HeaderMap,
) -> Result<Response, ApiError> {
    let missing = || ApiError(StatusCode::NOT_FOUND, format!("{id} has no such file"));
    api.deps.evidence_store.wait_for_pictures(id).await;
    let path = api.deps.evidence_store.path(id, medium);
    let served = file::serve(&path, media_type, headers).await;
    served.map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => missing(),
        _ => ApiError::internal(error),
    })
}
