//! A copy of the bucket, kept by applying its changes in order.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;

use super::records::{Entry, Heartbeat, KvRecord, Lease};

pub(super) struct NodeEntry {
    pub revision: u64,
    pub written: Timestamp,
    pub heartbeat: Heartbeat,
    /// The heartbeat intervals that have passed since this heartbeat.
    pub missed: u32,
}

#[derive(Default)]
pub(super) struct KvMirror {
    nodes: BTreeMap<String, NodeEntry>,
    /// When each node that has deleted its heartbeat did so.
    stopped: BTreeMap<String, Timestamp>,
    /// Each camera's lease with its revision. A deleted lease keeps its revision.
    leases: HashMap<String, (u64, Option<Lease>)>,
    latest: u64,
}

impl KvMirror {
    pub fn apply(&mut self, entry: Entry) {
        let Entry {
            revision,
            written,
            record,
        } = entry;
        self.latest = revision;
        match record {
            Some(KvRecord::Node(name, Some(heartbeat))) => {
                self.stopped.remove(&name);
                self.nodes.insert(
                    name,
                    NodeEntry {
                        revision,
                        written,
                        heartbeat,
                        missed: 0,
                    },
                );
            }
            Some(KvRecord::Node(name, None)) => {
                self.nodes.remove(&name);
                self.stopped.insert(name, written);
            }
            Some(KvRecord::Camera(name, lease)) => {
                self.leases.insert(name, (revision, lease));
            }
            None => {}
        }
    }

    /// The revision up to which the mirror is complete.
    pub fn latest(&self) -> u64 {
        self.latest
    }

    /// Advances every node's count of missed heartbeats by one.
    pub fn count_heartbeat(&mut self) {
        for node in self.nodes.values_mut() {
            node.missed = node.missed.saturating_add(1);
        }
    }

    /// All nodes, including the lost ones, sorted by name.
    pub fn nodes(&self) -> impl Iterator<Item = (&str, &NodeEntry)> {
        self.nodes.iter().map(|(name, node)| (name.as_str(), node))
    }

    /// The nodes that are not lost, sorted by name.
    pub fn live(&self) -> impl Iterator<Item = (&str, &NodeEntry)> {
        self.nodes().filter(|(_, node)| !node.heartbeat.lost)
    }

    /// The nodes that were stopped and have not come back, each with the time at which it left.
    pub fn stopped(&self) -> impl Iterator<Item = (&str, Timestamp)> {
        let stopped = self.stopped.iter();
        stopped.map(|(name, when)| (name.as_str(), *when))
    }

    pub fn heartbeat(&self, node: &str) -> Option<&Heartbeat> {
        let heartbeat = &self.nodes.get(node)?.heartbeat;
        (!heartbeat.lost).then_some(heartbeat)
    }

    /// Each camera that has a lease, expired or not, with its revision.
    pub fn leases(&self) -> impl Iterator<Item = (&str, u64, &Lease)> {
        self.leases
            .iter()
            .filter_map(|(camera, (revision, lease))| {
                Some((camera.as_str(), *revision, lease.as_ref()?))
            })
    }

    pub fn revision_of(&self, camera: &str) -> u64 {
        self.leases.get(camera).map_or(0, |(revision, _)| *revision)
    }

    /// The node whose lease on `camera` has not expired.
    pub fn owner(&self, camera: &str) -> Option<&str> {
        let node = &self.leases.get(camera)?.1.as_ref()?.node;
        self.heartbeat(node).map(|_| node.as_str())
    }
}
