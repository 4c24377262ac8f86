//! Gives decoded frames their times, and passes them to the reader.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::catch_up::CatchUp;
use super::channel::{DecodedFrame, DecoderChannel, Role};
use super::decoder::DecoderPipeline;
use super::settings::{DecodeSettings, Decoder, ReadMode};
use super::time::{VideoClock, time_of_day};
use crate::frame::Frame;
use crate::source::{DisconnectReason, EncodedFrame};

/// A file that has fallen further behind than this plays on from there, and does not catch up.
const MAX_LATENESS: Duration = Duration::from_millis(250);

/// A decoded frame that has no times yet.
pub(super) struct Picture {
    pub frame: Frame,
    pub pts: Option<Duration>,
    pub decoder: Decoder,
}

/// It outlives decoders, so video time runs on across a restart.
pub(super) struct Delivery {
    settings: DecodeSettings,
    channel: Arc<DecoderChannel>,
    clock: VideoClock,
    /// For a file played live: the video time of the last frame, and when that frame was due.
    played: Option<(Duration, Instant)>,
    /// This and `pts_epoch` are those of the decoder's latest input.
    received_at: Instant,
    pts_epoch: Option<SystemTime>,
    /// The next frame is the first since a file looped.
    has_looped: bool,
    /// How many of the decoder's next frames are not delivered.
    omitted: u32,
    pub catch_up: CatchUp,
}

impl Delivery {
    pub fn new(settings: DecodeSettings, channel: Arc<DecoderChannel>) -> Self {
        Self {
            settings,
            channel,
            clock: VideoClock::default(),
            played: None,
            received_at: Instant::now(),
            pts_epoch: None,
            has_looped: false,
            omitted: 0,
            catch_up: CatchUp::default(),
        }
    }

    pub fn note_input(&mut self, frame: &EncodedFrame) {
        self.received_at = frame.info.arrived;
        self.pts_epoch = frame.pts_epoch;
    }

    pub fn note_loop(&mut self) {
        self.has_looped = true;
    }

    /// Leaves out the decoder's next `count` frames.
    pub fn omit(&mut self, count: u32) {
        self.omitted = count;
    }

    /// Passes on every frame that `decoder` has ready.
    pub fn deliver(
        &mut self,
        decoder: &mut DecoderPipeline,
        role: Role,
    ) -> Result<(), DisconnectReason> {
        while let Some((frame, pts)) = decoder.pull()? {
            if self.omitted > 0 {
                self.omitted -= 1;
            } else if self.catch_up.admits(pts) {
                let decoder = decoder.kind();
                let picture = Picture {
                    frame,
                    pts,
                    decoder,
                };
                self.send(picture, role, 0);
            }
        }
        Ok(())
    }

    /// `skipped` frames were left undecoded since the previous one, because the stream was idle.
    pub fn send(&mut self, picture: Picture, role: Role, skipped: u64) {
        let DecodeSettings {
            mode, is_camera, ..
        } = self.settings;
        let time = if role == Role::Repeat {
            self.clock.time_at(None)
        } else {
            let arrival = is_camera.then_some(self.received_at);
            self.clock.advance(picture.pts, arrival)
        };
        let arrived = if self.is_live_file() {
            self.wait_until_due(time, role)
        } else {
            self.received_at
        };
        let captured = self
            .pts_epoch
            .zip(picture.pts)
            .and_then(|(epoch, pts)| epoch.checked_add(pts));
        let (wall_time, clock) = time_of_day(captured, SystemTime::now() - arrived.elapsed());
        let decoded = DecodedFrame {
            frame: picture.frame,
            time,
            wall_time,
            clock,
            received_at: self.received_at,
            decoded_at: Instant::now(),
            restarted: std::mem::take(&mut self.has_looped),
            role,
            skipped,
        };
        self.channel.push(decoded, picture.decoder, mode);
    }

    /// Keeps a file that is idle to its own rate.
    pub fn pace_undecoded(&self, frame: &EncodedFrame) {
        if let Some(due) = self.due(self.clock.time_at(frame.info.pts)) {
            self.channel.sleep(due - Instant::now());
        }
    }

    fn is_live_file(&self) -> bool {
        self.settings.mode == ReadMode::Live && !self.settings.is_camera
    }

    fn due(&self, time: Duration) -> Option<Instant> {
        let (played, at) = self.played?;
        at.checked_add(time.saturating_sub(played))
    }

    /// Plays a file at its own rate, and returns when the frame was due.
    fn wait_until_due(&mut self, time: Duration, role: Role) -> Instant {
        let now = Instant::now();
        let due = self
            .due(time)
            .filter(|&due| role != Role::Live || now <= due + MAX_LATENESS)
            .unwrap_or(now);
        self.played = Some((time, due));
        self.channel.sleep(due - now);
        due
    }
}
