//! The views that wait for a model: which go first, how much of the device they may take, and which
//! are shed. Nothing here has a clock of its own.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

/// A view that has waited this long is shed.
const MAX_WAIT: Duration = Duration::from_secs(10);
/// Views use spare time only while this much of it is left, so they give way to the detectors' crops.
const MIN_SPARE_LEVEL: f32 = 0.5;
/// The share of a device's time that its views may take when it has none to spare. Without it, a
/// detector that keeps a CPU busy would leave every classifier without an answer.
const RESERVED_SHARE: f32 = 0.15;
/// The work that views may save up from that share.
const BURST: Duration = Duration::from_secs(1);

/// From the least urgent to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// It improves an answer or a thumbnail, or serves search alone.
    Low,
    /// A classifier has no answer for its track.
    Unanswered,
    /// Its camera is stopping, so it does not wait for spare time.
    Last,
    /// `sightd analyze` waits for it. It is never shed, and it runs alone, since the size of a batch
    /// can change the last digits of a result.
    Offline,
}

/// The reserved share of one device, as a generic cell rate algorithm.
pub(super) struct ViewBudget {
    /// When the work so far will have been paid for.
    paid_at: Instant,
}

impl ViewBudget {
    pub fn new(now: Instant) -> Self {
        Self { paid_at: now }
    }

    /// `spare_level` is that of [`SpareTime`](super::spare_time::SpareTime).
    pub fn allows(&self, now: Instant, spare_level: f32, urgency: Urgency) -> bool {
        let burst = match urgency {
            Urgency::Low => BURST,
            // Each model has its own queue, so only this puts first answers before search.
            Urgency::Unanswered => 2 * BURST,
            Urgency::Last | Urgency::Offline => return true,
        };
        spare_level >= MIN_SPARE_LEVEL || self.paid_at <= now + burst.div_f32(RESERVED_SHARE)
    }

    /// Accounts for a batch that began with `spare_level`, and has just ended.
    pub fn spend(&mut self, now: Instant, spare_level: f32, work: Duration) {
        if spare_level < MIN_SPARE_LEVEL {
            let began = now.checked_sub(work).unwrap_or(now);
            self.paid_at = self.paid_at.max(began) + work.div_f32(RESERVED_SHARE);
        }
    }
}

struct Waiting<T> {
    urgency: Urgency,
    priority: u32,
    since: Instant,
    job: T,
}

/// Its length is bounded by the memory of the views.
pub(super) struct ViewQueue<T> {
    /// The next to run is the first.
    waiting: Vec<Waiting<T>>,
}

impl<T> ViewQueue<T> {
    pub fn new() -> Self {
        Self {
            waiting: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// That of the next view to run; `None` if there is none.
    pub fn urgency(&self) -> Option<Urgency> {
        self.waiting.first().map(|waiting| waiting.urgency)
    }

    /// Among equals the newest goes first, so that under overload some answers are prompt, and not
    /// all late.
    pub fn push(&mut self, now: Instant, urgency: Urgency, priority: u32, job: T) {
        let rank = Reverse((urgency, priority));
        let is_ahead = |other: &Waiting<T>| Reverse((other.urgency, other.priority)) < rank;
        let waiting = Waiting {
            urgency,
            priority,
            since: now,
            job,
        };
        let index = self.waiting.partition_point(is_ahead);
        self.waiting.insert(index, waiting);
    }

    pub fn take(&mut self, max_batch: usize) -> Vec<T> {
        let count = match self.urgency() {
            Some(Urgency::Offline) => 1,
            _ => max_batch.min(self.len()),
        };
        let taken = self.waiting.drain(..count);
        taken.map(|waiting| waiting.job).collect()
    }

    /// Removes and returns the views that have waited too long.
    pub fn shed(&mut self, now: Instant) -> Vec<T> {
        let is_stale =
            |one: &mut Waiting<T>| one.urgency != Urgency::Offline && now > one.since + MAX_WAIT;
        let stale = self.waiting.extract_if(.., is_stale);
        stale.map(|waiting| waiting.job).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_answers_go_first_then_priority_then_the_newest() {
        let (mut queue, now) = (ViewQueue::new(), Instant::now());
        queue.push(now, Urgency::Low, 9, "important");
        queue.push(now, Urgency::Unanswered, 1, "old");
        queue.push(now, Urgency::Low, 1, "plain");
        queue.push(now, Urgency::Unanswered, 1, "new");
        assert_eq!(queue.take(3), ["new", "old", "important"]);
        assert_eq!(queue.take(3), ["plain"]);
    }

    #[test]
    fn late_views_are_shed_but_not_those_of_a_recording_which_run_alone() {
        let (mut queue, now) = (ViewQueue::new(), Instant::now());
        queue.push(now, Urgency::Unanswered, 1, "late");
        queue.push(now, Urgency::Offline, 1, "offline");
        queue.push(now + MAX_WAIT, Urgency::Low, 1, "fresh");
        assert_eq!(queue.shed(now + MAX_WAIT * 3 / 2), ["late"]);
        assert_eq!(queue.take(16), ["offline"]);
        assert_eq!(queue.take(16), ["fresh"]);
    }

    /// The share of 1,000 seconds that views get, if they always have a batch that takes `batch`.
    fn share(spare_level: f32, batch: Duration) -> f32 {
        let start = Instant::now();
        let (mut budget, mut now, mut work) = (ViewBudget::new(start), start, Duration::ZERO);
        while now < start + Duration::from_secs(1000) {
            if budget.allows(now, spare_level, Urgency::Low) {
                now += batch;
                work += batch;
                budget.spend(now, spare_level, batch);
            } else {
                now += Duration::from_millis(20);
            }
        }
        work.div_duration_f32(now - start)
    }

    #[test]
    fn a_first_answer_may_run_once_search_has_used_up_the_share() {
        let (batch, mut now) = (Duration::from_millis(700), Instant::now());
        let mut budget = ViewBudget::new(now);
        while budget.allows(now, 0.0, Urgency::Low) {
            now += batch;
            budget.spend(now, 0.0, batch);
        }
        assert!(budget.allows(now, 0.0, Urgency::Unanswered));
    }

    #[test]
    fn a_busy_device_gives_views_only_their_reserved_share() {
        for batch in [5, 700].map(Duration::from_millis) {
            assert!((share(0.0, batch) - RESERVED_SHARE).abs() < 0.005);
            assert!((share(0.4, batch) - RESERVED_SHARE).abs() < 0.005);
            assert_eq!(share(1.0, batch), 1.0);
        }
    }
}
