//! Decides which event a sink sends next, when it retries, and when it skips one.
//!
//! Each queue has at most one event in flight, and its own backoff.
//!
//! A refusal alone does not tell a bad event from a receiver that refuses everything. So a queue
//! whose first event is refused again goes on to *probe*: it sends a few of its later events, one by
//! one. An event is skipped only if it is refused, a later event is then sent and accepted, and it is
//! refused once more.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::queues::{Key, StreamQueue, StreamQueues};
use super::{DeliveryOrder, MAX_IN_FLIGHT};
use crate::backoff::ExponentialBackoff;
use crate::store::{EventBatch, EventRecord};

/// When this many queues have failed since the last acceptance, the receiver is taken to be down,
/// and the queues share one backoff.
const OUTAGE_QUEUES: usize = 4;
/// The most probes between two backoffs.
const MAX_PROBES: u32 = 16;
/// A new event ends the backoff of a queue that holds up to this many events, all of them refused.
const SHORT_QUEUE: usize = 3;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);
const BACKOFF: ExponentialBackoff =
    ExponentialBackoff::new(Duration::from_millis(200), Duration::from_secs(15)).with_jitter(-0.25);

/// Counts consecutive failures, and holds the time of the next attempt.
#[derive(Default)]
pub struct RetryTimer {
    failures: u32,
    until: Option<Instant>,
}

impl RetryTimer {
    /// Counts a failure, and returns when the next attempt is due.
    pub fn fail(&mut self, now: Instant) -> Instant {
        let until = now + BACKOFF.delay(self.failures);
        self.failures = self.failures.saturating_add(1);
        self.until = Some(until);
        until
    }

    pub fn is_over(&self, now: Instant) -> bool {
        self.until.is_none_or(|until| until <= now)
    }
}

pub struct Request {
    pub record: Arc<EventRecord>,
    pub key: Key,
    number: i64,
    /// Requests are numbered in the order of sending.
    sequence: u64,
    is_probe: bool,
    is_last_attempt: bool,
}

/// The scheduler's conclusion from a refused request.
pub enum Refusal {
    Skipped,
    /// It is too early to tell whether the event or the receiver is at fault.
    Undecided,
    /// The probes were refused too, so the receiver is at fault.
    Outage,
}

#[derive(Default)]
struct QueueState {
    is_in_flight: bool,
    /// The sequence number of the queue's latest request.
    last_sent: u64,
    backoff: RetryTimer,
    /// While this is above 0, the next request is a probe.
    probes_left: u32,
    /// Probing resumes after this number, so that it gets past any run of bad events in the queue.
    probed_through: i64,
    /// The receiver is known to refuse single events, so probing starts without a backoff.
    has_skipped: bool,
}

impl QueueState {
    fn next_probe<'a>(&self, queue: &'a StreamQueue) -> Option<&'a (i64, Arc<EventRecord>)> {
        let (first, _) = queue.events.front()?;
        queue.first_after(self.probed_through.max(*first))
    }
}

pub struct Scheduler {
    pub queues: StreamQueues,
    /// A queue that has no entry is in the default state.
    states: HashMap<Key, QueueState>,
    in_flight: usize,
    next_sequence: u64,
    /// Refused events by number, each with its queue and `next_sequence` at its first refusal.
    refused: BTreeMap<i64, (Key, u64)>,
    /// Refused events after which a later one was accepted.
    on_last_attempt: BTreeSet<i64>,
    /// The queues that have failed since the last acceptance.
    failed_queues: HashSet<Key>,
    outage_backoff: RetryTimer,
    /// Set by `Retry-After`.
    paused_until: Option<Instant>,
}

impl Scheduler {
    pub fn new(order: DeliveryOrder) -> Self {
        Self {
            queues: StreamQueues::new(order),
            states: HashMap::new(),
            in_flight: 0,
            next_sequence: 1,
            refused: BTreeMap::new(),
            on_last_attempt: BTreeSet::new(),
            failed_queues: HashSet::new(),
            outage_backoff: RetryTimer::default(),
            paused_until: None,
        }
    }

    /// Queues the events of a read that began after the number `after`.
    pub fn extend(&mut self, after: i64, batch: EventBatch) {
        let mut without_probe = Vec::new();
        for (key, queue) in &self.queues.by_key {
            if queue.events.len() <= SHORT_QUEUE && self.is_last_event_refused(queue) {
                without_probe.push((key.clone(), queue.events.len()));
            }
        }
        self.queues.extend(after, batch);
        for (key, len) in without_probe {
            if self.queues.by_key[&key].events.len() > len {
                self.states.entry(key).or_default().backoff.until = None;
            }
        }
    }

    /// Takes the next request that may be sent now. Queues take turns.
    pub fn next_request(&mut self, now: Instant) -> Option<Request> {
        if self.in_flight >= MAX_IN_FLIGHT || self.is_paused(now) {
            return None;
        }
        let is_outage = self.is_outage();
        let may_start = !is_outage || (self.in_flight == 0 && self.outage_backoff.is_over(now));
        let default_state = QueueState::default();
        let candidates = self.queues.by_key.iter().filter_map(|(key, queue)| {
            let state = self.states.get(key).unwrap_or(&default_state);
            let is_probe = state.probes_left > 0;
            if state.is_in_flight || !(is_probe || (may_start && state.backoff.is_over(now))) {
                return None;
            }
            let (number, record) = if is_probe {
                state.next_probe(queue)?
            } else {
                queue.events.front()?
            };
            // In an outage, the queue that is most likely to succeed goes first.
            let risk =
                is_outage.then(|| (self.is_last_event_refused(queue), state.backoff.failures));
            let rank = (!is_probe, risk, state.last_sent, *number);
            Some((rank, key, *number, record, is_probe))
        });
        let (_, key, number, record, is_probe) = candidates.min_by_key(|candidate| candidate.0)?;
        let request = Request {
            record: record.clone(),
            key: key.clone(),
            number,
            sequence: self.next_sequence,
            is_probe,
            is_last_attempt: self.on_last_attempt.contains(&number),
        };
        let state = self.states.entry(request.key.clone()).or_default();
        state.is_in_flight = true;
        state.last_sent = request.sequence;
        self.in_flight += 1;
        self.next_sequence += 1;
        Some(request)
    }

