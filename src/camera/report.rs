//! Tells the sinks, the metrics, the API and the log what a stream does.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use tracing::{info, warn};

use super::outage::DownReason;
use super::{CameraProcessor, Services, SharedStatus, to_message};
use crate::geometry::Size;
use crate::ingest::{Connection, ConnectionPhase};
use crate::message::Message;
use crate::message::{self, Body, Clock, Direction, Event};
use crate::metrics::StreamMetrics;
use crate::publish::Bus;
use crate::spec::StreamConfig;

/// How often the log may mention dropped frames.
const DROP_LOG_INTERVAL: Duration = Duration::from_secs(60);
/// About how many seconds the frame rate is averaged over.
const RATE_WINDOW: f32 = 3.0;

#[derive(Clone, Copy, PartialEq)]
enum Announced {
    Nothing,
    Up,
    Down,
}

pub struct Reporter {
    bus: Bus,
    metrics: StreamMetrics,
    status: SharedStatus,
    announced: Announced,
    /// When the frame rate was last measured, and the count of frames then.
    measured: (Instant, u64),
    /// When drops were last logged, and their count then.
    drops_logged: (Option<Instant>, u64),
}

impl Reporter {
    pub fn new(name: &str, config: &StreamConfig, services: &Services) -> Self {
        let mut reporter = Self {
            bus: services.bus.clone(),
            metrics: services.metrics.stream(name),
            status: SharedStatus::default(),
            announced: Announced::Nothing,
            measured: (Instant::now(), 0),
            drops_logged: (None, 0),
        };
        reporter.configure(config);
        let mut status = reporter.status.lock();
        status.name = name.to_owned();
        (status.state, status.since) = (ConnectionPhase::Connecting.name(), Timestamp::now());
        drop(status);
        reporter
    }

    pub fn status(&self) -> SharedStatus {
        self.status.clone()
    }

    pub fn configure(&mut self, config: &StreamConfig) {
        (self.metrics).set_rules(&config.rules.lines, &config.rules.zones);
        let mut status = self.status.lock();
        status.source = config.source.source.to_string();
        status.priority = config.analysis.priority;
        status.set_rules(&config.rules);
        status.copy_counts(&self.metrics);
    }

    /// Publishes what the scene has to say about a frame that was decoded at `decoded_at`.
    pub fn frame(&mut self, processor: &mut CameraProcessor, size: Size, decoded_at: Instant) {
        let is_first = !self.is_up();
        if is_first {
            self.up(processor, size);
        }
        self.publish(processor);
        let objects = processor.tracks().len();
        self.metrics.analysed(objects, decoded_at.elapsed());
        let crowded = &self.metrics.at_object_limit;
        crowded.inc_by(
            processor
                .frames_at_object_limit()
                .saturating_sub(crowded.get()),
        );
        let mut status = self.status.lock();
        status.picture = Some(to_message::picture(size));
        (status.frames, status.objects) = (processor.frames(), Some(objects));
        if is_first {
            status.copy_counts(&self.metrics);
        }
    }

    pub fn set_gpu(&mut self, gpu: Option<u32>) {
        self.metrics.set_gpu(gpu);
        self.status.lock().gpu = gpu;
    }

    pub fn dropped(&self) -> u64 {
        self.metrics.dropped.total()
    }

    pub fn frame_failed(&self) {
        self.metrics.dropped.failed.inc();
    }

    pub fn publish(&mut self, processor: &mut CameraProcessor) {
        for message in processor.messages() {
            self.count(&message);
            self.bus.publish(&message);
        }
        for (zone, count) in processor.occupancy() {
            self.metrics.set_occupancy(zone, count);
        }
    }

    fn count(&self, message: &Message) -> Option<()> {
        let zone = |name: &str| self.metrics.zones.get(name);
        match &message.body {
            Body::TrackStarted(_) => self.metrics.tracks.inc(),
            Body::LineCrossed(Event { detail, .. }) => {
                let line = self.metrics.lines.get(&*detail.line)?;
                match detail.direction {
                    Direction::In => line.inward.inc(),
                    Direction::Out => line.outward.inc(),
                }
            }
            Body::ZoneEntered(Event { detail, .. }) => zone(&detail.zone)?.entries.inc(),
            Body::ZoneDwell(Event { detail, .. }) => zone(&detail.visit.zone)?.dwells.inc(),
            Body::ZoneLeft(Event { detail, .. }) => {
                zone(&detail.stay.visit.zone)?
                    .stayed
                    .inc_by(detail.stay.seconds);
            }
            Body::CameraHealth(Event { detail, .. }) => {
                warn!(
                    condition = detail.condition.name(),
                    active = detail.active,
                    "camera health"
                );
                self.metrics.health[detail.condition as usize].set(detail.active.into());
            }
            Body::Frame(_) | Body::TrackEnded(_) | Body::StreamUp(_) | Body::StreamDown(_) => {}
        }
        Some(())
    }

