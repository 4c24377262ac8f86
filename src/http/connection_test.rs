//! `/api/v1/connection-test`: tries a stream's keys before they are saved.

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Semaphore;
use tracing::info;

use super::refusal::{JsonBody, Refusal};
use super::{ApiError, ApiState};
use crate::camera::ConnectionTest;
use crate::spec::Keys;

/// Each test decodes a stream on the CPU.
const MAX_TESTS: usize = 4;

static RUNNING_TESTS: Semaphore = Semaphore::const_new(MAX_TESTS);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Subject {
    /// The stream that the keys are for. Its stored URL and password are used as a PUT would use them.
    stream: Option<String>,
}

pub async fn run(
    State(api): ApiState,
    Query(subject): Query<Subject>,
    JsonBody(keys): JsonBody<Keys>,
) -> Response {
    let Ok(_permit) = RUNNING_TESTS.try_acquire() else {
        let reason = format!("{MAX_TESTS} tests are running; try again in a few seconds");
        return ApiError(StatusCode::TOO_MANY_REQUESTS, reason).into_response();
    };
    let config = api.view.borrow().config.clone();
    let name = subject.stream.unwrap_or_else(|| {
        let mut unused = "new".to_owned();
        while config.streams.contains_key(&unused) {
            unused.push('_');
        }
        unused
    });
    // This resolves every stream that the API has stored.
    let resolve = {
        let (config, name) = (config.clone(), name.clone());
        move || config.resolve_unsaved(&name, keys)
    };
    let stream = match tokio::task::spawn_blocking(resolve).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(errors)) => return Refusal::from(errors).into_response(),
        Err(error) => return ApiError::internal(error).into_response(),
    };
    let test = ConnectionTest::run(&name, &stream, &config).await;
    info!(source = test.source, ok = test.ok, "connection test");
    Json(test).into_response()
}
