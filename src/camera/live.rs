//! The one owner of a live camera's state: its settings, tracks, pending evidence and statistics.
//!
//! An analysed frame brings the camera up, and [`LiveCamera::reset`] alone takes it down.
//! Statistics are updated before the messages that they count are published, so a client that has
//! seen a message finds it counted.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::clock::TaskClock;
use super::diagnosis::Diagnosis;
use super::down_reason::{DownReason, StopReason};
use super::evidence_trigger::{AnalysedFrame, EvidenceTrigger};
use super::frame_source::FrameSource;
use super::main_stream::MainStream;
use super::snapshots::RequestBatch;
use super::stats::{self, DropLog, FrameRate};
use super::{
    CameraProcessor, CameraSpec, CameraView, Services, SharedStatus, SnapshotService, Timing,
    Viewers, to_message, unless_failed,
};
use crate::alerts::AlertTrigger;
use crate::analysis::SnapshotRequest;
use crate::engine::{Analyser, Engine};
use crate::health::Condition;
use crate::ingest::{
    Activity, ConnectionPhase, DecodedFrame, DisconnectReason, Feedback, GopRing, Role,
};
use crate::message::{Body, Clock, Message, Outage};
use crate::metrics::{CameraState, StreamMetrics};
use crate::ops;
use crate::publish::Bus;
use crate::search::Search;

/// How often the task checks for a stall and updates the statistics that change slowly.
pub const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// An idle camera's connection reports its frames up to this much later.
const IDLE_REPORT_DELAY: Duration = Duration::from_secs(3);
const LAST_VIEWS_TIMEOUT: Duration = Duration::from_secs(3);

pub struct LiveCamera {
    spec: CameraSpec,
    processor: CameraProcessor,
    snapshots: SnapshotService,
    viewers: Viewers,
    evidence_trigger: EvidenceTrigger,
    main_stream: MainStream,
    alert_trigger: AlertTrigger,
    status: SharedStatus,
    /// Whether a `stream_up` or a `stream_down` has been published yet.
    has_published_state: bool,
    /// When the analysis of the latest frame ended, or a frame was last held back on purpose.
    last_frame: Instant,
    frame_rate: FrameRate,
    drop_log: DropLog,
    clock: Arc<dyn TaskClock>,
    bus: Bus,
    search: Search,
    metrics: StreamMetrics,
}

impl LiveCamera {
    /// The camera's tracks get ids above `last_track`.
    pub fn new(
        name: &str,
        spec: CameraSpec,
        last_track: u64,
        services: &Services,
        clock: Arc<dyn TaskClock>,
    ) -> Self {
        let mut processor = CameraProcessor::new(name, &spec.config, Timing::Live, last_track);
        processor.set_owner(spec.owner.clone());
        let view_models = spec.view_models.clone();
        processor.set_view_models(&spec.config, view_models, Some(&services.search));
        let snapshots = SnapshotService::default();
        let evidence_store = services.evidence_store.for_stream(name);
        let status = SharedStatus::new(name, &spec.config, clock.wall_time());
        let scraped = status.clone();
        let read_stats = move || scraped.lock().stats.clone();
        let evidence_trigger = EvidenceTrigger::new(&spec.config, &evidence_store);
        let mut main_stream = MainStream::new(evidence_trigger.recorder.clone(), status.clone());
        main_stream.configure(spec.config.evidence_source.as_ref());
        Self {
            evidence_trigger,
            main_stream,
            alert_trigger: AlertTrigger::new(services.alerts.clone()),
            spec,
            processor,
            snapshots,
            viewers: Viewers::default(),
            status,
            has_published_state: false,
            last_frame: clock.now(),
            frame_rate: FrameRate::new(clock.now(), 0),
            drop_log: DropLog::new(),
            clock,
            bus: services.bus.clone(),
            search: services.search.clone(),
            metrics: services.metrics.export_stream(name, read_stats),
        }
    }

