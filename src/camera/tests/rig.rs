//! One camera on the real CPU engine, with a clock and connections that the test controls.
//!
//! Tests run on a single-threaded runtime, so the camera's task runs only while a test awaits.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::{mpsc, watch};
use tokio::task::{coop::unconstrained, yield_now};

use crate::alerts::Alerts;
use crate::analysis::settings::{DetectorMethod, DetectorSettings, MotionSettings};
use crate::camera::clock::TaskClock;
use crate::camera::frame_source::{Connect, FrameSource};
use crate::camera::{CameraHandle, CameraSpec, Services, SharedStatus, StopReason};
use crate::engine::{BackendChoice, Engine, EngineSettings};
use crate::evidence::EvidenceStore;
use crate::frame::{Frame, GpuTarget};
use crate::geometry::Size;
use crate::ingest::{
    self, ConnectionPhase, DecodeReport, DecodedFrame, Decoder, DecoderLimits, Decoders,
    DisconnectReason, Feedback, Losses, Role, Source, SourceSettings,
};
use crate::metrics::Metrics;
use crate::publish::{Bus, Filter, MessageReceiver, Subscription};
use crate::rules::{Anchor, Labels, ZoneSettings};
use crate::spec::{StreamChange, StreamConfig};
use crate::store::{EventStore, Retention};
use crate::sync::lock;

pub const SIZE: Size = Size::new(96, 64);
const FRAME_INTERVAL: Duration = Duration::from_millis(200);

/// Real time, which only a failing test spends.
const TIMEOUT: Duration = Duration::from_secs(120);

pub struct ManualClock {
    start: Instant,
    now: watch::Sender<Instant>,
    latest_deadline: Mutex<Instant>,
}

impl TaskClock for ManualClock {
    fn now(&self) -> Instant {
        *self.now.borrow()
    }

    fn wall_time(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + (self.now() - self.start)
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        *lock(&self.latest_deadline) = deadline;
        let mut now = self.now.subscribe();
        Box::pin(async move {
            now.wait_for(|&now| now >= deadline).await.unwrap();
        })
    }
}

type SourceOutput = Result<DecodedFrame, DisconnectReason>;

#[derive(Default)]
pub struct SourceState {
    pub phase: ConnectionPhase,
    pub losses: Losses,
    pub is_decoder_stopped: bool,
    /// What every poll returns.
    pub report: DecodeReport,
    pub feedback: Vec<Feedback>,
}

/// The camera's end of a connection.
struct FakeSource {
    output: tokio::sync::Mutex<mpsc::UnboundedReceiver<SourceOutput>>,
    state: Arc<Mutex<SourceState>>,
}

impl FrameSource for FakeSource {
    async fn next(&self) -> SourceOutput {
        let output = self.output.lock().await.recv().await;
        output.unwrap_or(Err(DisconnectReason::Closed))
    }

    fn poll(&self) -> DecodeReport {
        lock(&self.state).report.clone()
    }

    fn tell(&self, feedback: Feedback) {
        lock(&self.state).feedback.push(feedback);
    }

    fn stop_decoder(&self) {
        lock(&self.state).is_decoder_stopped = true;
    }

    fn start_decoder(&self, _: Option<GpuTarget>) {
        lock(&self.state).is_decoder_stopped = false;
    }

    fn take_losses(&self) -> Losses {
        std::mem::take(&mut lock(&self.state).losses)
    }

    fn phase(&self) -> ConnectionPhase {
        lock(&self.state).phase
    }

    fn decoder(&self) -> Option<Decoder> {
        Some(Decoder::Software)
    }
}

/// The test's end of a connection.
pub struct Session {
    pub settings: SourceSettings,
    pub state: Arc<Mutex<SourceState>>,
    output: mpsc::UnboundedSender<SourceOutput>,
}

impl Session {
    pub fn is_connected(&self) -> bool {
        !self.output.is_closed()
    }

    pub fn is_decoding(&self) -> bool {
        !lock(&self.state).is_decoder_stopped
    }

    /// Ends the connection, and lets the camera react.
    pub async fn end(self, reason: DisconnectReason) {
        assert!(self.output.send(Err(reason)).is_ok());
        yield_now().await;
    }
}

pub struct Rig {
    /// The settings that [`Self::reload`] applies.
    pub spec: CameraSpec,
    pub services: Services,
    camera: Option<CameraHandle>,
    status: SharedStatus,
    clock: Arc<ManualClock>,
    sessions: mpsc::UnboundedReceiver<Session>,
    receiver: MessageReceiver,
    messages: Vec<Value>,
    /// Draws the frame with a given number.
    video: fn(u32) -> Frame,
    frames_sent: u32,
    _subscription: Subscription,
    _state_folder: TempDir,
}

