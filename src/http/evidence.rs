//! `/api/v1/events/{id}/`: an event's snapshot, crop and clip.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::Response;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::peers::{self, Download, ScopeQuery};
use super::{Api, ApiError, ApiState, events, file};
use crate::evidence::Medium;

#[derive(Clone, Serialize, Deserialize)]
pub struct GetFile {
    event: Uuid,
    medium: Medium,
    /// The request's `Range` header.
    range: Option<String>,
}

impl GetFile {
    pub fn new(event: Uuid, medium: Medium, headers: &HeaderMap) -> Self {
        let range = headers.get(header::RANGE);
        Self {
            event,
            medium,
            range: range.and_then(|range| Some(range.to_str().ok()?.to_owned())),
        }
    }
}

impl Download for GetFile {
    const NAME: &'static str = "evidence";

    async fn respond(self, api: Arc<Api>) -> Result<Response, ApiError> {
        let (id, store) = (self.event, &api.deps.evidence_store);
        let media_type = match self.medium {
            Medium::Snapshot | Medium::Crop => "image/jpeg",
            Medium::Clip => "video/mp4",
        };
        store.wait_for_pictures(id).await;
        let path = store.path(id, self.medium);
        let served = file::serve(&path, media_type, self.range.as_deref()).await;
        served.map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => {
                ApiError(StatusCode::NOT_FOUND, format!("{id} has no such file"))
            }
            _ => ApiError::internal(error),
        })
    }

    fn created(&self) -> Option<Timestamp> {
        events::time_of_id(self.event)
    }
}

pub async fn snapshot(
    State(api): ApiState,
    Path(id): Path<Uuid>,
    Query(ScopeQuery { scope }): Query<ScopeQuery>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    peers::download_any(&api, scope, GetFile::new(id, Medium::Snapshot, &headers)).await
}

pub async fn crop(
    State(api): ApiState,
    Path(id): Path<Uuid>,
    Query(ScopeQuery { scope }): Query<ScopeQuery>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    peers::download_any(&api, scope, GetFile::new(id, Medium::Crop, &headers)).await
}

pub async fn clip(
    State(api): ApiState,
    Path(id): Path<Uuid>,
    Query(ScopeQuery { scope }): Query<ScopeQuery>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    peers::download_any(&api, scope, GetFile::new(id, Medium::Clip, &headers)).await
}
