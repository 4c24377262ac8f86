//! Shares cameras between servers, through leases in a NATS key-value bucket. docs/guide/fleet.md has the rules.
//!
//! There is no leader. Every node follows the same ordered log of changes, draws the same plan from
//! it, and carries out its own part by compare-and-set. [`member`] is that logic, with no I/O.

mod bucket;
mod cameras;
mod change_log;
mod heartbeat;
mod lease_file;
mod member;
mod mirror;
mod nats;
mod node;
mod overview;
mod plan;
mod records;
mod server_error;
mod shares;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::TryStreamExt;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use self::bucket::Bucket;
pub use self::cameras::CameraList;
use self::member::Member;
use self::mirror::KvMirror;
use self::node::{ConnectionState, Node};
pub use self::overview::{Assignment, NodeState, NodeStatus, Overview};
pub use self::records::Load;
use crate::endpoint::Endpoint;
use crate::message::LeaseEpoch;
use crate::sync::lock;

/// The time between a node's heartbeats.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// A node that has missed this many is shown as silent.
const SILENT_AFTER: u32 = 3;

/// A node that has missed this many is lost, and its leases have expired. It is long enough for a
/// node to notice a NATS server that hangs, and to change to another.
const LOST_AFTER: u32 = 8;

/// How long a node that stops waits for NATS to take note.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

/// NATS gives a watch to any server of the bucket, even one that is down.
const WATCH_ATTEMPTS: u32 = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct FleetSettings {
    /// At least one. They differ only in their addresses.
    pub servers: Vec<Endpoint>,
    pub bucket: String,
    pub node: String,
    /// The most cameras that the node takes, and its weight in the sharing.
    pub capacity: Option<u32>,
}

/// The cameras that a node is to watch, each with its lease.
pub type HeldLeases = BTreeMap<String, LeaseEpoch>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// It may pass by itself.
    #[error("{0}")]
    Unavailable(String),
    /// Someone has to mend a setting.
    #[error("{0}")]
    Refused(String),
    #[error("another sightd is running as the node `{0}`; give each its own `node` in [fleet]")]
    NameTaken(String),
}

/// A node's membership. Cheap to clone. When the last clone goes, the node falls silent as in a crash.
#[derive(Clone)]
pub struct Fleet {
    node: Arc<Node>,
    leaving: CancellationToken,
    _tasks: Arc<JoinSet<()>>,
}

impl Fleet {
    /// Returns once NATS has taken the node's name, or has proved to be away. In that case it keeps
    /// trying, and meanwhile holds what it noted in `state_folder` when it last ran.
    pub async fn join(
        settings: &FleetSettings,
        cameras: Arc<CameraList>,
        state_folder: Option<PathBuf>,
    ) -> Result<Self, Error> {
        let node = Arc::new(Node {
            member: Mutex::new(Member::new(&settings.node, cameras, settings.capacity)),
            link: watch::Sender::new(ConnectionState::Joining),
            settings: settings.clone(),
        });
        let (leaving, mut tasks) = (CancellationToken::new(), JoinSet::new());
        tasks.spawn(node.clone().run(leaving.clone()));
        let link = node
            .link_when(|link| *link != ConnectionState::Joining)
            .await;
        if let ConnectionState::Ended(Some(error)) = link {
            return Err(error);
        }
        if let Some(folder) = state_folder {
            if link != ConnectionState::Up {
                let remembered = lease_file::recall(&folder).await;
                if remembered.is_empty() {
                    warn!(
                        "this node has had no camera yet, so it watches none until NATS serves it"
                    );
                }
                lock(&node.member).resume(remembered);
            }
            tasks.spawn(lease_file::keep(folder, lock(&node.member).held_leases()));
        }
        Ok(Self {
            node,
            leaving,
            _tasks: Arc::new(tasks),
        })
    }

    pub fn name(&self) -> &str {
        &self.node.settings.node
    }

    pub fn held_leases(&self) -> watch::Receiver<HeldLeases> {
        lock(&self.node.member).held_leases()
    }

    pub fn configure(&self, cameras: Arc<CameraList>, capacity: Option<u32>) {
        lock(&self.node.member).configure(cameras, capacity);
    }

    /// The next heartbeat tells the others.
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

    /// Resolves if another process turns out to have this node's name.
    pub async fn wait_for_name_conflict(&self) -> Error {
        match self.node.link_when(ConnectionState::has_ended).await {
            ConnectionState::Ended(Some(error)) => error,
            _ => std::future::pending().await,
        }
    }

    /// Ends all its leases with one write, so that the others take its cameras at once.
    pub async fn leave(&self) {
        self.leaving.cancel();
        self.node.link_when(ConnectionState::has_ended).await;
    }
}

/// Tries the login and JetStream, and changes nothing. Says whether the bucket is there.
pub async fn check(settings: &FleetSettings) -> Result<bool, Error> {
    Ok(Bucket::find(settings).await?.is_some())
}

/// Looks at a fleet from outside, for as long as it takes to hear each node that is alive.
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
        (0..SILENT_AFTER).for_each(|_| mirror.count_beat());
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
