//! `/api/v1/search`: past tracks, by text or by example.

pub mod questions;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use self::questions::{ByExample, ByText, GetExample, GetThumbnail};
use super::peers::{self, Answers, Missing, Scope, ScopeQuery};
use super::times::{given, parse_time, parse_timezone};
use super::{ApiError, ApiState};
use crate::infer::{TextError, check_text};
use crate::search::{self, Filter, Match, SearchError};

const DEFAULT_LIMIT: usize = 20;
const MAX_LIMIT: usize = search::Query::MAX_LIMIT;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Parameters {
    /// What to look for, such as "a man in a red jacket".
    text: Option<String>,
    /// Instead of `text`: an event's `id` or a `track_uuid`, to find other tracks like that one.
    like: Option<String>,
    /// Only these streams, separated by commas.
    stream: Option<String>,
    /// Only these labels, separated by commas.
    label: Option<String>,
    /// Only tracks whose thumbnail is from this time or date on.
    since: Option<String>,
    /// Only tracks whose thumbnail is from before this time or date.
    until: Option<String>,
    /// Of a `since` or `until` without an offset, such as Europe/Berlin; UTC by default.
    timezone: Option<String>,
    /// The most results; 20 by default.
    #[schemars(range(min = 1, max = MAX_LIMIT))]
    limit: Option<usize>,
    /// With `fleet`, the other nodes are searched too.
    #[serde(default)]
    scope: Scope,
}

enum Wanted<'a> {
    Text(&'a str),
    Like(Uuid),
}

