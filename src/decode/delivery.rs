//! Gives decoded frames their times, and passes them to the reader.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::catch_up::CatchUp;
use super::channel::{DecodedFrame, DecoderChannel};
use super::decoder::DecoderPipeline;
use super::settings::{DecodeSettings, ReadMode};
use super::time::{VideoClock, time_of_day};
use crate::source::{DisconnectReason, EncodedFrame};

/// A file that has fallen further behind than this plays on from there, and does not catch up.
const MAX_LATENESS: Duration = Duration::from_millis(250);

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

    /// Passes on every frame that `decoder` has ready.
    pub fn deliver(&mut self, decoder: &mut DecoderPipeline) -> Result<(), DisconnectReason> {
        let DecodeSettings {
            mode, is_camera, ..
        } = self.settings;
        while let Some((frame, pts)) = decoder.pull()? {
            if !self.catch_up.admits(pts) {
                continue;
            }
            let time = self.clock.advance(pts, is_camera.then(Instant::now));
            if mode == ReadMode::Live && !is_camera {
                self.wait_until_due(time);
            }
            let captured = self
                .pts_epoch
                .zip(pts)
                .and_then(|(epoch, pts)| epoch.checked_add(pts));
            let (wall_time, clock) = time_of_day(captured, SystemTime::now());
            let decoded = DecodedFrame {
                frame,
                time,
                wall_time,
                clock,
                received_at: self.received_at,
                decoded_at: Instant::now(),
                restarted: std::mem::take(&mut self.has_looped),
            };
            self.channel.push(decoded, decoder.kind(), mode);
        }
        Ok(())
    }

    /// Plays a file at its own rate.
    fn wait_until_due(&mut self, time: Duration) {
        let now = Instant::now();
        let due = self
            .played
            .map(|(played, at)| at + time.saturating_sub(played))
            .filter(|&due| now <= due + MAX_LATENESS)
            .unwrap_or(now);
        self.played = Some((time, due));
        self.channel.sleep(due - now);
    }
}
