//! A camera's latest encoded frames, kept as whole GOPs (groups of pictures).
//!
//! The ring is the only queue between a source and its decoder, and the only store of the video
//! before an event. Frames have consecutive sequence numbers, and each reader has a cursor.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::encoded::EncodedFrame;
use crate::sync::lock;

/// Past either bound the oldest frames are dropped, even if a reader has not had them.
const MAX_BYTES: usize = 32 << 20;
/// Counted from the start of the history. "Smart" codecs send a keyframe every 40 s or so.
const MAX_GOP_AGE: Duration = Duration::from_secs(120);

/// Clones share one ring.
#[derive(Clone, Default)]
pub struct GopRing(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

/// What happens when a reader is slower than the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overrun {
    /// The reader misses the frames that fall out of the ring's bounds, and is told how many.
    Skip,
    /// The source waits until the reader has taken each frame.
    Wait,
}

struct Cursor {
    reader: u64,
    /// The sequence number of the next frame to read.
    next: u64,
    overrun: Overrun,
    /// The ring also keeps the GOP that starts here, and all after it.
    held: Option<u64>,
    /// While the reader sleeps: a keyframe wakes it, and so does a frame of at least this size.
    wakes_at_bytes: Option<usize>,
}

#[derive(Default)]
struct State {
    frames: VecDeque<EncodedFrame>,
    /// The sequence number of `frames[0]`.
    first: u64,
    /// The sequence numbers of the frames that start a GOP.
    gop_starts: VecDeque<u64>,
    bytes: usize,
    history: Duration,
    cursors: Vec<Cursor>,
    readers_made: u64,
    is_ended: bool,
    /// The next lazy read, or the present one, is to return at once.
    is_interrupted: bool,
    frame_counter: Arc<AtomicU64>,
}

impl State {
    /// The sequence number that the next frame will get.
    fn end(&self) -> u64 {
        self.first + self.frames.len() as u64
    }

    fn frame(&self, sequence: u64) -> &EncodedFrame {
        &self.frames[(sequence - self.first) as usize]
    }

    fn cursor(&mut self, reader: u64) -> &mut Cursor {
        let cursor = self
            .cursors
            .iter_mut()
            .find(|cursor| cursor.reader == reader);
        cursor.expect("a reader keeps its cursor until it is dropped")
    }

    fn first_unread(&self) -> u64 {
        let needed = |cursor: &Cursor| cursor.held.map_or(cursor.next, |held| held + 1);
        let slowest = self.cursors.iter().map(needed).min();
        slowest.unwrap_or(self.end()).max(self.first)
    }

    fn is_writer_blocked(&self) -> bool {
        let is_behind =
            |cursor: &Cursor| cursor.overrun == Overrun::Wait && cursor.next < self.end();
        !self.is_ended && self.cursors.iter().any(is_behind)
    }

    fn drop_before(&mut self, sequence: u64) {
        while self.first < sequence
            && let Some(oldest) = self.frames.pop_front()
        {
            if self.gop_starts.front() == Some(&self.first) {
                self.gop_starts.pop_front();
            }
            self.bytes -= oldest.bytes();
            self.first += 1;
        }
    }

    /// The newest frame always stays, however large it is.
    fn enforce_bounds(&mut self, now: Instant) {
        let max_age = self.history + MAX_GOP_AGE;
        while self.frames.len() > 1
            && (self.bytes > MAX_BYTES || now - self.frames[0].info.arrived > max_age)
        {
            self.drop_before(self.first + 1);
        }
    }

    /// Keeps `history` behind the slowest reader, from the start of a GOP.
    fn drop_unneeded(&mut self) {
        let unread = self.first_unread();
        if unread == self.first {
            return;
        }
        let last_read = self.frame(unread - 1).info.arrived;
        let covers_history = |&&start: &&u64| {
            start < unread && self.frame(start).info.arrived + self.history <= last_read
        };
        let start = self.gop_starts.iter().take_while(covers_history).last();
        let start = start.or(self.gop_starts.front()).copied();
        self.drop_before(start.unwrap_or(unread).min(unread));
    }
}

