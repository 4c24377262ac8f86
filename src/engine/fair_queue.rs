//! Chooses which streams go next when more are waiting than a batch holds.

use std::collections::HashMap;

/// Identifies a stream to the workers of one device. None is used twice.
pub(super) type StreamId = u64;

/// What one slot of a batch costs a stream of priority 1, in virtual time.
const SLOT_COST: u64 = 1 << 20;

struct Waiting<T> {
    stream: StreamId,
    /// The start tag, in virtual time: a clock that counts service.
    start: u64,
    slots: usize,
    /// The item has been left out of a batch, or its stream was in one of the two latest batches.
    is_backlogged: bool,
    item: T,
}

/// Start-time fair queueing (Goyal, Vin and Cheng, 1996). Backlogged streams get slots in
/// proportion to their priority, and an idle stream earns no credit.
pub(super) struct FairQueue<T> {
    /// Sorted by start tag.
    waiting: Vec<Waiting<T>>,
    /// The finish tag of each stream's latest item.
    ends: HashMap<StreamId, u64>,
    clock: u64,
    /// The streams of the two latest batches, which can both be in flight.
    served: [Vec<StreamId>; 2],
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self {
            waiting: Vec::new(),
            ends: HashMap::new(),
            clock: 0,
            served: Default::default(),
        }
    }
}

impl<T> FairQueue<T> {
    /// How many slots the waiting items need in all.
    pub fn slots(&self) -> usize {
        self.waiting.iter().map(|waiting| waiting.slots).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn first(&self) -> Option<&T> {
        self.waiting.first().map(|waiting| &waiting.item)
    }

    /// Adds an item that needs `slots` slots of a batch.
    pub fn push(&mut self, stream: StreamId, priority: u32, slots: usize, item: T) {
        let end = self.ends.entry(stream).or_insert(self.clock);
        let start = *end;
        *end = start + SLOT_COST * slots as u64 / u64::from(priority.max(1));
        let index = self.waiting.partition_point(|other| other.start <= start);
        let waiting = Waiting {
            stream,
            start,
            slots,
            is_backlogged: self.served.iter().any(|batch| batch.contains(&stream)),
            item,
        };
        self.waiting.insert(index, waiting);
    }

    /// Takes the first item, whatever its size, and those after it that fit in `max_slots`.
    ///
    /// It takes one item of a stream at most, so that how a stream's own items are batched does not
    /// depend on timing. If all items fit, one that is more than an item ahead of a backlogged stream is
    /// left waiting, or a large batch would serve all priorities alike.
    pub fn take(&mut self, max_slots: usize) -> Vec<T> {
        // While there is room, a stream that gets all it asks for must not hold the clock back, or it
        // would limit every other stream to its own rate.
        let is_full = self.slots() > max_slots;
        let backlogged = self
            .waiting
            .iter()
            .find(|waiting| is_full || waiting.is_backlogged);
        let Some(next_in_line) = backlogged.or(self.waiting.last()) else {
            return Vec::new();
        };
        self.clock = self.clock.max(next_in_line.start);
        let clock = self.clock;
        // A stream is not in the queue while it waits for its result. It keeps a tag that is up to a slot
        // behind the clock, or one of high priority would lose its lead each time.
        self.ends.retain(|_, end| *end + SLOT_COST > clock);
        let mut served = Vec::new();
        let mut used = 0;
        let choose = |waiting: &mut Waiting<T>| {
            let fits = served.is_empty() || used + waiting.slots <= max_slots;
            let is_due = is_full || waiting.start <= clock + SLOT_COST * waiting.slots as u64;
            if !fits || !is_due || served.contains(&waiting.stream) {
                waiting.is_backlogged = true;
                return false;
            }
            served.push(waiting.stream);
            used += waiting.slots;
            true
        };
        let batch = self.waiting.extract_if(.., choose);
        let batch = batch.map(|waiting| waiting.item).collect();
        self.served = [served, std::mem::take(&mut self.served[0])];
        batch
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// How often each of some backlogged streams is served. Each has a priority and an item size.
    fn turns(streams: &[(u32, usize)], batch: usize) -> Vec<u32> {
        let mut queue = FairQueue::default();
        let mut turns = vec![0; streams.len()];
        let mut served: Vec<_> = (0..streams.len()).collect();
        for _ in 0..600 {
            for stream in served {
                let (priority, slots) = streams[stream];
                queue.push(stream as StreamId, priority, slots, stream);
            }
            served = queue.take(batch);
            for &stream in &served {
                turns[stream] += 1;
            }
        }
        turns
    }

    #[test]
    fn turns_follow_priority_whatever_the_batch_size() {
        for batch in [1, 32] {
            let turns = turns(&[(1, 1), (1, 1), (4, 1)], batch);
            assert!(turns[0].abs_diff(turns[1]) <= 1, "{turns:?}");
            assert!(turns[2].abs_diff(4 * turns[0]) <= 12, "{turns:?}");
        }
    }

    #[test]
    fn equals_share_every_batch() {
        assert_eq!(turns(&[(1, 1); 4], 32), [600; 4]);
    }

    #[test]
    fn streams_that_keep_up_do_not_slow_a_faster_one() {
        const FAST: StreamId = 80;
        let mut queue = FairQueue::default();
        for batch in 0..100 {
            // Each of 80 streams has an item for every eighth batch.
            for stream in (batch % 8..FAST).step_by(8).chain([FAST]) {
                queue.push(stream, 1, 1, stream);
            }
            assert_eq!(queue.take(32).len(), 11, "batch {batch}");
        }
    }

    #[test]
    fn priority_decides_among_more_streams_than_a_batch_holds() {
        let streams = [[(1, 1); 40], [(3, 1); 40]].concat();
        let turns = turns(&streams, 16);
        assert!(turns[79].abs_diff(3 * turns[0]) <= 9, "{turns:?}");
    }

    #[test]
    fn priority_decides_in_full_batches_when_streams_are_slow_to_ask_again() {
        let priority = |stream: usize| if stream < 20 { 4 } else { 1 };
        let (mut queue, mut turns) = (FairQueue::default(), [0_u32; 220]);
        let mut returning = VecDeque::from([Vec::from_iter(0..220), vec![], vec![], vec![]]);
        for _ in 0..2000 {
            for stream in returning.pop_front().unwrap() {
                queue.push(stream as StreamId, priority(stream), 1, stream);
            }
            let batch = queue.take(16);
            assert_eq!(batch.len(), 16);
            for &stream in &batch {
                turns[stream] += 1;
            }
            returning.push_back(batch);
        }
        assert!(turns[0] > 3 * turns[219], "{turns:?}");
    }

    #[test]
    fn streams_get_equal_slots_whatever_the_size_of_their_items() {
        for batch in [1, 4, 32] {
            let turns = turns(&[(1, 1), (1, 5)], batch);
            assert!(turns[0].abs_diff(5 * turns[1]) <= 12, "{turns:?}");
        }
    }

    #[test]
    fn an_idle_stream_earns_no_credit() {
        let mut queue = FairQueue::default();
        for _ in 0..100 {
            queue.push(0, 1, 1, "busy");
            queue.take(1);
        }
        for _ in 0..3 {
            queue.push(1, 1, 1, "idle");
        }
        queue.push(0, 1, 1, "busy");
        let order: Vec<_> = (0..3).flat_map(|_| queue.take(1)).collect();
        assert!(order.contains(&"busy"), "{order:?}");
    }
}
