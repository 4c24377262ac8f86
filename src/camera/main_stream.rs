//! Keeps a camera's *main stream*, which `evidence_url` names, connected. Its frames are not decoded:
//! they only fill a GOP ring, from which evidence is taken. It connects and fails on its own, and
//! never takes the analysed stream down.

use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tracing::{Instrument, info, warn};

use super::diagnosis::Diagnosis;
use super::down_reason::DownReason;
use super::live::POLL_INTERVAL;
use super::reconnect::{Backoff, Retry};
use super::status::{MainStreamStatus, SharedStatus};
use super::to_message;
use crate::decode::stated_picture_size;
use crate::evidence::{self, ClipRecorder, FileFollower, FilePosition, Moment};
use crate::geometry::Size;
use crate::ingest::{
    Clock, Connection, DecodedFrame, DisconnectReason, GopRing, Source, SourceSettings, StreamId,
};
use crate::message::Outage;
use crate::metrics::CameraState;

/// A camera's main stream, if it has one. Dropping it disconnects.
pub struct MainStream {
    recorder: ClipRecorder,
    status: SharedStatus,
    running: Option<Running>,
    /// Where the analysed stream is, for a main stream that is a file.
    position: watch::Sender<Option<FilePosition>>,
    /// The number of the analysed file's present pass, and the video time at which that began.
    pass: (u64, Duration),
}

struct Running {
    settings: SourceSettings,
    id: StreamId,
    task: JoinHandle<()>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
        self.id.release();
    }
}

impl MainStream {
    pub fn new(recorder: ClipRecorder, status: SharedStatus) -> Self {
        Self {
            recorder,
            status,
            running: None,
            position: watch::Sender::default(),
            pass: (0, Duration::ZERO),
        }
    }

    /// Connects, reconnects or disconnects, if `settings` have changed.
    pub fn configure(&mut self, settings: Option<&SourceSettings>) {
        if self.running.as_ref().map(|running| &running.settings) == settings {
            return;
        }
        self.running = None;
        let id = StreamId::unique();
        self.status
            .lock()
            .set_main_stream(settings.map(|settings| MainStreamStatus::new(id, settings)));
        self.recorder.set_main_ring(None);
        let Some(settings) = settings else { return };
        let task = Task {
            id,
            settings: SourceSettings {
                stream: Some(id),
                ..settings.clone()
            },
            recorder: self.recorder.clone(),
            status: self.status.clone(),
            backoff: Backoff::default(),
        };
        let stream = self.status.get().name;
        // The span has the error level, so that no log filter removes the stream's name.
        let span = tracing::error_span!(parent: None, "evidence_url", stream);
        self.running = Some(Running {
            settings: settings.clone(),
            id,
            task: tokio::spawn(task.run(self.position.subscribe()).instrument(span)),
        });
    }

    /// The analysed stream will connect again, and its video time will start from zero.
    pub fn note_disconnect(&mut self) {
        self.pass = (self.pass.0 + 1, Duration::ZERO);
    }

    /// Call it for each analysed frame. `size` is that of its picture.
    pub fn moment_of(&mut self, decoded: &DecodedFrame, size: Size) -> Moment {
        if decoded.restarted {
            self.pass = (self.pass.0 + 1, decoded.time);
        }
        let mut captured = (decoded.clock == Clock::Camera).then_some(decoded.wall_time);
        if let Some(running) = &self.running
            && matches!(running.settings.source, Source::File(_))
        {
            let position = FilePosition {
                pass: self.pass.0,
                offset: decoded.time.saturating_sub(self.pass.1),
                arrived: decoded.received_at,
            };
            captured = Some(position.captured());
            self.position.send_replace(Some(position));
        }
        Moment {
            arrived: decoded.received_at,
            captured,
            size,
        }
    }
}

struct Task {
    id: StreamId,
    settings: SourceSettings,
    recorder: ClipRecorder,
    status: SharedStatus,
    backoff: Backoff,
}

