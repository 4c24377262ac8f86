//! What a search asks of each node of a fleet, this one included.

use std::sync::Arc;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::http::events::time_of_id;
use crate::http::peers::{Download, Question};
use crate::http::{Api, ApiError};
use crate::search::{Embedding, Match, Query, SearchError};

/// The asking node embeds the text, so that only it loads the text model.
#[derive(Clone, Serialize, Deserialize)]
pub struct ByText(pub Query);

impl Question for ByText {
    const NAME: &'static str = "search_by_text";
    type Answer = Vec<Match>;

    async fn answer(self, api: Arc<Api>) -> Result<Vec<Match>, ApiError> {
        Ok(api.deps.search.nearest(self.0).await?)
    }
}

/// As [`ByText`], but with the embedding of a picture.
#[derive(Clone, Serialize, Deserialize)]
pub struct ByExample(pub Query);

impl Question for ByExample {
    const NAME: &'static str = "search_by_example";
    const NEEDS_SECRET: bool = true;
    type Answer = Vec<Match>;

    async fn answer(self, api: Arc<Api>) -> Result<Vec<Match>, ApiError> {
        ByText(self.0).answer(api).await
    }
}

/// The track that an event's id or a track's UUID names, with its embedding. One node has both a
/// track and its events.
#[derive(Clone, Serialize, Deserialize)]
pub struct GetExample(pub Uuid);

impl Question for GetExample {
    const NAME: &'static str = "search_example";
    const NEEDS_SECRET: bool = true;
    type Answer = (Uuid, Embedding);

    async fn answer(self, api: Arc<Api>) -> Result<Self::Answer, ApiError> {
        #[derive(Deserialize)]
        struct Event {
            track_uuid: Option<Uuid>,
        }

        let (id, search) = (self.0, &api.deps.search);
        let Some(event) = api.deps.store.event(id).await.map_err(ApiError::internal)? else {
            let embedding = none_while_off(search.embedding_of(id).await)?;
            let unknown = format!("there is no event or searchable track {id}, or it has expired");
            let found = embedding.map(|embedding| (id, embedding));
            return found.ok_or(ApiError(StatusCode::NOT_FOUND, unknown));
        };
        let refusal = |reason| {
            let reason = format!("the event {id} {reason}");
            ApiError(StatusCode::UNPROCESSABLE_ENTITY, reason)
        };
        let event: Event = serde_json::from_str(&event.json).map_err(ApiError::internal)?;
        let track = event
            .track_uuid
            .ok_or_else(|| refusal("is not about a track"))?;
        let embedding = search.embedding_of(track).await?.ok_or_else(|| {
            refusal("is about a track that has no embedding: none was made yet, or it was removed")
        })?;
        Ok((track, embedding))
    }

    fn created(&self) -> Option<Timestamp> {
        time_of_id(self.0)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct GetThumbnail(pub Uuid);

impl Download for GetThumbnail {
    const NAME: &'static str = "thumbnail";

    async fn respond(self, api: Arc<Api>) -> Result<Response, ApiError> {
        let jpeg = none_while_off(api.deps.search.thumbnail_of(self.0).await)?;
        let missing = format!("the track {} has no thumbnail", self.0);
        let jpeg = jpeg.ok_or(ApiError(StatusCode::NOT_FOUND, missing))?;
        Ok(([(header::CONTENT_TYPE, "image/jpeg")], jpeg).into_response())
    }

    fn created(&self) -> Option<Timestamp> {
        time_of_id(self.0)
    }
}

/// A node without search has no tracks, which must not end the search for one on the other nodes.
fn none_while_off<T>(found: Result<Option<T>, SearchError>) -> Result<Option<T>, SearchError> {
    match found {
        Err(SearchError::Off) => Ok(None),
        found => found,
    }
}
