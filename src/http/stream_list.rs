//! `/api/v1/streams`: the status of each stream of this node, or of the whole fleet.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::peers::{self, Answers, Missing, Question, Scope, ScopeQuery};
use super::{Api, ApiError, ApiState};
use crate::camera::Status;
use crate::fleet::{Assignment, Fleet, SHOW_LOST_FOR};

/// A [`Status`] as its node gave it, which may run another release.
type StatusJson = Map<String, Value>;

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Streams {
    Local(Vec<Status>),
    /// With `scope=fleet`.
    Fleet {
        streams: Vec<FleetStream>,
        /// The nodes that gave no answer.
        missing: Vec<Missing>,
    },
}

#[derive(Serialize, JsonSchema)]
pub struct FleetStream {
    /// Absent without a fleet, and for a camera that no node has.
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<String>,
    #[serde(flatten)]
    report: Report,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Report {
    Status(#[schemars(with = "Status")] StatusJson),
    /// Of a camera that no node has reported on.
    None {
        name: String,
        /// `unknown` if its node gave no answer, `unowned` if it has none, and `connecting` if its
        /// node is about to start it.
        state: &'static str,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ListStreams {}

impl Question for ListStreams {
    const NAME: &'static str = "streams";
    type Answer = Vec<StatusJson>;

    async fn answer(self, api: Arc<Api>) -> Result<Self::Answer, ApiError> {
        let json = serde_json::to_vec(&statuses(&api)).map_err(ApiError::internal)?;
        // A direct conversion would give each `f32` the digits of an `f64`.
        serde_json::from_slice(&json).map_err(ApiError::internal)
    }
}

fn statuses(api: &Api) -> Vec<Status> {
    let view = api.view.borrow();
    view.streams.iter().map(|one| one.status.get()).collect()
}

pub async fn list(
    State(api): ApiState,
    Query(ScopeQuery { scope }): Query<ScopeQuery>,
) -> Result<Json<Streams>, ApiError> {
    if scope == Scope::Local {
        return Ok(Json(Streams::Local(statuses(&api))));
    }
    let since = Timestamp::now() - SHOW_LOST_FOR;
    let Answers { answers, missing } = peers::ask_all(&api, scope, since, ListStreams {}).await?;
    let assignments = api.view.borrow().fleet.as_ref().map(Fleet::assignments);
    let missing = missing.unwrap_or_default();
    Ok(Json(Streams::Fleet {
        streams: merge(answers, assignments.unwrap_or_default(), &missing),
        missing,
    }))
}

/// Each camera once, sorted by name. While two nodes run one, the owner of its lease is shown.
fn merge(
    answers: Vec<(Option<String>, Vec<StatusJson>)>,
    assignments: Vec<Assignment>,
    missing: &[Missing],
) -> Vec<FleetStream> {
    let is_out_of_touch = missing.iter().any(|one| one.node.is_none());
    let owners = assignments.into_iter().map(|one| (one.camera, one.node));
    let owners: BTreeMap<_, _> = owners.collect();
    let mut streams = BTreeMap::new();
    for (name, node) in &owners {
        let state = match node {
            _ if is_out_of_touch => "unknown",
            None => "unowned",
            Some(_) if answers.iter().any(|(other, _)| other == node) => "connecting",
            Some(_) => "unknown",
        };
        let (name, node) = (name.clone(), node.clone());
        let report = Report::None {
            name: name.clone(),
            state,
        };
        streams.insert(name, FleetStream { node, report });
    }
    for (node, statuses) in answers {
        for status in statuses {
            let Some(name) = status.get("name").and_then(Value::as_str) else {
                continue;
            };
            let is_reported = |one: &FleetStream| matches!(one.report, Report::Status(_));
            if owners.get(name) == Some(&node) || !streams.get(name).is_some_and(is_reported) {
                let (name, node) = (name.to_owned(), node.clone());
                let report = Report::Status(status);
                streams.insert(name, FleetStream { node, report });
            }
        }
    }
    streams.into_values().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_camera_is_listed_once_and_as_its_owner_sees_it() {
        let answer = |node: &str, cameras: &[&str]| {
            let status = |name| serde_json::from_value(json!({"name": name, "state": "up"}));
            let statuses = cameras.iter().map(|name| status(name).unwrap());
            (Some(node.to_owned()), statuses.collect())
        };
        let owners = [Some("a"), Some("b"), Some("b"), Some("c"), None];
        let assignments = owners.iter().zip(1..).map(|(node, number)| Assignment {
            camera: format!("c{number}"),
            node: node.map(str::to_owned),
            lease: None,
        });
        let answers = vec![answer("a", &["c1", "c2"]), answer("b", &["c1", "c2"])];
        let expected = json!([
            {"name": "c1", "node": "a", "state": "up"},
            {"name": "c2", "node": "b", "state": "up"},
            {"name": "c3", "node": "b", "state": "connecting"},
            {"name": "c4", "node": "c", "state": "unknown"},
            {"name": "c5", "state": "unowned"},
        ]);
        assert_eq!(json!(merge(answers, assignments.collect(), &[])), expected);
    }
}
