//! Connects the decode stage with the reader of its frames: frames one way, commands the other.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::Notify;

use super::policy::SkipReason;
use super::settings::{Decoder, ReadMode};
use super::time::Clock;
use crate::frame::{Frame, GpuTarget};
use crate::source::{ConnectionPhase, DisconnectReason};
use crate::sync::lock;

/// Cameras send in bursts, so one slot is too few. More would only add latency.
const QUEUE_CAPACITY: usize = 3;

pub struct DecodedFrame {
    pub frame: Frame,
    /// Video time: zero at the connection's first frame, and later for each one after.
    pub time: Duration,
    /// The time of day, by `clock`.
    pub wall_time: SystemTime,
    pub clock: Clock,
    /// When the encoded frame that completed this one entered the GOP ring.
    pub received_at: Instant,
    pub decoded_at: Instant,
    /// A file has looped, so this frame does not continue the previous one.
    pub restarted: bool,
}

pub(super) enum Command {
    Stop,
    Start(Option<GpuTarget>),
}

#[derive(Clone, Copy, Default)]
pub struct DecodeStatus {
    /// The decoder of the latest frame.
    pub decoder: Option<Decoder>,
    /// `None` until the source has given an encoded frame.
    pub phase: Option<ConnectionPhase>,
    /// The time of the latest frame or of the decoder's start. `None` while no frame is expected.
    pub waiting_since: Option<Instant>,
}

#[derive(Default)]
struct Queue {
    frames: VecDeque<DecodedFrame>,
    end: Option<DisconnectReason>,
    /// While a command is pending, frames are from the decoder that it replaces, and are refused.
    command: Option<Command>,
}

impl Queue {
    fn accepts_frames(&self) -> bool {
        self.end.is_none() && self.command.is_none()
    }
}

#[derive(Default)]
pub struct DecoderChannel {
    queue: Mutex<Queue>,
    /// Wakes threads that wait for a change of the queue.
    changed: Condvar,
    /// Wakes the reader's task.
    readable: Notify,
    status: Mutex<DecodeStatus>,
    overflowed: AtomicU64,
    damaged: AtomicU64,
}

/// The reader's side.
impl DecoderChannel {
    /// The next frame or, after the last, why there are no more. Cancel safe.
    pub async fn pop(&self) -> Result<DecodedFrame, DisconnectReason> {
        loop {
            if let Some(next) = self.take(self.queue()) {
                return next;
            }
            self.readable.notified().await;
        }
    }

    /// A blocking [`Self::pop`]. `None` if `timeout` passes first.
    pub fn pop_timeout(&self, timeout: Duration) -> Option<Result<DecodedFrame, DisconnectReason>> {
        self.take(self.wait_while(timeout, |queue| {
            queue.frames.is_empty() && queue.end.is_none()
        }))
    }

    fn take(
        &self,
        mut queue: MutexGuard<'_, Queue>,
    ) -> Option<Result<DecodedFrame, DisconnectReason>> {
        if queue.frames.len() >= QUEUE_CAPACITY {
            self.changed.notify_all();
        }
        match queue.frames.pop_front() {
            Some(frame) => Some(Ok(frame)),
            None => queue.end.clone().map(Err),
        }
    }

    pub fn stop_decoder(&self) {
        self.send(Command::Stop, None);
    }

    pub fn start_decoder(&self, target: Option<GpuTarget>) {
        self.send(Command::Start(target), Some(Instant::now()));
    }

    fn send(&self, command: Command, waiting_since: Option<Instant>) {
        let mut queue = self.queue();
        queue.command = Some(command);
        let stale = std::mem::take(&mut queue.frames);
        self.update_status(|status| {
            status.waiting_since = waiting_since;
            status.phase = status.phase.and(Some(ConnectionPhase::WaitingForKeyframe));
        });
        // Frames return to their pool only after the lock is free.
        drop(queue);
        drop(stale);
        self.changed.notify_all();
    }

    /// Ends the stream. The reader gets the queued frames, and then the first `end` that was given.
    pub fn close(&self, end: DisconnectReason) {
        self.queue().end.get_or_insert(end);
        self.notify_reader();
    }

    pub fn status(&self) -> DecodeStatus {
        *lock(&self.status)
    }

    /// The frames that were dropped since the last call because the reader or the decoder was slow.
    pub fn take_overflowed(&self) -> u64 {
        self.overflowed.swap(0, Ordering::Relaxed)
    }

    /// The frames that were skipped since the last call because they could not be decoded whole.
    pub fn take_damaged(&self) -> u64 {
        self.damaged.swap(0, Ordering::Relaxed)
    }
}

/// The decode stage's side.
impl DecoderChannel {
    /// When the queue is full, drops its oldest frame if `mode` is live, and otherwise waits.
    pub(super) fn push(&self, frame: DecodedFrame, decoder: Decoder, mode: ReadMode) {
        let mut queue = self.wait_while(Duration::MAX, |queue| {
            mode == ReadMode::Offline
                && queue.frames.len() >= QUEUE_CAPACITY
                && queue.accepts_frames()
        });
        if !queue.accepts_frames() {
            return;
        }
        *lock(&self.status) = DecodeStatus {
            decoder: Some(decoder),
            phase: Some(ConnectionPhase::Receiving),
            waiting_since: Some(Instant::now()),
        };
        queue.frames.push_back(frame);
        let dropped = if queue.frames.len() > QUEUE_CAPACITY {
            queue.frames.pop_front()
        } else {
            None
        };
        if let Some(dropped) = &dropped {
            queue.frames[0].restarted |= dropped.restarted;
            self.overflowed.fetch_add(1, Ordering::Relaxed);
        }
        // The dropped frame returns to its pool only after the lock is free.
        drop(queue);
        self.notify_reader();
    }

    pub(super) fn count_skipped(&self, reason: SkipReason, count: u64) {
        let counter = match reason {
            SkipReason::Damaged => &self.damaged,
            SkipReason::Behind => &self.overflowed,
        };
        counter.fetch_add(count, Ordering::Relaxed);
    }

    pub(super) fn update_status(&self, update: impl FnOnce(&mut DecodeStatus)) {
        update(&mut lock(&self.status));
    }

    /// Starts the wait for a frame again, unless the decoder is to stop.
    pub(super) fn expect_frames(&self) {
        let queue = self.queue();
        if !matches!(queue.command, Some(Command::Stop)) {
            self.update_status(|status| status.waiting_since = Some(Instant::now()));
        }
    }

    pub(super) fn take_command(&self) -> Option<Command> {
        self.queue().command.take()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.queue().end.is_some()
    }

    /// Sleeps for `time`, or until a command comes or the channel is closed.
    pub(super) fn sleep(&self, time: Duration) {
        drop(self.wait_while(time, |queue| queue.accepts_frames()));
    }

    fn wait_while(
        &self,
        timeout: Duration,
        condition: impl FnMut(&mut Queue) -> bool,
    ) -> MutexGuard<'_, Queue> {
        let waited = self
            .changed
            .wait_timeout_while(self.queue(), timeout, condition);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        lock(&self.queue)
    }

    fn notify_reader(&self) {
        self.readable.notify_one();
        self.changed.notify_all();
    }
}
