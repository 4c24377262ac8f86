//! The one list of routes, from which both the router and the OpenAPI document are made.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Extension};
use axum::handler::Handler;
use axum::http::{Method, StatusCode};
use axum::routing::{MethodRouter, delete, get, post, put};
use axum::{Router, middleware};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::peers::ScopeQuery;
use super::{
    Api, ApiError, auth, config, connection_test, counts, dashboard, event_pages, events, evidence,
    fleet, links, messages, metrics, openapi, probes, reload, search, session, stream_list,
    streams, writes,
};
use crate::camera::ConnectionTest;
use crate::evidence::TEST_PICTURE_PATH;
use crate::fleet::Assignment;
use crate::message::Message;
use crate::spec::{Keys, Right, Section, TableView, limits};

pub const TEXT: &str = "text/plain";
pub const JSON: &str = "application/json";
const JPEG: &str = "image/jpeg";

const NO_STREAM: (u16, &str) = (404, "There is no such stream.");
const NO_FRAME: (u16, &str) = (
    503,
    "The stream is not up, or it or its node gave no frame in time.",
);
const NO_FILE: (u16, &str) = (
    404,
    "It was not asked for, is not finished, or has expired.",
);
const NODE_MISSING: (u16, &str) = (503, "A node of the fleet that may have it gave no answer.");
const PARTIAL_CONTENT: (u16, &str) = (206, "The part that `Range` asked for.");
const RANGE_NOT_SATISFIABLE: (u16, &str) = (416, "`Range` starts past the end.");
const NO_TABLE: (u16, &str) = (404, "Nothing has this name.");
const OF_FILE: (u16, &str) = (409, "Only a config file can make this change.");
const STALE: (u16, &str) = (412, "`If-Match` or `If-None-Match` does not hold.");
const TOO_LARGE: (u16, &str) = (413, "The body is too large.");
const INVALID: (u16, &str) = (
    422,
    "A key is wrong, or the change would break another stream or alert.",
);
const NO_PRECONDITION: (u16, &str) = (428, "It exists, and there is no `If-Match`.");
const NOT_STORED: (u16, &str) = (503, "The change cannot be stored at present.");

type SchemaFn = fn(&mut SchemaGenerator) -> Schema;

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    /// What a caller needs, unless the path is [`auth::is_public`].
    pub right: Right,
    pub summary: &'static str,
    pub media_type: &'static str,
    pub query: Option<SchemaFn>,
    /// The JSON that the request carries.
    pub request_body: Option<SchemaFn>,
    pub body: Option<SchemaFn>,
    /// The responses besides 200, those of authorisation, and the 400 for an invalid query.
    pub other_responses: &'static [(u16, &'static str)],
    /// The responses whose body is a [`Refusal`](super::refusal::Refusal).
    pub refusals: &'static [(u16, &'static str)],
    handler: MethodRouter<Arc<Api>>,
}

impl Route {
    /// A GET. It needs the right to see pictures, unless [`Self::needs`] says otherwise.
    fn new<T: 'static>(path: &'static str, handler: impl Handler<T, Arc<Api>>) -> Self {
        Self::of(Method::GET, path, get(handler)).needs(Right::Pictures)
    }

    fn post<T: 'static>(path: &'static str, handler: impl Handler<T, Arc<Api>>) -> Self {
        Self::of(Method::POST, path, post(handler))
    }

    fn put<T: 'static>(path: &'static str, handler: impl Handler<T, Arc<Api>>) -> Self {
        Self::of(Method::PUT, path, put(handler))
    }

    fn delete<T: 'static>(path: &'static str, handler: impl Handler<T, Arc<Api>>) -> Self {
        Self::of(Method::DELETE, path, delete(handler))
    }

    fn of(method: Method, path: &'static str, handler: MethodRouter<Arc<Api>>) -> Self {
        Self {
            method,
            path,
            right: Right::Write,
            request_body: None,
            summary: "",
            media_type: TEXT,
            query: None,
            body: None,
            other_responses: &[],
            refusals: &[],
            handler,
        }
    }

    fn needs(mut self, right: Right) -> Self {
        self.right = right;
        self
    }

    fn with_body<T: JsonSchema>(mut self) -> Self {
        self.request_body = Some(SchemaGenerator::subschema_for::<T>);
        self
    }

    fn responds_with(mut self, media_type: &'static str, summary: &'static str) -> Self {
        self.media_type = media_type;
        self.summary = summary;
        self
    }

    fn with_schema<T: JsonSchema>(mut self) -> Self {
        self.body = Some(SchemaGenerator::subschema_for::<T>);
        self
    }

    fn with_query<T: JsonSchema>(mut self) -> Self {
        self.query = Some(T::json_schema);
        self
    }

    fn with_refusals(mut self, refusals: &'static [(u16, &'static str)]) -> Self {
        self.refusals = refusals;
        self
    }

    fn with_responses(mut self, responses: &'static [(u16, &'static str)]) -> Self {
        self.other_responses = responses;
        self
    }
}

