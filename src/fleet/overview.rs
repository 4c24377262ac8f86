//! The state of a fleet, as the API, `sightd fleet status` and the metrics report it.

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use super::cameras::CameraList;
use super::mirror::KvMirror;
use super::plan::AssignmentPlan;
use super::records::Load;

/// A node that has been lost for longer is taken to be retired, and is no longer listed.
pub const SHOW_LOST_FOR: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Overview {
    /// The node that answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// Why that node is out of touch with NATS. The rest is then what it last knew.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
    /// The cameras in its config.
    pub listed: usize,
    /// Those of them that no node has.
    pub unowned: usize,
    /// The cameras that are more than all nodes together can take.
    pub beyond_capacity: usize,
    pub nodes: Vec<NodeStatus>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct NodeStatus {
    pub name: String,
    pub state: NodeState,
    /// Its release of sightd.
    pub version: String,
    /// The cameras that it has.
    pub cameras: usize,
    /// The cameras that it should have.
    pub share: usize,
    /// The most that it takes, if it has a limit.
    pub capacity: Option<u32>,
    /// The cameras in its config.
    pub listed: usize,
    /// Whether their names or priorities are not the same as in the config of whoever answers.
    pub differs: bool,
    #[serde(flatten)]
    pub load: Load,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    Up,
    /// It has missed a few heartbeats, and still has its cameras.
    Silent,
    /// Its leases have expired.
    Lost,
}

impl Overview {
    pub(super) fn of(mirror: &KvMirror, cameras: &CameraList) -> Self {
        let plan = AssignmentPlan::new(mirror, cameras);
        let nodes = mirror.nodes().filter_map(|(name, node)| {
            let (heartbeat, node_plan) = (&node.heartbeat, plan.nodes.get(name));
            let state = match node_plan {
                Some(node_plan) if node_plan.is_silent => NodeState::Silent,
                Some(_) => NodeState::Up,
                None if Timestamp::now().duration_since(node.written) < SHOW_LOST_FOR => {
                    NodeState::Lost
                }
                None => return None,
            };
            Some(NodeStatus {
                name: name.to_owned(),
                state,
                version: heartbeat.version.clone(),
                cameras: node_plan.map_or(0, |node| node.held.len()),
                share: node_plan.map_or(0, |node| node.share),
                capacity: heartbeat.capacity,
                listed: heartbeat.listed,
                differs: node_plan.is_some_and(|node| !node.has_same_list),
                load: if state == NodeState::Up {
                    heartbeat.load
                } else {
                    Load::default()
                },
            })
        });
        Self {
            node: None,
            trouble: None,
            listed: cameras.count(),
            unowned: plan.free.len(),
            beyond_capacity: plan.beyond_capacity,
            nodes: nodes.collect(),
        }
    }

    pub fn names(&self, is_wanted: impl Fn(&NodeStatus) -> bool) -> Vec<&str> {
        let wanted = self.nodes.iter().filter(|node| is_wanted(node));
        wanted.map(|node| node.name.as_str()).collect()
    }

    /// The problems that need an operator, one sentence each, for the log, the command line and the
    /// dashboard.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        let lost = self.names(|node| node.state == NodeState::Lost);
        warnings.extend(lost.iter().map(|name| format!("node {name} is lost")));
        for node in self.nodes.iter().filter(|node| node.differs) {
            warnings.push(format!(
                "the camera list of node {} differs in names or priorities: it has {} cameras, and this config has {}",
                node.name, node.listed, self.listed
            ));
        }
        if self.beyond_capacity > 0 && lost.len() < self.nodes.len() {
            let count = self.beyond_capacity;
            warnings.push(format!(
                "cameras beyond the fleet's capacity, and so not watched: {count}"
            ));
        }
        warnings
    }
}

/// Who has a camera.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Assignment {
    pub camera: String,
    pub node: Option<String>,
    /// The revision of the node's lease, as its messages carry it.
    pub lease: Option<u64>,
}

impl Assignment {
    pub(super) fn of(mirror: &KvMirror, camera: &str) -> Self {
        let owner = mirror.owner(camera);
        Self {
            camera: camera.to_owned(),
            node: owner.map(str::to_owned),
            lease: owner.map(|_| mirror.revision_of(camera)),
        }
    }

    /// The listed cameras by name, and then those that only their owners list.
    pub(super) fn list(mirror: &KvMirror, cameras: &CameraList) -> Vec<Self> {
        let is_foreign =
            |camera: &&str| !cameras.contains(camera) && mirror.owner(camera).is_some();
        let mut foreign: Vec<_> = mirror
            .leases()
            .map(|(camera, ..)| camera)
            .filter(is_foreign)
            .collect();
        foreign.sort_unstable();
        let assignment = |camera| Self::of(mirror, camera);
        cameras.names().chain(foreign).map(assignment).collect()
    }
}
