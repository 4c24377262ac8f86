//! What monitoring asks: metrics, health and readiness.

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;

use super::{Refusal, Shared};

pub async fn metrics(State(api): Shared) -> Result<impl IntoResponse, Refusal> {
    // Thousands of series and a walk through /proc are too much work for a thread of the streams.
    let render = tokio::task::spawn_blocking(move || api.sources.metrics.render());
    let text = (render.await.map_err(Refusal::internal)?).map_err(Refusal::internal)?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

pub async fn health(State(api): Shared) -> (StatusCode, &'static str) {
    match &api.view.borrow().engine {
        Some(engine) if !engine.is_progressing() => {
            (StatusCode::SERVICE_UNAVAILABLE, "the engine is stuck\n")
        }
        _ => (StatusCode::OK, "ok\n"),
    }
}

pub async fn readiness(State(api): Shared) -> (StatusCode, &'static str) {
    match &api.view.borrow().engine {
        Some(engine) if engine.is_progressing() => (StatusCode::OK, "ready\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}
