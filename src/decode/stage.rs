//! Feeds a decoder from the GOP ring, and replaces the decoder when it fails or must move.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::catch_up::CatchUp;
use super::channel::{Command, DecoderChannel};
use super::decoder::{DecoderPipeline, Destination};
use super::delivery::Delivery;
use super::policy::{Decision, Policy, SkipReason};
use super::select;
use super::settings::{Decode, DecodeSettings, Decoder};
use crate::frame::GpuTarget;
use crate::media;
use crate::source::{
    ConnectionPhase, DisconnectReason, EncodedFrame, GopRing, Overrun, Read, RingReader,
};

/// What the decoders have achieved since the stage was last started.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    /// The reader has stopped the decoder.
    Stopped,
    /// No frame has been decoded yet, so skipped frames are not losses.
    Starting,
    Running,
}

/// Whether `decode = "auto"` has been, or may be, narrowed to software.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fallback {
    Unused,
    /// The current decoder is NVDEC, and has not given a frame yet.
    Possible,
    Taken,
}

/// Runs on its owner's thread, one [`Self::step`] at a time.
pub struct DecodeStage {
    settings: DecodeSettings,
    channel: Arc<DecoderChannel>,
    reader: RingReader,
    policy: Policy,
    /// Created for the first frame that the policy accepts, whose caps choose it.
    decoder: Option<DecoderPipeline>,
    destination: Option<Destination>,
    delivery: Delivery,
    progress: Progress,
    fallback: Fallback,
    /// Since the source last started.
    gave_frames: bool,
    decoder_failures: u64,
}

impl DecodeStage {
    /// Call this before the source starts: it can take seconds, and reads `ring` from now on.
    pub fn new(
        settings: DecodeSettings,
        target: Option<GpuTarget>,
        ring: &GopRing,
        channel: Arc<DecoderChannel>,
    ) -> Self {
        if target.is_some() && settings.decode != Decode::Software {
            media::load_nvdec();
        }
        channel.expect_frames();
        let overrun = if settings.can_fall_behind() {
            Overrun::Skip
        } else {
            Overrun::Wait
        };
        Self {
            settings,
            reader: ring.reader(overrun),
            policy: if settings.is_camera {
                Policy::from_next_keyframe()
            } else {
                Policy::from_start()
            },
            decoder: None,
            destination: target.map(Destination::new),
            delivery: Delivery::new(settings, channel.clone()),
            channel,
            progress: Progress::Starting,
            fallback: Fallback::Unused,
            gave_frames: false,
            decoder_failures: 0,
        }
    }

    /// Waits at most `timeout` for one encoded frame, and handles it. Returns false once the source
    /// has ended or the reader has left. An error is one that a new decoder would not fix.
    pub fn step(&mut self, timeout: Duration) -> Result<bool, DisconnectReason> {
        if self.channel.is_closed() {
            return Ok(false);
        }
        if let Some(command) = self.channel.take_command() {
            self.apply(command);
        }
        if self.progress == Progress::Stopped && !self.settings.is_camera {
            // A file pauses. A camera's frames are read and dropped, so that the ring stays short.
            self.channel.sleep(timeout);
            return Ok(true);
        }
        // A slow decoder must not resume later than if it had waited for the next keyframe.
        if self.delivery.catch_up.is_replaying() && self.reader.skip_to_newest_keyframe() {
            self.policy = Policy::from_next_keyframe();
        }
        match self.reader.read(timeout) {
            Read::Ended => return Ok(false),
            Read::TimedOut => {}
            Read::Missed(count) => {
                self.policy.note_overrun();
                self.skip(SkipReason::Behind, count);
            }
            Read::Frame(_) if self.progress == Progress::Stopped => {}
            Read::Frame(frame) => self.handle(&frame)?,
        }
        Ok(true)
    }

    /// Delivers the frames that the decoder still holds, and frees it.
    pub fn drain(&mut self) -> Result<(), DisconnectReason> {
        if self.channel.is_closed() {
            return Ok(());
        }
        let Some(mut decoder) = self.decoder.take() else {
            return Ok(());
        };
        let finished = decoder.finish();
        self.deliver(&mut decoder).and(finished)
    }

    pub fn gave_frames(&self) -> bool {
        self.gave_frames
    }

    /// Prepares for a file that is read again from its start.
    pub fn restart_file(&mut self) {
        if std::mem::take(&mut self.gave_frames) {
            self.delivery.note_loop();
        }
        self.decoder = None;
        self.reader.skip_to_end();
        self.policy = Policy::from_start();
    }

