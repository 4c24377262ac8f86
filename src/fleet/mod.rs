//! Shares cameras between servers, through leases in a NATS key-value bucket.
//! docs/internals/fleet-protocol.md has the rules.
//!
//! There is no leader. Every node follows the same ordered log of changes, computes the same plan
//! from it, and carries out its own part by compare-and-set. [`member`] is that logic, with no I/O.

mod bucket;
mod cameras;
mod change_log;
mod failure;
mod heartbeat;
mod lease_file;
mod member;
mod mirror;
mod nats;
mod node;
mod overview;
mod plan;
mod records;
mod roster;
mod rpc;
mod server_error;
mod shared_config;
mod shares;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::TryStreamExt;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use self::bucket::Bucket;
pub use self::cameras::CameraList;
pub use self::failure::Failure;
use self::member::Member;
use self::mirror::KvMirror;
use self::node::{ConnectionState, Node};
pub use self::overview::{Assignment, NodeState, Overview, SHOW_LOST_FOR};
pub use self::records::Load;
pub use self::roster::Roster;
pub use self::rpc::{Head, Reply, Rpc};
pub use self::shared_config::{SharedConfig, SharedContent};
use crate::endpoint::Endpoint;
use crate::message::LeaseEpoch;
use crate::secret::Secret;
use crate::sync::lock;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// A node that has missed this many heartbeats is shown as silent.
const SILENT_AFTER: u32 = 3;

/// A node that has missed this many heartbeats is lost, and its leases have expired. That is long
/// enough for a node to notice a hung NATS server, and to switch to another.
const LOST_AFTER: u32 = 8;

/// How long a stopping node waits for NATS to delete its heartbeat.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

/// NATS may assign a watch to any server of the bucket, even one that is down.
const WATCH_ATTEMPTS: u32 = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct FleetSettings {
    /// Never empty. The servers differ only in their addresses.
    pub servers: Vec<Endpoint>,
    pub bucket: String,
    pub node: String,
    /// The limit of cameras that the node takes, and its weight when they are shared out.
    pub capacity: Option<u32>,
    /// The secret that all the nodes share, with which they seal what NATS must not read.
    pub secret: Option<Secret>,
}

/// The cameras that a node should run, each with the epoch of its lease.
pub type HeldLeases = BTreeMap<String, LeaseEpoch>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// A transient failure, which a retry may fix.
    #[error("{0}")]
    Unavailable(String),
    /// An operator has to fix a setting.
    #[error("{0}")]
    Refused(String),
    #[error("another sightd is running as the node `{0}`; give each its own `node` in [fleet]")]
    NameTaken(String),
}

/// A handle to a node's membership. When the last clone is dropped, heartbeats stop as in a crash.
#[derive(Clone)]
pub struct Fleet {
    node: Arc<Node>,
    rpc: Arc<Rpc>,
    leaving: CancellationToken,
    _tasks: Arc<JoinSet<()>>,
}

impl Fleet {
    /// Returns once the node's name is registered, or NATS has proved unreachable. In that case the
    /// node keeps retrying, and meanwhile holds the leases that it last saved in `state_folder`.
    pub async fn join(
        settings: &FleetSettings,
        cameras: Arc<CameraList>,
        state_folder: Option<PathBuf>,
    ) -> Result<Self, Error> {
        let node = Arc::new(Node {
            member: Mutex::new(Member::new(&settings.node, cameras, settings.capacity)),
            state: watch::Sender::new(ConnectionState::Joining),
            other_changes: watch::Sender::default(),
            settings: settings.clone(),
        });
        let leaving = CancellationToken::new();
        let mut tasks = JoinSet::new();
        tasks.spawn(node.clone().run(leaving.clone()));
        let state = node
            .wait_for_state(|state| *state != ConnectionState::Joining)
            .await;
        if let ConnectionState::Ended(Some(error)) = state {
            return Err(error);
        }
        if let Some(folder) = state_folder {
            if state != ConnectionState::Up {
                let saved = lease_file::load(&folder).await;
                if saved.is_empty() {
                    warn!(
                        "this node has had no camera yet, so it watches none until NATS serves it"
                    );
                }
                lock(&node.member).resume(saved);
            }
            tasks.spawn(lease_file::save_changes(
                folder,
                lock(&node.member).held_leases(),
            ));
        }
        Ok(Self {
            node,
            rpc: Arc::new(Rpc::new(settings.clone())),
            leaving,
            _tasks: Arc::new(tasks),
        })
    }

