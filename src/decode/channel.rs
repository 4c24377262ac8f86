//! Connects the decode stage with the reader of its frames: frames one way, commands the other.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::Notify;

use super::idle::{Idle, WakeCause};
use super::policy::SkipReason;
use super::settings::{Decoder, ReadMode};
use super::time::Clock;
use super::wishes::{DecodeReport, Feedback, Wishes};
use crate::frame::{Frame, GpuTarget};
use crate::source::{ConnectionPhase, DisconnectReason};
use crate::sync::lock;

/// Cameras send in bursts, so one slot is too few. More would only add latency.
const QUEUE_CAPACITY: usize = 3;
/// How long a late frame waits for room in the queue.
const MAX_LATE_WAIT: Duration = Duration::from_secs(1);

/// Why a frame is delivered, and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Live,
    /// From a backlog, which is delivered as fast as the reader takes it.
    Late,
    /// A keyframe of an idle stream. Nothing has changed since the previous frame.
    IdleKeyframe,
    /// The previous frame again, for a snapshot. It is not to be analysed.
    Repeat,
}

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
    pub role: Role,
    /// The frames since the previous one that were not decoded, because the stream was idle.
    pub skipped: u64,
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
    wishes: Wishes,
    /// The frames that were queued, and that the reader has not reported as analysed.
    unanalysed: u64,
    /// The threads that wait for a change. Waking none would still take a system call.
    sleepers: usize,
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
    report: Mutex<DecodeReport>,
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
        if queue.frames.len() >= QUEUE_CAPACITY && queue.sleepers > 0 {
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
        queue.unanalysed = 0;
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
        self.readable.notify_one();
        self.changed.notify_all();
    }

    pub fn tell(&self, feedback: Feedback) {
        let mut queue = self.queue();
        queue.wishes.apply(feedback);
        if let Feedback::Analysed(_) = feedback {
            queue.unanalysed = queue.unanalysed.saturating_sub(1);
            if queue.unanalysed == 0 && queue.sleepers > 0 {
                self.changed.notify_all();
            }
        }
    }

    pub fn take_report(&self) -> DecodeReport {
        let mut report = lock(&self.report);
        let taken = std::mem::take(&mut *report);
        report.is_idle = taken.is_idle;
        taken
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
    /// When the queue is full, drops its oldest frame. Offline it waits instead, and for a frame
    /// that is not live it first waits a little.
    pub(super) fn push(&self, frame: DecodedFrame, decoder: Decoder, mode: ReadMode) {
        let timeout = match (mode, frame.role) {
            (ReadMode::Offline, _) => Duration::MAX,
            (ReadMode::Live, Role::Live) => Duration::ZERO,
            (ReadMode::Live, _) => MAX_LATE_WAIT,
        };
        let mut queue = self.wait_while(timeout, |queue| {
            queue.frames.len() >= QUEUE_CAPACITY && queue.accepts_frames()
        });
        if !queue.accepts_frames() {
            return;
        }
        *lock(&self.status) = DecodeStatus {
            decoder: Some(decoder),
            phase: Some(ConnectionPhase::Receiving),
            waiting_since: Some(Instant::now()),
        };
        queue.unanalysed += 1;
        queue.frames.push_back(frame);
        let dropped = if queue.frames.len() > QUEUE_CAPACITY {
            queue.frames.pop_front()
        } else {
            None
        };
        if let Some(dropped) = &dropped {
            queue.frames[0].restarted |= dropped.restarted;
            queue.frames[0].skipped += dropped.skipped;
            self.overflowed.fetch_add(1, Ordering::Relaxed);
        }
        let has_sleepers = queue.sleepers > 0;
        // The dropped frame returns to its pool only after the lock is free.
        drop(queue);
        self.readable.notify_one();
        if has_sleepers {
            self.changed.notify_all();
        }
    }

    /// The wishes at a keyframe. With `in_step`, a stream that may idle first waits until the reader
    /// has analysed every frame so far.
    pub(super) fn take_wishes(&self, in_step: bool) -> Wishes {
        let mut queue = self.wait_while(Duration::MAX, |queue| {
            let may_idle = queue.wishes.idle == Idle::Always;
            in_step && may_idle && queue.unanalysed > 0 && queue.accepts_frames()
        });
        let wishes = queue.wishes;
        queue.wishes.had_motion = false;
        wishes
    }

    /// The wishes, of which that for a picture counts as served.
    pub(super) fn take_picture_request(&self) -> Wishes {
        let mut queue = self.queue();
        let wishes = queue.wishes;
        queue.wishes.wants_picture = false;
        wishes
    }

    pub(super) fn count_decoded(&self) {
        lock(&self.report).decoded += 1;
    }

    pub(super) fn count_idle(&self, count: u64) {
        lock(&self.report).idle += count;
    }

    pub(super) fn count_wake(&self, cause: WakeCause) {
        let mut report = lock(&self.report);
        *report.wakes.entry(cause.name()).or_default() += 1;
        report.is_idle = false;
    }

    pub(super) fn set_idle(&self, is_idle: bool) {
        lock(&self.report).is_idle = is_idle;
    }

    /// A frame is held back on purpose, so the wait for one starts again.
    pub(super) fn note_withheld(&self) {
        lock(&self.report).has_withheld = true;
        self.expect_frames();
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

    /// Whether the reader has taken every frame but the latest.
    pub(super) fn is_reader_current(&self) -> bool {
        self.queue().frames.len() <= 1
    }

    /// Whether a command has come or the channel is closed.
    pub(super) fn is_interrupted(&self) -> bool {
        !self.queue().accepts_frames()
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
        let mut queue = self.queue();
        if timeout.is_zero() {
            return queue;
        }
        queue.sleepers += 1;
        let waited = self.changed.wait_timeout_while(queue, timeout, condition);
        let (mut queue, _) = waited.unwrap_or_else(PoisonError::into_inner);
        queue.sleepers -= 1;
        queue
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        lock(&self.queue)
    }
}
