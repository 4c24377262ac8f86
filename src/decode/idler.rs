//! Carries out the idle policy for one stream: checks keyframes, and rewinds the ring to wake.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::channel::{DecoderChannel, Role};
use super::feeder::Feeder;
use super::idle::{
    Action, Activity, ChangeDetector, Conditions, FrameSummary, Idle, IdlePolicy, WakeCause,
};
use super::pool::{Demand, Purpose};
use super::settings::{DecodeSettings, ReadMode};
use crate::media::DEFAULT_FRAME_INTERVAL;
use crate::source::{DisconnectReason, EncodedFrame, RingReader};

const LOG_TARGET: &str = "sightd::decode";
/// A camera that started idle, and wakes within this time, was most likely never quiet. It starts
/// at its newest keyframe, since the decoders are still being created and have no time to spare.
const START_UP: Duration = Duration::from_secs(15);

/// The parts of a decode stage that the idler drives.
pub(super) struct Parts<'a> {
    pub reader: &'a mut RingReader,
    pub feeder: &'a mut Feeder,
}

pub(super) struct Idler {
    settings: DecodeSettings,
    channel: Arc<DecoderChannel>,
    policy: IdlePolicy,
    changes: ChangeDetector,
    /// The latest frame's time for the policy, and the stamp that it was taken from.
    time: Duration,
    stamp: Option<Duration>,
    began: Instant,
    /// Whether a frame has been decoded as it came.
    was_awake: bool,
    previous_keyframe: Option<FrameSummary>,
    frames_per_second: f64,
    quiet_since: Option<Instant>,
    /// The latest keyframe that was delivered in this idle period.
    delivered: Option<u64>,
}