impl Task {
    async fn run(mut self, mut position: watch::Receiver<Option<FilePosition>>) {
        let settings = self.settings.clone();
        loop {
            let ring = GopRing::default();
            self.set_ring(Some(ring.clone()));
            let mut receiving = std::pin::pin!(receive(&settings, ring.clone(), &mut position));
            let reason = loop {
                match tokio::time::timeout(POLL_INTERVAL, &mut receiving).await {
                    Ok(reason) => break DownReason::Source(reason),
                    Err(_) => self.report_frames(&ring),
                }
            };
            self.set_ring(None);
            let was_up = self.report_outage(&reason);
            match self.backoff.end_attempt(&reason, was_up) {
                Retry::After(delay) => {
                    self.set_next_attempt(Timestamp::now().checked_add(delay).ok());
                    tokio::time::sleep(delay).await;
                    self.set_next_attempt(None);
                }
                Retry::OnReload | Retry::Never => return,
            }
        }
    }

    /// The status stays locked, so that a task that a reload has replaced cannot put its ring back.
    fn set_ring(&self, ring: Option<GopRing>) {
        let mut record = self.status.lock();
        if record.main_stream_mut(self.id).is_some() {
            self.recorder.set_main_ring(ring);
        }
    }

    fn set_next_attempt(&self, time: Option<Timestamp>) {
        if let Some(status) = self.status.lock().main_stream_mut(self.id) {
            status.next_attempt = time;
        }
    }

    fn report_frames(&mut self, ring: &GopRing) {
        let Some(frame) = evidence::newest_frame(ring) else {
            return;
        };
        self.backoff.record_frame(Instant::now());
        let mut record = self.status.lock();
        let settings = &record.picture_settings;
        let size = stated_picture_size(&frame.format, settings.rotation);
        let is_usable = record.picture.is_none_or(|analysed| {
            evidence::is_usable(&frame, settings, Size::new(analysed.width, analysed.height))
        });
        let Some(status) = record.main_stream_mut(self.id) else {
            return;
        };
        let comes_up = status.state != CameraState::Up;
        let becomes_unusable = !is_usable && (comes_up || status.in_use);
        if comes_up {
            status.state = CameraState::Up;
            status.since = Timestamp::now();
            status.outage = None;
            status.diagnosis = None;
        }
        status.picture = size.map(to_message::picture);
        status.in_use = is_usable;
        record.stats.main_stream.get_or_insert_default().is_in_use = is_usable;
        drop(record);
        if comes_up {
            info!("up");
        }
        if becomes_unusable {
            warn!(
                "its proportions differ from those of `url`, so the privacy masks would not fit it; \
                 evidence comes from `url`"
            );
        }
    }

    /// Returns whether the main stream was up.
    fn report_outage(&self, reason: &DownReason) -> bool {
        let mut record = self.status.lock();
        let Some(status) = record.main_stream_mut(self.id) else {
            return false;
        };
        let previous = std::mem::replace(&mut status.state, CameraState::Down);
        if previous != CameraState::Down {
            status.since = Timestamp::now();
        }
        status.in_use = false;
        status.diagnosis = Some(Diagnosis::of(reason));
        status.outage = Some(Outage {
            cause: reason.cause(),
            detail: reason.to_string(),
        });
        let stats = record.stats.main_stream.get_or_insert_default();
        stats.is_in_use = false;
        *stats.failures.entry(reason.cause()).or_default() += 1;
        previous == CameraState::Up
    }
}

/// Fills `ring` until the source fails.
async fn receive(
    settings: &SourceSettings,
    ring: GopRing,
    position: &mut watch::Receiver<Option<FilePosition>>,
) -> DisconnectReason {
    if let Source::File(path) = &settings.source {
        return follow_file(path, ring, position).await;
    }
    let connection = Connection::open_undecoded(settings, ring);
    loop {
        if let Err(reason) = connection.next().await {
            return reason;
        }
    }
}

async fn follow_file(
    path: &Path,
    ring: GopRing,
    position: &mut watch::Receiver<Option<FilePosition>>,
) -> DisconnectReason {
    let mut follower = FileFollower::new(path.to_owned(), ring);
    while position.changed().await.is_ok() {
        let Some(position) = *position.borrow_and_update() else {
            continue;
        };
        let advance = move || follower.advance(position).map(|()| follower);
        follower = match tokio::task::spawn_blocking(advance).await {
            Ok(Ok(follower)) => follower,
            Ok(Err(reason)) => return reason,
            Err(error) => return DisconnectReason::Host(error.to_string()),
        };
    }
    DisconnectReason::Closed
}
