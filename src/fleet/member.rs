//! One node's decisions, with no I/O: which cameras to run, and what to write to the bucket next.
//!
//! The node measures time by its own heartbeats as they come back through the bucket. So time stops
//! while NATS or the node itself is stalled, and neither makes a healthy node look lost.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::watch;
use uuid::Uuid;

use super::cameras::CameraList;
use super::mirror::KvMirror;
use super::plan::AssignmentPlan;
use super::records::{Entry, Heartbeat, KvRecord, Lease, Load, Write};
use super::roster::Roster;
use super::{Assignment, HEARTBEAT_INTERVAL, HeldLeases, LOST_AFTER, Overview, SILENT_AFTER};
use crate::message::LeaseEpoch;

/// The number of heartbeats for which a new node waits for others that start with it, and for which
/// the membership must be unchanged before a camera is taken from its owner.
const STABLE_AFTER: u32 = 2;

pub(super) struct Member {
    name: String,
    session: Uuid,
    started: Instant,
    cameras: Arc<CameraList>,
    capacity: Option<u32>,
    load: Load,
    held_leases: watch::Sender<HeldLeases>,
    view: BucketView,
}

/// The state that one watch of the bucket has built up.
#[derive(Default)]
struct BucketView {
    mirror: KvMirror,
    /// How many of this node's heartbeats have come back.
    heartbeats: u32,
    /// How many of them came since the membership last changed.
    stable_heartbeats: u32,
    /// Whether anything but another node's routine heartbeat has arrived since the last plan.
    needs_planning: bool,
}

impl Member {
    pub fn new(name: &str, cameras: Arc<CameraList>, capacity: Option<u32>) -> Self {
        Self {
            name: name.to_owned(),
            session: Uuid::now_v7(),
            started: Instant::now(),
            cameras,
            capacity,
            load: Load::default(),
            held_leases: watch::Sender::default(),
            view: BucketView::default(),
        }
    }

    pub fn held_leases(&self) -> watch::Receiver<HeldLeases> {
        self.held_leases.subscribe()
    }

    pub fn configure(&mut self, cameras: Arc<CameraList>, capacity: Option<u32>) {
        if cameras.digest() != self.cameras.digest() {
            self.view.stable_heartbeats = 0;
        }
        self.held_leases
            .send_modify(|held| held.retain(|camera, _| cameras.contains(camera)));
        self.cameras = cameras;
        self.capacity = capacity;
    }

    pub fn set_load(&mut self, load: Load) {
        self.load = load;
    }

    /// Holds the leases that an earlier process saved, until the bucket says otherwise.
    pub fn resume(&mut self, earlier: HeldLeases) {
        let mirror = &self.view.mirror;
        let is_open =
            |camera: &str| self.cameras.contains(camera) && mirror.revision_of(camera) == 0;
        let resumed = earlier.into_iter().filter(|(camera, _)| is_open(camera));
        let limit = self
            .capacity
            .map_or(usize::MAX, |capacity| capacity as usize);
        self.held_leases
            .send_modify(|held| held.extend(resumed.take(limit)));
    }

    pub fn heartbeat(&self) -> Heartbeat {
        Heartbeat {
            session: self.session,
            uptime_ms: self.started.elapsed().as_millis() as u64,
            lost: false,
            version: env!("CARGO_PKG_VERSION").into(),
            capacity: self.capacity,
            listed: self.cameras.count(),
            list: self.cameras.digest().into(),
            load: self.load,
        }
    }

    /// Prepares for a new watch from the bucket's first revision. The node keeps its cameras.
    pub fn reset_view(&mut self) {
        self.view = BucketView::default();
    }

    pub fn apply(&mut self, entry: Entry) {
        match &entry.record {
            Some(KvRecord::Node(name, heartbeat)) => self.apply_heartbeat(name, heartbeat.as_ref()),
            Some(KvRecord::Camera(camera, Some(lease))) => self.apply_lease(
                camera,
                lease,
                LeaseEpoch {
                    lease: entry.revision,
                    leased: entry.written,
                },
            ),
            // A camera whose lease was deleted keeps running, and is leased again.
            Some(KvRecord::Camera(_, None)) | None => {}
        }
        self.view.mirror.apply(entry);
    }

    fn apply_heartbeat(&mut self, name: &str, heartbeat: Option<&Heartbeat>) {
        let view = &mut self.view;
        let live = heartbeat.filter(|heartbeat| !heartbeat.lost);
        if live.is_some_and(|heartbeat| heartbeat.session == self.session) {
            view.needs_planning = true;
            view.mirror.count_heartbeat();
            view.heartbeats = view.heartbeats.saturating_add(1);
            view.stable_heartbeats = view.stable_heartbeats.saturating_add(1);
        }
        let terms = |heartbeat: &Heartbeat| {
            (
                heartbeat.session,
                heartbeat.capacity,
                heartbeat.list.clone(),
            )
        };
        if live.map(terms) != view.mirror.heartbeat(name).map(terms) {
            view.stable_heartbeats = 0;
            view.needs_planning = true;
        }
    }

    fn apply_lease(&mut self, camera: &str, lease: &Lease, epoch: LeaseEpoch) {
        self.view.needs_planning = true;
        if lease.node != self.name {
            self.release(camera);
        } else if lease.session == self.session && self.cameras.contains(camera) {
            self.held_leases
                .send_if_modified(|held| held.insert(camera.into(), epoch) != Some(epoch));
        }
    }

    fn release(&self, camera: &str) {
        self.held_leases
            .send_if_modified(|held| held.remove(camera).is_some());
    }

    /// Whether the node has seen the bucket up to `revision`, and has a change to plan for. A
    /// `true` marks that change as handled.
    pub fn should_plan(&mut self, revision: u64) -> bool {
        let is_ready = self.view.mirror.latest() >= revision && self.is_current();
        is_ready && std::mem::take(&mut self.view.needs_planning)
    }

