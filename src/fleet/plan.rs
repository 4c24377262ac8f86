//! The assignment plan: which cameras each node has, how many it should have, and which ones move.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet, VecDeque};

use super::SILENT_AFTER;
use super::cameras::CameraList;
use super::mirror::KvMirror;
use super::shares::{NodeCapacity, shares};

/// A live node's part of the plan.
pub(super) struct NodePlan<'a> {
    pub capacity: Option<u32>,
    /// Whether the node's camera list is the one that the plan was computed from.
    pub has_same_list: bool,
    pub is_silent: bool,
    pub share: usize,
    pub held: Vec<HeldCamera<'a>>,
}

/// A leased camera. These sort in the order in which a node keeps them: by priority, and then
/// oldest lease first, since the newest have the least history to lose.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct HeldCamera<'a> {
    priority: Reverse<Option<u32>>,
    revision: u64,
    pub camera: &'a str,
}

impl<'a> NodePlan<'a> {
    /// Whether the node can be relied on to carry out its part of the plan.
    fn is_in_sync(&self) -> bool {
        self.has_same_list && !self.is_silent
    }

    fn deficit(&self) -> usize {
        self.share.saturating_sub(self.held.len())
    }

    /// The cameras that the node gives up if it keeps only `kept`.
    pub fn excess_over(&self, kept: usize) -> impl Iterator<Item = &'a str> + use<'a> {
        let mut held = if self.held.len() > kept {
            self.held.clone()
        } else {
            Vec::new()
        };
        held.sort_unstable();
        held.into_iter().skip(kept).map(|held| held.camera)
    }
}

pub(super) struct AssignmentPlan<'a> {
    cameras: &'a CameraList,
    pub nodes: BTreeMap<&'a str, NodePlan<'a>>,
    /// The listed cameras that have no owner.
    pub free: Vec<&'a str>,
    /// How many cameras fit into no node's share.
    pub beyond_capacity: usize,
}

impl<'a> AssignmentPlan<'a> {
    pub fn new(mirror: &'a KvMirror, cameras: &'a CameraList) -> Self {
        let mut nodes = BTreeMap::new();
        for (name, node) in mirror.live() {
            let node_plan = NodePlan {
                capacity: node.heartbeat.capacity,
                has_same_list: node.heartbeat.list == cameras.digest(),
                is_silent: node.missed >= SILENT_AFTER,
                share: 0,
                held: Vec::new(),
            };
            nodes.insert(name, node_plan);
        }
        for (camera, revision, lease) in mirror.leases() {
            if let Some(owner) = nodes.get_mut(lease.node.as_str()) {
                owner.held.push(HeldCamera {
                    priority: Reverse(cameras.priority(camera)),
                    revision,
                    camera,
                });
            }
        }
        let free: Vec<_> = cameras
            .shuffled()
            .filter(|camera| mirror.owner(camera).is_none())
            .collect();

        let node_capacity = |node: &NodePlan| NodeCapacity {
            capacity: node.capacity,
            held: node.held.len(),
        };
        let capacities: Vec<_> = nodes.values().map(node_capacity).collect();
        let all = free.len() + capacities.iter().map(|node| node.held).sum::<usize>();
        let mut beyond_capacity = all;
        for (node, share) in nodes.values_mut().zip(shares(all, &capacities)) {
            node.share = share;
            beyond_capacity -= share;
        }
        Self {
            cameras,
            nodes,
            free,
            beyond_capacity,
        }
    }

    /// The cameras that `taker` should take.
    ///
    /// The nodes that lack cameras get consecutive slices of one pool. Taking a camera shortens the
    /// pool and the taker's slice alike, so the slices stay disjoint although the nodes plan at
    /// different moments.
    ///
    /// A camera with an owner joins the pool only once the fleet `is_stable`, so that nodes that
    /// start together move it once. All nodes must also be in sync, or they could take it back and
    /// forth.
    pub fn cameras_to_take(&self, taker: &str, is_stable: bool) -> Vec<&'a str> {
        let mut pool = self.assignable();
        if is_stable && self.nodes.values().all(NodePlan::is_in_sync) {
            let excess = self
                .nodes
                .values()
                .flat_map(|node| node.excess_over(node.share));
            pool.extend(excess.filter(|camera| self.cameras.contains(camera)));
        }
        let mut pool = pool.into_iter();
        let mut due = Vec::new();
        let mut rooms = Vec::new();
        for (&name, node) in self.nodes.iter().filter(|(_, node)| node.is_in_sync()) {
            let slice: Vec<_> = pool.by_ref().take(node.deficit()).collect();
            if name == taker {
                due = slice;
            }
            let capacity = node
                .capacity
                .map_or(usize::MAX, |capacity| capacity as usize);
            rooms.push((
                name,
                capacity.saturating_sub(node.held.len() + node.deficit()),
            ));
        }
        // The rest of the pool was meant for nodes that may be dead, or may not list those cameras.
        // It goes round-robin to the nodes that have room.
        if is_stable {
            let mut turns: VecDeque<_> = rooms.into_iter().filter(|(_, room)| *room > 0).collect();
            for camera in pool {
                let Some((name, room)) = turns.pop_front() else {
                    break;
                };
                if name == taker {
                    due.push(camera);
                }
                if room > 1 {
                    turns.push_back((name, room - 1));
                }
            }
        }
        due
    }

    /// The cameras that `owner` should give up, because the fleet is full and others of a higher
    /// priority have no owner.
    pub fn displaced_by_priority(&self, owner: &str) -> Vec<&'a str> {
        let is_settled = |node: &NodePlan| node.is_in_sync() && node.held.len() <= node.share;
        if self.beyond_capacity == 0 || !self.nodes.values().all(is_settled) {
            return Vec::new();
        }
        let free: HashSet<_> = self.free.iter().collect();
        let mut ranked: Vec<_> = self.cameras.shuffled().collect();
        ranked.sort_by_cached_key(|camera| (self.cameras.priority(camera), !free.contains(camera)));
        let left_out: HashSet<_> = ranked.into_iter().take(self.beyond_capacity).collect();
        let held = self.nodes[owner].held.iter().map(|held| held.camera);
        held.filter(|camera| left_out.contains(camera)).collect()
    }

    /// The free cameras, without those of the lowest priority if not all fit.
    fn assignable(&self) -> Vec<&'a str> {
        let mut free = self.free.clone();
        if self.beyond_capacity > 0 {
            let mut ranked = free.clone();
            ranked.sort_by_key(|camera| Reverse(self.cameras.priority(camera)));
            let unwanted: HashSet<_> = ranked.iter().rev().take(self.beyond_capacity).collect();
            free.retain(|camera| !unwanted.contains(camera));
        }
        free
    }
}
