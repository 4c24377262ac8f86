//! One attempt to read a source.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::settings::SourceSettings;
use super::state::ConnectionState;
use super::supervisor::{self, Decoding};
use super::teardown;
use crate::decode::{DecodeReport, DecodedFrame, Decoder, Decoders, Feedback, ReadMode};
use crate::frame::{Frame, GpuTarget};
use crate::source::{ConnectionPhase, DisconnectReason, GopRing, Source};

/// The connection's thread enforces the picture timeout, but cannot while a decoder hangs on it. So
/// the reader does too, this much later.
const HUNG_DECODER_DELAY: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// Frames dropped because the reader was slow, or skipped because the decoder was.
    pub overflowed: u64,
    /// Frames skipped because they depended on a lost packet, or on a decoder that failed.
    pub damaged: u64,
    /// RTP packets that never arrived.
    pub packets: u64,
}

/// A source and its decoder. Dropping it stops both, in the background.
pub struct Connection {
    state: Arc<ConnectionState>,
    /// `None` for a file.
    picture_timeout: Option<Duration>,
}

impl Connection {
    /// Returns at once. Any failure comes out of [`Self::next`].
    ///
    /// With a `target`, frames are in that GPU's memory or in its pinned memory. The connection has
    /// a decoder of its own, and does not idle until [`Self::tell`] allows it.
    pub fn open(settings: &SourceSettings, target: Option<GpuTarget>, mode: ReadMode) -> Self {
        let decoding = Decoding {
            target,
            mode,
            decoders: None,
        };
        Self::start(settings, decoding, ConnectionState::new(GopRing::default()))
    }

    /// A live connection that borrows its decoders, and whose encoded frames pass through `ring`,
    /// where clips can read them. A ring serves only one connection.
    pub fn open_pooled(
        settings: &SourceSettings,
        target: Option<GpuTarget>,
        ring: GopRing,
        decoders: &Decoders,
    ) -> Self {
        let decoding = Decoding {
            target,
            mode: ReadMode::Live,
            decoders: Some(decoders.clone()),
        };
        Self::start(settings, decoding, ConnectionState::new(ring))
    }

    /// A camera that only fills `ring`. It has no picture timeout, and yields only why it ended.
    pub fn open_undecoded(settings: &SourceSettings, ring: GopRing) -> Self {
        let decoding = Decoding {
            target: None,
            mode: ReadMode::Live,
            decoders: None,
        };
        let state = ConnectionState::new(ring);
        state.decoder.stop_decoder();
        Self::start(settings, decoding, state)
    }

    fn start(settings: &SourceSettings, decoding: Decoding, state: ConnectionState) -> Self {
        let state = Arc::new(state);
        if let Err(reason) = supervisor::spawn(settings.clone(), decoding, &state) {
            state.close(reason);
        }
        let is_camera = matches!(settings.source, Source::Camera(_));
        Self {
            state,
            picture_timeout: is_camera.then_some(settings.timeouts.picture),
        }
    }

    /// The next frame or, after the last, why there are no more. Cancel safe. If the decoder hangs,
    /// it returns only after a [`Self::poll`].
    pub async fn next(&self) -> Result<DecodedFrame, DisconnectReason> {
        self.state.decoder.pop().await
    }

    /// Ends the connection if its decoder hangs, and says what that has done since the last call.
    pub fn poll(&self) -> DecodeReport {
        self.close_if_hung();
        self.state.decoder.take_report()
    }

    pub fn tell(&self, feedback: Feedback) {
        self.state.decoder.tell(feedback);
        if !matches!(feedback, Feedback::Analysed(_)) {
            self.state.source.ring().interrupt();
        }
    }

    /// [`Self::next`] for a thread that runs no tasks.
    pub fn next_blocking(&self) -> Result<DecodedFrame, DisconnectReason> {
        loop {
            if let Some(next) = self.state.decoder.pop_timeout(self.time_until_hung()) {
                return next;
            }
            self.close_if_hung();
        }
    }

    fn time_until_hung(&self) -> Duration {
        let Some(timeout) = self.picture_timeout else {
            return Duration::MAX;
        };
        let waiting_since = self.state.decoder.status().waiting_since;
        let waited = waiting_since
            .as_ref()
            .map_or(Duration::ZERO, Instant::elapsed);
        timeout
            .saturating_add(HUNG_DECODER_DELAY)
            .saturating_sub(waited)
    }

    fn close_if_hung(&self) {
        if let Some(waited) = self.picture_timeout
            && self.time_until_hung().is_zero()
        {
            let phase = self.phase();
            self.state
                .close(DisconnectReason::NoPicture { waited, phase });
        }
    }

    /// Drops the queued frames, and has the decoder freed when the next encoded frame arrives. A
    /// camera stays connected, with no picture timeout, and a file pauses. Returns at once.
    pub fn stop_decoder(&self) {
        self.state.decoder.stop_decoder();
        self.state.source.ring().interrupt();
    }

    /// Replaces the decoder, stopped or not, with one for `target`, and keeps the RTSP session. No
    /// frame of the old decoder is returned afterwards. A live camera's frames resume once the new
    /// decoder has caught up from the latest keyframe, and any other source's at the next keyframe.
    /// Their video time runs on. Returns at once.
    pub fn start_decoder(&self, target: Option<GpuTarget>) {
        self.state.decoder.start_decoder(target);
        self.state.source.ring().interrupt();
    }

    /// What was lost since the last call.
    pub fn take_losses(&self) -> Losses {
        Losses {
            overflowed: self.state.decoder.take_overflowed(),
            damaged: self.state.decoder.take_damaged(),
            packets: self.state.source.take_lost_packets(),
        }
    }

    pub fn phase(&self) -> ConnectionPhase {
        self.state.phase()
    }

    /// The encoded frames since the latest keyframe.
    pub fn ring(&self) -> &GopRing {
        self.state.source.ring()
    }

    /// Known from the first frame on.
    pub fn decoder(&self) -> Option<Decoder> {
        self.state.decoder.status().decoder
    }

    /// The length of a file that states one, known from the first frame on.
    pub fn duration(&self) -> Option<Duration> {
        self.state.source.duration()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.state.close(DisconnectReason::Closed);
        // The queued frames would otherwise hold their memory until the teardown ends.
        self.stop_decoder();
    }
}

/// A video file's first frame, in host memory. Blocks.
pub fn first_frame(path: &Path) -> Result<Frame, DisconnectReason> {
    let settings = SourceSettings::new(Source::File(path.to_owned()));
    let first = Connection::open(&settings, None, ReadMode::Offline).next_blocking();
    teardown::wait_for_teardowns();
    Ok(first?.frame)
}
