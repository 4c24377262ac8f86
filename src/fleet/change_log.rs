//! Logs each change in the fleet once.

use tracing::{info, warn};

use super::{NodeState, Overview};

#[derive(Default)]
pub(super) struct ChangeLog {
    warnings: Vec<String>,
    /// The nodes that are alive, and the cameras of this one.
    standing: (usize, usize),
}

impl ChangeLog {
    pub fn tell(&mut self, name: &str, overview: &Overview) {
        let warnings = overview.warnings();
        for warning in warnings.iter().filter(|one| !self.warnings.contains(one)) {
            warn!("{warning}");
        }
        self.warnings = warnings;

        let nodes = overview.names(|node| node.state != NodeState::Lost).len();
        let own = overview.nodes.iter().find(|node| node.name == name);
        let (cameras, share) = own.map_or((0, 0), |own| (own.cameras, own.share));
        if std::mem::replace(&mut self.standing, (nodes, cameras)) != (nodes, cameras) {
            info!(nodes, cameras, share, "the fleet has changed");
        }
    }
}
