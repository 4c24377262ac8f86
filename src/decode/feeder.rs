//! Feeds one stream's frames to a borrowed decoder, and replaces that when it fails or is wanted
//! elsewhere.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backlog::{Backlog, Lateness};
use super::borrower::Borrower;
use super::channel::{DecoderChannel, Role};
use super::delivery::{Delivery, Picture};
use super::idle::Thumbnail;
use super::policy::{Decision, MAX_KEYFRAME_LAG, Policy, SkipReason};
use super::pool::{FinishTag, Lease, Purpose};
use super::settings::{DecodeSettings, Decoder};
use crate::media;
use crate::source::{ConnectionPhase, DisconnectReason, EncodedFrame, RingReader};

/// How long a camera waits for a decoder before it gives up the frames that it holds: when it has
/// woken, and otherwise.
const MAX_CATCH_UP_WAIT: Duration = Duration::from_secs(20);
const MAX_WAIT: Duration = Duration::from_secs(4);
/// A shorter wait leaves no backlog to speak of.
const MIN_WAIT: Duration = Duration::from_millis(100);
/// Past capacity, a camera with moving tracks or a catch-up gets this many times the share of one
/// that is merely awake.
const URGENT_WEIGHT: u32 = 4;
/// A camera that is this late gets that weight too while software has room, since the cameras that it
/// delays can move to software.
const URGENT_LAG: Duration = Duration::from_millis(250);

pub(super) struct Feeder {
    settings: DecodeSettings,
    channel: Arc<DecoderChannel>,
    pub borrower: Borrower,
    pub delivery: Delivery,
    /// Whether the camera had moving tracks at its latest keyframe.
    pub is_moving: bool,
    policy: Policy,
    lease: Option<Lease>,
    /// What the next lease is for.
    purpose: Purpose,
    backlog: Option<Backlog>,
    /// The next lease starts a backlog even if it is granted at once.
    has_woken: bool,
    is_unseen: bool,
    lateness: Lateness,
    tag: FinishTag,
    /// Until a frame has been decoded, skipped frames are not losses.
    is_running: bool,
    /// The latest decoder is NVDEC, and has not given this stream a frame yet.
    is_nvdec_untried: bool,
    /// Since the source last started.
    gave_frames: bool,
    decoder_failures: u64,
}

impl Feeder {
    pub fn new(settings: DecodeSettings, channel: Arc<DecoderChannel>, borrower: Borrower) -> Self {
        Self {
            settings,
            delivery: Delivery::new(settings, channel.clone()),
            channel,
            borrower,
            is_moving: false,
            policy: if settings.is_camera {
                Policy::from_next_keyframe()
            } else {
                Policy::from_start()
            },
            lease: None,
            purpose: Purpose::Stream,
            backlog: None,
            has_woken: false,
            is_unseen: false,
            lateness: Lateness::default(),
            tag: FinishTag::default(),
            is_running: false,
            is_nvdec_untried: false,
            gave_frames: false,
            decoder_failures: 0,
        }
    }

    pub fn gave_frames(&self) -> bool {
        self.gave_frames
    }

    /// Whether it has a decoder that has given no frame yet.
    pub fn is_starting(&self) -> bool {
        let lease = self.lease.as_ref();
        lease.is_some_and(|lease| !lease.decoder.has_output_frames())
    }

    /// Returns the decoder with the frames that it holds, and waits for a keyframe.
    pub fn stop(&mut self) {
        if let Some(lease) = self.lease.take() {
            lease.give_back();
        }
        self.end_backlog();
        self.policy = Policy::from_next_keyframe();
        self.is_running = false;
        self.is_nvdec_untried = false;
    }

    /// Prepares for a file that is read again from its start.
    pub fn restart_file(&mut self) {
        if std::mem::take(&mut self.gave_frames) {
            self.delivery.note_loop();
        }
        self.stop();
        self.policy = Policy::from_start();
    }

    /// Delivers the frames that the decoder still holds, and returns it to its pool.
    pub fn drain(&mut self) -> Result<(), DisconnectReason> {
        let Some(mut lease) = self.lease.take() else {
            return Ok(());
        };
        let finished = lease.decoder.finish();
        self.deliver(&mut lease).and(finished)?;
        lease.give_back();
        Ok(())
    }