    pub fn view(&self, name: &str) -> CameraView {
        CameraView {
            name: name.to_owned(),
            status: self.status.clone(),
            snapshots: self.snapshots.clone(),
            viewers: self.viewers(),
        }
    }

    pub fn viewers(&self) -> Viewers {
        self.viewers.clone()
    }

    pub fn activity(&self) -> Activity {
        self.processor.activity()
    }

    pub fn configure_decoding(&self, source: &impl FrameSource) {
        source.tell(Feedback::Settings {
            idle: self.spec.config.idle,
            priority: self.spec.config.analysis.priority,
        });
    }

    /// Wakes the camera, or else has a keyframe decoded if it is idle and a snapshot is wanted.
    pub fn serve_viewers(&self, source: &impl FrameSource, wake: bool) {
        if wake {
            source.tell(Feedback::Watched);
        } else if self.snapshots.has_requests() && self.viewers.idle_keyframe().is_some() {
            source.tell(Feedback::WantsPicture);
        }
    }

    /// The task calls this every [`POLL_INTERVAL`].
    pub fn poll(&mut self, source: &impl FrameSource) {
        self.update_stats(source);
        self.check_for_stall(source);
        self.serve_viewers(source, false);
        // A clip may end while no frame is analysed.
        self.evidence_trigger.recorder.poll();
    }

    /// Waits briefly for the last views of the camera's tracks to reach search, once it has stopped.
    pub async fn finish_views(&mut self, reason: StopReason) {
        let mut tasks = self.processor.take_last_views();
        // A handover must not wait, and the process lives on after it.
        if reason == StopReason::Stopped {
            let all = async { while tasks.join_next().await.is_some() {} };
            let _ = tokio::time::timeout(LAST_VIEWS_TIMEOUT, all).await;
        }
        tasks.detach_all();
    }

    pub fn spec(&self) -> &CameraSpec {
        &self.spec
    }

    pub fn is_up(&self) -> bool {
        self.status.is_up()
    }

    pub fn last_track(&self) -> u64 {
        self.processor.last_track()
    }

    /// The GOP ring for a new connection, from which clips are then cut.
    pub fn new_ring(&self) -> GopRing {
        let ring = self.evidence_trigger.recorder.new_ring();
        ring.count_frames_in(self.status.lock().stats.decoding.received.clone());
        ring
    }

    pub fn set_gpu(&self, gpu: Option<u32>) {
        self.status.lock().stats.gpu = gpu;
    }

    /// Shows when the next attempt starts. `None` means that none is waiting for its time.
    pub fn set_next_attempt(&self, delay: Option<Duration>) {
        let time = delay.and_then(|delay| self.clock.wall_time().checked_add(delay).ok());
        self.status.lock().next_attempt = time;
    }

    /// Applies new rules, classifiers, evidence settings and ownership. Tracks continue.
    pub fn set_spec(&mut self, spec: CameraSpec) {
        self.processor.set_owner(spec.owner.clone());
        self.processor.set_rules(&spec.config);
        let view_models = spec.view_models.clone();
        self.processor
            .set_view_models(&spec.config, view_models, Some(&self.search));
        self.evidence_trigger.configure(&spec.config);
        self.main_stream
            .configure(spec.config.evidence_source.as_ref());
        let mut record = self.status.lock();
        record.configure(&spec.config);
        stats::count_messages(&mut record.stats, &self.processor);
        drop(record);
        self.spec = spec;
        self.publish_messages();
    }

