//! Decides when a camera goes idle, which of its keyframes are checked, and where decoding resumes
//! when it wakes. It uses neither GStreamer nor a clock.
//!
//! An idle camera keeps its encoded frames from the latest keyframe that was found unchanged. It
//! wakes from the last such keyframe before a change, so going idle too early loses nothing.

mod change;
mod sizes;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(super) use self::change::{ChangeDetector, Thumbnail};
use self::sizes::SizeModel;
use crate::backoff::ExponentialBackoff;

/// A camera whose sizes are uninformative never idles with keyframes further apart than 4 s. The
/// rest allows for jitter.
const MAX_BLIND_GOP: Duration = Duration::from_millis(4200);
/// How often a camera whose sizes are informative has a keyframe checked, with nothing in view and
/// with stationary objects. Each is a little under a whole number of seconds, to allow for jitter.
const CHECK_INTERVAL_EMPTY: Duration = Duration::from_millis(9800);
const CHECK_INTERVAL_STILL: Duration = Duration::from_millis(3800);
/// The same while the decoders are short. A keyframe costs as much as six other frames.
const SHORT_CHECK_INTERVAL_EMPTY: Duration = Duration::from_millis(29_800);
const SHORT_CHECK_INTERVAL_STILL: Duration = Duration::from_millis(9800);
/// A keyframe is also checked when this much video is held, long before the ring would drop any.
const MAX_HELD_BYTES: usize = 8 << 20;
/// How long a camera stays awake at the least. It grows while wakes come soon and find nothing.
const MIN_AWAKE: ExponentialBackoff =
    ExponentialBackoff::new(Duration::from_millis(1500), Duration::from_secs(30));
/// A wake comes soon if the camera was idle for less than this.
const SHORT_IDLE: Duration = Duration::from_secs(10);

/// When a quiet camera may go idle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Idle {
    /// Only while the decoders are short.
    #[default]
    #[value(skip)]
    Auto,
    Never,
    Always,
}

/// What the analysis has found in a camera's latest frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activity {
    #[default]
    Empty,
    /// Nothing moves, but a stationary object or a health condition is being timed.
    Still,
    /// A track moved a few seconds ago, and is not yet parked or lost; or it waits for a classifier.
    Settling,
    Moving,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WakeCause {
    /// The encoded frames grew.
    Sizes,
    /// A keyframe differed from the one before.
    Keyframe,
    Track,
    Viewer,
    /// The decoders have room again, or a reload has changed `idle`.
    Room,
    /// The keyframes are too far apart.
    Interval,
    /// A file has ended, and its last frames have not been checked.
    End,
}

impl WakeCause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sizes => "sizes",
            Self::Keyframe => "keyframe",
            Self::Track => "track",
            Self::Viewer => "viewer",
            Self::Room => "room",
            Self::Interval => "interval",
            Self::End => "end",
        }
    }
}

/// An encoded frame, by its sequence number in the GOP ring.
#[derive(Clone, Copy, Debug)]
pub(super) struct FrameSummary {
    pub sequence: u64,
    /// From any start, and never less than the previous frame's.
    pub time: Duration,
    pub bytes: usize,
}

/// The state of a camera's surroundings at one of its keyframes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Conditions {
    /// The setting, and the governor, let it idle.
    pub may_idle: bool,
    /// The decoders are short, so a camera starts idle, goes idle sooner and is checked less.
    pub is_short: bool,
    pub is_watched: bool,
    pub activity: Activity,
    /// A track has moved since the previous keyframe.
    pub had_motion: bool,
    /// It has woken, and has had no decoder since. So nothing says that it is quiet.
    pub is_unseen: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// The camera is awake.
    Decode,
    /// Leave the frame in the ring.
    Hold,
    /// Go idle with this keyframe as the reference, and check it. `had_motion` says whether a track
    /// has moved since the camera woke.
    Sleep { keyframe: u64, had_motion: bool },
    /// Decode this keyframe alone, and pass the result to [`IdlePolicy::on_check`].
    Check(u64),
    /// Decode every frame from this keyframe on.
    Wake { from: u64, cause: WakeCause },
}

struct IdlePeriod {
    began: Duration,
    /// The first is the latest that was found unchanged, or is to be the reference.
    keyframes: Vec<FrameSummary>,
    /// The index of the keyframe that is being checked.
    checking: usize,
    /// Set while the policy looks for the keyframe to wake from.
    waking: Option<WakeCause>,
    held_bytes: usize,
}

