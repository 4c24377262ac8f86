//! `/healthz` and `/readyz`: the liveness and readiness probes.

use axum::extract::State;
use axum::http::StatusCode;

use super::ApiState;

pub async fn health(State(api): ApiState) -> (StatusCode, &'static str) {
    match &api.view.borrow().engine {
        Some(engine) if !engine.is_progressing() => {
            (StatusCode::SERVICE_UNAVAILABLE, "the engine is stuck\n")
        }
        _ if !api.deps.store.is_healthy() => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the event store is unavailable\n",
        ),
        _ if !api.deps.evidence_store.is_healthy() => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the evidence folder is unavailable\n",
        ),
        _ => (StatusCode::OK, "ok\n"),
    }
}

pub async fn readiness(State(api): ApiState) -> (StatusCode, &'static str) {
    match &api.view.borrow().engine {
        Some(engine) if engine.is_progressing() => (StatusCode::OK, "ready\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}