impl GopRing {
    /// Sets how much video is kept after it has been read. At zero, that is the current GOP.
    pub(crate) fn set_history(&self, history: Duration) {
        self.state().history = history;
    }

    /// Adds each further frame to `counter` as it arrives. An idle camera's reader sees it seconds later.
    pub fn count_frames_in(&self, counter: Arc<AtomicU64>) {
        self.state().frame_counter = counter;
    }

    /// How much video the slowest reader has yet to read, or holds.
    pub(crate) fn backlog(&self) -> Duration {
        let state = self.state();
        let (unread, end) = (state.first_unread(), state.end());
        if unread >= end {
            return Duration::ZERO;
        }
        state.frame(end - 1).info.arrived - state.frame(unread).info.arrived
    }

    /// Drops every frame that has been read, so that no later reader starts there.
    pub(crate) fn clear_history(&self) {
        let mut state = self.state();
        let unread = state.first_unread();
        state.drop_before(unread);
    }

    /// Blocks until each [`Overrun::Wait`] reader has taken every frame, or the stream ends.
    pub(super) fn wait_for_readers(&self) {
        let waited = self
            .0
            .changed
            .wait_while(self.state(), |state| state.is_writer_blocked());
        drop(waited);
    }

    /// Never blocks. Returns false, and drops the frame, if the stream has ended.
    pub(crate) fn push(&self, frame: EncodedFrame) -> bool {
        let mut state = self.state();
        if state.is_ended {
            return false;
        }
        state.frame_counter.fetch_add(1, Ordering::Relaxed);
        let (sequence, arrived) = (state.end(), frame.info.arrived);
        if frame.info.starts_gop() {
            state.gop_starts.push_back(sequence);
        }
        let is_awaited = |bytes: &mut usize| frame.info.starts_gop() || frame.size() >= *bytes;
        let mut wakes_a_reader = false;
        for cursor in &mut state.cursors {
            wakes_a_reader |= cursor.wakes_at_bytes.take_if(is_awaited).is_some();
        }
        state.bytes += frame.bytes();
        state.frames.push_back(frame);
        state.drop_unneeded();
        state.enforce_bounds(arrived);
        drop(state);
        if wakes_a_reader {
            self.0.changed.notify_all();
        }
        true
    }

    /// Ends a [`RingReader::read_lazily`] early: the present one, or else the next.
    pub(crate) fn interrupt(&self) {
        self.state().is_interrupted = true;
        self.0.changed.notify_all();
    }

    /// While the stream is ended, readers get the remaining frames and then [`Read::Ended`].
    pub(super) fn set_ended(&self, is_ended: bool) {
        self.state().is_ended = is_ended;
        self.0.changed.notify_all();
    }

    /// A reader of the frames that arrive from now on.
    pub(crate) fn reader(&self, overrun: Overrun) -> RingReader {
        let mut state = self.state();
        let end = state.end();
        self.add_reader(&mut state, end, overrun)
    }

    /// A reader from the latest GOP that started at least `lead` before `time`, or else from the
    /// oldest. It never starts before a discontinuity.
    pub(crate) fn reader_before(&self, time: Instant, lead: Duration) -> RingReader {
        let mut state = self.state();
        let mut start = state.end();
        for sequence in (state.first..state.end()).rev() {
            let info = state.frame(sequence).info;
            if info.starts_gop() {
                start = sequence;
            }
            if info.is_discontinuity || (info.starts_gop() && info.arrived + lead <= time) {
                break;
            }
        }
        self.add_reader(&mut state, start, Overrun::Skip)
    }

    fn add_reader(&self, state: &mut State, next: u64, overrun: Overrun) -> RingReader {
        let reader = state.readers_made;
        state.readers_made += 1;
        state.cursors.push(Cursor {
            reader,
            next,
            overrun,
            held: None,
            wakes_at_bytes: None,
        });
        RingReader {
            ring: self.clone(),
            id: reader,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }
}

pub enum Read {
    Frame(EncodedFrame),
    /// This many frames fell out of the ring before they were read.
    Missed(u64),
    TimedOut,
    Ended,
}

/// While it lives, the ring keeps the frames that it has not read, within the ring's bounds.
pub struct RingReader {
    ring: GopRing,
    id: u64,
}

impl RingReader {
    /// Waits at most `timeout` for the next frame.
    pub fn read(&mut self, timeout: Duration) -> Read {
        self.read_when(timeout, 0)
    }

