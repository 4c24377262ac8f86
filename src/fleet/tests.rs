//! Simulates whole fleets against a bucket in memory, where a heartbeat takes no time.

use std::collections::HashMap;

use super::records::{Entry, KvRecord, Write};
use super::*;

struct SimulatedNode {
    member: Member,
    /// How many entries of the log the node has read.
    read: usize,
    is_paused: bool,
}

struct Simulation {
    log: Vec<Entry>,
    revisions: HashMap<String, u64>,
    nodes: BTreeMap<String, SimulatedNode>,
    conflicts: usize,
    random: fastrand::Rng,
}

fn cameras(numbers: std::ops::Range<usize>) -> Arc<CameraList> {
    Arc::new(CameraList::new(
        numbers.map(|number| (format!("c{number}"), 1)),
    ))
}

impl Simulation {
    fn new(seed: u64) -> Self {
        Self {
            log: Vec::new(),
            revisions: HashMap::new(),
            nodes: BTreeMap::new(),
            conflicts: 0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// A fleet of nodes called `n0`, `n1` and so on, which has converged.
    fn settled(seed: u64, nodes: usize, list: &Arc<CameraList>) -> Self {
        let mut simulation = Self::new(seed);
        for node in 0..nodes {
            simulation.start(&format!("n{node}"), list, None);
        }
        simulation.run(20);
        simulation
    }

    fn start(&mut self, name: &str, list: &Arc<CameraList>, capacity: Option<u32>) {
        let member = Member::new(name, list.clone(), capacity);
        self.nodes.insert(
            name.into(),
            SimulatedNode {
                member,
                read: 0,
                is_paused: false,
            },
        );
    }

    fn node(&mut self, name: &str) -> &mut SimulatedNode {
        self.nodes.get_mut(name).unwrap()
    }

    fn put(&mut self, record: KvRecord) {
        let revision = self.log.len() as u64 + 1;
        self.revisions.insert(record.key(), revision);
        self.log.push(Entry {
            revision,
            written: jiff::Timestamp::now(),
            record: Some(record),
        });
    }

    fn running(&self) -> Vec<String> {
        let running = self.nodes.iter().filter(|(_, node)| !node.is_paused);
        running.map(|(name, _)| name.clone()).collect()
    }

    fn catch_up(&mut self, name: &str) {
        let node = self.nodes.get_mut(name).unwrap();
        for entry in &self.log[std::mem::replace(&mut node.read, self.log.len())..] {
            node.member.apply(entry.clone());
        }
    }

    fn run(&mut self, heartbeats: usize) {
        for _ in 0..heartbeats {
            for name in self.running() {
                let heartbeat = self.node(&name).member.heartbeat();
                self.put(KvRecord::Node(name, Some(heartbeat)));
            }
            for _ in 0..4 {
                self.round();
            }
            for name in self.running() {
                self.catch_up(&name);
            }
        }
    }

    /// Each node plans from another moment of the log, and their writes arrive mixed.
    fn round(&mut self) {
        let (mut names, mut writes) = (self.running(), Vec::new());
        self.random.shuffle(&mut names);
        for name in names {
            self.catch_up(&name);
            writes.extend(self.node(&name).member.plan(8));
            self.random.shuffle(&mut writes);
            let late = self.random.usize(..=writes.len());
            for write in writes.split_off(late) {
                self.write(write);
            }
        }
        for write in writes {
            self.write(write);
        }
    }

    fn write(&mut self, Write { record, revision }: Write) {
        if self
            .revisions
            .get(&record.key())
            .copied()
            .unwrap_or_default()
            == revision
        {
            self.put(record);
        } else if matches!(record, KvRecord::Camera(..)) {
            self.conflicts += 1;
        }
    }

    /// Each watched camera's node and lease. No camera may have two.
    fn owners(&self) -> BTreeMap<String, (String, u64)> {
        let mut owners = BTreeMap::new();
        for name in self.running() {
            for (camera, lease) in self.nodes[&name].member.held_leases().borrow().iter() {
                assert_eq!(
                    owners.insert(camera.clone(), (name.clone(), lease.lease)),
                    None
                );
            }
        }
        owners
    }

    fn counts(&self) -> Vec<usize> {
        let count = |name: &String| self.nodes[name].member.held_leases().borrow().len();
        self.running().iter().map(count).collect()
    }

    /// Applies `change` and lets the fleet converge. Returns the node of each lease that was taken.
    fn takers_after(&mut self, change: impl FnOnce(&mut Self)) -> Vec<String> {
        let before = self.log.len();
        change(self);
        self.run(20);
        let taker = |entry: &Entry| match &entry.record {
            Some(KvRecord::Camera(_, Some(lease))) => Some(lease.node.clone()),
            _ => None,
        };
        self.log[before..].iter().filter_map(taker).collect()
    }

    fn assert_even(&self, cameras: usize) {
        let (counts, least) = (self.counts(), cameras / self.running().len());
        assert_eq!(self.owners().len(), cameras);
        assert!(
            counts
                .iter()
                .all(|count| (least..=least + 1).contains(count)),
            "{counts:?}"
        );
    }
}

#[test]
fn joining_and_failing_move_only_what_they_must_and_no_two_nodes_want_one_camera() {
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (nodes, count) = (random.usize(2..7), random.usize(1..120));
        let list = cameras(0..count);
        let mut simulation = Simulation::settled(seed, nodes, &list);
        simulation.assert_even(count);

        let takers = simulation.takers_after(|simulation| {
            simulation.start("x", &list, None);
            simulation.start("y", &list, None);
        });
        simulation.assert_even(count);
        assert!(
            takers.iter().all(|taker| taker == "x" || taker == "y"),
            "seed {seed}"
        );
        assert_eq!(
            takers.len(),
            simulation.counts()[nodes..].iter().sum::<usize>()
        );

        let orphans = simulation.counts()[0];
        let takers = simulation.takers_after(|simulation| simulation.node("n0").is_paused = true);
        simulation.assert_even(count);
        assert_eq!(
            (takers.len(), simulation.conflicts),
            (orphans, 0),
            "seed {seed}"
        );

        simulation.node("n0").is_paused = false;
        simulation.run(20);
        simulation.assert_even(count);
    }
}

#[test]
fn leases_expire_at_the_stated_beat_and_not_while_the_bucket_stands_still() {
    let mut simulation = Simulation::settled(0, 2, &cameras(0..10));
    simulation.node("n0").is_paused = true;
    simulation.run(LOST_AFTER as usize - 2);
    for _ in 0..100 {
        simulation.round();
    }
    assert_eq!(simulation.counts(), [5]);
    simulation.run(1);
    assert_eq!(simulation.counts(), [10]);
}

#[test]
fn free_cameras_do_not_wait_for_a_node_that_has_fallen_silent() {
    let mut simulation = Simulation::settled(0, 3, &cameras(0..12));
    simulation.node("n0").is_paused = true;
    simulation.run(LOST_AFTER as usize - 2);
    simulation.node("n1").is_paused = true;
    simulation.run(SILENT_AFTER as usize);
    assert_eq!(simulation.counts(), [8]);
}

#[test]
fn a_node_that_restarts_in_time_gets_its_own_cameras_under_new_leases() {
    let list = cameras(0..9);
    let mut simulation = Simulation::settled(0, 3, &list);
    let before = simulation.owners();
    assert_eq!(
        simulation.takers_after(|simulation| simulation.start("n1", &list, None)),
        ["n1"; 3]
    );
    for (camera, (node, lease)) in simulation.owners() {
        assert_eq!(
            (&node, lease > before[&camera].1),
            (&before[&camera].0, node == "n1")
        );
    }
}

#[test]
fn a_lost_bucket_is_filled_again_and_no_camera_moves() {
    let mut simulation = Simulation::settled(0, 3, &cameras(0..20));
    let nodes_of = |simulation: &Simulation| {
        simulation
            .owners()
            .into_values()
            .map(|(node, _)| node)
            .collect::<Vec<_>>()
    };
    let before = nodes_of(&simulation);
    simulation.log.clear();
    simulation.revisions.clear();
    for node in simulation.nodes.values_mut() {
        node.member.reset_view();
        node.read = 0;
    }
    assert_eq!(simulation.takers_after(|_| {}).len(), 20);
    assert_eq!(nodes_of(&simulation), before);
}

#[test]
fn capacity_bounds_a_node_and_priority_says_who_is_left_out() {
    let priority = |number| if number < 5 { 9 } else { 1 };
    let list = Arc::new(CameraList::new(
        (0..20).map(|n| (format!("c{n}"), priority(n))),
    ));
    let mut simulation = Simulation::new(0);
    simulation.start("large", &list, Some(4));
    simulation.start("small", &list, Some(2));
    simulation.run(20);
    assert_eq!(simulation.counts(), [4, 2]);
    assert!((0..5).all(|n| simulation.owners().contains_key(&format!("c{n}"))));
    assert_eq!(
        simulation.node("small").member.overview().beyond_capacity,
        14
    );

    simulation
        .node("large")
        .member
        .configure(list.clone(), Some(0));
    simulation.run(20);
    assert_eq!(simulation.counts(), [0, 2]);
    simulation
        .node("large")
        .member
        .configure(list.clone(), Some(30));
    simulation.node("small").member.configure(list, Some(10));
    simulation.run(20);
    assert_eq!(simulation.counts(), [15, 5]);
}

#[test]
fn a_fleet_that_becomes_too_small_watches_the_highest_priorities_and_settles() {
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let named = |number| (format!("c{number}"), random.u32(1..5));
        let list = Arc::new(CameraList::new((0..40).map(named)));
        let mut simulation = Simulation::new(seed);
        for node in 0..4 {
            simulation.start(&format!("n{node}"), &list, Some(10));
        }
        simulation.run(20);
        let mut assert_after = |kept: usize, change: &dyn Fn(&mut Simulation)| {
            let before = simulation.owners();
            let taken = simulation.takers_after(change).len();
            let after = simulation.owners();
            let (watched, left_out): (Vec<_>, Vec<_>) =
                list.names().partition(|name| after.contains_key(*name));
            let priorities = |names: Vec<_>| names.into_iter().map(|name| list.priority(name));
            assert_eq!(watched.len(), kept);
            assert!(priorities(watched).min() >= priorities(left_out).max());
            let is_new = |(name, owner): &(_, _)| before.get(*name) != Some(*owner);
            assert_eq!(taken, after.iter().filter(is_new).count(), "seed {seed}");
            assert!(simulation.takers_after(|_| {}).is_empty());
        };
        assert_after(30, &|simulation| simulation.node("n0").is_paused = true);
        assert_after(23, &|simulation| {
            simulation
                .node("n1")
                .member
                .configure(list.clone(), Some(3));
        });
    }
}

