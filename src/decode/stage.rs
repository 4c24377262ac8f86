//! Reads a stream's GOP ring, and passes each frame to the idle policy and then to a decoder.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::borrower::Borrower;
use super::catch_up::CatchUp;
use super::channel::{Command, DecoderChannel};
use super::feeder::Feeder;
use super::idle::WakeCause;
use super::idler::{Idler, Parts};
use super::nvdec;
use super::pool::Decoders;
use super::settings::{Decode, DecodeSettings};
use crate::frame::GpuTarget;
use crate::source::{DisconnectReason, EncodedFrame, GopRing, Overrun, Read, RingReader};

/// An idle camera's thread sleeps until a keyframe or a large frame arrives, and at most this long.
const MAX_IDLE_SLEEP: Duration = Duration::from_millis(2500);

/// Runs on its owner's thread, one [`Self::step`] at a time.
pub struct DecodeStage {
    settings: DecodeSettings,
    channel: Arc<DecoderChannel>,
    reader: RingReader,
    feeder: Feeder,
    idler: Idler,
    /// The sequence number of the first frame that has never been read.
    unread: u64,
    /// The reader has stopped the decoder.
    is_stopped: bool,
}

impl DecodeStage {
    /// Call this before the source starts: it can take seconds, and reads `ring` from now on.
    /// Without `decoders`, the stage has a decoder of its own.
    pub fn new(
        settings: DecodeSettings,
        target: Option<GpuTarget>,
        decoders: Option<Decoders>,
        ring: &GopRing,
        channel: Arc<DecoderChannel>,
    ) -> Self {
        if target.is_some() && settings.decode != Decode::Software {
            nvdec::load();
        }
        channel.expect_frames();
        let reader = ring.reader(if settings.can_fall_behind() {
            Overrun::Skip
        } else {
            Overrun::Wait
        });
        let borrower = Borrower::new(settings, decoders, target);
        Self {
            settings,
            unread: reader.position(),
            reader,
            feeder: Feeder::new(settings, channel.clone(), borrower),
            idler: Idler::new(settings, channel.clone()),
            channel,
            is_stopped: false,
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
        if self.is_stopped && !self.settings.is_camera {
            // A file pauses. A camera's frames are read and dropped, so that the ring stays short.
            self.channel.sleep(timeout);
            return Ok(true);
        }
        if self.idler.is_idle() {
            self.with_idler(Idler::serve_requests)?;
        }
        // A slow decoder must not resume later than if it had waited for the next keyframe.
        if self.feeder.delivery.catch_up.is_replaying() || self.feeder.is_lagging() {
            self.feeder.skip_to_newest_keyframe(&mut self.reader);
        }
        match self.read(timeout) {
            Read::Ended if self.idler.is_idle() && !self.settings.is_camera => {
                self.with_idler(|idler, parts| idler.wake(WakeCause::End, parts))?;
            }
            Read::Ended => return Ok(false),
            Read::TimedOut => {}
            Read::Missed(count) => self.feeder.note_overrun(count),
            Read::Frame(frame) => self.handle(&frame)?,
        }
        Ok(true)
    }

    /// Delivers the frames that the decoder still holds, and returns it to its pool.
    pub fn drain(&mut self) -> Result<(), DisconnectReason> {
        if self.channel.is_closed() {
            return Ok(());
        }
        self.feeder.drain()
    }

    pub fn gave_frames(&self) -> bool {
        self.feeder.gave_frames()
    }

    /// Whether the source or the decoder may still create threads.
    pub fn is_starting(&self) -> bool {
        let is_undecoded = self.is_stopped && self.unread > 0;
        !self.gave_frames() && !is_undecoded
    }

    /// Prepares for a file that is read again from its start.
    pub fn restart_file(&mut self) {
        self.idler.restart(&mut self.reader);
        self.feeder.restart_file();
        self.reader.skip_to_end();
    }

    /// Changes to software decoding if NVDEC may be the cause of `failure`, and says whether it did.
    pub fn fall_back_to_software(&mut self, failure: &DisconnectReason) -> bool {
        self.feeder.fall_back_to_software(failure, &mut self.reader)
    }

    fn read(&mut self, timeout: Duration) -> Read {
        if !self.settings.can_fall_behind() {
            self.reader.read(timeout)
        } else if self.is_stopped {
            self.reader.read_lazily(timeout, usize::MAX)
        } else if self.idler.is_idle() {
            let timeout = timeout.min(MAX_IDLE_SLEEP);
            self.reader.read_lazily(timeout, self.idler.size_limit())
        } else {
            self.reader.read(timeout)
        }
    }

    fn handle(&mut self, frame: &EncodedFrame) -> Result<(), DisconnectReason> {
        let position = self.reader.position();
        let is_new = position > self.unread;
        self.unread = self.unread.max(position);
        if self.is_stopped {
            return Ok(());
        }
        if is_new && !self.with_idler(|idler, parts| idler.admits(frame, position - 1, parts))? {
            self.channel.note_withheld();
            return Ok(());
        }
        self.feeder.feed(frame, &mut self.reader)?;
        // A source that waits for its decoder has no frames beyond those that were read before.
        let is_current = |reader: &RingReader| {
            reader.is_at_end() || (!self.settings.can_fall_behind() && position == self.unread)
        };
        // Live frames would replace the late ones that are still queued.
        if self.feeder.has_backlog() && is_current(&self.reader) && self.channel.is_reader_current()
        {
            self.feeder.end_backlog();
        }
        Ok(())
    }

    fn with_idler<T>(&mut self, work: impl FnOnce(&mut Idler, &mut Parts) -> T) -> T {
        let mut parts = Parts {
            reader: &mut self.reader,
            feeder: &mut self.feeder,
        };
        work(&mut self.idler, &mut parts)
    }

    fn apply(&mut self, command: Command) {
        let catches_up = matches!(command, Command::Start(_)) && self.settings.can_fall_behind();
        self.feeder.delivery.omit(0);
        self.feeder.delivery.catch_up = if catches_up {
            CatchUp::Replaying(Instant::now())
        } else {
            CatchUp::Done
        };
        self.idler.restart(&mut self.reader);
        // A short file could otherwise end before its next keyframe, and seem to have no video.
        if catches_up || self.feeder.is_starting() {
            self.reader.rewind_to_keyframe();
        }
        self.feeder.stop();
        self.is_stopped = matches!(command, Command::Stop);
        self.feeder.borrower.restart(match command {
            Command::Stop => None,
            Command::Start(target) => target,
        });
    }
}
