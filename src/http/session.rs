//! `/api/v1/session`: what the caller may do. The dashboard checks a token with it at sign-in.

use axum::Json;
use axum::extract::{Extension, State};
use schemars::JsonSchema;
use serde::Serialize;

use super::ApiState;
use super::auth::SignedIn;
use crate::spec::Right;

#[derive(Serialize, JsonSchema)]
pub struct Session {
    rights: Vec<Right>,
    /// Whether the rights are those of a token. A local caller may need none to read.
    signed_in: bool,
    /// Whether the server has a token that may write.
    writing_enabled: bool,
}

pub async fn describe(
    State(api): ApiState,
    Extension(right): Extension<Right>,
    signed_in: Option<Extension<SignedIn>>,
) -> Json<Session> {
    Json(Session {
        rights: Right::ALL.into_iter().filter(|one| *one <= right).collect(),
        signed_in: signed_in.is_some(),
        writing_enabled: api.access.borrow().allows_writing(),
    })
}