    /// Prepares for the frames of a camera that wakes, from a keyframe that `was_delivered` or not.
    pub fn wake(&mut self, purpose: Purpose, was_delivered: bool) {
        self.policy = Policy::from_next_keyframe();
        self.purpose = purpose;
        self.has_woken = true;
        self.is_unseen = true;
        self.delivery.omit(was_delivered.into());
    }

    pub fn end_backlog(&mut self) {
        self.backlog = None;
        self.has_woken = false;
        self.purpose = Purpose::Stream;
        if let Some(lease) = &mut self.lease {
            lease.end_catch_up();
        }
    }

    pub fn has_backlog(&self) -> bool {
        self.backlog.is_some()
    }

    /// Frames fell out of the ring before they were read.
    pub fn note_overrun(&mut self, count: u64) {
        self.policy.note_overrun();
        self.delivery.omit(0);
        self.skip(SkipReason::Behind, count);
    }

    /// Whether none of the camera's frames has been decoded since it woke.
    pub fn is_unseen(&self) -> bool {
        self.is_unseen
    }

    /// Whether the camera has been late for so long that it should skip to its newest keyframe.
    pub fn is_lagging(&self) -> bool {
        self.lease.is_some() && !self.has_backlog() && self.lateness.has_lasted(Instant::now())
    }

    /// Drops the frames before the ring's newest keyframe.
    pub fn skip_to_newest_keyframe(&mut self, reader: &mut RingReader) {
        let from = reader.position();
        if reader.skip_to_newest_keyframe() {
            self.skip(SkipReason::Behind, reader.position() - from);
            self.end_lateness();
            self.policy = Policy::from_next_keyframe();
        }
    }

    /// The camera has skipped the frames that it was late with.
    fn end_lateness(&mut self) {
        let deficit = std::mem::take(&mut self.lateness).deficit(Instant::now());
        if let Some(lease) = &self.lease {
            self.borrower.report_deficit(lease, deficit);
        }
    }

    /// Changes to software decoding if NVDEC may be the cause of `failure`, and says whether it did.
    pub fn fall_back_to_software(
        &mut self,
        failure: &DisconnectReason,
        reader: &mut RingReader,
    ) -> bool {
        if !self.is_nvdec_untried || !self.borrower.avoid_nvdec(failure) {
            return false;
        }
        self.is_nvdec_untried = false;
        self.lease = None;
        self.policy = Policy::from_next_keyframe();
        reader.rewind_to_keyframe();
        self.channel.expect_frames();
        true
    }

    /// Decodes or skips the frame that `reader` has just given.
    pub fn feed(
        &mut self,
        frame: &EncodedFrame,
        reader: &mut RingReader,
    ) -> Result<(), DisconnectReason> {
        match self.try_feed(frame) {
            Err(failure) if self.fall_back_to_software(&failure, reader) => Ok(()),
            Err(failure) if self.settings.is_camera => self.recover(failure),
            Err(failure) => {
                // The decoder may hold good frames, and is not lent again.
                if let Some(mut lease) = self.lease.take() {
                    let _ = lease.decoder.finish();
                    self.deliver(&mut lease)?;
                }
                Err(failure)
            }
            Ok(()) => Ok(()),
        }
    }

    /// Decodes one keyframe by itself. `None` if that gives no picture.
    pub fn decode_alone(
        &mut self,
        keyframe: &EncodedFrame,
    ) -> Result<Option<(Picture, Thumbnail)>, DisconnectReason> {
        let Some(mut lease) = self.borrow(keyframe, Purpose::Keyframe, MAX_CATCH_UP_WAIT)? else {
            return Ok(None);
        };
        let pool = lease.pool().clone();
        let work = (self.borrower.pixels(), self.weight(false));
        let decoder = &mut lease.decoder;
        let decode = || decoder.push(keyframe).and_then(|()| decoder.finish());
        let decoded = pool.in_turn(&mut self.tag, work, false, decode);
        self.channel.count_decoded();
        let (frame, pts) = match decoded.and_then(|()| decoder.pull()) {
            Ok(Some(pulled)) => pulled,
            Ok(None) => {
                lease.give_back();
                return Ok(None);
            }
            Err(DisconnectReason::Decoding(_)) => return Ok(None),
            Err(failure) => return Err(failure),
        };
        let decoder = decoder.kind();
        lease.give_back();
        self.gave_frames = true;
        self.is_running = true;
        let thumbnail = pool.thumbnailer.reduce(&frame, self.borrower.gpu())?;
        let picture = Picture {
            frame,
            pts,
            decoder,
        };
        Ok(Some((picture, thumbnail)))
    }

