//! The metrics of the fleet, as one node sees it.

use prometheus::{Opts, Result};

use super::Metrics;
use super::pulled::{self, GaugeSpec};

pub struct FleetStats {
    pub is_up: bool,
    pub nodes: usize,
    pub lost: usize,
    pub differing: usize,
    pub listed: usize,
    pub held: usize,
    pub unowned: usize,
    pub beyond_capacity: usize,
}

const GAUGES: &[GaugeSpec<FleetStats>] = &[
    (
        "sightd_fleet_up",
        "1 while this node is in touch with NATS.",
        |fleet| fleet.is_up.into(),
    ),
    ("sightd_fleet_nodes", "Nodes that are alive.", |fleet| {
        fleet.nodes
    }),
    (
        "sightd_fleet_nodes_lost",
        "Nodes that fell silent in the last day, and are not back.",
        |fleet| fleet.lost,
    ),
    (
        "sightd_fleet_nodes_differing",
        "Nodes whose list of cameras is not this node's.",
        |fleet| fleet.differing,
    ),
    (
        "sightd_fleet_cameras",
        "Cameras in this node's config.",
        |fleet| fleet.listed,
    ),
    (
        "sightd_fleet_cameras_held",
        "Those that this node watches.",
        |fleet| fleet.held,
    ),
    (
        "sightd_fleet_cameras_unowned",
        "Those that no node has.",
        |fleet| fleet.unowned,
    ),
    (
        "sightd_fleet_cameras_beyond_capacity",
        "Cameras that are more than all nodes together can take.",
        |fleet| fleet.beyond_capacity,
    ),
];

impl Metrics {
    pub fn export_fleet(
        &self,
        read: impl Fn() -> FleetStats + Send + Sync + 'static,
    ) -> Result<()> {
        pulled::register(&self.registry, GAUGES, Opts::new, read)
    }
}
