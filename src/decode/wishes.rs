//! What the reader of a stream's frames tells the decode stage, and what it learns in return.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::idle::{Activity, Idle};

/// How long one request of a viewer keeps a camera awake.
const WATCH_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feedback {
    Settings {
        idle: Idle,
        priority: u32,
    },
    /// Send this after each frame.
    Analysed(Activity),
    /// Someone is watching, so the stream is to be awake for the next few seconds.
    Watched,
    /// An idle stream is to deliver its newest keyframe, again if need be.
    WantsPicture,
}

/// The sum of the reader's feedback.
#[derive(Clone, Copy)]
pub(super) struct Wishes {
    pub idle: Idle,
    pub priority: u32,
    pub activity: Activity,
    /// A track has moved since this was last cleared.
    pub had_motion: bool,
    pub wants_picture: bool,
    watched_until: Option<Instant>,
}

impl Default for Wishes {
    fn default() -> Self {
        Self {
            idle: Idle::Never,
            priority: 1,
            activity: Activity::Empty,
            had_motion: false,
            wants_picture: false,
            watched_until: None,
        }
    }
}

impl Wishes {
    pub fn apply(&mut self, feedback: Feedback) {
        match feedback {
            Feedback::Settings { idle, priority } => {
                self.idle = idle;
                self.priority = priority;
            }
            Feedback::Analysed(activity) => {
                self.activity = activity;
                self.had_motion |= activity == Activity::Moving;
                self.wants_picture = false;
            }
            Feedback::Watched => self.watched_until = Some(Instant::now() + WATCH_TIME),
            Feedback::WantsPicture => self.wants_picture = true,
        }
    }

    pub fn is_watched(&self) -> bool {
        self.watched_until
            .is_some_and(|until| Instant::now() < until)
    }
}

/// What the decode stage has done since the previous report.
#[derive(Clone, Debug, Default)]
pub struct DecodeReport {
    /// Whether the stream is idle now.
    pub is_idle: bool,
    /// Frames have arrived and were held back on purpose, so their absence is no stall.
    pub has_withheld: bool,
    /// A frame counts each time that it is decoded.
    pub decoded: u64,
    /// Frames that will never be decoded, because the stream was idle.
    pub idle: u64,
    /// By cause.
    pub wakes: BTreeMap<&'static str, u64>,
}