    fn try_feed(&mut self, frame: &EncodedFrame) -> Result<(), DisconnectReason> {
        let lag = self.lag_of(frame);
        let resumes = self.policy.is_awaiting_keyframe();
        if let Decision::Skip(reason) = self.policy.decide(&frame.info, lag) {
            self.skip(reason, 1);
            if reason == SkipReason::Behind {
                self.end_backlog();
                self.end_lateness();
                // A decoder that is still waiting for its first keyframe has only just been lent.
                if !self.is_starting() {
                    self.drain()?;
                }
            } else if self.policy.is_awaiting_keyframe() {
                let priority = self.borrower.priority();
                let is_wanted = |lease: &Lease| lease.pool().wants_decoder_back(priority);
                if self.lease.as_ref().is_some_and(is_wanted) {
                    self.drain()?;
                }
            }
            return Ok(());
        }
        let is_idr = frame.info.starts_gop() && frame.info.recovery_frames == 0;
        let should_end =
            |lease: &Lease| !lease.is_catching_up() && self.borrower.should_end(lease, lag);
        if is_idr && self.lease.as_ref().is_some_and(should_end) {
            self.drain()?;
            // The next decoder lacks what the leading frames of an open GOP refer to.
            self.policy = Policy::from_next_keyframe();
            self.policy.decide(&frame.info, Duration::ZERO);
        }
        if resumes && frame.info.recovery_frames > 0 {
            self.delivery.omit(frame.info.recovery_frames);
            self.skip(SkipReason::Damaged, frame.info.recovery_frames.into());
        }
        let is_new_lease = self.lease.is_none();
        let lease = match self.lease.take() {
            Some(lease) => Some(lease),
            None => self.borrow_for_stream(frame)?,
        };
        let Some(mut lease) = lease else {
            self.end_backlog();
            self.note_overrun(1);
            return Ok(());
        };
        let has_waited = is_new_lease && self.has_backlog() && !lease.is_catching_up();
        if has_waited && self.settings.can_fall_behind() && !lease.pool().has_time_for_backlogs() {
            self.lease = Some(lease);
            self.end_backlog();
            self.note_overrun(1);
            return Ok(());
        }
        let decoded = self.decode(&mut lease, frame, lag);
        self.lease = Some(lease);
        decoded
    }

    /// How late `frame` is, beyond what is excused.
    fn lag_of(&mut self, frame: &EncodedFrame) -> Duration {
        let now = Instant::now();
        let mut lag = now - frame.info.arrived;
        self.delivery.catch_up.note_input(&frame.info, lag);
        if self.delivery.catch_up.is_replaying() || self.has_woken {
            return Duration::ZERO;
        }
        if !self.settings.can_fall_behind() {
            lag = Duration::ZERO;
        }
        self.lateness.note(lag, now);
        let Some(backlog) = &mut self.backlog else {
            return lag;
        };
        self.lateness.forget_growth();
        backlog.excess(lag, now).unwrap_or_else(|| {
            self.end_backlog();
            lag
        })
    }

    fn borrow_for_stream(
        &mut self,
        frame: &EncodedFrame,
    ) -> Result<Option<Lease>, DisconnectReason> {
        let purpose = std::mem::replace(&mut self.purpose, Purpose::Stream);
        let has_woken = std::mem::take(&mut self.has_woken);
        let max_wait = if purpose == Purpose::CatchUp {
            MAX_CATCH_UP_WAIT
        } else {
            MAX_WAIT
        };
        let began = Instant::now();
        let lease = self.borrow(frame, purpose, max_wait)?;
        let now = Instant::now();
        let lag = now - frame.info.arrived;
        if purpose == Purpose::CatchUp {
            self.backlog = Some(Backlog::after_wake(lag, now));
        } else if has_woken || (now - began > MIN_WAIT && self.settings.can_fall_behind()) {
            self.backlog = Some(Backlog::after_wait(self.backlog, lag, now));
        }
        self.lateness.forget_growth();
        let is_nvdec = |lease: &Lease| lease.decoder.kind() == Decoder::Nvdec;
        self.is_nvdec_untried = lease.as_ref().is_some_and(is_nvdec);
        Ok(lease)
    }