impl Parameters {
    fn wanted(&self) -> Result<Wanted<'_>, ApiError> {
        match (given(&self.text), given(&self.like)) {
            (Some(_), Some(_)) => Err(ApiError::bad_request("give `text` or `like`, not both")),
            (None, Some(id)) => Uuid::parse_str(id).map(Wanted::Like).map_err(|_| {
                ApiError::bad_request("like: expected an event's `id` or a `track_uuid`")
            }),
            (_, None) => {
                let neither = "give `text`, or an event's id as `like`";
                let text = self.text.as_deref();
                let text = text.ok_or_else(|| ApiError::bad_request(neither))?;
                check_text(text).map_err(SearchError::from)?;
                Ok(Wanted::Text(text))
            }
        }
    }

    fn filter(&self) -> Result<Filter, ApiError> {
        let list = |names: &Option<String>| {
            let names = names.iter().flat_map(|names| names.split(','));
            let names = names.map(str::trim).filter(|name| !name.is_empty());
            names.map(str::to_owned).collect()
        };
        let timezone = parse_timezone(&self.timezone)?;
        Ok(Filter {
            streams: list(&self.stream),
            labels: list(&self.label),
            since: parse_time("since", &self.since, &timezone)?,
            until: parse_time("until", &self.until, &timezone)?,
        })
    }

    fn limit(&self) -> Result<usize, ApiError> {
        match self.limit.unwrap_or(DEFAULT_LIMIT) {
            limit @ 1..=MAX_LIMIT => Ok(limit),
            _ => Err(ApiError::bad_request(format!(
                "limit: expected 1 to {MAX_LIMIT}"
            ))),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct SearchResults {
    /// From the best.
    results: Vec<FoundTrack>,
    /// With `scope=fleet`: the nodes whose tracks were not searched.
    #[serde(skip_serializing_if = "Option::is_none")]
    missing: Option<Vec<Missing>>,
}

#[derive(Serialize, JsonSchema)]
struct FoundTrack {
    stream: String,
    /// Its number in its events. Numbers repeat after a restart and on other nodes.
    track: u64,
    /// Its id across all streams, nodes and restarts.
    #[schemars(with = "String", extend("format" = "uuid"))]
    track_uuid: Uuid,
    label: String,
    /// The cosine of its embedding and the query's, from -1 to 1.
    score: f32,
    /// When its thumbnail was taken.
    #[schemars(extend("format" = "date-time"))]
    time: String,
    /// In a fleet, the node that has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<String>,
    /// The path of its thumbnail.
    thumbnail: String,
    /// The path of its events, which have the paths of their snapshots and clips.
    events: String,
}

impl FoundTrack {
    fn new(found: Match, node: Option<String>, is_remote: bool) -> Self {
        let uuid = found.track_uuid;
        let mut thumbnail = format!("/api/v1/tracks/{uuid}/thumbnail.jpg");
        let mut events = format!("/api/v1/events?track={uuid}");
        if is_remote {
            thumbnail += "?scope=fleet";
            events += "&scope=fleet";
        }
        Self {
            stream: found.stream,
            track: found.track,
            track_uuid: uuid,
            label: found.label,
            score: found.score,
            time: format!("{:.3}", found.time),
            node,
            thumbnail,
            events,
        }
    }
}

impl From<SearchError> for ApiError {
    fn from(error: SearchError) -> Self {
        let status = match error {
            SearchError::Off | SearchError::OtherModel { .. } => StatusCode::CONFLICT,
            SearchError::Busy => StatusCode::TOO_MANY_REQUESTS,
            SearchError::Unavailable(_) | SearchError::Text(TextError::Model(_)) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            SearchError::Text(_) => StatusCode::BAD_REQUEST,
        };
        Self(status, error.to_string())
    }
}

pub async fn find(
    State(api): ApiState,
    Query(parameters): Query<Parameters>,
) -> Result<Json<SearchResults>, ApiError> {
    let (search, scope) = (&api.deps.search, parameters.scope);
    let (wanted, filter, limit) = (
        parameters.wanted()?,
        parameters.filter()?,
        parameters.limit()?,
    );
    let oldest = Timestamp::now().checked_sub(search.max_age()?).ok();
    let since = filter.since.max(oldest).unwrap_or(Timestamp::MIN);
    let query = |embedding, except| search::Query {
        embedding,
        filter,
        except,
        limit,
    };
    let Answers { answers, missing } = match wanted {
        Wanted::Text(text) => {
            let query = query(search.embed(text.to_owned()).await?, None);
            peers::ask_all(&api, scope, since, ByText(query)).await?
        }
        Wanted::Like(id) => {
            let (_, (track, embedding)) = peers::ask_any(&api, scope, GetExample(id)).await?;
            let query = query(embedding, Some(track));
            peers::ask_all(&api, scope, since, ByExample(query)).await?
        }
    };

    let mut results = Vec::new();
    for (node, matches) in answers {
        let found = |found| FoundTrack::new(found, node.clone(), node != api.peers.node);
        results.extend(matches.into_iter().map(found));
    }
    // Equal scores go by the id, so that every node gives the same order.
    results.sort_by(|a, b| {
        b.score
            .total_cmp(&a.score)
            .then(b.track_uuid.cmp(&a.track_uuid))
    });
    results.truncate(limit);
    Ok(Json(SearchResults { results, missing }))
}

pub async fn thumbnail(
    State(api): ApiState,
    Path(track): Path<Uuid>,
    Query(ScopeQuery { scope }): Query<ScopeQuery>,
) -> Result<Response, ApiError> {
    peers::download_any(&api, scope, GetThumbnail(track)).await
}

#[derive(Serialize, JsonSchema)]
pub struct SearchStatus {
    enabled: bool,
    /// Whether a search can be answered now.
    ready: bool,
    /// The identity of the embedding model. Nodes search together only if it is the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<String>,
    /// How many tracks of this node a search can find.
    tracks: u64,
}

pub async fn status(State(api): ApiState) -> Json<SearchStatus> {
    let search = &api.deps.search;
    let model = search.model();
    Json(SearchStatus {
        enabled: !matches!(model, Err(SearchError::Off)),
        ready: search.is_ready(),
        model: model.ok().map(|model| model.id.to_string()),
        tracks: search.tracks(),
    })
}
