//! Who has which cameras, who should have how many, and which ones move to get there.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use super::SILENT_AFTER;
use super::cameras::CameraList;
use super::mirror::KvMirror;
use super::shares::{NodeCapacity, shares};

/// A node that is alive.
pub(super) struct NodePlan<'a> {
    pub capacity: Option<u32>,
    /// Whether its list of cameras is the one that the census was taken with.
    pub agrees: bool,
    pub is_silent: bool,
    pub share: usize,
    pub held: Vec<Held<'a>>,
}

/// In the order in which a node keeps its cameras. Among equals the newest go first, since they have
/// the least history to lose.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Held<'a> {
    priority: Reverse<Option<u32>>,
    revision: u64,
    pub camera: &'a str,
}

impl<'a> NodePlan<'a> {
    /// Whether it can be counted on to take its part of the plan.
    fn is_in_step(&self) -> bool {
        self.agrees && !self.is_silent
    }

    fn deficit(&self) -> usize {
        self.share.saturating_sub(self.held.len())
    }

    /// What it has beyond `kept` cameras.
    pub fn beyond(&self, kept: usize) -> impl Iterator<Item = &'a str> + use<'a> {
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
    pub fn take(mirror: &'a KvMirror, cameras: &'a CameraList) -> Self {
        let mut nodes = BTreeMap::new();
        for (name, node) in mirror.live() {
            let standing = NodePlan {
                capacity: node.heartbeat.capacity,
                agrees: node.heartbeat.list == cameras.digest(),
                is_silent: node.missed >= SILENT_AFTER,
                share: 0,
                held: Vec::new(),
            };
            nodes.insert(name, standing);
        }
        for (camera, revision, lease) in mirror.leases() {
            if let Some(owner) = nodes.get_mut(lease.node.as_str()) {
                owner.held.push(Held {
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

        let claimant = |node: &NodePlan| NodeCapacity {
            capacity: node.capacity,
            held: node.held.len(),
        };
        let claimants: Vec<_> = nodes.values().map(claimant).collect();
        let all = free.len() + claimants.iter().map(|node| node.held).sum::<usize>();
        let mut beyond_capacity = all;
        for (node, share) in nodes.values_mut().zip(shares(all, &claimants)) {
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
    /// The nodes that lack cameras get consecutive runs of one pool. Taking a camera shortens the pool
    /// and the taker's run alike, so the runs stay apart although no two nodes look at one moment.
    ///
    /// A camera with an owner joins the pool only once the fleet `is_calm`, so that nodes which start
    /// together move it once. And only while all are in step, or nodes could take it back and forth.
    pub fn due_to(&self, taker: &str, is_calm: bool) -> Vec<&'a str> {
        let mut pool = self.most_wanted();
        if is_calm && self.nodes.values().all(NodePlan::is_in_step) {
            let excess = self.nodes.values().flat_map(|node| node.beyond(node.share));
            pool.extend(excess.filter(|camera| self.cameras.contains(camera)));
        }
        let (mut pool, mut due, mut rooms) = (pool.into_iter(), Vec::new(), Vec::new());
        for (&name, node) in self.nodes.iter().filter(|(_, node)| node.is_in_step()) {
            due.extend(pool.by_ref().take(node.deficit()).filter(|_| name == taker));
            let capacity = node
                .capacity
                .map_or(usize::MAX, |capacity| capacity as usize);
            rooms.push((
                name,
                capacity.saturating_sub(node.held.len() + node.deficit()),
            ));
        }
        // What is left was meant for nodes that may be dead, or may not list it.
        if is_calm {
            let turns = (0..).map_while(|round| {
                let with_room = rooms.iter().filter(|(_, room)| *room > round);
                Some(with_room.map(|(name, _)| *name).collect::<Vec<_>>())
                    .filter(|all| !all.is_empty())
            });
            let dealt = pool.zip(turns.flatten());
            due.extend(
                dealt
                    .filter(|(_, name)| *name == taker)
                    .map(|(camera, _)| camera),
            );
        }
        due
    }

    /// The cameras that `owner` should give up, because the fleet is full and others of a higher
    /// priority have no owner.
    pub fn outranked(&self, owner: &str) -> Vec<&'a str> {
        let is_settled = |node: &NodePlan| node.is_in_step() && node.held.len() <= node.share;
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
    fn most_wanted(&self) -> Vec<&'a str> {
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
