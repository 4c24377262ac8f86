//! The loop of one stream: an attempt, a rest, the next attempt.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::time::MissedTickBehavior;
use tracing::{debug, info, warn};

use super::evidence_trigger::EvidenceTrigger;
use super::outage::{Backoff, DownReason};
use super::report::Reporter;
use super::snapshots::RequestBatch;
use super::{
    CameraProcessor, CameraSpec, CameraView, Services, SnapshotService, StopReason, StopSignal,
    Timing, unless_failed,
};
use crate::analysis::settings::Pacing;
use crate::engine::{Analyser, Engine, GpuAssignment};
use crate::ingest::{Connection, DecodedFrame, DisconnectReason};
use crate::ops;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub struct CameraTask {
    name: String,
    engine: Engine,
    spec: CameraSpec,
    specs: watch::Receiver<CameraSpec>,
    stop: StopSignal,
    /// It outlasts an analyser, so that what is known of the video is not forgotten.
    place: Option<GpuAssignment>,
    processor: CameraProcessor,
    reporter: Reporter,
    snapshots: SnapshotService,
    evidence_trigger: EvidenceTrigger,
    /// When the present attempt had its first and its latest frame.
    frames_between: Option<(Instant, Instant)>,
}

impl CameraTask {
    pub fn new(
        name: &str,
        specs: watch::Receiver<CameraSpec>,
        stop: StopSignal,
        last_track: u64,
        services: &Services,
    ) -> Self {
        let spec = specs.borrow().clone();
        let snapshots = SnapshotService::default();
        let mut processor = CameraProcessor::new(name, &spec.config, Timing::Live, last_track);
        processor.set_owner(spec.owner.clone());
        Self {
            name: name.to_owned(),
            engine: services.engine.clone(),
            processor,
            reporter: Reporter::new(name, &spec.config, services),
            evidence_trigger: EvidenceTrigger::new(
                &spec.config,
                &services.evidence_store.for_stream(name),
                &snapshots,
            ),
            snapshots,
            place: None,
            frames_between: None,
            spec,
            specs,
            stop,
        }
    }

    pub fn view(&self) -> CameraView {
        CameraView {
            name: self.name.clone(),
            status: self.reporter.status(),
            snapshots: self.snapshots.clone(),
        }
    }

    /// Runs until it is stopped, and returns the highest id that it gave to a track.
    pub async fn run(mut self) -> u64 {
        let mut backoff = Backoff::default();
        // Kept while a camera is away, so that it finds its room on the GPU when it is back.
        let mut analyser = None;
        while !self.stop.token.is_cancelled() {
            let attempt = AssertUnwindSafe(self.attempt(&mut analyser)).catch_unwind();
            let Err(outage) = attempt.await.unwrap_or(Err(DownReason::Panic));
            let was_up = self.reporter.is_up();
            self.reporter.down(&mut self.processor, &outage);
            self.snapshots.cancel_all();
            self.evidence_trigger.recorder.finish_clips();
            let frames_between = self.frames_between.take();
            let uptime = frames_between.map_or(Duration::ZERO, |(first, last)| last - first);
            let delay = backoff.after(&outage, uptime);
            log(&outage, delay, was_up || !backoff.is_repeat());

            if !self.keeps_gpu_after(&outage, was_up) {
                analyser = None;
            }
            if self.wait_before_retry(delay).await.is_err() {
                (analyser, self.place, backoff) = Default::default();
            }
        }
        self.processor.last_track()
    }

    /// Chooses the card of the next attempt, and says whether the analyser will serve for that.
    fn keeps_gpu_after(&mut self, outage: &DownReason, was_up: bool) -> bool {
        let Some(place) = &mut self.place else {
            return false;
        };
        place.interrupt();
        match outage {
            // The tracks have ended anyway, so a move costs nothing.
            DownReason::Source(_) => return !(was_up && place.rebalance()),
            DownReason::Engine(ops::Error::OutOfMemory { .. }) => place.move_after_oom(),
            DownReason::Reconfigured => self.place = None,
            _ => {}
        }
        false
    }

    async fn attempt(&mut self, analyser: &mut Option<Analyser>) -> Result<Infallible, DownReason> {
        let analyser = match analyser {
            Some(analyser) => analyser,
            None => analyser.insert(self.open().await?),
        };
        analyser.reset();
        let ring = self.evidence_trigger.recorder.new_ring();
        let connection =
            Connection::open_with_ring(&self.spec.config.source, analyser.target(), ring);
        let ended = self.follow(&connection, analyser).await;
        self.reporter.poll_connection(&connection);
        ended
    }

    async fn open(&mut self) -> Result<Analyser, DownReason> {
        let detectors: Vec<_> = self.spec.detectors.iter().map(|d| (**d).clone()).collect();
        let (engine, settings) = (&self.engine, &self.spec.config.analysis);
        let open = async {
            let place = match &mut self.place {
                Some(place) => place,
                none => none.insert(engine.assign_gpu(settings, &detectors)?),
            };
            self.reporter.set_gpu(engine.device_of(place).number());
            engine.open(place, settings, detectors, Pacing::Live).await
        };
        let opened = self.stop.token.run_until_cancelled(open).await;
        let refusal = |error: anyhow::Error| {
            let known = error.downcast_ref().cloned();
            DownReason::Engine(known.unwrap_or_else(|| ops::Error::Refused(format!("{error:#}"))))
        };
        opened.ok_or_else(|| self.stop_reason())?.map_err(refusal)
    }

