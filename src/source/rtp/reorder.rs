//! Puts packets in the order of their sequence numbers, and finds the ones that are lost.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::packet::Packet;

/// The most packets that wait for an earlier one, and the most foreign numbers that are kept.
const WINDOW: u16 = 1024;
/// So many packets in a row behind the expected number mean that the sender restarted its count.
/// Just behind it, they are more likely to be duplicates.
const RESTART_RUN: u32 = 2;
const NEAR_RESTART_RUN: u32 = 64;

pub(super) struct Reorderer {
    max_wait: Duration,
    expected: Option<u16>,
    /// In order, each with its time of arrival.
    waiting: VecDeque<(Packet<'static>, Instant)>,
    /// The numbers that packets of another payload type have taken. Some recorders count those
    /// along with the video and some apart, so they only excuse a gap.
    foreign: VecDeque<u16>,
    late_run: u32,
}

impl Reorderer {
    /// A packet waits for up to `max_wait` for the ones before it.
    pub fn new(max_wait: Duration) -> Self {
        Self {
            max_wait,
            expected: None,
            waiting: VecDeque::new(),
            foreign: VecDeque::new(),
            late_run: 0,
        }
    }

    pub fn note_foreign(&mut self, sequence: u16) {
        if self
            .expected
            .is_some_and(|expected| sequence.wrapping_sub(expected) < WINDOW)
        {
            if self.foreign.len() >= usize::from(WINDOW) {
                self.foreign.pop_front();
            }
            self.foreign.push_back(sequence);
        }
    }

    /// Calls `deliver` with each packet that is due. One that follows a gap comes with the number
    /// of packets that were lost, which is zero if that is unknown.
    pub fn push(
        &mut self,
        packet: Packet,
        now: Instant,
        mut deliver: impl FnMut(&Packet, Option<u16>),
    ) {
        let expected = *self.expected.get_or_insert(packet.sequence);
        let ahead = |packet: &Packet| packet.sequence.wrapping_sub(expected).cast_signed();
        let distance = ahead(&packet);
        if distance < 0 {
            self.late_run += 1;
            let is_near = distance.unsigned_abs() < WINDOW;
            let restart_run = if is_near {
                NEAR_RESTART_RUN
            } else {
                RESTART_RUN
            };
            if self.late_run >= restart_run {
                *self = Self::new(self.max_wait);
                self.advance_past(packet.sequence);
                deliver(&packet, Some(0));
            }
            return;
        }
        self.late_run = 0;
        let missing = self.missing_before(packet.sequence);
        if missing == 0 && self.waiting.is_empty() {
            self.advance_past(packet.sequence);
            return deliver(&packet, None);
        }
        if let Err(at) = self
            .waiting
            .binary_search_by_key(&distance, |(other, _)| ahead(other))
        {
            self.waiting.insert(at, (packet.into_owned(), now));
        }
        while let Some((first, arrived)) = self.waiting.front() {
            let missing = self.missing_before(first.sequence);
            let may_wait =
                now - *arrived < self.max_wait && self.waiting.len() < usize::from(WINDOW);
            if missing > 0 && may_wait {
                break;
            }
            deliver(first, (missing > 0).then_some(missing));
            self.advance_past(first.sequence);
            self.waiting.pop_front();
        }
    }

    fn missing_before(&self, sequence: u16) -> u16 {
        let expected = self.expected.unwrap_or(sequence);
        let gap = sequence.wrapping_sub(expected);
        let is_in_gap = |number: &&u16| number.wrapping_sub(expected) < gap;
        gap.saturating_sub(self.foreign.iter().filter(is_in_gap).count() as u16)
    }

    fn advance_past(&mut self, sequence: u16) {
        // The video has used a foreign packet's number, so the two are counted apart.
        if self.foreign.contains(&sequence) {
            self.foreign.clear();
        }
        let expected = sequence.wrapping_add(1);
        self.expected = Some(expected);
        self.foreign
            .retain(|number| number.wrapping_sub(expected) < WINDOW);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The packets arrive 60 ms apart. A negative number is that of a foreign packet.
    fn ordered(max_wait: u64, sequences: &[i32]) -> Vec<(u16, Option<u16>)> {
        let mut reorderer = Reorderer::new(Duration::from_millis(max_wait));
        let (mut now, mut delivered) = (Instant::now(), Vec::new());
        for &number in sequences {
            now += Duration::from_millis(60);
            let sequence = number.unsigned_abs() as u16;
            let packet = Packet {
                sequence,
                ..Packet::default()
            };
            match number {
                ..0 => reorderer.note_foreign(sequence),
                _ => reorderer.push(packet, now, |due, gap| delivered.push((due.sequence, gap))),
            }
        }
        delivered
    }

    #[test]
    fn swapped_and_repeated_packets_come_out_once_in_order_across_the_wraparound() {
        let expected = [65534, 65535, 0, 1].map(|sequence| (sequence, None));
        assert_eq!(ordered(200, &[65534, 0, 0, 65535, 65535, 1]), expected);
    }

    #[test]
    fn a_packet_is_lost_once_the_next_has_waited_for_it() {
        assert_eq!(ordered(200, &[1, 4, 5, 6]), [(1, None)]);
        assert_eq!(
            ordered(200, &[1, 4, 5, 6, 7, 8, 2])[1..3],
            [(4, Some(2)), (5, None)]
        );
        assert_eq!(ordered(0, &[1, 4]), [(1, None), (4, Some(2))]);
    }

    #[test]
    fn foreign_packets_leave_no_gap_however_they_are_numbered() {
        let expected = [(1, None), (4, None), (5, None), (7, Some(1))];
        assert_eq!(ordered(0, &[1, -2, -3, 4, -5, -900, 5, 7]), expected);
    }

    #[test]
    fn foreign_packets_that_are_counted_apart_do_not_hide_a_loss() {
        let expected = [(1, None), (2, None), (4, Some(1))];
        assert_eq!(ordered(0, &[1, -2, -3, -4, 2, 4]), expected);
    }

    #[test]
    fn a_count_that_restarts_is_followed() {
        let expected = [(9000, None), (2, Some(0)), (3, None)];
        assert_eq!(ordered(0, &[9000, 1, 2, 3]), expected);
    }
}