    /// When the next backoff or pause ends.
    pub fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let of_queues = self.states.values().map(|state| state.backoff.until);
        let deadlines = of_queues.chain([self.outage_backoff.until, self.paused_until]);
        deadlines.flatten().filter(|&deadline| deadline > now).min()
    }

    pub fn accepted(&mut self, request: &Request) {
        if self.is_outage() {
            for state in self.states.values_mut() {
                state.backoff = RetryTimer::default();
                state.probes_left = 0;
            }
        }
        self.failed_queues.clear();
        self.outage_backoff = RetryTimer::default();

        let was_refused = request.is_last_attempt || self.refused.contains_key(&request.number);
        let has_skipped = self.end_request(request).has_skipped && !was_refused;
        self.remove(request, has_skipped);

        // A request that was in flight before a refusal says nothing about the receiver since then.
        let refused_before = |_: &i64, entry: &mut (Key, u64)| entry.1 <= request.sequence;
        for (number, (key, _)) in self.refused.extract_if(..request.number, refused_before) {
            self.on_last_attempt.insert(number);
            let state = self.states.entry(key).or_default();
            state.backoff.until = None;
            state.probes_left = 0;
        }
    }

    pub fn refused(&mut self, request: &Request, now: Instant) -> Refusal {
        self.end_request(request);
        if request.is_last_attempt {
            self.remove(request, true);
            return Refusal::Skipped;
        }
        if !self.on_last_attempt.contains(&request.number) {
            let first_refusal = (request.key.clone(), self.next_sequence);
            self.refused.entry(request.number).or_insert(first_refusal);
        }
        let queue = &self.queues.by_key[&request.key];
        let state = self.states.entry(request.key.clone()).or_default();
        let first = queue.events.front();
        if first.is_some_and(|(number, _)| self.on_last_attempt.contains(number)) {
            state.probes_left = 0;
            return Refusal::Undecided;
        }
        let failures = state.backoff.failures.max(self.outage_backoff.failures);
        if request.is_probe {
            state.probed_through = request.number;
            state.probes_left = state.probes_left.saturating_sub(1);
        } else if state.has_skipped {
            state.probes_left = MAX_PROBES;
        } else {
            // A probe can overtake a good event, so the first retry comes before any probe.
            state.probes_left = (2_u32.saturating_pow(failures) / 2).min(MAX_PROBES);
        }
        if state.next_probe(queue).is_none() {
            state.probed_through = 0;
        } else if state.probes_left > 0 {
            return Refusal::Undecided;
        }
        self.back_off(&request.key, now);
        if failures == 0 {
            Refusal::Undecided
        } else {
            Refusal::Outage
        }
    }

    pub fn failed(&mut self, request: &Request, now: Instant) {
        self.end_request(request);
        self.back_off(&request.key, now);
    }

    /// Makes the requests of a lost connection available again.
    pub fn cancel_requests(&mut self) {
        self.in_flight = 0;
        for state in self.states.values_mut() {
            state.is_in_flight = false;
            state.probes_left = 0;
        }
    }

    /// Sends nothing for `retry_after`.
    pub fn pause(&mut self, retry_after: Duration, now: Instant) {
        let until = now + retry_after.min(MAX_RETRY_AFTER);
        self.paused_until = self.paused_until.max(Some(until));
    }

    pub fn is_paused(&self, now: Instant) -> bool {
        self.paused_until.is_some_and(|until| now < until)
    }

    fn is_outage(&self) -> bool {
        self.failed_queues.len() >= OUTAGE_QUEUES
    }

    fn is_last_event_refused(&self, queue: &StreamQueue) -> bool {
        let last = queue.events.back();
        last.is_some_and(|(number, _)| self.refused.contains_key(number))
    }

    fn end_request(&mut self, request: &Request) -> &QueueState {
        self.in_flight -= 1;
        let state = self.states.entry(request.key.clone()).or_default();
        state.is_in_flight = false;
        state
    }

    fn back_off(&mut self, key: &Key, now: Instant) {
        let state = self.states.entry(key.clone()).or_default();
        state.probes_left = 0;
        state.backoff.fail(now);
        self.failed_queues.insert(key.clone());
        // Requests that fail together count as one failure.
        if self.is_outage() && self.outage_backoff.is_over(now) {
            self.outage_backoff.fail(now);
        }
    }

    /// Removes a delivered or skipped event, and resets its queue's retries.
    fn remove(&mut self, request: &Request, has_skipped: bool) {
        self.refused.remove(&request.number);
        self.on_last_attempt.remove(&request.number);
        self.queues.remove(&request.key, request.number);
        if has_skipped || self.queues.by_key.contains_key(&request.key) {
            let state = QueueState {
                last_sent: request.sequence,
                has_skipped,
                ..QueueState::default()
            };
            self.states.insert(request.key.clone(), state);
        } else {
            self.states.remove(&request.key);
        }
    }
}