#[test]
fn a_node_that_has_not_seen_the_bucket_shows_its_own_cameras_as_owned() {
    let list = cameras(0..6);
    let mut simulation = Simulation::settled(0, 2, &list);
    let earlier = simulation.node("n0").member.held_leases().borrow().clone();
    let mut restarted = Member::new("n0", list, None);
    restarted.resume(earlier);
    let overview = restarted.overview();
    assert_eq!((overview.unowned, overview.nodes[0].cameras), (3, 3));
}

#[test]
fn while_lists_differ_every_camera_has_an_owner_and_none_is_moved() {
    let mut simulation = Simulation::settled(0, 3, &cameras(0..30));
    let (before, longer) = (simulation.owners(), cameras(0..39));
    let takers = simulation
        .takers_after(|simulation| simulation.node("n0").member.configure(longer.clone(), None));
    assert_eq!((takers.len(), simulation.counts()), (9, vec![19, 10, 10]));
    assert_eq!(
        simulation
            .node("n1")
            .member
            .overview()
            .names(|node| node.differs),
        ["n0"]
    );

    // Once all have the list, it is the new cameras that are shared out.
    for name in ["n1", "n2"] {
        simulation.node(name).member.configure(longer.clone(), None);
    }
    simulation.run(20);
    simulation.assert_even(39);
    assert!(
        before
            .iter()
            .all(|(camera, owner)| simulation.owners()[camera] == *owner)
    );

    simulation
        .node("n0")
        .member
        .configure(cameras(100..104), None);
    simulation.run(20);
    assert_eq!((simulation.owners().len(), simulation.counts()[0]), (43, 4));
    assert!(simulation.takers_after(|_| {}).is_empty());
}
