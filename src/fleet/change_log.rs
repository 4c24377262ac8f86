//! Logs each change in the fleet once.

use tracing::{info, warn};

use super::{NodeState, Overview};

#[derive(Default)]
pub(super) struct ChangeLog {
    warnings: Vec<String>,
    /// The number of live nodes and of this node's cameras, as last logged.
    counts: (usize, usize),
}

impl ChangeLog {
    pub fn log_changes(&mut self, name: &str, overview: &Overview) {
        let warnings = overview.warnings();
        for warning in warnings.iter().filter(|one| !self.warnings.contains(one)) {
            warn!("{warning}");
        }
        self.warnings = warnings;

        let nodes = overview.names(|node| node.state != NodeState::Lost).len();
        let own = overview.nodes.iter().find(|node| node.name == name);
        let (cameras, share) = own.map_or((0, 0), |own| (own.cameras, own.share));
        if self.counts != (nodes, cameras) {
            self.counts = (nodes, cameras);
            info!(nodes, cameras, share, "the fleet has changed");
        }
    }
}
