//! What one node makes of the bucket: which cameras to watch, and what to write next.
//!
//! Its clock is its own heartbeats as they come back through the bucket. So time stands still while
//! NATS or the node itself does, and neither makes a sound node look lost.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::watch;
use uuid::Uuid;

use super::cameras::Cameras;
use super::census::Census;
use super::records::{Entry, Heartbeat, Lease, Load, Record, Write};
use super::roster::Roster;
use super::{Assignment, BEAT, Holdings, LOST_AFTER, Overview, SILENT_AFTER};
use crate::publish::message::Tenure;

/// The beats for which a new node waits for others that start with it, and for which the fleet's
/// members must have stayed the same before a camera is taken from its owner.
const CALM: u32 = 2;

pub(super) struct Member {
    name: String,
    session: Uuid,
    started: Instant,
    cameras: Arc<Cameras>,
    capacity: Option<u32>,
    load: Load,
    holdings: watch::Sender<Holdings>,
    knowledge: Knowledge,
}

/// What one reading of the bucket has shown.
#[derive(Default)]
struct Knowledge {
    roster: Roster,
    /// Its own heartbeats that have come back: all, and those since the members last changed.
    beats: u32,
    calm_beats: u32,
    /// Whether anything but another node's heartbeat has come since this was last asked.
    is_stirred: bool,
}

impl Member {
    pub fn new(name: &str, cameras: Arc<Cameras>, capacity: Option<u32>) -> Self {
        Self {
            name: name.to_owned(),
            session: Uuid::now_v7(),
            started: Instant::now(),
            cameras,
            capacity,
            load: Load::default(),
            holdings: watch::Sender::default(),
            knowledge: Knowledge::default(),
        }
    }

    pub fn holdings(&self) -> watch::Receiver<Holdings> {
        self.holdings.subscribe()
    }

    pub fn configure(&mut self, cameras: Arc<Cameras>, capacity: Option<u32>) {
        if cameras.digest() != self.cameras.digest() {
            self.knowledge.calm_beats = 0;
        }
        (self.holdings).send_modify(|held| held.retain(|camera, _| cameras.contains(camera)));
        (self.cameras, self.capacity) = (cameras, capacity);
    }

    pub fn report(&mut self, load: Load) {
        self.load = load;
    }

    /// Takes up the cameras of an earlier process, until the bucket says otherwise.
    pub fn resume(&mut self, earlier: Holdings) {
        let roster = &self.knowledge.roster;
        let is_open =
            |camera: &str| self.cameras.contains(camera) && roster.revision_of(camera) == 0;
        let resumed = earlier.into_iter().filter(|(camera, _)| is_open(camera));
        let most = self
            .capacity
            .map_or(usize::MAX, |capacity| capacity as usize);
        (self.holdings).send_modify(|held| held.extend(resumed.take(most)));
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
        self.knowledge = Knowledge::default();
    }

    pub fn see(&mut self, entry: Entry) {
        match &entry.record {
            Some(Record::Node(name, heartbeat)) => self.see_node(name, heartbeat.as_ref()),
            Some(Record::Camera(camera, Some(lease))) => self.see_lease(
                camera,
                lease,
                Tenure {
                    lease: entry.revision,
                    leased: entry.written,
                },
            ),
            // A camera whose lease is gone is still watched, and leased anew.
            Some(Record::Camera(_, None)) | None => {}
        }
        self.knowledge.roster.apply(entry);
    }

    fn see_node(&mut self, name: &str, heartbeat: Option<&Heartbeat>) {
        let (known, now) = (&mut self.knowledge, heartbeat.filter(|beat| !beat.lost));
        if now.is_some_and(|beat| beat.session == self.session) {
            known.is_stirred = true;
            known.roster.count_beat();
            known.beats = known.beats.saturating_add(1);
            known.calm_beats = known.calm_beats.saturating_add(1);
        }
        let terms = |beat: &Heartbeat| (beat.session, beat.capacity, beat.list.clone());
        if now.map(terms) != known.roster.heartbeat(name).map(terms) {
            (known.calm_beats, known.is_stirred) = (0, true);
        }
    }

    fn see_lease(&mut self, camera: &str, lease: &Lease, tenure: Tenure) {
        self.knowledge.is_stirred = true;
        if lease.node != self.name {
            self.let_go(camera);
        } else if lease.session == self.session && self.cameras.contains(camera) {
            (self.holdings)
                .send_if_modified(|held| held.insert(camera.into(), tenure) != Some(tenure));
        }
    }