impl Idler {
    pub fn new(settings: DecodeSettings, channel: Arc<DecoderChannel>) -> Self {
        Self {
            settings,
            channel,
            policy: IdlePolicy::default(),
            changes: ChangeDetector::default(),
            time: Duration::ZERO,
            stamp: None,
            began: Instant::now(),
            was_awake: false,
            previous_keyframe: None,
            frames_per_second: DEFAULT_FRAME_INTERVAL.as_secs_f64().recip(),
            quiet_since: None,
            delivered: None,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.policy.is_idle()
    }

    /// While the stream is idle, no frame of up to this many bytes needs attention at once.
    pub fn size_limit(&self) -> usize {
        self.policy.size_limit()
    }

    /// Takes each frame once, when it is first read. Returns whether to decode it now.
    pub fn admits(
        &mut self,
        frame: &EncodedFrame,
        sequence: u64,
        parts: &mut Parts,
    ) -> Result<bool, DisconnectReason> {
        let summary = FrameSummary {
            sequence,
            time: self.advance(frame),
            bytes: frame.size(),
        };
        if self.is_idle() {
            parts.feeder.delivery.pace_undecoded(frame);
        }
        let action = if frame.info.starts_gop() {
            self.on_keyframe(frame, summary, parts.feeder)?
        } else {
            self.policy.on_frame(summary)
        };
        self.carry_out(action, parts)?;
        self.was_awake |= action == Action::Decode && self.previous_keyframe.is_some();
        Ok(action == Action::Decode)
    }

    /// Does what the reader has asked of an idle stream.
    pub fn serve_requests(&mut self, parts: &mut Parts) -> Result<(), DisconnectReason> {
        let requests = self.channel.take_picture_request();
        if requests.is_watched() {
            self.wake(WakeCause::Viewer, parts)
        } else if requests.idle == Idle::Never {
            self.wake(WakeCause::Room, parts)
        } else if requests.wants_picture {
            match self.policy.check_newest() {
                Action::Hold => self.repeat(parts),
                check => self.carry_out(check, parts),
            }
        } else {
            Ok(())
        }
    }

    pub fn wake(&mut self, cause: WakeCause, parts: &mut Parts) -> Result<(), DisconnectReason> {
        let action = self.policy.wake(cause);
        self.carry_out(action, parts)
    }

    /// Ends an idle period without a catch-up, because the analysis starts afresh.
    pub fn restart(&mut self, reader: &mut RingReader) {
        if let Some(delivered) = self.delivered.take() {
            self.channel
                .count_idle(reader.position().saturating_sub(delivered + 1));
        }
        self.policy.restart();
        reader.hold(None);
        self.channel.set_idle(false);
    }

    /// A camera's timestamps may be wrong, and a file's frames arrive as fast as they are read.
    fn advance(&mut self, frame: &EncodedFrame) -> Duration {
        let stamp = if self.settings.can_fall_behind() {
            Some(frame.info.arrived - self.began)
        } else {
            frame.info.pts
        };
        if frame.info.is_discontinuity && !self.settings.is_camera {
            self.stamp = None;
        }
        self.time += match stamp.zip(self.stamp) {
            Some((now, before)) => now.saturating_sub(before),
            None => DEFAULT_FRAME_INTERVAL,
        };
        self.stamp = self.stamp.max(stamp);
        self.time
    }

    fn on_keyframe(
        &mut self,
        frame: &EncodedFrame,
        summary: FrameSummary,
        feeder: &mut Feeder,
    ) -> Result<Action, DisconnectReason> {
        // Offline, each decision waits for the analysis, so that every run gives the same output.
        let wishes = self
            .channel
            .take_wishes(self.settings.mode == ReadMode::Offline);
        let (governor_allows, is_short) = feeder.borrower.governor_says(frame)?;
        let is_first = self.previous_keyframe.is_none();
        let may_idle = match wishes.idle {
            Idle::Auto => governor_allows || (is_first && is_short),
            Idle::Always => true,
            Idle::Never => false,
        };
        // A recovery point is no whole picture, and a replay must not deliver one from the past.
        let can_idle = frame.info.recovery_frames == 0 && !feeder.delivery.catch_up.is_replaying();
        let conditions = Conditions {
            may_idle: may_idle && can_idle,
            is_short,
            is_watched: wishes.is_watched(),
            activity: wishes.activity,
            had_motion: wishes.had_motion,
            is_unseen: feeder.is_unseen(),
        };
        let action = self.policy.on_keyframe(summary, conditions);

        if let Some(previous) = self.previous_keyframe.replace(summary)
            && summary.time > previous.time
        {
            let frames = (summary.sequence - previous.sequence) as f64;
            let measured = frames / (summary.time - previous.time).as_secs_f64();
            // Arrivals jitter, and the governor's budget should not.
            if (measured / self.frames_per_second - 1.0).abs() > 0.1 {
                self.frames_per_second = measured.min(240.0);
            }
        }
        let is_candidate = wishes.idle == Idle::Auto && can_idle && self.policy.is_quiet();
        self.quiet_since = is_candidate.then(|| self.quiet_since.unwrap_or_else(Instant::now));
        feeder.is_moving = wishes.activity == Activity::Moving;
        feeder.borrower.set_demand(Demand {
            load: feeder.borrower.pixels() as f64 * self.frames_per_second,
            priority: wishes.priority,
            is_idle: self.is_idle(),
            has_informative_sizes: self.policy.has_informative_sizes(),
            quiet_since: self.quiet_since,
        });
        Ok(action)
    }

    fn carry_out(&mut self, mut action: Action, parts: &mut Parts) -> Result<(), DisconnectReason> {
        loop {
            let keyframe = match action {
                Action::Decode | Action::Hold => return Ok(()),
                Action::Wake { from, cause } => {
                    self.resume(from, cause, parts);
                    return Ok(());
                }
                Action::Sleep {
                    keyframe,
                    had_motion,
                } => {
                    self.sleep(keyframe, had_motion, parts)?;
                    keyframe
                }
                Action::Check(keyframe) => keyframe,
            };
            let has_changed = self.check(keyframe, parts)?;
            action = self.policy.on_check(has_changed);
        }
    }

    fn sleep(
        &mut self,
        keyframe: u64,
        had_motion: bool,
        parts: &mut Parts,
    ) -> Result<(), DisconnectReason> {
        tracing::debug!(
            target: LOG_TARGET,
            informative = self.policy.has_informative_sizes(),
            size_limit = self.policy.size_limit(),
            "idle"
        );
        match parts.feeder.drain() {
            // The decoder that failed is gone, and the next one starts at a keyframe anyway.
            Ok(()) | Err(DisconnectReason::Decoding(_)) => {}
            Err(failure) => return Err(failure),
        }
        parts.feeder.end_backlog();
        parts.reader.hold(Some(keyframe));
        self.changes.begin(self.time, had_motion);
        self.channel.set_idle(true);
        Ok(())
    }

    /// Delivers the keyframe if it is unchanged, and returns whether it has changed.
    fn check(&mut self, keyframe: u64, parts: &mut Parts) -> Result<bool, DisconnectReason> {
        let Some(frame) = parts.reader.get(keyframe) else {
            return Ok(true);
        };
        let Some((picture, thumbnail)) = parts.feeder.decode_alone(&frame)? else {
            return Ok(true);
        };
        if self.changes.has_changed(thumbnail, self.time) {
            return Ok(true);
        }
        let previous = self.delivered.replace(keyframe);
        let skipped = previous.map_or(0, |previous| keyframe - previous - 1);
        self.channel.count_idle(skipped);
        parts.reader.hold(Some(keyframe));
        let delivery = &mut parts.feeder.delivery;
        delivery.note_input(&frame);
        delivery.send(picture, Role::IdleKeyframe, skipped);
        Ok(false)
    }

    /// Delivers the latest idle keyframe again. Keeping it decoded would hold a decoder's memory.
    fn repeat(&mut self, parts: &mut Parts) -> Result<(), DisconnectReason> {
        if let Some(frame) = self.delivered.and_then(|latest| parts.reader.get(latest))
            && let Some((picture, _)) = parts.feeder.decode_alone(&frame)?
        {
            parts.feeder.delivery.send(picture, Role::Repeat, 0);
        }
        Ok(())
    }

    fn resume(&mut self, from: u64, cause: WakeCause, parts: &mut Parts) {
        let frames = parts.reader.position().saturating_sub(from);
        tracing::debug!(target: LOG_TARGET, cause = cause.name(), frames, "waking");
        parts.reader.seek(from);
        parts.reader.hold(None);
        let is_starting =
            !self.was_awake && self.settings.can_fall_behind() && self.began.elapsed() < START_UP;
        let purpose = if is_starting {
            parts.feeder.skip_to_newest_keyframe(parts.reader);
            Purpose::Stream
        } else {
            Purpose::CatchUp
        };
        let was_delivered = self.delivered.take() == Some(parts.reader.position());
        parts.feeder.wake(purpose, was_delivered);
        self.channel.count_wake(cause);
    }
}
