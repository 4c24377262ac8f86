//! The accounts of a pool: which decoders are free, who waits for one, and when one may be created.
//! It uses neither GStreamer nor a clock.
//!
//! A decoder serves one *format*: streams with equal formats can take turns on it at no cost.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::backoff::ExponentialBackoff;

/// How long no decoder is added after the driver has refused one.
const CREATION_BACKOFF: ExponentialBackoff =
    ExponentialBackoff::new(Duration::from_secs(1), Duration::from_secs(60));
/// A creation that takes longer is taken to hang, and no longer holds up others.
const MAX_CREATION_TIME: Duration = Duration::from_secs(5);
/// After this long, a waiter may replace a decoder that a later waiter could have used as it is.
const REPLACE_AFTER: Duration = Duration::from_millis(500);
/// After this long, a waiter takes its turn even from a stream of higher priority.
const STARVED_AFTER: Duration = Duration::from_secs(2);
/// After this long, a waiter gets a turn on another's decoder although more could be created.
const SHARE_AFTER: Duration = Duration::from_millis(300);
/// Added to each wait, so that priority also orders those who have just come.
const HEAD_START: Duration = Duration::from_millis(100);
/// A free decoder is destroyed after this long.
const UNUSED_AFTER: Duration = Duration::from_secs(60);
const MAX_KNOWN_FORMATS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// One keyframe. It goes first, since the decoder comes back at once.
    Keyframe,
    Stream,
    /// A camera that wakes. Only a few catch up at a time, so that each does so quickly.
    CatchUp,
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub format: u64,
    pub purpose: Purpose,
    pub priority: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Grant<D> {
    Reuse(D),
    /// Create a decoder, after destroying this one, and call [`LeaseTable::end_creation`].
    Create(Option<D>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Creation {
    Done { format: u64 },
    Refused { format: u64 },
    Abandoned,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub lent: usize,
    pub free: usize,
    pub waiting: usize,
    /// How many more could be lent, as far as is known.
    pub spare: usize,
}

impl Usage {
    /// Whether cameras wait for decoders that can still be created.
    pub fn is_growing(self) -> bool {
        self.waiting > 0 && self.spare > 0
    }
}

struct Waiter<W> {
    id: u64,
    request: Request,
    since: Instant,
    handle: W,
}

struct Free<D> {
    format: u64,
    since: Instant,
    decoder: D,
}

/// `D` is a decoder, and `W` is what a waiter is reached by.
pub struct LeaseTable<D, W> {
    /// Whether streams take turns on the decoders although more could be created.
    pub shares_while_growing: bool,
    limit: usize,
    max_catch_ups: usize,
    /// Includes the one that is being created.
    lent: usize,
    /// The most recently used is last.
    free: Vec<Free<D>>,
    waiting: Vec<Waiter<W>>,
    waiters_added: u64,
    /// The priority of each camera that is catching up.
    catch_ups: Vec<u32>,
    /// Decoders are created one at a time, since that holds the driver's locks.
    creating_since: Option<Instant>,
    /// How many decoders there were when the driver last refused one, and until when none is added.
    refusal: Option<(usize, Instant)>,
    refusals: u32,
    /// The formats for which a decoder has been created.
    known_formats: BTreeSet<u64>,
}

impl<D, W> LeaseTable<D, W> {
    pub fn new(limit: usize, max_catch_ups: usize) -> Self {
        Self {
            shares_while_growing: true,
            limit,
            max_catch_ups,
            lent: 0,
            free: Vec::new(),
            waiting: Vec::new(),
            waiters_added: 0,
            catch_ups: Vec::new(),
            creating_since: None,
            refusal: None,
            refusals: 0,
            known_formats: BTreeSet::new(),
        }
    }

    /// Returns the waiter's id. It waits until [`Self::assign`] returns its `handle`.
    pub fn add_waiter(&mut self, request: Request, handle: W, now: Instant) -> u64 {
        self.waiters_added += 1;
        self.waiting.push(Waiter {
            id: self.waiters_added,
            request,
            since: now,
            handle,
        });
        self.waiters_added
    }

    pub fn remove_waiter(&mut self, id: u64) {
        self.waiting.retain(|waiter| waiter.id != id);
    }

    /// Serves as many waiters as it can. Each grant must be ended with [`Self::give_back`].
    pub fn assign(&mut self, now: Instant) -> Vec<(W, Grant<D>)> {
        let mut grants = Vec::new();
        if self.free.is_empty() && (self.is_creating(now) || self.is_full(now)) {
            return grants;
        }
        self.waiting.sort_by_cached_key(|waiter| {
            let claim = (now - waiter.since + HEAD_START) * waiter.request.priority;
            let is_keyframe = waiter.request.purpose == Purpose::Keyframe;
            std::cmp::Reverse((is_keyframe, claim))
        });
        // The second pass replaces the decoders that no waiter could use as they are.
        for replace_after in [REPLACE_AFTER, Duration::ZERO] {
            for waiter in std::mem::take(&mut self.waiting) {
                let may_replace = now - waiter.since >= replace_after;
                match self.grant(waiter.request, may_replace, now) {
                    Some(grant) => grants.push((waiter.handle, grant)),
                    None => self.waiting.push(waiter),
                }
            }
        }
        grants
    }

    /// Returns whether a refusal is for lack of room, as opposed to being about the format.
    pub fn end_creation(&mut self, creation: Creation, now: Instant) -> bool {
        self.creating_since = None;
        let count = self.lent + self.free.len();
        match creation {
            Creation::Done { format } => {
                if self.known_formats.len() < MAX_KNOWN_FORMATS {
                    self.known_formats.insert(format);
                }
                if self.refusal.is_some_and(|(reached, _)| count > reached) {
                    self.refusal = None;
                    self.refusals = 0;
                }
                false
            }
            Creation::Refused { format } if self.known_formats.contains(&format) => {
                self.refusal = Some((count - 1, now + CREATION_BACKOFF.delay(self.refusals)));
                self.refusals = self.refusals.saturating_add(1);
                true
            }
            Creation::Refused { .. } | Creation::Abandoned => false,
        }
    }

    pub fn end_catch_up(&mut self, priority: u32) {
        if let Some(index) = self.catch_ups.iter().position(|&other| other == priority) {
            self.catch_ups.swap_remove(index);
        }
    }

    /// Ends a lease, with its decoder and that decoder's format unless it was destroyed.
    pub fn give_back(&mut self, decoder: Option<(D, u64)>, now: Instant) {
        self.lent -= 1;
        self.free.extend(decoder.map(|(decoder, format)| Free {
            format,
            since: now,
            decoder,
        }));
    }

    /// Whether a stream that has reached a keyframe should let a waiter have its decoder.
    pub fn should_yield(&self, priority: u32, now: Instant) -> bool {
        let is_full = self.is_full(now);
        let has_claim = |waiter: &Waiter<W>| {
            (is_full || (self.shares_while_growing && now - waiter.since >= SHARE_AFTER))
                && self.admits(waiter.request)
                && (waiter.request.priority >= priority || now - waiter.since >= STARVED_AFTER)
        };
        self.free.is_empty() && self.waiting.iter().any(has_claim)
    }

    /// A decoder that is no longer needed, to be destroyed.
    pub fn take_unused(&mut self, now: Instant) -> Option<D> {
        let is_unused = now - self.free.first()?.since >= UNUSED_AFTER;
        is_unused.then(|| self.free.remove(0).decoder)
    }

    pub fn usage(&self) -> Usage {
        let limit = self.refusal.map_or(self.limit, |(reached, _)| reached);
        Usage {
            lent: self.lent,
            free: self.free.len(),
            waiting: self.waiting.len(),
            spare: limit.saturating_sub(self.lent),
        }
    }

    fn grant(&mut self, request: Request, may_replace: bool, now: Instant) -> Option<Grant<D>> {
        if !self.admits(request) {
            return None;
        }
        let fits = |free: &Free<D>| free.format == request.format;
        let grant = match self.free.iter().rposition(fits) {
            Some(index) => Grant::Reuse(self.free.remove(index).decoder),
            None if self.is_creating(now) => return None,
            None if !self.is_full(now) => Grant::Create(None),
            None if may_replace && !self.free.is_empty() => {
                Grant::Create(Some(self.free.remove(0).decoder))
            }
            None => return None,
        };
        if matches!(grant, Grant::Create(_)) {
            self.creating_since = Some(now);
        }
        if request.purpose == Purpose::CatchUp {
            self.catch_ups.push(request.priority);
        }
        self.lent += 1;
        Some(grant)
    }

    /// Catch-ups of lower priority do not count against a camera that wakes.
    fn admits(&self, request: Request) -> bool {
        let rivals = self.catch_ups.iter().filter(|&&p| p >= request.priority);
        request.purpose != Purpose::CatchUp || rivals.count() < self.max_catch_ups
    }

    fn is_creating(&self, now: Instant) -> bool {
        self.creating_since
            .is_some_and(|since| now - since < MAX_CREATION_TIME)
    }

    fn is_full(&self, now: Instant) -> bool {
        let limit = match self.refusal {
            Some((reached, until)) if now < until => reached,
            _ => self.limit,
        };
        self.lent + self.free.len() >= limit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Table = LeaseTable<&'static str, &'static str>;

    fn request(purpose: Purpose, format: u64, priority: u32) -> Request {
        Request {
            format,
            purpose,
            priority,
        }
    }

    /// A table with `count` decoders of format 0, all lent.
    fn with_lent(limit: usize, count: usize, now: Instant) -> Table {
        let mut table = Table::new(limit, 1);
        for _ in 0..count {
            table.add_waiter(request(Purpose::Stream, 0, 1), "holder", now);
        }
        for _ in 0..count {
            assert_eq!(table.assign(now), [("holder", Grant::Create(None))]);
            assert_eq!(table.assign(now), [], "one is created at a time");
            table.end_creation(Creation::Done { format: 0 }, now);
        }
        table
    }

    #[test]
    fn a_decoder_goes_to_a_keyframe_and_then_by_priority_and_wait() {
        let now = Instant::now();
        let mut table = with_lent(1, 1, now);
        let later = now + Duration::from_millis(50);
        table.add_waiter(request(Purpose::Stream, 0, 1), "old", now);
        table.add_waiter(request(Purpose::Stream, 0, 1), "new", later);
        table.add_waiter(request(Purpose::Stream, 0, 5), "urgent", later);
        table.add_waiter(request(Purpose::Keyframe, 0, 1), "keyframe", later);
        for expected in ["keyframe", "urgent", "old", "new"] {
            assert_eq!(table.assign(later), []);
            table.give_back(Some(("a", 0)), later);
            assert_eq!(table.assign(later), [(expected, Grant::Reuse("a"))]);
        }
    }

    #[test]
    fn a_holder_yields_at_once_only_at_the_limit_and_to_a_lower_priority_only_late() {
        let now = Instant::now();
        for (limit, yields) in [(1, true), (2, false)] {
            let mut table = with_lent(limit, 1, now);
            assert!(!table.should_yield(1, now));
            table.add_waiter(request(Purpose::Stream, 0, 1), "waiter", now);
            assert_eq!(table.should_yield(1, now), yields);
            assert!(table.should_yield(1, now + SHARE_AFTER));
            assert!(!table.should_yield(2, now + SHARE_AFTER));
            assert!(table.should_yield(2, now + STARVED_AFTER));
            table.shares_while_growing = false;
            assert_eq!(table.should_yield(1, now + SHARE_AFTER), yields);
        }
    }

    #[test]
    fn the_drivers_limit_is_learned_and_tried_again_later() {
        let now = Instant::now();
        let mut table = with_lent(usize::MAX, 2, now);
        let mut refuse = |format| {
            table.add_waiter(request(Purpose::Stream, format, 1), "waiter", now);
            assert_eq!(table.assign(now).len(), 1);
            let is_full = table.end_creation(Creation::Refused { format }, now);
            table.give_back(None, now);
            is_full
        };
        assert!(!refuse(7), "NVDEC may not take that format at all");
        assert!(refuse(0));
        table.add_waiter(request(Purpose::Stream, 0, 1), "waiter", now);
        assert_eq!((table.assign(now).len(), table.usage().spare), (0, 0));
        let later = now + CREATION_BACKOFF.delay(0);
        assert_eq!(table.assign(later), [("waiter", Grant::Create(None))]);
        table.end_creation(Creation::Done { format: 0 }, later);
        assert!(table.usage().spare > 1000);
    }

    #[test]
    fn a_decoder_is_replaced_only_for_a_format_that_would_otherwise_starve() {
        let now = Instant::now();
        let mut table = with_lent(1, 1, now);
        table.add_waiter(request(Purpose::Stream, 1, 1), "other", now);
        for (at, expected) in [
            (now, ("same", Grant::Reuse("a"))),
            (now + REPLACE_AFTER, ("other", Grant::Create(Some("a")))),
        ] {
            table.add_waiter(request(Purpose::Stream, 0, 1), "same", at);
            table.give_back(Some(("a", 0)), at);
            assert_eq!(table.assign(at), [expected]);
        }
    }

    #[test]
    fn catch_ups_take_turns_but_wait_for_none_of_lower_priority() {
        let now = Instant::now();
        let mut table = with_lent(3, 3, now);
        for decoder in ["a", "b", "c"] {
            table.give_back(Some((decoder, 0)), now);
        }
        let mut wake = |name, priority| {
            table.add_waiter(request(Purpose::CatchUp, 0, priority), name, now);
            table.assign(now).len()
        };
        assert_eq!([wake("1", 1), wake("2", 1), wake("3", 2)], [1, 0, 1]);
        table.end_catch_up(1);
        table.end_catch_up(2);
        assert_eq!(table.assign(now), [("2", Grant::Reuse("a"))]);
    }

    #[test]
    fn a_decoder_that_stays_free_is_destroyed() {
        let now = Instant::now();
        let mut table = with_lent(1, 1, now);
        table.give_back(Some(("a", 0)), now);
        assert_eq!(table.take_unused(now), None);
        assert_eq!(table.take_unused(now + UNUSED_AFTER), Some("a"));
    }
}