fn probe_routes() -> [Route; 3] {
    [
        Route::new("/metrics", metrics::metrics)
            .needs(Right::Events)
            .responds_with(TEXT, "Metrics for Prometheus."),
        Route::new("/healthz", probes::health)
            .responds_with(TEXT, "The process works.")
            .with_responses(&[(
                503,
                "The engine is stuck, or the event store or the evidence folder is unavailable.",
            )]),
        Route::new("/readyz", probes::readiness)
            .responds_with(TEXT, "The back end and the models are loaded.")
            .with_responses(&[(503, "Not yet, or no longer.")]),
    ]
}

pub fn list() -> impl Iterator<Item = Route> {
    let api = [
        Route::new("/api/v1/session", session::describe)
            .needs(Right::Events)
            .responds_with(JSON, "What the caller may do.")
            .with_schema::<session::Session>(),
        Route::new("/api/v1/streams", stream_list::list)
            .needs(Right::Events)
            .responds_with(JSON, "How each stream is doing.")
            .with_query::<ScopeQuery>()
            .with_schema::<stream_list::Streams>(),
        Route::new("/api/v1/streams/{name}/snapshot.jpg", streams::snapshot)
            .responds_with(JPEG, "The stream's next frame.")
            .with_query::<streams::Scale>()
            .with_responses(&[NO_STREAM, NO_FRAME]),
        Route::new("/api/v1/streams/{name}/view", streams::view)
            .responds_with("multipart/form-data", "The next frame with its objects.")
            .with_query::<streams::Layers>()
            .with_schema::<streams::Parts>()
            .with_responses(&[NO_STREAM, NO_FRAME]),
        Route::new("/api/v1/messages", messages::subscribe)
            .needs(Right::Events)
            .responds_with(
                "text/event-stream",
                "Messages as they happen, one an event.",
            )
            .with_query::<messages::Choice>()
            .with_schema::<Message>()
            .with_responses(&[(503, "There are too many subscribers.")]),
        Route::new("/api/v1/events", event_pages::list)
            .needs(Right::Events)
            .responds_with(JSON, "Stored events, from the newest.")
            .with_query::<events::Search>()
            .with_schema::<event_pages::Page>(),
        Route::new("/api/v1/events/{id}", events::get)
            .needs(Right::Events)
            .responds_with(JSON, "One stored event.")
            .with_query::<ScopeQuery>()
            .with_schema::<events::StoredEvent>()
            .with_responses(&[
                (404, "There is no such event, or it has expired."),
                NODE_MISSING,
            ]),
        Route::new("/api/v1/events/{id}/snapshot.jpg", evidence::snapshot)
            .responds_with(JPEG, "An event's snapshot.")
            .with_query::<ScopeQuery>()
            .with_responses(&[
                PARTIAL_CONTENT,
                NO_FILE,
                RANGE_NOT_SATISFIABLE,
                NODE_MISSING,
            ]),
        Route::new("/api/v1/events/{id}/crop.jpg", evidence::crop)
            .responds_with(JPEG, "The part of an alert's snapshot around its object.")
            .with_query::<ScopeQuery>()
            .with_responses(&[
                PARTIAL_CONTENT,
                NO_FILE,
                RANGE_NOT_SATISFIABLE,
                NODE_MISSING,
            ]),
        Route::new("/links/{id}/{file}", links::picture)
            .responds_with(
                JPEG,
                "An alert's `snapshot.jpg` or `crop.jpg`, by a signed link.",
            )
            .with_query::<links::Signature>()
            .with_responses(&[(403, "The link is wrong or has expired."), NO_FILE]),
        Route::new(TEST_PICTURE_PATH, links::test_picture)
            .responds_with(JPEG, "The picture of `sightd alerts test`."),
        Route::new("/api/v1/events/{id}/clip.mp4", evidence::clip)
            .responds_with("video/mp4", "An event's clip.")
            .with_query::<ScopeQuery>()
            .with_responses(&[
                PARTIAL_CONTENT,
                NO_FILE,
                RANGE_NOT_SATISFIABLE,
                NODE_MISSING,
            ]),
        Route::new("/api/v1/counts", counts::list)
            .needs(Right::Events)
            .responds_with(
                JSON,
                "Totals for each stream, rule and label; CSV on request.",
            )
            .with_query::<counts::Choice>()
            .with_schema::<counts::Counts>(),
        Route::new("/api/v1/search", search::find)
            .responds_with(JSON, "Past tracks that match a text or an example.")
            .with_query::<search::Parameters>()
            .with_schema::<search::SearchResults>()
            .with_responses(&[
                (404, "`like` names no event and no searchable track."),
                (409, "Search is off, or the example is of another model."),
                (422, "The event has no track, or its track no embedding."),
                (429, "Too many searches are running."),
                (
                    503,
                    "Search is not ready, or the example's node is missing.",
                ),
            ]),
        Route::new("/api/v1/search/status", search::status)
            .needs(Right::Events)
            .responds_with(JSON, "Whether this node can search.")
            .with_schema::<search::SearchStatus>(),
        Route::new(
            "/api/v1/tracks/{track_uuid}/thumbnail.jpg",
            search::thumbnail,
        )
        .responds_with(JPEG, "The view of a track that search keeps.")
        .with_query::<ScopeQuery>()
        .with_responses(&[(404, "Search does not have the track."), NODE_MISSING]),
        Route::new("/api/v1/fleet", fleet::overview)
            .needs(Right::Events)
            .responds_with(
                JSON,
                "The fleet's nodes and their load; null without a fleet.",
            )
            .with_schema::<Option<fleet::FleetResponse>>(),
        Route::new("/api/v1/fleet/cameras", fleet::cameras)
            .needs(Right::Events)
            .responds_with(JSON, "Which node has which camera.")
            .with_schema::<Vec<Assignment>>(),
        Route::new("/api/v1/reload", reload::latest)
            .responds_with(JSON, "The result of the latest reload; null before any.")
            .with_schema::<Option<reload::ReloadResult>>(),
        Route::new("/api/v1/openapi.json", openapi::serve)
            .needs(Right::Events)
            .responds_with(JSON, "This document."),
    ];
    probe_routes().into_iter().chain(api).chain(config_routes())
}