    /// Analyses a frame and publishes its messages.
    pub async fn analyse(
        &mut self,
        engine: &Engine,
        analyser: &mut Analyser,
        decoded: DecodedFrame,
    ) -> ops::Result<()> {
        let role = decoded.role;
        if role == Role::Repeat {
            self.repeat_snapshots(analyser, decoded);
            return Ok(());
        }
        let size = self.spec.config.analysis.picture.size_of(&decoded.frame);
        let moment = self.main_stream.moment_of(&decoded, size);
        let decoded_at = decoded.decoded_at;
        // Whether the frame has an event is known only after its analysis.
        let frame = decoded.frame.clone();
        let requests = self.snapshots.take();
        let wanted = requests.as_ref().map(RequestBatch::requests);
        analyser.request_snapshots(wanted.unwrap_or_default());
        if let Err(error) = unless_failed(engine, self.processor.step(analyser, decoded)).await {
            self.status.lock().stats.dropped.failed += 1;
            return Err(error);
        }
        let is_idle = role == Role::IdleKeyframe;
        let message = self.processor.pending_frame();
        self.viewers.set_idle_keyframe(message.filter(|_| is_idle));
        if let Some(requests) = requests
            && let Some(frame) = self.processor.pending_frame()
        {
            requests.complete(analyser.take_snapshots(), frame.clone());
        }
        let frame = AnalysedFrame {
            frame,
            moment,
            analyser,
        };
        self.publish_frame(frame);
        self.last_frame = self.clock.now();
        self.metrics
            .observe_latency(self.last_frame.saturating_duration_since(decoded_at));
        if !is_idle {
            self.metrics
                .observe_delay(self.last_frame.saturating_duration_since(moment.arrived));
        }
        Ok(())
    }

    /// Makes the wanted snapshots of an idle keyframe that has been analysed before.
    fn repeat_snapshots(&self, analyser: &Analyser, decoded: DecodedFrame) {
        if let Some(message) = self.viewers.idle_keyframe()
            && let Some(requests) = self.snapshots.take()
        {
            // Only an analysis gives the layers.
            let picture_only = |request| SnapshotRequest {
                flow: false,
                mask: false,
                corners: false,
                ..request
            };
            let wanted = requests.requests().into_iter().map(picture_only).collect();
            requests.complete(analyser.snapshots_of(decoded.frame, wanted), message);
        }
    }

    fn publish_frame(&mut self, frame: AnalysedFrame) {
        let size = frame.moment.size;
        let now = self.clock.wall_time();
        let picture = to_message::picture(size);
        let mut record = self.status.lock();
        let comes_up = !record.stats.is_up();
        if comes_up {
            record.stats.state = CameraState::Up;
            record.stats.last_up = Some(now);
            record.stats.health = Condition::ALL.map(|c| (c.name(), false)).into();
            record.since = now;
            record.outage = None;
            record.diagnosis = None;
        }
        record.picture = Some(picture);
        stats::count_frame(&mut record.stats, &self.processor, now);
        drop(record);

        let mut messages = Vec::new();
        if comes_up {
            info!(%size, "up");
            self.has_published_state = true;
            self.frame_rate = FrameRate::new(self.clock.now(), self.processor.frames());
            let event = self.processor.event(picture);
            messages.push(Body::StreamUp(event).into());
        }
        messages.extend(self.processor.take_messages());
        self.publish(messages, Some(frame));
    }

    /// Takes the camera down: ends its tracks, stays, health conditions, snapshot requests and
    /// clips, and marks its counts as unknown. Each outage gets one `stream_down`, however many
    /// attempts fail during it.
    pub fn reset(&mut self, reason: &DownReason) {
        self.processor.reset(reason.end_reason());
        let now = self.clock.wall_time();
        let outage = Outage {
            cause: reason.cause(),
            detail: reason.to_string(),
        };
        let mut record = self.status.lock();
        let goes_down = record.stats.is_up() || (!self.has_published_state && reason.is_failure());
        if goes_down {
            record.since = now;
        }
        if reason.is_failure() {
            *record.stats.failures.entry(outage.cause).or_default() += 1;
        }
        if reason.is_restart() {
            record.stats.state = CameraState::Connecting;
            record.outage = None;
            record.diagnosis = None;
        } else {
            record.stats.state = CameraState::Down;
            record.outage = Some(outage.clone());
            record.diagnosis = Some(Diagnosis::of(reason));
        }
        stats::count_messages(&mut record.stats, &self.processor);
        record.stats.objects = None;
        record.stats.decoding.is_idle = false;
        record.stats.health.clear();
        record.fps = 0.0;
        drop(record);

        self.publish_messages();
        if goes_down {
            self.has_published_state = true;
            let mut event = self.processor.event(outage);
            event.origin.time = now;
            event.origin.clock = Clock::Arrival;
            self.publish(vec![Body::StreamDown(event).into()], None);
        }
        self.snapshots.cancel_all();
        self.viewers.set_idle_keyframe(None);
        self.evidence_trigger.recorder.finish_clips();
        // When only sightd's side restarts, the new decoder needs the ring's current GOP.
        if !reason.keeps_connection() {
            self.evidence_trigger.recorder.clear_history();
            self.main_stream.note_disconnect();
        }
    }

