//! Finds the frames that a decoder can start at, in a stream with intra refresh.
//!
//! Such a stream has no keyframes. Each frame renews a strip of the picture, so a decoder that
//! starts anywhere has the whole picture after a while. A recovery point SEI says how long that
//! takes, but many cameras send none. Their headers look like those of a long GOP, which must not
//! be joined in its middle. The only way to tell the two apart is to try: a decoder fills what it
//! has not seen with mid-grey, and only intra refresh soon replaces that.

use gstreamer::{self as gst, prelude::*};
use gstreamer_video::{VideoFrameExt, VideoFrameRef, VideoInfo};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::assembler::AccessUnit;
use super::parameter_sets::ParameterSets;
use crate::media::{self, element, nal_codec};
use crate::source::clock::seconds_between;
use crate::source::encoded::Loss;
use crate::source::inline::InlineElement;

/// A trial starts when a keyframe has been needed for this long.
const WAIT_SECONDS: f64 = 3.0;
/// No GOP is this long. "Smart" codecs send a keyframe every 40 s or so.
const MAX_GOP_SECONDS: f64 = 60.0;
/// The slowest refresh that is recognised. Over a longer time, motion replaces the grey too.
const TRIAL_SECONDS: f64 = 6.0;
const MAX_TRIAL_FRAMES: u32 = 600;
/// Luma within this of 128 counts as grey, since residuals are added to the fill.
const GREY_TOLERANCE: u8 = 12;
/// A picture with less grey than this has been refreshed.
const MAX_GREY_SHARE: f64 = 0.3;

/// Trials decode in software, so only a few run at once.
static TRIALS: Semaphore = Semaphore::const_new(4);

/// What the NAL units before a frame's first slice say.
#[derive(Clone, Copy, Default)]
pub(super) struct Hints {
    pub has_parameter_sets: bool,
    pub has_sequence_set: bool,
    /// The count of a recovery point SEI.
    pub recovery: Option<u32>,
}

#[derive(Default)]
enum State {
    #[default]
    Unknown,
    Trying(Trial),
    /// The stream has keyframes, however rare.
    LongGop,
    Signalled,
    /// The grey was gone after `period` frames.
    Measured {
        period: u32,
        position: u32,
    },
}

#[derive(Default)]
pub(super) struct RefreshDetector {
    state: State,
    keyframes: u32,
    /// The timestamp of the latest keyframe.
    keyframe: Option<u32>,
    /// The timestamp of the first frame that could not be decoded for want of a keyframe.
    waiting_since: Option<u32>,
}

impl RefreshDetector {
    /// If a decoder can start at `unit`, the number of incomplete frames that it gives first.
    pub fn recovery_frames(
        &mut self,
        unit: &AccessUnit,
        hints: Hints,
        sets: &ParameterSets,
        caps: &gst::Caps,
    ) -> Option<u32> {
        if unit.is_keyframe {
            self.state = State::Unknown;
            self.keyframes = self.keyframes.saturating_add(1);
            self.keyframe = Some(unit.ticks);
            self.waiting_since = (unit.loss == Loss::Inside).then_some(unit.ticks);
            return Some(0);
        }
        let is_older = |since: Option<u32>, seconds| {
            since.is_some_and(|since| seconds_between(since, unit.ticks).abs() >= seconds)
        };
        let is_overdue = is_older(self.keyframe, MAX_GOP_SECONDS);
        // A camera with intra refresh may still send one keyframe to each new viewer.
        if self.keyframes > 1 && !is_overdue {
            return None;
        }
        if let Some(count) = hints.recovery {
            self.state = State::Signalled;
            return Some(count + 1);
        }
        if self.keyframe.is_none() || unit.loss != Loss::None {
            self.waiting_since.get_or_insert(unit.ticks);
        }
        let wait = if hints.has_sequence_set {
            0.0
        } else {
            WAIT_SECONDS
        };
        if matches!(self.state, State::Unknown)
            && (is_overdue || is_older(self.waiting_since, wait))
            && let Some(trial) = Trial::start(caps, unit.ticks)
        {
            self.state = State::Trying(trial);
        }
        if let State::Trying(trial) = &mut self.state
            && let Some(verdict) = trial.decode(unit, sets)
        {
            self.state = verdict;
        }
        let State::Measured { period, position } = &mut self.state else {
            return None;
        };
        let is_start = *position == 0;
        *position = (*position + 1) % *period;
        // The trial ended before its sweep did. A start in mid-sweep also needs all of the next.
        is_start.then_some(*period * 3)
    }
}

/// A decoder that was started without a keyframe.
struct Trial {
    decoder: InlineElement,
    started: u32,
    frames: u32,
    _permit: SemaphorePermit<'static>,
}

impl Trial {
    fn start(caps: &gst::Caps, started: u32) -> Option<Self> {
        let permit = TRIALS.try_acquire().ok()?;
        let decoder = element(&format!("avdec_{}", nal_codec(media::media_type(caps))?)).ok()?;
        decoder.set_property("max-threads", 1);
        decoder.set_property("output-corrupt", true);
        Some(Self {
            decoder: InlineElement::start(decoder, caps).ok()?,
            started,
            frames: 0,
            _permit: permit,
        })
    }

    /// Returns the verdict, once there is one.
    fn decode(&mut self, unit: &AccessUnit, sets: &ParameterSets) -> Option<State> {
        let bytes = match self.frames {
            0 => sets.before(&unit.bytes),
            _ => unit.bytes.clone(),
        };
        self.frames += 1;
        let picture = self.decoder.process(gst::Buffer::from_slice(bytes));
        let grey = picture.and_then(|picture| grey_share(&picture, &self.decoder.output_caps()?));
        if grey.is_some_and(|share| share < MAX_GREY_SHARE) {
            return Some(State::Measured {
                period: self.frames,
                position: 0,
            });
        }
        let is_over = seconds_between(self.started, unit.ticks) > TRIAL_SECONDS
            || self.frames >= MAX_TRIAL_FRAMES;
        is_over.then_some(State::LongGop)
    }
}

/// The share of a decoded picture that is mid-grey, from a grid of its luma.
fn grey_share(picture: &gst::Buffer, caps: &gst::Caps) -> Option<f64> {
    const GRID: usize = 4;
    let info = VideoInfo::from_caps(caps).ok()?;
    let frame = VideoFrameRef::from_buffer_ref_readable(picture, &info).ok()?;
    let (step, depth) = (
        usize::try_from(frame.comp_pstride(0)).ok()?,
        frame.comp_depth(0),
    );
    let rows = frame.plane_data(0).ok()?;
    let rows = rows.chunks(usize::try_from(frame.comp_stride(0)).ok()?);
    let (mut grey, mut all) = (0_u32, 0_u32);
    for row in rows.take(frame.height() as usize).step_by(GRID) {
        for sample in row.chunks(step).take(frame.width() as usize).step_by(GRID) {
            let luma = match *sample {
                [low, high] => (u16::from_le_bytes([low, high]) >> (depth - 8)) as u8,
                _ => sample[0],
            };
            grey += u32::from(luma.abs_diff(128) <= GREY_TOLERANCE);
            all += 1;
        }
    }
    Some(f64::from(grey) / f64::from(all))
}