    fn up(&mut self, processor: &mut CameraProcessor, size: Size) {
        info!(%size, "up");
        self.announced = Announced::Up;
        self.measured = (Instant::now(), processor.frames());
        self.metrics.came_up();
        let event = processor.event(to_message::picture(size));
        self.bus.publish(&Body::StreamUp(event).into());
        let mut status = self.status.lock();
        (status.state, status.since, status.outage) = ("up", Timestamp::now(), None);
    }

    pub fn is_up(&self) -> bool {
        self.announced == Announced::Up
    }

    /// Ends the scene's tracks, and says once an outage that the stream is down.
    pub fn down(&mut self, processor: &mut CameraProcessor, outage: &DownReason) {
        processor.interrupt(outage.end_reason());
        self.publish(processor);
        self.metrics.went_down();
        if outage.is_fault() {
            self.metrics.failed(outage.cause());
        }
        let detail = message::Outage {
            cause: outage.cause(),
            detail: outage.to_string(),
        };
        let is_news = self.is_up() || (self.announced == Announced::Nothing && outage.is_fault());
        if is_news {
            self.announced = Announced::Down;
            let mut event = processor.event(detail.clone());
            (event.origin.time, event.origin.clock) = (Timestamp::now(), Clock::Arrival);
            self.status.lock().since = event.origin.time;
            self.bus.publish(&Body::StreamDown(event).into());
        }
        let mut status = self.status.lock();
        (status.state, status.outage) = match outage {
            DownReason::Reconfigured | DownReason::Rebalanced => {
                (ConnectionPhase::Connecting.name(), None)
            }
            _ => ("down", Some(detail)),
        };
        (status.fps, status.objects) = (0.0, None);
        status.copy_counts(&self.metrics);
    }

    pub fn count_losses(&self, connection: &Connection) {
        let losses = connection.take_losses();
        self.metrics.dropped.overload.inc_by(losses.overflowed);
        self.metrics.dropped.damaged.inc_by(losses.damaged);
        self.metrics.packets_lost.inc_by(losses.packets);
    }

    /// A connection keeps the decoder that gave its first frame.
    pub fn record_decoder(&mut self, connection: &Connection) {
        if !self.is_up() {
            let decoder = connection.decoder().map(|decoder| decoder.name());
            self.metrics.set_decoder(decoder);
            self.status.lock().decoder = decoder;
        }
    }

    /// Takes in what changes slowly. It is called every second, and when a connection ends.
    pub fn poll_connection(&mut self, connection: &Connection) {
        self.count_losses(connection);
        self.log_drops();
        let phase = connection.phase();
        let mut status = self.status.lock();
        status.copy_counts(&self.metrics);
        if self.is_up() {
            let (then, frames) = self.measured;
            self.measured = (Instant::now(), status.frames);
            // The first look has no earlier rate to lean on.
            let weight = if status.fps > 0.0 { RATE_WINDOW } else { 0.01 };
            let frames = status.fps * weight + (status.frames - frames) as f32;
            let seconds = weight + then.elapsed().as_secs_f32();
            status.fps = to_message::rounded(frames / seconds, 100.0);
        } else if !matches!(
            phase,
            ConnectionPhase::Connecting | ConnectionPhase::Receiving
        ) {
            status.state = phase.name();
        }
    }

    fn log_drops(&mut self) {
        let (dropped, (logged_at, logged)) = (&self.metrics.dropped, self.drops_logged);
        if dropped.total() > logged && logged_at.is_none_or(|at| at.elapsed() >= DROP_LOG_INTERVAL)
        {
            self.drops_logged = (Some(Instant::now()), dropped.total());
            warn!(
                overload = dropped.overload.get(),
                damaged = dropped.damaged.get(),
                failed = dropped.failed.get(),
                "frames dropped so far"
            );
        }
    }
}
