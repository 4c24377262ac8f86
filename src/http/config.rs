//! What an editor needs besides one table: all the names, the choices for its forms, and the export.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::Serialize;

use super::refusal::Refusal;
use super::{Api, ApiState};
use crate::object::Label;
use crate::spec::{Config, Passwords, Section, Summary};

pub const TOML: &str = "application/toml";

#[derive(Serialize, JsonSchema)]
pub struct Names {
    /// Also those that are not enabled, and in a fleet those of other nodes.
    streams: Vec<Summary>,
    alerts: Vec<Summary>,
    /// What an operator should know about the stored records, one sentence each.
    warnings: Vec<String>,
}

/// What the keys of a stream or of an alert may name.
#[derive(Default, Serialize, JsonSchema)]
pub struct Choices {
    /// For `detect`. Empty while a model of your own in `[defaults]` is not loaded.
    pub labels: Vec<Label>,
    /// The built-in models.
    pub models: Vec<&'static str>,
    pub detectors: Vec<DetectorChoice>,
    pub classifiers: Vec<ClassifierChoice>,
    pub sinks: Vec<String>,
    /// For an alert's `types`.
    pub event_types: Vec<&'static str>,
}

#[derive(Serialize, JsonSchema)]
pub struct DetectorChoice {
    pub name: String,
    /// The labels that it reports.
    pub labels: Vec<Label>,
}

#[derive(Serialize, JsonSchema)]
pub struct ClassifierChoice {
    pub name: Label,
    /// Of the tracks that it looks at. Empty for all.
    pub labels: Vec<String>,
    /// The answers that it can give, for `attributes`.
    pub classes: Vec<Label>,
}

impl Api {
    pub(super) fn running_config(&self) -> Result<Arc<Config>, Refusal> {
        let view = self.view.borrow();
        let config = view.engine.as_ref().map(|_| view.config.clone());
        config.ok_or_else(|| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "sightd is not ready"))
    }
}

pub async fn names(State(api): ApiState) -> Result<Json<Names>, Refusal> {
    let config = api.running_config()?;
    Ok(Json(Names {
        streams: config.summaries(Section::Streams),
        alerts: config.summaries(Section::Alerts),
        warnings: config.warnings.clone(),
    }))
}

pub async fn choices(State(api): ApiState) -> Result<Json<Arc<Choices>>, Refusal> {
    api.running_config()?;
    Ok(Json(api.view.borrow().choices.clone()))
}

pub async fn export(State(api): ApiState) -> Result<impl IntoResponse, Refusal> {
    let config = api.running_config()?;
    let export = move || config.records.to_toml(Passwords::Hide);
    let text = async { tokio::task::spawn_blocking(export).await? }.await;
    let text = text.map_err(|error: anyhow::Error| {
        Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    })?;
    Ok(([(header::CONTENT_TYPE, TOML)], text))
}
