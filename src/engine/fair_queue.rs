//! Who goes next when more streams wait than a lane can serve.

use std::collections::HashMap;

/// Names a stream, or a detector, to the lanes. None is used twice.
pub(super) type Id = u64;

/// What a turn costs a stream of priority 1.
const TURN_COST: u64 = 1 << 20;

struct Waiting<T> {
    stream: Id,
    /// When its turn starts, on a clock that counts service rather than time.
    start: u64,
    item: T,
}

/// Start-time fair queueing: streams that all want more get turns in proportion to their priority,
/// and one that has been idle has saved nothing up.
pub(super) struct FairQueue<T> {
    /// By start.
    waiting: Vec<Waiting<T>>,
    /// When each stream's latest turn ends.
    ends: HashMap<Id, u64>,
    clock: u64,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self {
            waiting: Vec::new(),
            ends: HashMap::new(),
            clock: 0,
        }
    }
}

impl<T> FairQueue<T> {
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn first(&self) -> Option<&T> {
        self.waiting.first().map(|waiting| &waiting.item)
    }

    pub fn push(&mut self, stream: Id, priority: u32, item: T) {
        let end = self.ends.entry(stream).or_default();
        let start = self.clock.max(*end);
        *end = start + TURN_COST / u64::from(priority.max(1));
        let place = self.waiting.partition_point(|other| other.start <= start);
        self.waiting.insert(
            place,
            Waiting {
                stream,
                start,
                item,
            },
        );
    }

    /// Takes up to `most` of the items that `fits`, one a stream. A stream that is more than a turn
    /// ahead stays behind even if there is room, or a large batch would serve all alike.
    pub fn take(&mut self, max: usize, fits: impl Fn(&T) -> bool) -> Vec<T> {
        let Some(first) = self.waiting.first() else {
            return Vec::new();
        };
        self.clock = self.clock.max(first.start);
        let (clock, mut served) = (self.clock, Vec::new());
        self.ends.retain(|_, end| *end > clock);
        let is_chosen = |waiting: &mut Waiting<T>| {
            let is_due = served.len() < max && waiting.start <= clock + TURN_COST;
            let is_chosen = is_due && fits(&waiting.item) && !served.contains(&waiting.stream);
            served.extend(is_chosen.then_some(waiting.stream));
            is_chosen
        };
        self.waiting
            .extract_if(.., is_chosen)
            .map(|waiting| waiting.item)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many turns each of some ever-hungry streams gets.
    fn turns(priorities: &[u32], batch: usize) -> Vec<u32> {
        let (mut queue, mut turns) = (FairQueue::default(), vec![0; priorities.len()]);
        let mut served: Vec<_> = (0..priorities.len()).collect();
        for _ in 0..600 {
            served
                .iter()
                .for_each(|&stream| queue.push(stream as Id, priorities[stream], stream));
            served = queue.take(batch, |_| true);
            served.iter().for_each(|&stream| turns[stream] += 1);
        }
        turns
    }

    #[test]
    fn turns_follow_priority_whatever_the_batch_size() {
        for batch in [1, 32] {
            let turns = turns(&[1, 1, 4], batch);
            assert!(turns[0].abs_diff(turns[1]) <= 1, "{turns:?}");
            assert!(turns[2].abs_diff(4 * turns[0]) <= 12, "{turns:?}");
        }
    }

    #[test]
    fn equals_share_every_batch() {
        assert_eq!(turns(&[1; 4], 32), [600; 4]);
    }

    #[test]
    fn an_idle_stream_saves_nothing_up() {
        let mut queue = FairQueue::default();
        for _ in 0..100 {
            queue.push(0, 1, "busy");
            queue.take(1, |_| true);
        }
        (0..3).for_each(|_| queue.push(1, 1, "idle"));
        queue.push(0, 1, "busy");
        let order: Vec<_> = (0..3).flat_map(|_| queue.take(1, |_| true)).collect();
        assert!(order.contains(&"busy"), "{order:?}");
    }
}
