//! `/api/v1/reload`: whether the daemon took its config files when it last reread them.

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ApiState;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReloadResult {
    /// When the reload ended.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
    pub accepted: bool,
    /// Why it was refused. The config from before it stays in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl ReloadResult {
    pub fn new(error: Option<String>) -> Self {
        Self {
            time: Timestamp::now(),
            accepted: error.is_none(),
            error,
        }
    }
}

pub async fn latest(State(api): ApiState) -> Json<Option<ReloadResult>> {
    Json(api.view.borrow().reload.clone())
}
