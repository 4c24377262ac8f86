//! The one list of routes, from which both the router and the OpenAPI document are made.

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get};
use axum::{Router, middleware};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::{
    Api, ApiError, auth, dashboard, events, fleet, messages, metrics, openapi, probes, streams,
};
use crate::camera::Status;
use crate::fleet::{Assignment, Overview};
use crate::message::Message;

pub const TEXT: &str = "text/plain";
const JSON: &str = "application/json";
const JPEG: &str = "image/jpeg";

const NO_STREAM: (u16, &str) = (404, "There is no such stream.");
const NO_FRAME: (u16, &str) = (503, "The stream is not up, or gave no frame in time.");
const NO_FILE: (u16, &str) = (
    404,
    "It was not asked for, is not finished, or has expired.",
);
const PART: (u16, &str) = (206, "The part that `Range` asked for.");
const NO_PART: (u16, &str) = (416, "`Range` starts past the end.");

type Describe = fn(&mut SchemaGenerator) -> Schema;

pub struct Route {
    pub path: &'static str,
    pub summary: &'static str,
    pub media_type: &'static str,
    pub query: Option<Describe>,
    pub body: Option<Describe>,
    /// Besides 200, and those of the guard and of a wrong query.
    pub other_answers: &'static [(u16, &'static str)],
    handler: MethodRouter<Arc<Api>>,
}

impl Route {
    fn new<T: 'static>(path: &'static str, handler: impl Handler<T, Arc<Api>>) -> Self {
        Self {
            path,
            summary: "",
            media_type: TEXT,
            query: None,
            body: None,
            other_answers: &[],
            handler: get(handler),
        }
    }

    fn gives(mut self, media_type: &'static str, summary: &'static str) -> Self {
        (self.media_type, self.summary) = (media_type, summary);
        self
    }

    fn shaped<T: JsonSchema>(mut self) -> Self {
        self.body = Some(SchemaGenerator::subschema_for::<T>);
        self
    }

    fn asked_with<T: JsonSchema>(mut self) -> Self {
        self.query = Some(T::json_schema);
        self
    }

    fn or(mut self, answers: &'static [(u16, &'static str)]) -> Self {
        self.other_answers = answers;
        self
    }
}

fn probe_routes() -> [Route; 3] {
    [
        Route::new("/metrics", metrics::metrics).gives(TEXT, "Metrics for Prometheus."),
        Route::new("/healthz", probes::health)
            .gives(TEXT, "The process works.")
            .or(&[(
                503,
                "The engine is stuck, or the event store or the evidence folder is unavailable.",
            )]),
        Route::new("/readyz", probes::readiness)
            .gives(TEXT, "The back end and the models are loaded.")
            .or(&[(503, "Not yet, or no longer.")]),
    ]
}

pub fn list() -> impl Iterator<Item = Route> {
    let api = [
        Route::new("/api/v1/streams", streams::list)
            .gives(JSON, "How each stream is doing.")
            .shaped::<Vec<Status>>(),
        Route::new("/api/v1/streams/{name}/snapshot.jpg", streams::snapshot)
            .gives(JPEG, "The stream's next frame.")
            .asked_with::<streams::Scale>()
            .or(&[NO_STREAM, NO_FRAME]),
        Route::new("/api/v1/streams/{name}/view", streams::view)
            .gives("multipart/form-data", "The next frame with its objects.")
            .asked_with::<streams::Layers>()
            .shaped::<streams::Parts>()
            .or(&[NO_STREAM, NO_FRAME]),
        Route::new("/api/v1/messages", messages::subscribe)
            .gives(
                "text/event-stream",
                "Messages as they happen, one an event.",
            )
            .asked_with::<messages::Choice>()
            .shaped::<Message>()
            .or(&[(503, "There are too many subscribers.")]),
        Route::new("/api/v1/events", events::list)
            .gives(JSON, "Stored events, from the newest.")
            .asked_with::<events::Search>()
            .shaped::<events::Page>(),
        Route::new("/api/v1/events/{id}/snapshot.jpg", events::snapshot)
            .gives(JPEG, "An event's snapshot.")
            .or(&[PART, NO_FILE, NO_PART]),
        Route::new("/api/v1/events/{id}/clip.mp4", events::clip)
            .gives("video/mp4", "An event's clip.")
            .or(&[PART, NO_FILE, NO_PART]),
        Route::new("/api/v1/fleet", fleet::overview)
            .gives(
                JSON,
                "The fleet's nodes and their load; null without a fleet.",
            )
            .shaped::<Option<Overview>>(),
        Route::new("/api/v1/fleet/cameras", fleet::cameras)
            .gives(JSON, "Which node has which camera.")
            .shaped::<Vec<Assignment>>(),
        Route::new("/api/v1/openapi.json", openapi::serve).gives(JSON, "This document."),
    ];
    probe_routes().into_iter().chain(api)
}

fn router(routes: impl IntoIterator<Item = Route>) -> Router<Arc<Api>> {
    (routes.into_iter()).fold(Router::new(), |all, one| all.route(one.path, one.handler))
}

/// What `listen` serves.
pub fn all(api: Arc<Api>) -> Router {
    let hint = "try /, or /api/v1/openapi.json for the list of routes";
    router(list())
        .route("/", get(dashboard::page))
        .route("/assets/{file}", get(dashboard::asset))
        .fallback(move || async move { ApiError(StatusCode::NOT_FOUND, hint.into()) })
        .layer(middleware::from_fn_with_state(api.clone(), auth::admit))
        .layer(middleware::map_response(auth::confine))
        .with_state(api)
}

/// What `metrics_listen` serves.
pub fn probes(api: Arc<Api>) -> Router {
    router(probe_routes()).with_state(api)
}
