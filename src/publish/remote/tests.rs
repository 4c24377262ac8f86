//! Runs the scheduler against a simulated store and receiver, with seeded random timing.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use tokio::time::Instant;
use uuid::Uuid;

use super::DeliveryOrder;
use super::scheduler::{Refusal, Request, Scheduler};
use crate::store::{EventBatch, EventRecord};

const SEEDS: Range<u64> = 0..24;
const MAX_STEPS: usize = 1_000_000;

struct Simulation {
    seed: u64,
    random: Rng,
    scheduler: Scheduler,
    now: Instant,
    /// The event with the number 1 comes first. Each has its number as its id.
    events: Vec<EventRecord>,
    /// The number of the latest event that the sink may read.
    head: i64,
    /// The receiver always refuses these events.
    bad: BTreeSet<i64>,
    /// The receiver refuses every request whose answer has an index in this range.
    outage: Range<usize>,
    answers: usize,
    /// A read that has begun: where it starts, and the head at that time.
    read: Option<(i64, i64)>,
    in_flight: Vec<Request>,
    pending: BTreeSet<i64>,
    accepted: Vec<i64>,
    skipped: BTreeSet<i64>,
}

fn number_of(record: &EventRecord) -> i64 {
    record.id.as_u128() as i64
}

impl Simulation {
    fn new(seed: u64, order: DeliveryOrder) -> Self {
        fastrand::seed(seed);
        let mut random = Rng::with_seed(seed);
        let streams = [1, 2, 3, 9][seed as usize % 4];
        // The large backlog overflows a queue, which then has to be refilled from the store.
        let count = if seed < 4 { 2500 } else { 200 };
        let event = |number: i64| EventRecord {
            id: Uuid::from_u128(number as u128),
            stream: random.usize(..streams).to_string().into(),
            kind: "line_crossed".into(),
            label: None,
            rule: None,
            direction: None,
            time: Timestamp::UNIX_EPOCH,
            json: "{}".into(),
        };
        let events = (1..=count).map(event).collect();
        Self {
            seed,
            random,
            scheduler: Scheduler::new(order),
            now: Instant::now(),
            events,
            head: 0,
            bad: BTreeSet::new(),
            outage: 0..0,
            answers: 0,
            read: None,
            in_flight: Vec::new(),
            pending: (1..=count).collect(),
            accepted: Vec::new(),
            skipped: BTreeSet::new(),
        }
    }

    /// Each stream's last event stays good, since a bad one is skipped only after a later one.
    fn add_bad_events(&mut self) {
        let mut streams = BTreeSet::new();
        for event in self.events.iter().rev() {
            if !streams.insert(&event.stream) && self.random.usize(..4) == 0 {
                self.bad.insert(number_of(event));
            }
        }
    }

    fn run(&mut self) {
        let count = self.events.len() as i64;
        for _ in 0..MAX_STEPS {
            while let Some(request) = self.scheduler.next_request(self.now) {
                assert!(self.in_flight.iter().all(|sent| sent.key != request.key));
                self.in_flight.push(request);
            }
            let cursor = self.scheduler.queues.low_water_mark();
            let is_safe = self.pending.first().is_none_or(|&oldest| cursor < oldest);
            assert!(is_safe, "seed {}: the cursor passed an event", self.seed);
            if cursor == count {
                return;
            }
            if self.read.is_none() {
                let after = self.scheduler.queues.next_read(self.head);
                self.read = after.map(|after| (after, self.head));
            }
            match self.random.usize(..100) {
                0 => {
                    self.in_flight.clear();
                    self.read = None;
                    self.scheduler.cancel_requests();
                }
                1..5 => self.head = count.min(self.head + self.random.i64(1..count / 3)),
                5..20 => self.finish_read(),
                20..35 => self.now = self.scheduler.next_deadline(self.now).unwrap_or(self.now),
                _ => self.answer(),
            }
        }
        panic!(
            "seed {}: delivery stalled at {:?}",
            self.seed,
            self.pending.first()
        );
    }

    fn finish_read(&mut self) {
        let Some((after, head)) = self.read.take() else {
            return;
        };
        let through = head.min(after + self.random.i64(1..500));
        let records = self.events[after as usize..through as usize].iter();
        let events = records
            .map(|record| (number_of(record), record.clone()))
            .collect();
        self.scheduler.extend(after, EventBatch { events, through });
    }

    fn answer(&mut self) {
        if self.in_flight.is_empty() {
            return;
        }
        let index = self.random.usize(..self.in_flight.len());
        let request = self.in_flight.swap_remove(index);
        let number = number_of(&request.record);
        self.answers += 1;
        if self.random.usize(..8) == 0 {
            self.scheduler.failed(&request, self.now);
            if self.random.usize(..8) == 0 {
                self.scheduler.pause(Duration::from_secs(1), self.now);
            }
        } else if self.bad.contains(&number) || self.outage.contains(&self.answers) {
            if let Refusal::Skipped = self.scheduler.refused(&request, self.now) {
                self.pending.remove(&number);
                self.skipped.insert(number);
            }
        } else {
            self.scheduler.accepted(&request);
            assert!(self.pending.remove(&number), "seed {}: a repeat", self.seed);
            self.accepted.push(number);
        }
        let done = self.scheduler.queues.done_through(&request.key);
        for &number in self.pending.range(..=done) {
            let stream = &self.events[number as usize - 1].stream;
            assert_ne!(*stream, request.record.stream, "seed {}", self.seed);
        }
    }

    fn assert_order(&self, order: DeliveryOrder) {
        let mut latest = HashMap::new();
        for &number in &self.accepted {
            let stream = &self.events[number as usize - 1].stream;
            let key = (order == DeliveryOrder::Stream).then_some(stream);
            let before = latest.insert(key, number);
            assert!(
                before < Some(number),
                "seed {}: {number} after {before:?}",
                self.seed
            );
        }
    }
}

#[test]
fn only_bad_events_are_skipped_and_the_others_keep_their_order_through_failures() {
    for order in [DeliveryOrder::Stream, DeliveryOrder::Total] {
        for seed in SEEDS {
            let mut simulation = Simulation::new(seed, order);
            simulation.add_bad_events();
            simulation.run();
            assert_eq!(simulation.skipped, simulation.bad, "seed {seed}");
            simulation.assert_order(order);
        }
    }
}

#[test]
fn a_receiver_that_refuses_everything_for_a_while_loses_no_event() {
    for order in [DeliveryOrder::Stream, DeliveryOrder::Total] {
        for seed in SEEDS {
            let mut simulation = Simulation::new(seed, order);
            let start = simulation.random.usize(..100);
            simulation.outage = start..start + simulation.random.usize(1..600);
            simulation.run();
            assert_eq!(simulation.skipped, BTreeSet::new(), "seed {seed}");
            assert_eq!(simulation.accepted.len(), simulation.events.len());
        }
    }
}