#[derive(Default)]
pub(super) struct IdlePolicy {
    sizes: SizeModel,
    period: Option<IdlePeriod>,
    time: Duration,
    last_keyframe: Option<Duration>,
    /// The time between the latest two keyframes.
    gop: Option<Duration>,
    awake_until: Duration,
    /// Consecutive wakes that came soon and found nothing.
    early_wakes: u32,
    motion_since_wake: bool,
    /// Whether the camera was idle at the latest keyframe, or could have gone idle.
    is_quiet: bool,
}

impl IdlePolicy {
    pub fn is_idle(&self) -> bool {
        self.period.is_some()
    }

    pub fn is_quiet(&self) -> bool {
        self.is_quiet
    }

    pub fn has_informative_sizes(&self) -> bool {
        self.sizes.is_informative()
    }

    /// While the camera is idle, no frame of up to this many bytes needs attention at once.
    pub fn size_limit(&self) -> usize {
        self.sizes.limit()
    }

    /// Call this, or [`Self::on_frame`], once for each frame in decoding order.
    pub fn on_keyframe(&mut self, keyframe: FrameSummary, conditions: Conditions) -> Action {
        self.time = keyframe.time;
        self.sizes
            .note_keyframe(keyframe.bytes, conditions.had_motion);
        self.motion_since_wake |= conditions.had_motion;
        let previous = self.last_keyframe.replace(keyframe.time);
        self.gop = previous.map(|previous| keyframe.time - previous);
        if previous.is_none() {
            self.awake_until = keyframe.time + MIN_AWAKE.delay(0);
        }
        if conditions.is_unseen {
            self.awake_until = self.awake_until.max(keyframe.time + MIN_AWAKE.delay(0));
        }
        let objection = self.objection(conditions);
        if let Some(period) = &mut self.period {
            period.keyframes.push(keyframe);
            period.held_bytes += keyframe.bytes;
            return match objection.or((!conditions.may_idle).then_some(WakeCause::Room)) {
                Some(cause) => self.wake(cause),
                None if self.is_check_due(conditions) => self.check_newest(),
                None => Action::Hold,
            };
        }
        let starts_idle = previous.is_none() && conditions.is_short;
        // Tracks that settle while the camera is idle end a little later than they would awake.
        let is_settling = conditions.activity == Activity::Settling && !conditions.is_short;
        self.is_quiet = objection.is_none()
            && !is_settling
            && !self.sizes.shows_activity()
            && (starts_idle || self.time >= self.awake_until);
        if self.is_quiet && conditions.may_idle {
            self.sleep(keyframe)
        } else {
            Action::Decode
        }
    }

    /// For a frame that is not a keyframe.
    pub fn on_frame(&mut self, frame: FrameSummary) -> Action {
        self.time = frame.time;
        self.sizes.note_frame(frame.bytes);
        let Some(period) = &mut self.period else {
            return Action::Decode;
        };
        period.held_bytes += frame.bytes;
        let held_bytes = period.held_bytes;
        if self.sizes.shows_activity() {
            let onset = frame
                .sequence
                .saturating_sub(self.sizes.frames_since_onset());
            return self.wake_before(onset, WakeCause::Sizes);
        }
        let mut longest = MAX_BLIND_GOP;
        if self.sizes.is_informative() {
            longest += 2 * self.gop.unwrap_or_default();
        }
        let since_keyframe = frame.time - self.last_keyframe.unwrap_or_default();
        if since_keyframe > longest || held_bytes > 3 * MAX_HELD_BYTES {
            return self.wake(WakeCause::Interval);
        }
        Action::Hold
    }

    /// Takes the result of the check that was asked for last. A keyframe that cannot be decoded
    /// counts as changed.
    pub fn on_check(&mut self, has_changed: bool) -> Action {
        let Some(period) = &mut self.period else {
            return Action::Decode;
        };
        if has_changed {
            period.waking.get_or_insert(WakeCause::Keyframe);
            if period.checking > 1 {
                period.checking -= 1;
                return Action::Check(period.keyframes[period.checking].sequence);
            }
        } else {
            period.keyframes.drain(..period.checking);
            period.held_bytes = 0;
        }
        match period.waking {
            Some(cause) => self.end_period(cause),
            None => Action::Hold,
        }
    }