    /// Takes the camera down if its packets have stopped yielding frames. It stays connected, since
    /// the next keyframe may bring it back.
    fn check_for_stall(&mut self, source: &impl FrameSource) {
        // Longer than the packet timeout, so that a silent camera is reported as `silent` instead.
        let mut waited = self.spec.config.source.timeouts.packets + POLL_INTERVAL;
        if self.status.lock().stats.decoding.is_idle {
            waited += IDLE_REPORT_DELAY;
        }
        if self.clock.now() - self.last_frame > waited && self.is_up() {
            let phase = source.phase();
            let reason = DownReason::Source(DisconnectReason::NoPicture { waited, phase });
            warn!(cause = reason.cause(), "down: {reason}");
            self.reset(&reason);
        }
    }

    /// Records what `source` has lost, whenever it yields a frame or ends. Returns how many frames
    /// the camera has sent before this one, analysed or dropped.
    pub fn record_input(&self, source: &impl FrameSource) -> u64 {
        // A decoder that fails can be replaced by one of another kind while the camera is up.
        let (losses, decoder) = (source.take_losses(), source.decoder());
        let stats = &mut self.status.lock().stats;
        stats::count_losses(stats, losses);
        stats.decoder = decoder.map(|decoder| decoder.name());
        stats.frames + stats.dropped.total()
    }

    /// Updates the losses, the frame rate and the connection's phase. The task also calls this when
    /// an attempt ends.
    pub fn update_stats(&mut self, source: &impl FrameSource) {
        let now = self.clock.now();
        let (losses, phase) = (source.take_losses(), source.phase());
        let report = source.poll();
        if report.has_withheld {
            self.last_frame = now;
        }
        let mut record = self.status.lock();
        stats::count_decoding(&mut record.stats, report);
        stats::count_losses(&mut record.stats, losses);
        if record.stats.is_up() {
            record.fps = self.frame_rate.update(now, record.stats.frames);
        } else if phase == ConnectionPhase::WaitingForParameterSets {
            record.stats.state = CameraState::WaitingForParameterSets;
        } else if phase == ConnectionPhase::WaitingForKeyframe {
            record.stats.state = CameraState::WaitingForKeyframe;
        }
        let dropped = record.stats.dropped;
        drop(record);
        self.drop_log.log_if_due(now, dropped);
    }

    fn publish_messages(&mut self) {
        let messages = self.processor.take_messages().collect();
        self.publish(messages, None);
    }

    /// Raises the alerts of `messages`, starts their evidence if they have a `frame`, and publishes all.
    fn publish(&mut self, messages: Vec<Message>, frame: Option<AnalysedFrame>) {
        let now = self.clock.now();
        let received_at = frame.as_ref().map_or(now, |frame| frame.moment.arrived);
        let wall_time = self.clock.wall_time();
        let time = wall_time.checked_sub(now.saturating_duration_since(received_at));
        let messages = self
            .alert_trigger
            .add_alerts(messages, time.unwrap_or(wall_time));
        if let Some(frame) = frame {
            let rules = &self.spec.config.rules;
            self.evidence_trigger.observe(&messages, rules, frame);
        }
        for message in &messages {
            if let Body::CameraHealth(event) = &message.body {
                warn!(
                    condition = event.detail.condition.name(),
                    active = event.detail.active,
                    "camera health"
                );
            }
        }
        self.bus.publish(&messages);
    }
}