impl Rig {
    /// Starts a camera with the motion detector, whose video is a moving square.
    pub async fn start() -> Self {
        Self::start_with(&motion(MotionSettings::default(), None), moving_square).await
    }

    /// Starts a camera with one detector, `own`, and a zone `all` that covers the image.
    pub async fn start_with(detector: &DetectorSettings, video: fn(u32) -> Frame) -> Self {
        let state_folder = tempfile::tempdir().unwrap();
        let services = services(&state_folder);
        let counters = services.metrics.sink("test").counters();
        let (subscription, receiver) = services.bus.subscribe(Filter::default(), 1 << 24, counters);

        let mut config = StreamConfig::new(Source::File(PathBuf::from("first")));
        config.rules.zones.insert("all".into(), whole_image());
        let detector = services.engine.load_detector("own", detector).await;
        let spec = CameraSpec {
            config,
            detectors: vec![detector.unwrap()],
            view_models: Default::default(),
            owner: None,
        };

        let start = Instant::now();
        let clock = Arc::new(ManualClock {
            start,
            now: watch::Sender::new(start),
            latest_deadline: Mutex::new(start),
        });
        let (connect, sessions) = fake_connections();
        let camera =
            CameraHandle::spawn_with("gate", spec.clone(), 0, &services, clock.clone(), connect);
        Self {
            spec,
            services,
            status: camera.view().status,
            camera: Some(camera),
            clock,
            sessions,
            receiver,
            messages: Vec::new(),
            video,
            frames_sent: 0,
            _subscription: subscription,
            _state_folder: state_folder,
        }
    }

    /// Starts a camera, and sends it frames until it tracks an object in the zone.
    pub async fn tracking() -> (Self, Session) {
        let mut rig = Self::start().await;
        let session = rig.next_session().await;
        rig.play_until(&session, "zone_entered", 1).await;
        (rig, session)
    }

    /// Sends frames until there have been `count` messages of type `kind`.
    pub async fn play_until(&mut self, session: &Session, kind: &str, count: usize) {
        let started = Instant::now();
        while self.values(kind, "id").len() < count {
            assert!(started.elapsed() < TIMEOUT, "no {kind}");
            self.send_frames(session, 1).await;
        }
    }

    /// Puts a detector with `settings`, over the same model, in [`Self::spec`].
    pub fn set_detector(&mut self, settings: &DetectorSettings) {
        let model = self.spec.detectors[0].model().cloned();
        let detector = self.services.engine.detector("own", settings, model);
        self.spec.detectors = vec![detector.unwrap()];
    }

    /// How many frames the detector has been given.
    pub fn detector_runs(&self) -> u64 {
        let text = self.services.metrics.render().unwrap();
        let series = r#"sightd_detector_runs_total{detector="own"} "#;
        let runs = text.lines().find_map(|line| line.strip_prefix(series));
        runs.unwrap().parse().unwrap()
    }

    /// Waits for the camera to connect.
    pub async fn next_session(&mut self) -> Session {
        let session = tokio::time::timeout(TIMEOUT, self.sessions.recv()).await;
        session.expect("the camera did not connect").unwrap()
    }

    /// Whether the camera has made a connection that [`Self::next_session`] has not returned.
    pub fn has_new_session(&self) -> bool {
        !self.sessions.is_empty()
    }

    /// Sends the next frames of the video, and waits for each to be analysed.
    pub async fn send_frames(&mut self, session: &Session, count: u32) {
        for _ in 0..count {
            self.send(session, (self.video)(self.frames_sent)).await;
            self.wait_for("frame").await;
        }
    }

    /// Sends `frame` one frame interval from now.
    pub async fn send(&mut self, session: &Session, frame: Frame) {
        self.advance(FRAME_INTERVAL).await;
        self.receive_pending();
        self.frames_sent += 1;
        let time = self.clock.now() - self.clock.start;
        let decoded = DecodedFrame {
            frame,
            time,
            wall_time: SystemTime::UNIX_EPOCH + time,
            clock: ingest::Clock::Arrival,
            received_at: self.clock.now(),
            decoded_at: self.clock.now(),
            restarted: false,
            role: Role::Live,
            skipped: 0,
        };
        assert!(session.output.send(Ok(decoded)).is_ok(), "disconnected");
    }

    /// Waits for another message of type `kind`, and fails if the camera goes down first.
    pub async fn wait_for(&mut self, kind: &str) {
        loop {
            let message = tokio::time::timeout(TIMEOUT, self.receiver.next()).await;
            let message = message.unwrap_or_else(|_| panic!("no {kind}")).unwrap();
            self.messages
                .push(serde_json::from_str(&message.json).unwrap());
            if message.kind.name() == kind {
                return;
            }
            assert_ne!(message.kind.name(), "stream_down", "{}", message.json);
        }
    }

