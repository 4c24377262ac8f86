//! A connection's thread. It starts the source, runs the decode stage, enforces the timeouts and
//! tears everything down. All of that can block for longer than a task may.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::admission;
use super::limits::PipelineCost;
use super::settings::{SourceSettings, Timeouts};
use super::state::ConnectionState;
use super::teardown::Registration;
use crate::decode::{DecodeStage, Decoders, ReadMode};
use crate::frame::GpuTarget;
use crate::media;
use crate::source::{CameraSession, CameraUrl, DisconnectReason, FileSource, Source};

/// Decoders run on this thread, and expect the stack that a C library's thread has.
const STACK_BYTES: usize = 8 << 20;

/// How a connection's frames are decoded.
pub(super) struct Decoding {
    pub target: Option<GpuTarget>,
    pub mode: ReadMode,
    /// Without them, the connection has a decoder of its own.
    pub decoders: Option<Decoders>,
}

pub(super) fn spawn(
    settings: SourceSettings,
    decoding: Decoding,
    state: &Arc<ConnectionState>,
) -> Result<(), DisconnectReason> {
    if let Some(error) = &settings.config_error {
        return Err(DisconnectReason::Misconfigured(error.clone()));
    }
    let admit = |stream| admission::admit(stream, PipelineCost::of(&settings), state);
    let permit = settings.stream.map(admit).transpose()?;
    let registration = Registration::new(state.clone());
    let (state, span) = (state.clone(), tracing::Span::current());
    let work = move || {
        let run = || span.in_scope(|| Supervisor::run(&settings, decoding, &state));
        match catch_unwind(AssertUnwindSafe(run)) {
            Ok(reason) => state.close(reason),
            Err(_) => state.close(DisconnectReason::Host(
                "the pipeline's thread panicked".into(),
            )),
        }
        drop(permit);
        drop(registration);
    };
    let thread = std::thread::Builder::new()
        .name("ingest".into())
        .stack_size(STACK_BYTES);
    match thread.spawn(work) {
        Ok(_) => Ok(()),
        Err(error) => Err(DisconnectReason::no_thread(error)),
    }
}

struct Supervisor<'a> {
    state: &'a ConnectionState,
    stage: DecodeStage,
}

impl<'a> Supervisor<'a> {
    fn run(
        settings: &SourceSettings,
        decoding: Decoding,
        state: &'a ConnectionState,
    ) -> DisconnectReason {
        if let Err(error) = media::init() {
            return error.into();
        }
        let (ring, channel) = (state.source.ring(), state.decoder.clone());
        let Decoding {
            target,
            mode,
            decoders,
        } = decoding;
        let stage = DecodeStage::new(settings.decoding(mode), target, decoders, ring, channel);
        let mut supervisor = Self { state, stage };
        match &settings.source {
            Source::Camera(url) => supervisor.read_camera(url, settings),
            Source::File(path) => supervisor.read_file(path, mode),
        }
    }

    fn read_camera(mut self, url: &CameraUrl, settings: &SourceSettings) -> DisconnectReason {
        let session = match CameraSession::start(&settings.camera(url), self.state.source.clone()) {
            Ok(session) => session,
            Err(reason) => return reason,
        };
        let reason = match self.decode_camera(settings.timeouts) {
            Ok(()) => {
                // The source's reason matters, and a decoder's error about the truncation does not.
                let _ = self.stage.drain();
                self.state
                    .source
                    .end_reason()
                    .unwrap_or(DisconnectReason::Closed)
            }
            Err(reason) => reason,
        };
        let reason = self.close(reason);
        // A teardown can take seconds, and the next connection may need this decoder's share of
        // the GPU: its memory, and one of a limited number of NVDEC sessions.
        drop(self.stage);
        drop(session);
        reason
    }

    /// Returns `Ok` when the source has ended.
    fn decode_camera(&mut self, timeouts: Timeouts) -> Result<(), DisconnectReason> {
        let started = Instant::now();
        loop {
            let timeout = match self.time_left(timeouts, started) {
                Ok(timeout) => timeout,
                Err(reason) if self.stage.fall_back_to_software(&reason) => continue,
                Err(reason) => return Err(self.state.source.end_reason().unwrap_or(reason)),
            };
            if !self.step(timeout)? {
                return Ok(());
            }
        }
    }

    /// The time until the nearer of the packet timeout and the picture timeout. RTSP clients
    /// report neither a silent camera nor a vanished one in useful time.
    fn time_left(
        &self,
        timeouts: Timeouts,
        started: Instant,
    ) -> Result<Duration, DisconnectReason> {
        let last_packet = self.state.source.last_packet().unwrap_or(started);
        let for_packets = timeouts
            .packets
            .checked_sub(last_packet.elapsed())
            .ok_or(DisconnectReason::Silent(timeouts.packets))?;
        let waiting_since = self.state.decoder.status().waiting_since;
        let waited = waiting_since.map_or(Duration::ZERO, |since| since.max(started).elapsed());
        let for_picture =
            timeouts
                .picture
                .checked_sub(waited)
                .ok_or_else(|| DisconnectReason::NoPicture {
                    waited: timeouts.picture,
                    phase: self.state.phase(),
                })?;
        Ok(for_packets.min(for_picture))
    }

    /// Reads a file once, or for ever if `mode` is live. Each pass has new pipelines.
    fn read_file(&mut self, path: &Path, mode: ReadMode) -> DisconnectReason {
        loop {
            let source = match FileSource::start(path, self.state.source.clone()) {
                Ok(source) => source,
                Err(reason) => return reason,
            };
            let decoded = self.decode_file();
            // Even after an error, the decoder may hold good frames.
            let drained = self.stage.drain();
            let reason = source.end_reason(decoded.and(drained).err(), self.stage.gave_frames());
            let loops = reason == DisconnectReason::Finished && mode == ReadMode::Live;
            if !loops && !self.stage.fall_back_to_software(&reason) {
                return self.close(reason);
            }
            self.state.set_starting(true);
            drop(source);
            self.stage.restart_file();
            self.state.source.reopen();
            // Checked last, since reopening would undo the effect of an earlier close.
            if self.state.closed_at().is_some() {
                return DisconnectReason::Closed;
            }
        }
    }

    fn decode_file(&mut self) -> Result<(), DisconnectReason> {
        while self.step(Duration::MAX)? {}
        Ok(())
    }

    fn step(&mut self, timeout: Duration) -> Result<bool, DisconnectReason> {
        let result = self.stage.step(timeout);
        self.state.set_starting(self.stage.is_starting());
        result
    }

    /// Tells the reader before the source is stopped, which can take seconds or hang.
    fn close(&self, reason: DisconnectReason) -> DisconnectReason {
        self.state.set_starting(false);
        self.state.close(reason.clone());
        reason
    }
}
