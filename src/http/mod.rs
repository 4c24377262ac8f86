//! Metrics, health and the API. docs/http.md describes each route.

mod guard;
mod messages;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::engine::Engine;
use crate::metrics::Metrics;
use crate::publish::Bus;
use crate::stream::{Status, Window};

/// What the daemon has running, as far as the API shows it.
#[derive(Clone, Default)]
pub struct View {
    /// There once the back end and the models are loaded.
    pub engine: Option<Engine>,
    /// In the order of their names.
    pub streams: Vec<Window>,
}

struct Api {
    metrics: Arc<Metrics>,
    view: watch::Receiver<View>,
    subscribers: messages::Subscribers,
}

type Shared = State<Arc<Api>>;

/// Dropping it closes the port, without waiting.
pub struct Server {
    address: SocketAddr,
    view: watch::Sender<View>,
    closing: DropGuard,
    task: JoinHandle<()>,
}

impl Server {
    pub async fn start(
        listen: SocketAddr,
        metrics: Arc<Metrics>,
        bus: Bus,
    ) -> anyhow::Result<Self> {
        let listener = (TcpListener::bind(listen).await)
            .with_context(|| format!("cannot listen on {listen} (`listen` in [server])"))?;
        let address = listener.local_addr()?;
        let closing = CancellationToken::new();
        let (view, watched) = watch::channel(View::default());
        let api = Api {
            subscribers: messages::Subscribers::new(bus, &metrics, closing.clone()),
            view: watched,
            metrics,
        };
        let serve = axum::serve(listener, router(api))
            .with_graceful_shutdown(closing.clone().cancelled_owned());
        Ok(Self {
            address,
            view,
            closing: closing.drop_guard(),
            // It reports no error: a failed accept is tried again.
            task: tokio::spawn(async { drop(serve.await) }),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn show(&self, view: View) {
        self.view.send_replace(view);
    }

    /// Lets subscribers read what is queued for them, for at most `patience`.
    pub async fn close(mut self, patience: Duration) {
        drop(self.closing);
        if tokio::time::timeout(patience, &mut self.task)
            .await
            .is_err()
        {
            self.task.abort();
        }
    }
}

fn router(api: Api) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/api/v1/streams", get(streams))
        .route("/api/v1/messages", get(messages::subscribe))
        .fallback(not_found)
        .layer(middleware::from_fn(guard::local_only))
        .with_state(Arc::new(api))
}

async fn metrics(State(api): Shared) -> Response {
    // Thousands of series and a walk through /proc are too much work for a thread of the streams.
    let render = tokio::task::spawn_blocking(move || api.metrics.render());
    match render.await {
        Ok(Ok(text)) => ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn health(State(api): Shared) -> (StatusCode, &'static str) {
    match &api.view.borrow().engine {
        Some(engine) if !engine.is_progressing() => {
            (StatusCode::SERVICE_UNAVAILABLE, "the engine is stuck\n")
        }
        _ => (StatusCode::OK, "ok\n"),
    }
}

async fn readiness(State(api): Shared) -> (StatusCode, &'static str) {
    match &api.view.borrow().engine {
        Some(engine) if engine.is_progressing() => (StatusCode::OK, "ready\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}

async fn streams(State(api): Shared) -> Json<Vec<Status>> {
    let view = api.view.borrow();
    Json(
        view.streams
            .iter()
            .map(|stream| stream.status.get())
            .collect(),
    )
}

async fn not_found() -> (StatusCode, &'static str) {
    let routes = "try /api/v1/streams, /api/v1/messages, /metrics, /healthz or /readyz\n";
    (StatusCode::NOT_FOUND, routes)
}
