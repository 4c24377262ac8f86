//! `/api/v1/fleet`: the nodes, and who has which camera.

use axum::Json;
use axum::extract::State;

use super::ApiState;
use crate::fleet::{Assignment, Fleet, Overview};

pub async fn overview(State(api): ApiState) -> Json<Option<Overview>> {
    Json(api.view.borrow().fleet.as_ref().map(Fleet::overview))
}

pub async fn cameras(State(api): ApiState) -> Json<Vec<Assignment>> {
    let assignments = api.view.borrow().fleet.as_ref().map(Fleet::assignments);
    Json(assignments.unwrap_or_default())
}