    /// Moves the clock forward, and lets the camera react.
    pub async fn advance(&self, time: Duration) {
        self.clock.now.send_modify(|now| *now += time);
        yield_now().await;
    }

    /// The time until the timer that the camera set last is due.
    pub fn timer(&self) -> Duration {
        *lock(&self.clock.latest_deadline) - self.clock.now()
    }

    /// Gives the camera [`Self::spec`], and lets it react.
    pub async fn reload(&self, change: StreamChange) {
        self.send_update(change);
        yield_now().await;
    }

    pub fn send_update(&self, change: StreamChange) {
        let camera = self.camera.as_ref().unwrap();
        camera.update(self.spec.clone(), change);
    }

    pub async fn stop(&mut self, reason: StopReason) -> u64 {
        self.camera.take().unwrap().stop(reason).await
    }

    pub async fn drop_handle(&mut self) {
        self.camera = None;
        yield_now().await;
    }

    /// The camera's entry in `/api/v1/streams`.
    pub fn status(&self) -> Value {
        serde_json::to_value(self.status.get()).unwrap()
    }

    /// The camera's lines in `/metrics` that start with `name`, without it.
    pub fn series(&self, name: &str) -> Vec<String> {
        let text = self.services.metrics.render().unwrap();
        text.lines()
            .filter(|line| line.contains(r#"stream="gate""#))
            .filter_map(|line| line.strip_prefix(name))
            .map(str::to_owned)
            .collect()
    }

    /// The field `key` of each message of type `kind` so far.
    pub fn values(&mut self, kind: &str, key: &str) -> Vec<Value> {
        self.receive_pending();
        self.messages
            .iter()
            .filter(|message| message["type"] == kind)
            .map(|message| message[key].clone())
            .collect()
    }

    fn receive_pending(&mut self) {
        // Unconstrained, or tokio's cooperative budget could report a full queue as empty.
        while let Some(Some(message)) = unconstrained(self.receiver.next()).now_or_never() {
            self.messages
                .push(serde_json::from_str(&message.json).unwrap());
        }
    }
}

pub fn motion(settings: MotionSettings, fps: Option<f32>) -> DetectorSettings {
    DetectorSettings {
        fps,
        skip_still: false,
        method: DetectorMethod::Motion(settings),
    }
}

pub fn whole_image() -> ZoneSettings {
    let corners = [[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]].map(Vec::from);
    ZoneSettings {
        points: Vec::from(corners).try_into().unwrap(),
        labels: Labels::default(),
        attributes: Default::default(),
        anchor: Anchor::default(),
        snapshot: false,
        clip: false,
        dwell: ZoneSettings::DEFAULT_DWELL,
        traffic: Default::default(),
    }
}

fn services(state_folder: &TempDir) -> Services {
    let metrics = Arc::new(Metrics::new().unwrap());
    let settings = EngineSettings {
        backend: BackendChoice::Cpu,
        deadline: TIMEOUT,
        cache_dir: None,
        ..EngineSettings::default()
    };
    let retention = Retention {
        age: Duration::from_secs(3600),
        bytes: 1 << 30,
    };
    let folder = state_folder.path();
    let events = EventStore::open(folder, retention, metrics.store.clone()).unwrap();
    let evidence = EvidenceStore::open(folder, retention, events.clock(), metrics.evidence.clone());
    let search = crate::search::Search::start(folder, events.clock(), metrics.search.clone());
    Services {
        search: search.unwrap(),
        engine: Engine::start(&settings, metrics.registry()).unwrap(),
        alerts: Alerts::new(events, metrics.clone()),
        decoders: Decoders::start(DecoderLimits::default(), false).unwrap(),
        metrics,
        bus: Bus::default(),
        evidence_store: evidence.unwrap(),
    }
}

fn fake_connections() -> (Connect<FakeSource>, mpsc::UnboundedReceiver<Session>) {
    let (sender, sessions) = mpsc::unbounded_channel();
    let connect: Connect<FakeSource> = Box::new(move |settings, _, _| {
        let (output, receiver) = mpsc::unbounded_channel();
        let state = Arc::<Mutex<SourceState>>::default();
        let session = Session {
            settings: settings.clone(),
            state: state.clone(),
            output,
        };
        assert!(sender.send(session).is_ok());
        FakeSource {
            output: tokio::sync::Mutex::new(receiver),
            state,
        }
    });
    (connect, sessions)
}

/// A grey image. From the third frame on, a white square crosses it from left to right.
fn moving_square(frame: u32) -> Frame {
    let mut pixels = vec![64; SIZE.area()];
    if frame >= 2 {
        let left = 8 + 2 * (frame as usize % 32);
        for row in pixels.chunks_mut(SIZE.width as usize).skip(24).take(16) {
            row[left..left + 16].fill(255);
        }
    }
    Frame::from_grey(SIZE, pixels).unwrap()
}
