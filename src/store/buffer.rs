//! The events in memory: those that wait for the disk, were just written, or could not be written.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use super::alerts::ALERT;
use super::{CommitReceipt, EventRecord};

/// The limit of events that wait for a stalled disk.
const MAX_WAITING: i64 = 1 << 16;
/// The limit of written events that are cached for sinks, which then need not read from the disk.
const MAX_WRITTEN: i64 = 4096;
/// The limit of JSON that is kept of events whose write failed.
const MAX_UNSTORED_BYTES: usize = 16 << 20;

pub(super) struct Entry {
    pub number: i64,
    pub record: EventRecord,
    receipt: CommitReceipt,
}

pub(super) struct Dropped {
    pub number: i64,
    pub record: EventRecord,
    pub is_being_written: bool,
}

pub(super) struct Buffer {
    /// Every event after `floor` that retention has not removed, in order.
    recent: VecDeque<Arc<Entry>>,
    floor: i64,
    /// The writer is done with the events up to this number.
    written: i64,
    /// The writer has begun on the events up to this number.
    taken: i64,
    /// Sinks may have the events up to this number.
    released: i64,
    latest: i64,
    unstored: VecDeque<Arc<Entry>>,
    unstored_bytes: usize,
}

impl Buffer {
    pub fn new(head: i64) -> Self {
        Self {
            recent: VecDeque::new(),
            floor: head,
            written: head,
            taken: head,
            released: head,
            latest: head,
            unstored: VecDeque::new(),
            unstored_bytes: 0,
        }
    }

    pub fn latest(&self) -> i64 {
        self.latest
    }

    pub fn written(&self) -> i64 {
        self.written
    }

    pub fn push(&mut self, record: EventRecord) -> CommitReceipt {
        self.latest += 1;
        let receipt = CommitReceipt::default();
        self.recent.push_back(Arc::new(Entry {
            number: self.latest,
            record,
            receipt: receipt.clone(),
        }));
        receipt
    }

    /// Drops the oldest waiting event if too many wait.
    pub fn drop_overflow(&mut self) -> Option<Dropped> {
        if self.latest - self.written <= MAX_WAITING {
            return None;
        }
        self.discard_through(self.written);
        let entry = self.recent.pop_front()?;
        entry.receipt.settle();
        self.floor = entry.number;
        self.written = entry.number;
        Some(Dropped {
            number: entry.number,
            record: entry.record.clone(),
            is_being_written: entry.number <= self.taken,
        })
    }

    /// The oldest events that wait for the disk. They count as waiting until
    /// [`Self::mark_written`]. An alert stays with its event, even past the `limit`.
    pub fn next_batch(&mut self, limit: usize) -> Vec<Arc<Entry>> {
        let mut waiting = between(&self.recent, self.written, self.latest).cloned();
        let mut batch: Vec<_> = waiting.by_ref().take(limit).collect();
        batch.extend(waiting.take_while(|entry| &*entry.record.kind == ALERT));
        self.taken = batch.last().map_or(self.taken, |entry| entry.number);
        batch
    }

    pub fn mark_written(&mut self, number: i64) {
        self.written = self.written.max(number);
    }

    /// Keeps events whose write failed, and returns the older ones that they displace.
    pub fn keep_unstored(&mut self, entries: &[Arc<Entry>]) -> Vec<Arc<Entry>> {
        for entry in entries {
            self.unstored_bytes += entry.record.json.len();
            self.unstored.push_back(entry.clone());
        }
        let mut displaced = Vec::new();
        while self.unstored_bytes > MAX_UNSTORED_BYTES
            && let Some(entry) = self.unstored.pop_front()
        {
            self.unstored_bytes -= entry.record.json.len();
            displaced.push(entry);
        }
        displaced
    }

    /// Settles the receipts up to `number`, and returns whether that is further than before.
    pub fn release(&mut self, number: i64) -> bool {
        if number <= self.released {
            return false;
        }
        for entry in between(&self.recent, self.released, number) {
            entry.receipt.settle();
        }
        self.released = number;
        true
    }

    /// Frees the written events that no sink is about to read. Every sink has those up to `delivered`.
    pub fn trim(&mut self, delivered: i64) {
        let unneeded = delivered.max(self.written - MAX_WRITTEN);
        self.discard_through(unneeded.min(self.written));
        if self.recent.is_empty() {
            self.recent.shrink_to(MAX_WRITTEN as usize);
        }
    }

    /// Removes the events that retention has removed from the disk.
    pub fn remove(&mut self, numbers: &HashSet<i64>) {
        self.recent.retain(|entry| !numbers.contains(&entry.number));
    }

    /// Up to `limit` events after `after`, and whether the buffer covers that whole range, so that
    /// the disk need not be read.
    pub fn read(&self, after: i64, through: i64, limit: usize) -> (Vec<Arc<Entry>>, bool) {
        let unstored = between(&self.unstored, after, through.min(self.floor));
        let recent = between(&self.recent, after, through);
        let entries = unstored.chain(recent).take(limit).cloned().collect();
        (entries, after >= self.floor)
    }

    fn discard_through(&mut self, number: i64) {
        let count = self.recent.partition_point(|entry| entry.number <= number);
        self.recent.drain(..count);
        self.floor = self.floor.max(number);
    }
}

fn between(
    entries: &VecDeque<Arc<Entry>>,
    after: i64,
    through: i64,
) -> impl Iterator<Item = &Arc<Entry>> {
    let end = |last| entries.partition_point(|entry| entry.number <= last);
    entries.range(end(after)..end(through.max(after)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::tests::record;

    #[test]
    fn a_stalled_writer_loses_the_oldest_events_and_sinks_still_get_the_newest() {
        let mut buffer = Buffer::new(0);
        let mut dropped = Vec::new();
        for index in 0..MAX_WAITING + 3 {
            buffer.push(record(0));
            if index == 1 {
                assert_eq!(buffer.next_batch(10).len(), 2);
            }
            let overflow = buffer.drop_overflow();
            dropped.extend(overflow.map(|event| (event.number, event.is_being_written)));
        }
        assert_eq!(dropped, [(1, true), (2, true), (3, false)]);

        let (newest, is_complete) = buffer.read(MAX_WAITING, buffer.latest(), 10);
        assert!(is_complete && newest.len() == 3);
        buffer.mark_written(2);
        assert_eq!(buffer.next_batch(1)[0].number, 4);
    }
}
