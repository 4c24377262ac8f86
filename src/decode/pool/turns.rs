//! Bounds how many frames a pool decodes at once, and orders those that wait by start-time fair
//! queueing (Goyal, Vin and Cheng, 1996). It uses no clock.
//!
//! So past their capacity the decoders stay busy, and each stream's share follows its weight.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A turn that lasts longer is taken to hang, and no longer holds up others.
const MAX_TURN: Duration = Duration::from_secs(2);

/// One stream's place in the order.
#[derive(Clone, Copy, Default)]
pub struct FinishTag(u64);

/// `W` is what a waiter is reached by.
pub struct Turns<W> {
    slots: usize,
    /// Each running turn's id and start.
    running: Vec<(u64, Instant)>,
    /// By start tag and id.
    waiting: BTreeMap<(u64, u64), W>,
    virtual_time: u64,
    issued: u64,
    /// The summed length of the turns that have ended.
    busy: Duration,
}

impl<W> Turns<W> {
    pub fn new(slots: usize) -> Self {
        Self {
            slots,
            running: Vec::new(),
            waiting: BTreeMap::new(),
            virtual_time: 0,
            issued: 0,
            busy: Duration::ZERO,
        }
    }

    /// Returns the turn's id. If the turn cannot start now,
    /// `wait` is called, and what it returns comes out of [`Self::next`] later.
    pub fn begin(
        &mut self,
        tag: &mut FinishTag,
        (work, weight): (u64, u32),
        now: Instant,
        wait: impl FnOnce() -> W,
    ) -> u64 {
        self.issued += 1;
        // A stream asks for its next turn only after this one has ended, so it is never in the queue
        // at that moment. Without some credit, it would lose its lead each time.
        let start = self.virtual_time.saturating_sub(work).max(tag.0);
        tag.0 = start + work / u64::from(weight) + 1;
        if self.running.len() < self.slots {
            self.virtual_time = self.virtual_time.max(start);
            self.running.push((self.issued, now));
        } else {
            self.waiting.insert((start, self.issued), wait());
        }
        self.issued
    }

    pub fn end(&mut self, id: u64, now: Instant) {
        if let Some(index) = self.running.iter().position(|&(other, _)| other == id) {
            self.busy += now - self.running.swap_remove(index).1;
        }
    }

    /// Frees the slots of the turns that hang.
    pub fn expire(&mut self, now: Instant) {
        self.running.retain(|&(_, since)| now - since < MAX_TURN);
    }

    /// Starts the next waiter's turn, if a slot is free.
    pub fn next(&mut self, now: Instant) -> Option<W> {
        if self.running.len() >= self.slots {
            return None;
        }
        let ((start, id), waiter) = self.waiting.pop_first()?;
        self.virtual_time = self.virtual_time.max(start);
        self.running.push((id, now));
        Some(waiter)
    }

    /// The time that turns have taken since the last call, summed over the slots.
    pub fn take_busy(&mut self) -> Duration {
        std::mem::take(&mut self.busy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_that_always_wait_are_served_by_their_weights() {
        let (now, mut turns) = (Instant::now(), Turns::new(1));
        let weights = [1, 1, 2, 4, 1, 1];
        let (mut tags, mut served) = ([FinishTag::default(); 6], [0_u32; 6]);
        let mut ask = |turns: &mut Turns<usize>, stream: usize| {
            turns.begin(&mut tags[stream], (1000, weights[stream]), now, || stream)
        };
        let mut ids = [0, 1, 2, 3, 4, 5].map(|stream| ask(&mut turns, stream));
        let mut running = 0;
        for _ in 0..1000 {
            served[running] += 1;
            turns.end(ids[running], now);
            let next = turns.next(now).unwrap();
            ids[running] = ask(&mut turns, running);
            running = next;
        }
        assert!(served[0].abs_diff(served[1]) <= 2, "{served:?}");
        assert!(served[2] > served[0] * 3 / 2, "{served:?}");
        assert!(served[3] > served[0] * 5 / 2, "{served:?}");
    }

    #[test]
    fn a_turn_that_hangs_gives_up_its_slot() {
        let (now, mut turns) = (Instant::now(), Turns::new(1));
        for stream in ["hung", "next"] {
            turns.begin(&mut FinishTag::default(), (1, 1), now, || stream);
        }
        turns.expire(now);
        assert_eq!(turns.next(now), None);
        turns.expire(now + MAX_TURN);
        assert_eq!(turns.next(now + MAX_TURN), Some("next"));
    }
}