    /// Changes to software decoding if NVDEC may be the cause of `failure`, and says whether it did.
    /// NVDEC refuses a size or a profile in many ways, all of them before its first frame.
    pub fn fall_back_to_software(&mut self, failure: &DisconnectReason) -> bool {
        use DisconnectReason::{BadFile, Decoding, NoPicture};
        if self.fallback != Fallback::Possible
            || !matches!(failure, Decoding(_) | NoPicture { .. } | BadFile { .. })
        {
            return false;
        }
        tracing::warn!(target: media::LOG_TARGET, cause = %failure, "NVDEC gave no picture; trying software decoding");
        self.drop_decoder();
        // NVDEC may have failed as it was created, on the keyframe that was just read.
        self.reader.rewind_to_keyframe();
        self.fallback = Fallback::Taken;
        self.channel.expect_frames();
        true
    }

    fn apply(&mut self, command: Command) {
        let catches_up = matches!(command, Command::Start(_)) && self.settings.can_fall_behind();
        self.delivery.catch_up = if catches_up {
            CatchUp::Replaying(Instant::now())
        } else {
            CatchUp::Done
        };
        // A short file could otherwise end before its next keyframe, and seem to have no video.
        let was_starting = self
            .decoder
            .as_ref()
            .is_some_and(|decoder| !decoder.has_output_frames());
        if catches_up || was_starting {
            self.reader.rewind_to_keyframe();
        }
        self.drop_decoder();
        self.fallback = Fallback::Unused;
        (self.progress, self.destination) = match command {
            Command::Stop => (Progress::Stopped, None),
            Command::Start(target) => (Progress::Starting, target.map(Destination::new)),
        };
    }

    fn drop_decoder(&mut self) {
        self.decoder = None;
        self.policy = Policy::from_next_keyframe();
    }

    fn handle(&mut self, frame: &EncodedFrame) -> Result<(), DisconnectReason> {
        let mut lag = frame.info.arrived.elapsed();
        self.delivery.catch_up.note_input(&frame.info, lag);
        if !self.settings.can_fall_behind() || self.delivery.catch_up.is_replaying() {
            lag = Duration::ZERO;
        }
        if let Decision::Skip(reason) = self.policy.decide(&frame.info, lag) {
            self.skip(reason, 1);
            return Ok(());
        }
        match self.decode(frame) {
            Err(failure) if self.settings.is_camera => self.recover(failure),
            result => result,
        }
    }

    fn skip(&self, reason: SkipReason, count: u64) {
        self.channel
            .update_status(|status| status.phase = Some(ConnectionPhase::WaitingForKeyframe));
        if self.progress == Progress::Running && !self.delivery.catch_up.is_replaying() {
            self.channel.count_skipped(reason, count);
        }
    }

    fn decode(&mut self, frame: &EncodedFrame) -> Result<(), DisconnectReason> {
        let mut decoder = match self.decoder.take() {
            Some(decoder) => decoder,
            None => self.create_decoder(frame)?,
        };
        self.delivery.note_input(frame);
        let pushed = decoder.push(frame);
        let delivered = self.deliver(&mut decoder);
        self.decoder = Some(decoder);
        delivered.and(pushed)
    }

    fn create_decoder(
        &mut self,
        frame: &EncodedFrame,
    ) -> Result<DecoderPipeline, DisconnectReason> {
        let mut settings = self.settings;
        if self.fallback == Fallback::Taken {
            settings.decode = Decode::Software;
        }
        let gpu = self
            .destination
            .as_ref()
            .map(|destination| &destination.gpu);
        let selection = select::decoder(&frame.format, &settings, gpu)?;
        if selection.kind == Decoder::Nvdec && settings.decode == Decode::Auto {
            self.fallback = Fallback::Possible;
        }
        DecoderPipeline::start(selection, settings, self.destination.clone())
    }

    fn deliver(&mut self, decoder: &mut DecoderPipeline) -> Result<(), DisconnectReason> {
        let delivered = self.delivery.deliver(decoder);
        if decoder.has_output_frames() {
            self.gave_frames = true;
            self.progress = Progress::Running;
            if self.fallback == Fallback::Possible {
                self.fallback = Fallback::Unused;
            }
        }
        delivered
    }

    /// Replaces a camera's decoder after it failed, unless a new one would fail in the same way.
    fn recover(&mut self, failure: DisconnectReason) -> Result<(), DisconnectReason> {
        if self.fall_back_to_software(&failure) {
            return Ok(());
        }
        let has_worked = self
            .decoder
            .as_ref()
            .is_some_and(DecoderPipeline::has_output_frames);
        self.drop_decoder();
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