    /// Whether the node has seen a recent heartbeat of its own, and so every change before that.
    pub fn is_current(&self) -> bool {
        self.view
            .mirror
            .heartbeat(&self.name)
            .is_some_and(|heartbeat| {
                let age = self
                    .started
                    .elapsed()
                    .saturating_sub(Duration::from_millis(heartbeat.uptime_ms));
                heartbeat.session == self.session && age < HEARTBEAT_INTERVAL * SILENT_AFTER
            })
    }

    /// Up to `limit` writes that move the fleet towards its plan, the most urgent first.
    pub fn plan(&self, limit: usize) -> Vec<Write> {
        let BucketView {
            mirror,
            heartbeats,
            stable_heartbeats,
            ..
        } = &self.view;
        if !self.is_current() {
            return Vec::new();
        }
        let plan = AssignmentPlan::new(mirror, &self.cameras);
        let write = |camera: &str, lease| Write {
            record: KvRecord::Camera(camera.into(), lease),
            revision: mirror.revision_of(camera),
        };
        let take = |camera| write(camera, Some(self.lease()));

        // Each kind of write changes the plan, so a round makes writes of only one kind.
        let mut writes: Vec<_> = self.expiries().take(limit).collect();
        if writes.is_empty() {
            for camera in self.surplus(&plan).into_iter().take(limit) {
                self.release(camera);
                writes.push(write(camera, None));
            }
        }
        if writes.is_empty() {
            writes.extend(self.unconfirmed(&plan).into_iter().take(limit).map(take));
        }
        if writes.is_empty() && *heartbeats > STABLE_AFTER {
            let due = plan.cameras_to_take(&self.name, *stable_heartbeats >= STABLE_AFTER);
            writes.extend(due.into_iter().take(limit).map(take));
        }
        writes
    }

    /// Writes that mark overdue nodes as lost. Each fails if that node's next heartbeat comes
    /// first.
    fn expiries(&self) -> impl Iterator<Item = Write> {
        let overdue = self
            .view
            .mirror
            .live()
            .filter(|(_, node)| node.missed >= LOST_AFTER);
        overdue.map(|(name, node)| {
            let heartbeat = Heartbeat {
                lost: true,
                ..node.heartbeat.clone()
            };
            Write {
                record: KvRecord::Node(name.into(), Some(heartbeat)),
                revision: node.revision,
            }
        })
    }

    /// The leases to give up: those on cameras that the node does not list, or else those beyond
    /// its capacity, or else those that a higher priority displaces.
    fn surplus<'a>(&self, plan: &AssignmentPlan<'a>) -> Vec<&'a str> {
        let own = &plan.nodes[self.name.as_str()];
        let leased = own.held.iter().map(|held| held.camera);
        let mut surplus: Vec<_> = leased
            .filter(|camera| !self.cameras.contains(camera))
            .collect();
        if let Some(capacity) = own.capacity.filter(|_| surplus.is_empty()) {
            surplus.extend(own.excess_over(capacity as usize));
        }
        if surplus.is_empty() && self.view.stable_heartbeats >= STABLE_AFTER {
            surplus = plan.displaced_by_priority(&self.name);
        }
        surplus
    }

    /// The leases to write again: those that an earlier process of this name took, and those of
    /// cameras that run without one.
    fn unconfirmed<'a>(&'a self, plan: &AssignmentPlan<'a>) -> Vec<&'a str> {
        let held_leases = self.held_leases.borrow();
        let inherited = self.view.mirror.leases().filter(|(camera, _, lease)| {
            lease.node == self.name
                && (lease.session != self.session || !held_leases.contains_key(*camera))
        });
        let inherited = inherited.map(|(camera, ..)| camera);
        let unleased = plan
            .free
            .iter()
            .copied()
            .filter(|camera| held_leases.contains_key(*camera));
        inherited.chain(unleased).collect()
    }

    pub fn overview(&self) -> Overview {
        let mut overview = self.describe(Overview::of);
        // This node's own heartbeat may be from before a reload.
        for node in &mut overview.nodes {
            node.differs &= node.name != self.name;
        }
        overview
    }

    pub fn assignments(&self) -> Vec<Assignment> {
        self.describe(Assignment::list)
    }

    /// `None` for a camera that neither this node's list nor a lease names.
    pub fn assignment(&self, camera: &str) -> Option<Assignment> {
        let assignment = Assignment::of(&self.view.mirror, camera);
        (assignment.node.is_some() || self.cameras.contains(camera)).then_some(assignment)
    }

    pub fn roster(&self, since: Timestamp, trouble: Option<String>) -> Roster {
        Roster::of(&self.view.mirror, &self.name, since, trouble)
    }

    /// Runs `describe` on the mirror, or on one of this node alone if it has not yet seen the
    /// bucket.
    fn describe<T>(&self, describe: fn(&KvMirror, &CameraList) -> T) -> T {
        if self.view.mirror.latest() > 0 {
            return describe(&self.view.mirror, &self.cameras);
        }
        let mut alone = KvMirror::default();
        let mut put = |revision, record| {
            alone.apply(Entry {
                revision,
                written: Timestamp::now(),
                record: Some(record),
            });
        };
        put(0, KvRecord::Node(self.name.clone(), Some(self.heartbeat())));
        for (camera, epoch) in self.held_leases.borrow().iter() {
            put(
                epoch.lease,
                KvRecord::Camera(camera.clone(), Some(self.lease())),
            );
        }
        describe(&alone, &self.cameras)
    }

    fn lease(&self) -> Lease {
        Lease {
            node: self.name.clone(),
            session: self.session,
        }
    }
}