    /// A source that waits for its decoder has no `max_wait`.
    fn borrow(
        &mut self,
        frame: &EncodedFrame,
        purpose: Purpose,
        max_wait: Duration,
    ) -> Result<Option<Lease>, DisconnectReason> {
        let began = Instant::now();
        let keeps_waiting = || {
            self.channel.note_withheld();
            let is_too_long = self.settings.can_fall_behind() && began.elapsed() > max_wait;
            !is_too_long && !self.channel.is_interrupted()
        };
        self.borrower.borrow(frame, purpose, keeps_waiting)
    }

    fn decode(
        &mut self,
        lease: &mut Lease,
        frame: &EncodedFrame,
        lag: Duration,
    ) -> Result<(), DisconnectReason> {
        if frame.info.is_discontinuity || frame.info.starts_gop() {
            lease.note_format(self.borrower.format_id(frame)?);
        }
        self.delivery.note_input(frame);
        self.is_unseen = false;
        let is_urgent = self.is_moving
            || lease.is_catching_up()
            || (lag > URGENT_LAG && self.borrower.can_spill(lease));
        let work = (self.borrower.pixels(), self.weight(is_urgent));
        // A backlog also waits for the analysis, so its lag says nothing about the decoders.
        let is_late = lag > MAX_KEYFRAME_LAG && self.backlog.is_none();
        let pool = lease.pool().clone();
        let pushed = pool.in_turn(&mut self.tag, work, is_late, || lease.decoder.push(frame));
        self.channel.count_decoded();
        self.deliver(lease).and(pushed)
    }

    fn weight(&self, is_urgent: bool) -> u32 {
        self.borrower.priority() * if is_urgent { URGENT_WEIGHT } else { 1 }
    }

    fn deliver(&mut self, lease: &mut Lease) -> Result<(), DisconnectReason> {
        let role = if self.has_backlog() {
            Role::Late
        } else {
            Role::Live
        };
        let delivered = self.delivery.deliver(&mut lease.decoder, role);
        if lease.decoder.has_output_frames() {
            self.gave_frames = true;
            self.is_running = true;
            self.is_nvdec_untried = false;
        }
        delivered
    }

    fn skip(&self, reason: SkipReason, count: u64) {
        self.channel
            .update_status(|status| status.phase = Some(ConnectionPhase::WaitingForKeyframe));
        if self.is_running && !self.delivery.catch_up.is_replaying() {
            self.channel.count_skipped(reason, count);
        }
    }

    /// Replaces a camera's decoder after it failed, unless a new one would fail in the same way.
    fn recover(&mut self, failure: DisconnectReason) -> Result<(), DisconnectReason> {
        let has_worked = match self.lease.take() {
            Some(lease) => lease.is_reused || lease.decoder.has_output_frames(),
            None => self.is_running && !self.policy.has_just_resumed(),
        };
        self.policy = Policy::from_next_keyframe();
        self.delivery.omit(0);
        if !has_worked || !matches!(failure, DisconnectReason::Decoding(_)) {
            return Err(failure);
        }
        self.skip(SkipReason::Damaged, 1);
        self.decoder_failures += 1;
        // A decoder may fail in every GOP, so ever fewer failures are logged.
        if self.decoder_failures.is_power_of_two() {
            let failures = self.decoder_failures;
            tracing::warn!(target: media::LOG_TARGET, failures, "{failure}; restarting the decoder at the next keyframe");
        }
        Ok(())
    }
}

impl Drop for Feeder {
    fn drop(&mut self) {
        // After a panic, the decoder's state is unknown.
        if !std::thread::panicking() {
            self.stop();
        }
    }
}