    /// Wakes an idle camera from its newest unchanged keyframe.
    pub fn wake(&mut self, cause: WakeCause) -> Action {
        self.wake_before(u64::MAX, cause)
    }

    /// Checks an idle camera's newest keyframe, unless that has been done.
    pub fn check_newest(&mut self) -> Action {
        match &mut self.period {
            Some(period) if period.keyframes.len() > 1 => {
                period.checking = period.keyframes.len() - 1;
                Action::Check(period.keyframes[period.checking].sequence)
            }
            _ => Action::Hold,
        }
    }

    /// Ends an idle period without a catch-up, because the analysis starts afresh.
    pub fn restart(&mut self) {
        self.period = None;
        self.is_quiet = false;
        self.awake_until = self.time + MIN_AWAKE.delay(0);
    }

    /// Why the camera must be awake, whatever the room.
    fn objection(&self, conditions: Conditions) -> Option<WakeCause> {
        let longest_gop = match (self.sizes.is_informative(), conditions.activity) {
            (false, _) => MAX_BLIND_GOP,
            // Dwell timers advance only at keyframes.
            (true, Activity::Still | Activity::Settling) => CHECK_INTERVAL_EMPTY,
            (true, _) => Duration::MAX,
        };
        if conditions.activity == Activity::Moving {
            Some(WakeCause::Track)
        } else if conditions.is_watched {
            Some(WakeCause::Viewer)
        } else if self.gop.is_some_and(|gop| gop > longest_gop) {
            Some(WakeCause::Interval)
        } else {
            None
        }
    }

    fn is_check_due(&self, conditions: Conditions) -> bool {
        let Some(period) = &self.period else {
            return false;
        };
        let interval = match (conditions.activity, conditions.is_short) {
            (Activity::Empty, false) => CHECK_INTERVAL_EMPTY,
            (Activity::Empty, true) => SHORT_CHECK_INTERVAL_EMPTY,
            (Activity::Still, false) => CHECK_INTERVAL_STILL,
            (Activity::Still, true) => SHORT_CHECK_INTERVAL_STILL,
            (Activity::Settling | Activity::Moving, _) => Duration::ZERO,
        };
        let checked = period.keyframes[0].time;
        // The first check shows whether the scene had really come to rest.
        !self.sizes.is_informative()
            || checked == period.began
            || self.time - checked >= interval
            || period.held_bytes > MAX_HELD_BYTES
    }

    fn sleep(&mut self, keyframe: FrameSummary) -> Action {
        let had_motion = std::mem::take(&mut self.motion_since_wake);
        if had_motion {
            self.early_wakes = 0;
        }
        self.period = Some(IdlePeriod {
            began: keyframe.time,
            keyframes: vec![keyframe],
            checking: 0,
            waking: None,
            held_bytes: 0,
        });
        Action::Sleep {
            keyframe: keyframe.sequence,
            had_motion,
        }
    }

    /// Wakes from the newest unchanged keyframe that is not after the frame `onset`.
    fn wake_before(&mut self, onset: u64, cause: WakeCause) -> Action {
        let Some(period) = &mut self.period else {
            return Action::Decode;
        };
        let is_early_enough = |keyframe: &FrameSummary| keyframe.sequence <= onset;
        match period.keyframes.iter().rposition(is_early_enough) {
            None | Some(0) => self.end_period(cause),
            Some(index) => {
                period.waking = Some(cause);
                period.checking = index;
                Action::Check(period.keyframes[index].sequence)
            }
        }
    }

    fn end_period(&mut self, cause: WakeCause) -> Action {
        let Some(period) = self.period.take() else {
            return Action::Decode;
        };
        let is_change = matches!(cause, WakeCause::Sizes | WakeCause::Keyframe);
        if !is_change || self.time - period.began >= SHORT_IDLE {
            self.early_wakes = 0;
        }
        self.awake_until = self.time + MIN_AWAKE.delay(self.early_wakes);
        self.early_wakes = self.early_wakes.saturating_add(1);
        // A camera that wakes only because there is room keeps its rank among the quiet ones.
        self.is_quiet = cause == WakeCause::Room;
        if self.is_quiet {
            self.awake_until = self.time;
        }
        Action::Wake {
            from: period.keyframes[0].sequence,
            cause,
        }
    }
}