    async fn follow(
        &mut self,
        connection: &Connection,
        analyser: &mut Analyser,
    ) -> Result<Infallible, DownReason> {
        let mut tick = tokio::time::interval(POLL_INTERVAL);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                () = self.stop.token.cancelled() => return Err(self.stop_reason()),
                Ok(()) = self.specs.changed() => self.apply_spec()?,
                _ = tick.tick() => self.poll_connection(connection),
                decoded = connection.next() => {
                    self.reporter.record_decoder(connection);
                    self.reporter.count_losses(connection);
                    let decoded = decoded?;
                    self.measure(&decoded)?;
                    self.analyse(analyser, decoded).await?;
                }
            }
        }
    }

    fn measure(&mut self, decoded: &DecodedFrame) -> Result<(), DownReason> {
        let sent = self.processor.frames() + self.reporter.dropped();
        let moves =
            |place: &mut GpuAssignment| place.measure(decoded.frame.size(), decoded.time, sent);
        if self.place.as_mut().is_some_and(moves) {
            return Err(DownReason::Rebalanced);
        }
        Ok(())
    }

    async fn analyse(&mut self, analyser: &mut Analyser, decoded: DecodedFrame) -> ops::Result<()> {
        let (size, decoded_at) = (decoded.frame.size(), decoded.decoded_at);
        let received_at = decoded.received_at;
        if self.processor.is_discontinuous(&decoded) {
            self.snapshots.cancel_evidence();
        }
        let pending = self.snapshots.take();
        analyser.request_snapshots(
            pending
                .as_ref()
                .map(RequestBatch::wishes)
                .unwrap_or_default(),
        );
        let step = self.processor.step(analyser, decoded);
        let stepped = unless_failed(&self.engine, step).await;
        stepped.inspect_err(|_| self.reporter.frame_failed())?;
        if let Some(pending) = pending
            && let Some(frame) = self.processor.pending_frame()
        {
            pending.complete(analyser.take_snapshots(), frame.clone());
        }
        (self.evidence_trigger).observe(
            self.processor.pending_messages(),
            &self.spec.config.rules,
            received_at,
        );
        self.reporter.frame(&mut self.processor, size, decoded_at);
        let first = self.frames_between.map_or(decoded_at, |(first, _)| first);
        self.frames_between = Some((first, Instant::now()));
        Ok(())
    }

    /// A camera whose packets give no picture stays connected, in the hope of a keyframe, but it is
    /// not up. A silent one is found by its connection first, which knows the better cause.
    fn poll_connection(&mut self, connection: &Connection) {
        let waited = self.spec.config.source.timeouts.packets + POLL_INTERVAL;
        let is_stalled = (self.frames_between).is_some_and(|(_, last)| last.elapsed() > waited);
        if is_stalled && self.reporter.is_up() {
            let phase = connection.phase();
            let outage = DownReason::Source(DisconnectReason::NoPicture { waited, phase });
            warn!(cause = outage.cause(), "down: {outage}");
            self.reporter.down(&mut self.processor, &outage);
            self.evidence_trigger.recorder.finish_clips();
            self.snapshots.cancel_all();
        }
        self.reporter.poll_connection(connection);
    }

    fn stop_reason(&self) -> DownReason {
        match self.stop.stop_reason.get() {
            Some(StopReason::HandedOver) => DownReason::HandedOver,
            Some(StopReason::Stopped) | None => DownReason::Stopped,
        }
    }

    fn apply_spec(&mut self) -> Result<(), DownReason> {
        let spec = self.specs.borrow_and_update().clone();
        let goes_on = self.spec.differs_at_most_in_rules(&spec);
        self.spec = spec;
        self.processor.set_owner(self.spec.owner.clone());
        self.processor.set_rules(&self.spec.config);
        self.evidence_trigger.configure(&self.spec.config);
        self.reporter.configure(&self.spec.config);
        self.reporter.publish(&mut self.processor);
        goes_on.then_some(()).ok_or(DownReason::Reconfigured)
    }

    /// New settings end the rest early, since they may be the mend.
    async fn wait_before_retry(&mut self, time: Duration) -> Result<(), DownReason> {
        let until = tokio::time::Instant::now() + time;
        loop {
            tokio::select! {
                biased;
                () = self.stop.token.cancelled() => return Err(self.stop_reason()),
                Ok(()) = self.specs.changed() => self.apply_spec()?,
                () = tokio::time::sleep_until(until) => return Ok(()),
            }
        }
    }
}

/// A camera that stays away for a week is worth one line.
fn log(outage: &DownReason, retry_in: Duration, is_news: bool) {
    let cause = outage.cause();
    match outage {
        DownReason::Stopped => debug!("stopped"),
        DownReason::HandedOver => info!("handed over"),
        DownReason::Reconfigured => info!("connecting anew, with changed settings"),
        DownReason::Rebalanced => info!("connecting anew, on a GPU with less load"),
        _ if is_news => warn!(cause, "down: {outage}; trying again in {retry_in:.1?}"),
        _ => debug!(
            cause,
            "still down: {outage}; trying again in {retry_in:.1?}"
        ),
    }
}