    fn let_go(&self, camera: &str) {
        (self.holdings).send_if_modified(|held| held.remove(camera).is_some());
    }

    /// Whether it has seen the bucket up to `revision`, and has something new to plan from.
    pub fn take_turn(&mut self, revision: u64) -> bool {
        let is_ready = self.knowledge.roster.latest() >= revision && self.is_current();
        is_ready && std::mem::take(&mut self.knowledge.is_stirred)
    }

    /// Whether it has seen a recent heartbeat of its own, and so everything before that.
    pub fn is_current(&self) -> bool {
        self.knowledge
            .roster
            .heartbeat(&self.name)
            .is_some_and(|beat| {
                let age = self
                    .started
                    .elapsed()
                    .saturating_sub(Duration::from_millis(beat.uptime_ms));
                beat.session == self.session && age < BEAT * SILENT_AFTER
            })
    }

    /// Up to `most` writes that bring the fleet nearer to rest, the most urgent first.
    pub fn plan(&self, most: usize) -> Vec<Write> {
        let Knowledge {
            roster,
            beats,
            calm_beats,
            ..
        } = &self.knowledge;
        if !self.is_current() {
            return Vec::new();
        }
        let census = Census::take(roster, &self.cameras);
        let write = |camera: &str, lease| Write {
            record: Record::Camera(camera.into(), lease),
            revision: roster.revision_of(camera),
        };
        let take = |camera| write(camera, Some(self.lease()));

        // Each of these changes the census, so none waits for or joins the next.
        let mut writes: Vec<_> = self.expiries().take(most).collect();
        if writes.is_empty() {
            let surplus = self.surplus(&census).into_iter().take(most);
            writes.extend(
                surplus
                    .inspect(|camera| self.let_go(camera))
                    .map(|camera| write(camera, None)),
            );
        }
        if writes.is_empty() {
            writes.extend(self.unconfirmed(&census).into_iter().take(most).map(take));
        }
        if writes.is_empty() && *beats > CALM {
            let due = census.due_to(&self.name, *calm_beats >= CALM);
            writes.extend(due.into_iter().take(most).map(take));
        }
        writes
    }

    /// The write fails if the node's next heartbeat comes first.
    fn expiries(&self) -> impl Iterator<Item = Write> {
        let overdue = self
            .knowledge
            .roster
            .live()
            .filter(|(_, node)| node.missed >= LOST_AFTER);
        overdue.map(|(name, node)| {
            let heartbeat = Heartbeat {
                lost: true,
                ..node.heartbeat.clone()
            };
            Write {
                record: Record::Node(name.into(), Some(heartbeat)),
                revision: node.revision,
            }
        })
    }

    /// Its leases on cameras that it does not list, or else those beyond its capacity, or else those
    /// that must make way.
    fn surplus<'a>(&self, census: &Census<'a>) -> Vec<&'a str> {
        let own = &census.nodes[self.name.as_str()];
        let leased = own.held.iter().map(|held| held.camera);
        let mut surplus: Vec<_> = leased
            .filter(|camera| !self.cameras.contains(camera))
            .collect();
        if let Some(capacity) = own.capacity.filter(|_| surplus.is_empty()) {
            surplus.extend(own.beyond(capacity as usize));
        }
        if surplus.is_empty() && self.knowledge.calm_beats >= CALM {
            surplus = census.outranked(&self.name);
        }
        surplus
    }

    /// Leases that an earlier process of its name took, and cameras that it watches without a lease.
    fn unconfirmed<'a>(&'a self, census: &Census<'a>) -> Vec<&'a str> {
        let holdings = self.holdings.borrow();
        let inherited = self.knowledge.roster.leases().filter(|(camera, _, lease)| {
            lease.node == self.name
                && (lease.session != self.session || !holdings.contains_key(*camera))
        });
        let inherited = inherited.map(|(camera, ..)| camera);
        let unleased = census
            .free
            .iter()
            .copied()
            .filter(|camera| holdings.contains_key(*camera));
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
    fn tell<T>(&self, tell: fn(&Roster, &Cameras) -> T) -> T {
        if self.knowledge.roster.latest() > 0 {
            return tell(&self.knowledge.roster, &self.cameras);
        }
        let mut alone = Roster::default();
        let mut put = |revision, record| {
            alone.apply(Entry {
                revision,
                written: Timestamp::now(),
                record: Some(record),
            });
        };
        put(0, Record::Node(self.name.clone(), Some(self.heartbeat())));
        for (camera, tenure) in self.holdings.borrow().iter() {
            put(
                tenure.lease,
                Record::Camera(camera.clone(), Some(self.lease())),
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