    pub fn held_leases(&self) -> watch::Receiver<HeldLeases> {
        lock(&self.node.member).held_leases()
    }

    /// Marked as changed at first, and whenever the [`SharedConfig`] may have changed.
    pub fn shared_config_changes(&self) -> watch::Receiver<()> {
        let mut changes = self.node.other_changes.subscribe();
        changes.mark_changed();
        changes
    }

    pub fn configure(&self, cameras: Arc<CameraList>, capacity: Option<u32>) {
        lock(&self.node.member).configure(cameras, capacity);
    }

    /// Sets the load that the next heartbeat reports.
    pub fn set_load(&self, load: Load) {
        lock(&self.node.member).set_load(load);
    }

    /// The fleet as this node last saw it.
    pub fn overview(&self) -> Overview {
        self.node.overview()
    }

    pub fn assignments(&self) -> Vec<Assignment> {
        lock(&self.node.member).assignments()
    }

    /// `None` for a camera that the fleet does not know.
    pub fn assignment(&self, camera: &str) -> Option<Assignment> {
        lock(&self.node.member).assignment(camera)
    }

    /// The other nodes that run now, or ran after `since`.
    pub fn roster(&self, since: Timestamp) -> Roster {
        self.node.roster(since)
    }

    pub fn rpc(&self) -> &Arc<Rpc> {
        &self.rpc
    }

    /// Resolves if another process turns out to have this node's name.
    pub async fn wait_for_name_conflict(&self) -> Error {
        match self.node.wait_for_state(ConnectionState::has_ended).await {
            ConnectionState::Ended(Some(error)) => error,
            _ => std::future::pending().await,
        }
    }

    /// Ends all its leases with one write, so that the others take its cameras at once.
    pub async fn leave(&self) {
        self.leaving.cancel();
        self.node.wait_for_state(ConnectionState::has_ended).await;
    }
}

/// Tests the login and JetStream without changing anything. Returns whether the bucket exists.
pub async fn check(settings: &FleetSettings) -> Result<bool, Error> {
    Ok(Bucket::find(settings).await?.is_some())
}

/// Reads a fleet's state without joining it. It waits until each live node has sent a heartbeat, or
/// would count as silent.
pub async fn observe(
    settings: &FleetSettings,
    cameras: &CameraList,
) -> Result<(Overview, Vec<Assignment>), Error> {
    let mut mirror = KvMirror::default();
    if let Some(bucket) = Bucket::find(settings).await? {
        let mut entries = bucket.entries().await;
        for _ in 1..WATCH_ATTEMPTS {
            if let Err(Error::Unavailable(_)) = entries {
                entries = bucket.entries().await;
            }
        }
        let mut entries = entries?;
        while mirror.latest() < bucket.revision_when_found()
            && let Some(entry) = entries.try_next().await?
        {
            mirror.apply(entry);
        }
        // Every node counts as silent until its next heartbeat arrives.
        for _ in 0..SILENT_AFTER {
            mirror.count_heartbeat();
        }
        let listen = async {
            while mirror.live().any(|(_, node)| node.missed > 0)
                && let Ok(Some(entry)) = entries.try_next().await
            {
                mirror.apply(entry);
            }
        };
        let _ = tokio::time::timeout(HEARTBEAT_INTERVAL * SILENT_AFTER, listen).await;
    }
    Ok((
        Overview::of(&mirror, cameras),
        Assignment::list(&mirror, cameras),
    ))
}

/// Removes a fleet's bucket from NATS.
pub async fn delete_bucket(settings: &FleetSettings) -> Result<(), Error> {
    match Bucket::find(settings).await? {
        Some(bucket) => bucket.delete().await,
        None => Ok(()),
    }
}
