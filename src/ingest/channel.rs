//! The one place where GStreamer's threads, the supervisor and the reader meet.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::Notify;

use super::damage::Damage;
use super::timeline::{CameraClock, VideoClock};
use super::{Clock, Decoder, DisconnectReason};
use crate::frame::Frame;
use crate::sync::lock;

/// Cameras send in bursts, so one place is too few. More would only add latency.
const QUEUE_CAPACITY: usize = 3;

pub struct DecodedFrame {
    pub frame: Frame,
    /// Video time: zero at the connection's first frame, and later for each one after.
    pub time: Duration,
    /// The time of day, by `clock`.
    pub wall_time: SystemTime,
    pub clock: Clock,
    pub decoded_at: Instant,
    /// A file has looped, so this frame does not follow from the one before.
    pub restarted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// Frames pushed out of the queue because the reader was slow, or skipped because the decoder was.
    pub overflowed: u64,
    /// Frames withheld because they depended on a lost packet.
    pub damaged: u64,
    /// RTP packets that never arrived.
    pub packets: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ConnectionPhase {
    #[default]
    Connecting,
    /// Packets arrive, but not the headers that say how to decode them.
    WaitingForParameterSets,
    WaitingForKeyframe,
    Receiving,
}

impl ConnectionPhase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Connecting => "connecting",
            Self::WaitingForParameterSets => "waiting_for_parameter_sets",
            Self::WaitingForKeyframe => "waiting_for_keyframe",
            Self::Receiving => "receiving",
        }
    }
}

/// What is known of the present pipeline. A looping file has one for each lap.
#[derive(Default)]
pub(super) struct PipelineState {
    pub last_packet: Option<Instant>,
    pub last_frame: Option<Instant>,
    pub camera_clock: CameraClock,
    pub found_video: bool,
    pub damage: Damage,
    pub needs_rotation: bool,
    pub used_nvdec: bool,
    /// The encodings that a camera offered, if none of them can be decoded.
    pub unusable_tracks: Vec<String>,
    /// While rtspsrc sets its streams up, or frees them because that failed: how long it may take.
    setup: Option<Duration>,
    /// The first sign that the pipeline is over. What follows is usually its echo.
    pub outcome: Option<DisconnectReason>,
    /// The pipeline is being stopped, so none of its threads may wait here.
    pub halted: bool,
}

#[derive(Default)]
pub(super) struct ChannelState {
    frames: VecDeque<DecodedFrame>,
    end: Option<DisconnectReason>,
    pub losses: Losses,
    pub phase: ConnectionPhase,
    pub decoder: Option<Decoder>,
    pub duration: Option<Duration>,
    pub timeline: VideoClock,
    /// The video time of the last frame of a file played live, and when that frame was due.
    pub played: Option<(Duration, Instant)>,
    /// When the reader left or the connection ended.
    pub closed_at: Option<Instant>,
    pub run: PipelineState,
}

impl ChannelState {
    fn is_stopping(&self) -> bool {
        self.run.halted || self.closed_at.is_some()
    }

    fn has_output(&self) -> bool {
        !self.frames.is_empty() || self.end.is_some()
    }
}

#[derive(Default)]
pub(super) struct FrameChannel {
    state: Mutex<ChannelState>,
    /// Wakes the supervisor. Frames do not signal it, so it sleeps through a sound stream.
    over: Condvar,
    /// Wakes a thread that waits for room or for a frame.
    moved: Condvar,
    /// Wakes the reader's task.
    news: Notify,
}

impl FrameChannel {
    pub fn state(&self) -> MutexGuard<'_, ChannelState> {
        lock(&self.state)
    }

    /// Never blocks: the oldest frame makes room.
    pub fn push_newest(&self, decoded: DecodedFrame) {
        let mut state = self.state();
        state.frames.push_back(decoded);
        let overflow = (state.frames.len() > QUEUE_CAPACITY)
            .then(|| state.frames.pop_front())
            .flatten();
        if let Some(dropped) = &overflow {
            state.losses.overflowed += 1;
            state.frames[0].restarted |= dropped.restarted;
        }
        // The dropped frame goes back to its pool only after the lock is free.
        drop(state);
        self.notify_reader();
    }

    pub fn push_when_room(&self, decoded: DecodedFrame) {
        let is_full =
            |state: &mut ChannelState| state.frames.len() >= QUEUE_CAPACITY && !state.is_stopping();
        drop(self.moved.wait_while(self.state(), is_full));
        self.push_newest(decoded);
    }

    /// Sleeps, unless the pipeline is stopped first.
    pub fn pause(&self, time: Duration) {
        let is_running = |state: &mut ChannelState| !state.is_stopping();
        drop(self.over.wait_timeout_while(self.state(), time, is_running));
    }

    /// Says that the present pipeline is over, and why.
    pub fn report(&self, outcome: DisconnectReason) {
        self.state().run.outcome.get_or_insert(outcome);
        self.over.notify_all();
    }

    /// Waits at most `time` for the pipeline to be over, or for the reader to leave.
    pub fn wait_for_outcome(&self, time: Duration) -> Option<DisconnectReason> {
        let is_running =
            |state: &mut ChannelState| state.run.outcome.is_none() && !state.is_stopping();
        let (state, _) = self
            .over
            .wait_timeout_while(self.state(), time, is_running)
            .unwrap_or_else(PoisonError::into_inner);
        let left = state.closed_at.map(|_| DisconnectReason::Closed);
        left.or_else(|| state.run.outcome.clone())
    }

    /// Says how long the camera's setup may take or, with `None`, that it is over.
    pub fn expect_setup(&self, time: Option<Duration>) {
        self.state().run.setup = time;
        self.over.notify_all();
    }

    /// Waits for a setup that is under way to succeed or fail.
    pub fn wait_for_setup(&self) {
        let state = self.state();
        let time = state.run.setup.unwrap_or_default();
        drop((self.over).wait_timeout_while(state, time, |state| state.run.setup.is_some()));
    }

    pub fn halt(&self) {
        self.state().run.halted = true;
        self.over.notify_all();
        self.moved.notify_all();
    }

    /// Ends the connection. The reader gets what is queued, then `end`.
    pub fn close(&self, end: DisconnectReason) {
        let mut state = self.state();
        state.end.get_or_insert(end);
        state.closed_at.get_or_insert_with(Instant::now);
        drop(state);
        self.over.notify_all();
        self.notify_reader();
    }

    pub async fn pop(&self) -> Result<DecodedFrame, DisconnectReason> {
        loop {
            if let Some(news) = self.take() {
                return news;
            }
            self.news.notified().await;
        }
    }

    pub fn pop_blocking(&self) -> Result<DecodedFrame, DisconnectReason> {
        loop {
            if let Some(news) = self.take() {
                return news;
            }
            drop(
                self.moved
                    .wait_while(self.state(), |state| !state.has_output()),
            );
        }
    }

    fn take(&self) -> Option<Result<DecodedFrame, DisconnectReason>> {
        let mut state = self.state();
        if state.frames.len() >= QUEUE_CAPACITY {
            self.moved.notify_all();
        }
        let frame = state.frames.pop_front();
        frame.map(Ok).or_else(|| state.end.clone().map(Err))
    }

    fn notify_reader(&self) {
        self.news.notify_one();
        self.moved.notify_all();
    }
}
