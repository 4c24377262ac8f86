//! Adds cameras through the running daemon's API, which checks and stores them in one step.

use anyhow::{Context, Result, bail};
use reqwest::{Method, StatusCode, header};
use serde::Deserialize;
use serde_json::json;

use super::rows::{Camera, Problem};
use crate::cli::control::RunningDaemon;
use crate::ingest::Source;
use crate::secret::Secret;
use crate::spec::Config;

#[derive(Deserialize)]
struct Refusal {
    error: String,
    errors: Vec<FieldError>,
}

#[derive(Deserialize)]
struct FieldError {
    /// The camera's position in the request. `None` for something else that the import would break.
    index: Option<usize>,
    field: String,
    message: String,
}

/// Returns the mistakes that the daemon finds. With any, it has added nothing.
pub async fn add(
    daemon: &RunningDaemon,
    token: &Secret,
    cameras: &[Camera],
    replace: bool,
    is_dry_run: bool,
) -> Result<Vec<Problem>> {
    if cameras.is_empty() {
        return Ok(Vec::new());
    }
    let streams = cameras.iter().map(|camera| {
        let mut keys = camera.keys.clone();
        keys.insert("name".into(), camera.name.as_str().into());
        keys
    });
    let request = daemon
        .request(
            Method::POST,
            &format!("/api/v1/streams?dry_run={is_dry_run}"),
        )
        .bearer_auth(token.expose())
        .header(header::CONTENT_TYPE, "application/json")
        .body(json!({"streams": Vec::from_iter(streams), "replace": replace}).to_string());
    let lost = "the daemon stopped before it answered; it is safe to run the import again";
    let response = request.send().await.context(lost)?;
    let (status, body) = (response.status(), response.text().await.context(lost)?);
    match status {
        StatusCode::OK => return Ok(Vec::new()),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            bail!(
                "the daemon does not know the config's admin token yet; run `sightd reload` first"
            )
        }
        _ => {}
    }
    let Ok(refusal) = serde_json::from_str::<Refusal>(&body) else {
        bail!("the daemon refused the import: {}", body.trim());
    };
    let problems = Vec::from_iter(refusal.errors.iter().filter_map(|error| {
        let camera = cameras.get(error.index?)?;
        Some(camera.problem(&error.field, &error.message))
    }));
    if problems.is_empty() {
        bail!("the daemon refused the import: {}", refusal.error);
    }
    Ok(problems)
}

/// Warns about cameras that may have been expected to use the login of `[defaults]`.
pub fn remark(cameras: &[Camera], config: &Config) -> Option<String> {
    let has_password = |camera: &&Camera| {
        let in_url =
            matches!(camera.source("url"), Some(Source::Camera(url)) if url.password.is_some());
        in_url || camera.keys.contains_key("password")
    };
    let count = cameras.len() - cameras.iter().filter(has_password).count();
    (count > 0 && config.has_default_password()).then(|| {
        format!(
            "There is no password in {}, and a camera that is added through the API does not get that \
             of [defaults]. Add the columns `username` and `password`, and import with --replace.",
            super::counted(count, "row")
        )
    })
}
