//! `/api/v1/fleet`: the nodes, and who has which camera.

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::Serialize;

use super::ApiState;
use crate::fleet::{Assignment, Fleet, Overview};

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Overview")]
pub struct FleetResponse {
    #[serde(flatten)]
    overview: Overview,
    /// The problems that need an operator, one sentence each. Their wording may change.
    warnings: Vec<String>,
}

pub async fn overview(State(api): ApiState) -> Json<Option<FleetResponse>> {
    let view = api.view.borrow();
    let unreadable = view.config.records.unreadable.as_ref();
    let describe = |fleet: &Fleet| {
        let overview = fleet.overview();
        let mut warnings = overview.warnings();
        warnings.extend(fleet.rpc().warning());
        warnings.extend(unreadable.map(|one| one.reason.clone()));
        FleetResponse { overview, warnings }
    };
    Json(view.fleet.as_ref().map(describe))
}

pub async fn cameras(State(api): ApiState) -> Json<Vec<Assignment>> {
    let assignments = api.view.borrow().fleet.as_ref().map(Fleet::assignments);
    Json(assignments.unwrap_or_default())
}
