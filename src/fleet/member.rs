//! What one node makes of the bucket: which cameras to watch, and what to write next.
//!
//! Its clock is its own heartbeats as they come back through the bucket. So time stands still while
//! NATS or the node itself does, and neither makes a sound node look lost.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::watch;
use uuid::Uuid;

use super::cameras::CameraList;
use super::mirror::KvMirror;
use super::plan::AssignmentPlan;
use super::records::{Entry, Heartbeat, KvRecord, Lease, Load, Write};
use super::{Assignment, HEARTBEAT_INTERVAL, HeldLeases, LOST_AFTER, Overview, SILENT_AFTER};
use crate::message::LeaseEpoch;

/// The beats for which a new node waits for others that start with it, and for which the fleet's
/// members must have stayed the same before a camera is taken from its owner.
const STABLE_AFTER: u32 = 2;

pub(super) struct Member {
    name: String,
    session: Uuid,
    started: Instant,
    cameras: Arc<CameraList>,
    capacity: Option<u32>,
    load: Load,
    held_leases: watch::Sender<HeldLeases>,
    knowledge: BucketView,
}

/// What one reading of the bucket has shown.
#[derive(Default)]
struct BucketView {
    mirror: KvMirror,
    /// Its own heartbeats that have come back: all, and those since the members last changed.
    beats: u32,
    calm_beats: u32,
    /// Whether anything but another node's heartbeat has come since this was last asked.
    is_stirred: bool,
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
            knowledge: BucketView::default(),
        }
    }

    pub fn held_leases(&self) -> watch::Receiver<HeldLeases> {
        self.held_leases.subscribe()
    }

    pub fn configure(&mut self, cameras: Arc<CameraList>, capacity: Option<u32>) {
        if cameras.digest() != self.cameras.digest() {
            self.knowledge.calm_beats = 0;
        }
        (self.held_leases).send_modify(|held| held.retain(|camera, _| cameras.contains(camera)));
        (self.cameras, self.capacity) = (cameras, capacity);
    }

    pub fn set_load(&mut self, load: Load) {
        self.load = load;
    }

    /// Takes up the cameras of an earlier process, until the bucket says otherwise.
    pub fn resume(&mut self, earlier: HeldLeases) {
        let mirror = &self.knowledge.mirror;
        let is_open =
            |camera: &str| self.cameras.contains(camera) && mirror.revision_of(camera) == 0;
        let resumed = earlier.into_iter().filter(|(camera, _)| is_open(camera));
        let most = self
            .capacity
            .map_or(usize::MAX, |capacity| capacity as usize);
        (self.held_leases).send_modify(|held| held.extend(resumed.take(most)));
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

    /// The bucket will be read from its start again. The node keeps its cameras.
    pub fn forget(&mut self) {
        self.knowledge = BucketView::default();
    }

    pub fn see(&mut self, entry: Entry) {
        match &entry.record {
            Some(KvRecord::Node(name, heartbeat)) => self.see_node(name, heartbeat.as_ref()),
            Some(KvRecord::Camera(camera, Some(lease))) => self.see_lease(
                camera,
                lease,
                LeaseEpoch {
                    lease: entry.revision,
                    leased: entry.written,
                },
            ),
            // A camera whose lease is gone is still watched, and leased anew.
            Some(KvRecord::Camera(_, None)) | None => {}
        }
        self.knowledge.mirror.apply(entry);
    }

    fn see_node(&mut self, name: &str, heartbeat: Option<&Heartbeat>) {
        let (known, now) = (&mut self.knowledge, heartbeat.filter(|beat| !beat.lost));
        if now.is_some_and(|beat| beat.session == self.session) {
            known.is_stirred = true;
            known.mirror.count_beat();
            known.beats = known.beats.saturating_add(1);
            known.calm_beats = known.calm_beats.saturating_add(1);
        }
        let terms = |beat: &Heartbeat| (beat.session, beat.capacity, beat.list.clone());
        if now.map(terms) != known.mirror.heartbeat(name).map(terms) {
            (known.calm_beats, known.is_stirred) = (0, true);
        }
    }

    fn see_lease(&mut self, camera: &str, lease: &Lease, epoch: LeaseEpoch) {
        self.knowledge.is_stirred = true;
        if lease.node != self.name {
            self.let_go(camera);
        } else if lease.session == self.session && self.cameras.contains(camera) {
            (self.held_leases)
                .send_if_modified(|held| held.insert(camera.into(), epoch) != Some(epoch));
        }
    }

    fn let_go(&self, camera: &str) {
        (self.held_leases).send_if_modified(|held| held.remove(camera).is_some());
    }

    /// Whether it has seen the bucket up to `revision`, and has something new to plan from.
    pub fn take_turn(&mut self, revision: u64) -> bool {
        let is_ready = self.knowledge.mirror.latest() >= revision && self.is_current();
        is_ready && std::mem::take(&mut self.knowledge.is_stirred)
    }

    /// Whether it has seen a recent heartbeat of its own, and so everything before that.
    pub fn is_current(&self) -> bool {
        self.knowledge
            .mirror
            .heartbeat(&self.name)
            .is_some_and(|beat| {
                let age = self
                    .started
                    .elapsed()
                    .saturating_sub(Duration::from_millis(beat.uptime_ms));
                beat.session == self.session && age < HEARTBEAT_INTERVAL * SILENT_AFTER
            })
    }

    /// Up to `most` writes that bring the fleet nearer to rest, the most urgent first.
    pub fn plan(&self, most: usize) -> Vec<Write> {
        let BucketView {
            mirror,
            beats,
            calm_beats,
            ..
        } = &self.knowledge;
        if !self.is_current() {
            return Vec::new();
        }
        let plan = AssignmentPlan::take(mirror, &self.cameras);
        let write = |camera: &str, lease| Write {
            record: KvRecord::Camera(camera.into(), lease),
            revision: mirror.revision_of(camera),
        };
        let take = |camera| write(camera, Some(self.lease()));

        // Each of these changes the census, so none waits for or joins the next.
        let mut writes: Vec<_> = self.expiries().take(most).collect();
        if writes.is_empty() {
            let surplus = self.surplus(&plan).into_iter().take(most);
            writes.extend(
                surplus
                    .inspect(|camera| self.let_go(camera))
                    .map(|camera| write(camera, None)),
            );
        }
        if writes.is_empty() {
            writes.extend(self.unconfirmed(&plan).into_iter().take(most).map(take));
        }
        if writes.is_empty() && *beats > STABLE_AFTER {
            let due = plan.due_to(&self.name, *calm_beats >= STABLE_AFTER);
            writes.extend(due.into_iter().take(most).map(take));
        }
        writes
    }

    /// The write fails if the node's next heartbeat comes first.
    fn expiries(&self) -> impl Iterator<Item = Write> {
        let overdue = self
            .knowledge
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

    /// Its leases on cameras that it does not list, or else those beyond its capacity, or else those
    /// that must make way.
    fn surplus<'a>(&self, plan: &AssignmentPlan<'a>) -> Vec<&'a str> {
        let own = &plan.nodes[self.name.as_str()];
        let leased = own.held.iter().map(|held| held.camera);
        let mut surplus: Vec<_> = leased
            .filter(|camera| !self.cameras.contains(camera))
            .collect();
        if let Some(capacity) = own.capacity.filter(|_| surplus.is_empty()) {
            surplus.extend(own.beyond(capacity as usize));
        }
        if surplus.is_empty() && self.knowledge.calm_beats >= STABLE_AFTER {
            surplus = plan.outranked(&self.name);
        }
        surplus
    }

    /// Leases that an earlier process of its name took, and cameras that it watches without a lease.
    fn unconfirmed<'a>(&'a self, plan: &AssignmentPlan<'a>) -> Vec<&'a str> {
        let held_leases = self.held_leases.borrow();
        let inherited = self.knowledge.mirror.leases().filter(|(camera, _, lease)| {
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
        let mut overview = self.tell(Overview::of);
        // Its own heartbeat may be from before a reload.
        for node in &mut overview.nodes {
            node.differs &= node.name != self.name;
        }
        overview
    }

    pub fn assignments(&self) -> Vec<Assignment> {
        self.tell(Assignment::list)
    }

    /// A node that has not seen the bucket knows of itself alone.
    fn tell<T>(&self, tell: fn(&KvMirror, &CameraList) -> T) -> T {
        if self.knowledge.mirror.latest() > 0 {
            return tell(&self.knowledge.mirror, &self.cameras);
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
        tell(&alone, &self.cameras)
    }

    fn lease(&self) -> Lease {
        Lease {
            node: self.name.clone(),
            session: self.session,
        }
    }
}
