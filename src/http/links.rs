//! `/links`: the pictures of alerts, for whoever has a signed link and no token.

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::Deserialize;
use uuid::Uuid;

use super::evidence::GetFile;
use super::peers::Download;
use super::{ApiError, ApiState};
use crate::evidence::{self, Medium};

#[derive(Deserialize, JsonSchema)]
pub struct Signature {
    /// When the link expires, in seconds since 1970.
    expires: i64,
    /// It covers the alert, the file and `expires`.
    signature: String,
}

pub async fn picture(
    State(api): ApiState,
    Path((id, file)): Path<(Uuid, String)>,
    Query(Signature { expires, signature }): Query<Signature>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, ApiError> {
    let refusal = || {
        ApiError(
            StatusCode::FORBIDDEN,
            "the link is wrong or has expired".into(),
        )
    };
    let mut pictures = Medium::PICTURES.into_iter();
    let medium = pictures.find(|medium| medium.file_name() == file);
    let medium = medium.ok_or_else(refusal)?;
    let signer = api.deps.evidence_store.link_signer();
    let check = move || signer.is_valid(id, medium, expires, &signature);
    let is_valid = tokio::task::spawn_blocking(check).await;
    if !is_valid.map_err(ApiError::internal)? {
        return Err(refusal());
    }
    GetFile::new(id, medium, &headers).respond(api).await
}

pub async fn test_picture() -> Result<impl IntoResponse, ApiError> {
    let jpeg = evidence::test_picture().map_err(ApiError::internal)?;
    Ok(([(header::CONTENT_TYPE, "image/jpeg")], jpeg))
}
