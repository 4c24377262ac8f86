//! The events that a sink has read from the store and not yet delivered, in one queue per stream.
//!
//! When a stream's queue is full, reading goes on for the other streams. The events that were passed
//! over stay in the store, and are read again once the queue has room.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use super::DeliveryOrder;
use crate::store::{EventBatch, EventRecord};

/// A queue may always hold this many events, so that full queues cannot starve it.
const RESERVED_EVENTS: usize = 32;
const MAX_EVENTS: usize = 1024;
/// Once all queues together hold this much JSON, none grows past its reserve.
const MAX_BYTES: usize = 16 << 20;

/// The stream's name, or the empty string for the single queue of [`DeliveryOrder::Total`].
pub type Key = Arc<str>;

pub struct StreamQueue {
    /// Sorted by their numbers in the store. An event stays here while it is in flight.
    pub events: VecDeque<(i64, Arc<EventRecord>)>,
    /// Each of the stream's events up to this number has been queued.
    read_through: i64,
}

impl StreamQueue {
    /// Whether the queue and the total are below their limits divided by `divisor`.
    fn is_below_limits(&self, total_bytes: usize, divisor: usize) -> bool {
        let len = self.events.len();
        len < RESERVED_EVENTS / divisor
            || (len < MAX_EVENTS / divisor && total_bytes < MAX_BYTES / divisor)
    }

    fn done_through(&self) -> i64 {
        match self.events.front() {
            Some((number, _)) => number - 1,
            None => self.read_through,
        }
    }

    pub fn first_after(&self, number: i64) -> Option<&(i64, Arc<EventRecord>)> {
        let index = self.events.partition_point(|event| event.0 <= number);
        self.events.get(index)
    }
}

pub struct StreamQueues {
    order: DeliveryOrder,
    /// Only streams that have undelivered events.
    pub by_key: HashMap<Key, StreamQueue>,
    /// The highest number that has been read.
    read_through: i64,
    bytes: usize,
    /// Refills and reads of new events take turns.
    last_read_was_refill: bool,
}

impl StreamQueues {
    pub fn new(order: DeliveryOrder) -> Self {
        Self {
            order,
            by_key: HashMap::new(),
            read_through: 0,
            bytes: 0,
            last_read_was_refill: false,
        }
    }

    pub fn read_through(&self) -> i64 {
        self.read_through
    }

    /// Records that the sink needs no event up to the number `cursor`.
    pub fn start_after(&mut self, cursor: i64) {
        self.read_through = self.read_through.max(cursor);
    }

    /// The highest number up to which every event is delivered or skipped.
    pub fn low_water_mark(&self) -> i64 {
        let marks = self.by_key.values().map(StreamQueue::done_through);
        marks.fold(self.read_through, i64::min)
    }

    /// Like [`Self::low_water_mark`], for the events of one queue.
    pub fn done_through(&self, key: &Key) -> i64 {
        let queue = self.by_key.get(key);
        queue.map_or(self.read_through, StreamQueue::done_through)
    }

    /// The number after which the store should be read next, if a read is needed.
    pub fn next_read(&mut self, head: i64) -> Option<i64> {
        let new_events = (self.read_through < head).then_some(self.read_through);
        // Starting with the queue that is furthest behind lets it catch up and share later reads.
        let refill = self
            .by_key
            .values()
            .filter(|queue| queue.read_through < self.read_through)
            .filter(|queue| queue.is_below_limits(self.bytes, 2))
            .map(|queue| queue.read_through)
            .min();
        let next = if self.last_read_was_refill {
            new_events.or(refill)
        } else {
            refill.or(new_events)
        };
        self.last_read_was_refill = next == refill;
        next
    }

    /// Queues the events of a read that began after the number `after`.
    pub fn extend(&mut self, after: i64, batch: EventBatch) {
        let mut full = HashSet::new();
        for (number, record) in batch.events {
            let key = match self.order {
                DeliveryOrder::Stream => record.stream.clone(),
                DeliveryOrder::Total => Key::default(),
            };
            let queue = self.by_key.entry(key.clone()).or_insert(StreamQueue {
                events: VecDeque::new(),
                read_through: self.read_through,
            });
            // A queue that is behind the start of this read would get a gap.
            if !(after..number).contains(&queue.read_through) || full.contains(&key) {
                continue;
            }
            if queue.is_below_limits(self.bytes, 1) {
                self.bytes += record.json.len();
                queue.events.push_back((number, Arc::new(record)));
                queue.read_through = number;
            } else {
                queue.read_through = number - 1;
                full.insert(key);
            }
        }
        self.read_through = self.read_through.max(batch.through);
        self.by_key.retain(|key, queue| {
            if queue.read_through >= after && !full.contains(key) {
                queue.read_through = queue.read_through.max(batch.through);
            }
            !queue.events.is_empty() || queue.read_through < self.read_through
        });
    }

    pub fn remove(&mut self, key: &Key, number: i64) {
        let Some(queue) = self.by_key.get_mut(key) else {
            return;
        };
        if let Ok(index) = queue.events.binary_search_by_key(&number, |event| event.0)
            && let Some((_, record)) = queue.events.remove(index)
        {
            self.bytes -= record.json.len();
        }
        if queue.events.is_empty() && queue.read_through >= self.read_through {
            self.by_key.remove(key);
        }
    }
}