/// The routes that read and write streams and alerts.
fn config_routes() -> impl Iterator<Item = Route> {
    let others = [
        Route::post("/api/v1/connection-test", connection_test::run)
            .responds_with(JSON, "Connects to a camera once, and stores nothing.")
            .with_query::<connection_test::Subject>()
            .with_body::<Keys>()
            .with_schema::<ConnectionTest>()
            .with_responses(&[(429, "Too many tests are running.")])
            .with_refusals(&[TOO_LARGE, INVALID]),
        Route::post(
            "/api/v1/streams",
            writes::add_streams.layer(DefaultBodyLimit::max(limits::BYTES as usize)),
        )
        .responds_with(JSON, "Adds many streams: all of them, or none.")
        .with_query::<writes::Options>()
        .with_body::<writes::NewStreams>()
        .with_schema::<writes::AddedStreams>()
        .with_refusals(&[TOO_LARGE, INVALID, NOT_STORED]),
        Route::new("/api/v1/config", config::names)
            .responds_with(JSON, "The name and the source of every stream and alert.")
            .with_schema::<config::Names>(),
        Route::new("/api/v1/config.toml", config::export)
            .needs(Right::Write)
            .responds_with(config::TOML, "What the API has stored, without passwords."),
        Route::new("/api/v1/choices", config::choices)
            .responds_with(JSON, "What the keys of a stream or an alert may name.")
            .with_schema::<config::Choices>(),
    ];
    let streams = table_routes("/api/v1/streams/{name}", Section::Streams);
    let alerts = table_routes("/api/v1/alerts/{name}", Section::Alerts);
    streams.into_iter().chain(alerts).chain(others)
}

fn table_routes(path: &'static str, section: Section) -> [Route; 3] {
    let section = Extension(section);
    [
        Route::new(path, writes::get.layer(section))
            .responds_with(JSON, "Its keys, with an `ETag`.")
            .with_schema::<TableView>()
            .with_refusals(&[NO_TABLE]),
        Route::put(path, writes::put.layer(section))
            .responds_with(JSON, "Creates it, or with `If-Match` replaces it.")
            .with_query::<writes::Options>()
            .with_body::<Keys>()
            .with_schema::<TableView>()
            .with_responses(&[(201, "It was created.")])
            .with_refusals(&[
                OF_FILE,
                STALE,
                TOO_LARGE,
                INVALID,
                NO_PRECONDITION,
                NOT_STORED,
            ]),
        Route::delete(path, writes::delete.layer(section))
            .responds_with(TEXT, "Deletes what the API has stored under this name.")
            .with_query::<writes::Options>()
            .with_responses(&[(204, "It was deleted.")])
            .with_refusals(&[NO_TABLE, OF_FILE, STALE, INVALID, NOT_STORED]),
    ]
}

fn router(routes: impl IntoIterator<Item = Route>) -> Router<Arc<Api>> {
    let mut router = Router::new();
    for route in routes {
        router = router.route(route.path, route.handler);
    }
    router
}

/// The router of the `listen` address.
pub fn all(api: Arc<Api>) -> Router {
    let hint = "try /, or /api/v1/openapi.json for the list of routes";
    let guarded = list().map(|mut route| {
        if !auth::is_public(route.path) {
            let guard = middleware::from_fn_with_state((api.clone(), route.right), auth::require);
            route.handler = route.handler.route_layer(guard);
        }
        route
    });
    router(guarded)
        .route("/", get(dashboard::page))
        .route("/assets/{*file}", get(dashboard::asset))
        .fallback(move || async move { ApiError(StatusCode::NOT_FOUND, hint.into()) })
        .layer(middleware::from_fn_with_state(api.clone(), auth::authorize))
        .layer(middleware::map_response(auth::add_security_headers))
        .with_state(api)
}

/// The router of the `metrics_listen` address.
pub fn probes(api: Arc<Api>) -> Router {
    router(probe_routes()).with_state(api)
}