    /// As [`Self::read`], but frames of up to `bytes` do not end the wait unless they start a GOP.
    /// They are still read, one by one, once the wait is over.
    pub fn read_lazily(&mut self, timeout: Duration, bytes: usize) -> Read {
        self.read_when(timeout, bytes.saturating_add(1))
    }

    fn read_when(&mut self, timeout: Duration, bytes: usize) -> Read {
        let changed = &self.ring.0.changed;
        let mut state = self.ring.state();
        if state.cursor(self.id).next == state.end() {
            let is_lazy = bytes > 0;
            let is_waiting = |state: &mut State| {
                let is_interrupted = is_lazy && std::mem::take(&mut state.is_interrupted);
                !is_interrupted && !state.is_ended && state.cursor(self.id).wakes_at_bytes.is_some()
            };
            state.cursor(self.id).wakes_at_bytes = Some(bytes);
            let waited = changed.wait_timeout_while(state, timeout, is_waiting);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            state.cursor(self.id).wakes_at_bytes = None;
        }
        let (first, end, is_ended) = (state.first, state.end(), state.is_ended);
        let cursor = state.cursor(self.id);
        let sequence = cursor.next;
        if sequence < first {
            cursor.next = first;
            return Read::Missed(first - sequence);
        }
        if sequence == end {
            return if is_ended {
                Read::Ended
            } else {
                Read::TimedOut
            };
        }
        cursor.next += 1;
        if cursor.overrun == Overrun::Wait {
            changed.notify_all();
        }
        Read::Frame(state.frame(sequence).clone())
    }

    /// The sequence number of the next frame to read.
    pub fn position(&self) -> u64 {
        self.ring.state().cursor(self.id).next
    }

    pub fn is_at_end(&self) -> bool {
        let mut state = self.ring.state();
        state.cursor(self.id).next == state.end()
    }

    /// The frame with this sequence number, if the ring has it.
    pub fn get(&self, sequence: u64) -> Option<EncodedFrame> {
        let state = self.ring.state();
        let is_there = (state.first..state.end()).contains(&sequence);
        is_there.then(|| state.frame(sequence).clone())
    }

    /// Makes the ring keep the frames from this keyframe on, although they have been read.
    pub fn hold(&mut self, keyframe: Option<u64>) {
        self.ring.state().cursor(self.id).held = keyframe;
    }

    /// Goes back to a frame that has been read.
    pub fn seek(&mut self, sequence: u64) {
        let mut state = self.ring.state();
        let cursor = state.cursor(self.id);
        cursor.next = cursor.next.min(sequence);
    }

    /// Goes back to the start of the GOP that was being read, if the ring still has it.
    pub fn rewind_to_keyframe(&mut self) {
        let mut state = self.ring.state();
        let next = state.cursor(self.id).next;
        if let Some(&start) = state.gop_starts.iter().rfind(|&&start| start < next) {
            state.cursor(self.id).next = start;
        }
    }

    /// Goes forward to the start of the newest GOP, and returns whether that skipped any frames.
    pub fn skip_to_newest_keyframe(&mut self) -> bool {
        let mut state = self.ring.state();
        let newest = state.gop_starts.back().copied().unwrap_or_default();
        let cursor = state.cursor(self.id);
        let is_ahead = newest > cursor.next;
        cursor.next = cursor.next.max(newest);
        is_ahead
    }

    pub fn skip_to_end(&mut self) {
        let mut state = self.ring.state();
        let end = state.end();
        state.cursor(self.id).next = end;
        self.ring.0.changed.notify_all();
    }
}

impl Drop for RingReader {
    fn drop(&mut self) {
        self.ring
            .state()
            .cursors
            .retain(|cursor| cursor.reader != self.id);
        self.ring.0.changed.notify_all();
    }
}

#[cfg(test)]
mod tests;
