//! The loop of one stream: an attempt, a rest, the next attempt.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::time::MissedTickBehavior;
use tracing::{debug, info, warn};

use super::outage::{Backoff, Outage};
use super::pictures::Orders;
use super::report::Reporter;
use super::witness::Witness;
use super::{Farewell, Pictures, Plan, Scene, Services, Stop, Timing, Window, unless_failed};
use crate::analysis::settings::Pacing;
use crate::engine::{Analyser, Engine, Place};
use crate::ingest::{Connection, Decoded, End};
use crate::ops;

const TICK: Duration = Duration::from_secs(1);

pub struct Task {
    name: String,
    engine: Engine,
    plan: Plan,
    plans: watch::Receiver<Plan>,
    stop: Stop,
    /// It outlasts an analyser, so that what is known of the video is not forgotten.
    place: Option<Place>,
    scene: Scene,
    reporter: Reporter,
    pictures: Pictures,
    witness: Witness,
    /// When the present attempt had its first and its latest frame.
    frames_between: Option<(Instant, Instant)>,
}

impl Task {
    pub fn new(
        name: &str,
        plans: watch::Receiver<Plan>,
        stop: Stop,
        last_track: u64,
        services: &Services,
    ) -> Self {
        let plan = plans.borrow().clone();
        let pictures = Pictures::default();
        let mut scene = Scene::new(name, &plan.config, Timing::Live, last_track);
        scene.set_owner(plan.owner.clone());
        Self {
            name: name.to_owned(),
            engine: services.engine.clone(),
            scene,
            reporter: Reporter::new(name, &plan.config, services),
            witness: Witness::new(&plan.config, &services.archive.for_stream(name), &pictures),
            pictures,
            place: None,
            frames_between: None,
            plan,
            plans,
            stop,
        }
    }

    pub fn window(&self) -> Window {
        Window {
            name: self.name.clone(),
            status: self.reporter.status(),
            pictures: self.pictures.clone(),
        }
    }

    /// Runs until it is stopped, and returns the highest id that it gave to a track.
    pub async fn run(mut self) -> u64 {
        let mut backoff = Backoff::default();
        // Kept while a camera is away, so that it finds its room on the GPU when it is back.
        let mut analyser = None;
        while !self.stop.token.is_cancelled() {
            let attempt = AssertUnwindSafe(self.attempt(&mut analyser)).catch_unwind();
            let Err(outage) = attempt.await.unwrap_or(Err(Outage::Panic));
            let was_up = self.reporter.is_up();
            self.reporter.down(&mut self.scene, &outage);
            self.pictures.refuse();
            self.witness.recorder.cut();
            let frames_between = self.frames_between.take();
            let uptime = frames_between.map_or(Duration::ZERO, |(first, last)| last - first);
            let rest = backoff.after(&outage, uptime);
            log(&outage, rest, was_up || !backoff.is_repeat());

            if !self.stays_after(&outage, was_up) {
                analyser = None;
            }
            if self.rest(rest).await.is_err() {
                (analyser, self.place, backoff) = Default::default();
            }
        }
        self.scene.last_track()
    }

    /// Chooses the card of the next attempt, and says whether the analyser will serve for that.
    fn stays_after(&mut self, outage: &Outage, was_up: bool) -> bool {
        let Some(place) = &mut self.place else {
            return false;
        };
        place.interrupt();
        match outage {
            // The tracks have ended anyway, so a move costs nothing.
            Outage::Source(_) => return !(was_up && place.improve()),
            Outage::Engine(ops::Error::OutOfMemory { .. }) => place.flee(),
            Outage::Reconfigured => self.place = None,
            _ => {}
        }
        false
    }

    async fn attempt(&mut self, analyser: &mut Option<Analyser>) -> Result<Infallible, Outage> {
        let analyser = match analyser {
            Some(analyser) => analyser,
            None => analyser.insert(self.open().await?),
        };
        analyser.reset();
        let tap = self.witness.recorder.tap();
        let connection = Connection::tapped(&self.plan.config.source, analyser.target(), tap);
        let ended = self.follow(&connection, analyser).await;
        self.reporter.look_at(&connection);
        ended
    }

    async fn open(&mut self) -> Result<Analyser, Outage> {
        let detectors: Vec<_> = self.plan.detectors.iter().map(|d| (**d).clone()).collect();
        let (engine, settings) = (&self.engine, &self.plan.config.analysis);
        let open = async {
            let place = match &mut self.place {
                Some(place) => place,
                none => none.insert(engine.place(settings, &detectors)?),
            };
            self.reporter.placed_on(engine.device_of(place).number());
            engine.open(place, settings, detectors, Pacing::Live).await
        };
        let opened = self.stop.token.run_until_cancelled(open).await;
        let refusal = |error: anyhow::Error| {
            let known = error.downcast_ref().cloned();
            Outage::Engine(known.unwrap_or_else(|| ops::Error::Refused(format!("{error:#}"))))
        };
        opened.ok_or_else(|| self.farewell())?.map_err(refusal)
    }

    async fn follow(
        &mut self,
        connection: &Connection,
        analyser: &mut Analyser,
    ) -> Result<Infallible, Outage> {
        let mut tick = tokio::time::interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                () = self.stop.token.cancelled() => return Err(self.farewell()),
                Ok(()) = self.plans.changed() => self.adopt_plan()?,
                _ = tick.tick() => self.look_at(connection),
                decoded = connection.next() => {
                    self.reporter.decoded_by(connection);
                    self.reporter.count_losses(connection);
                    let decoded = decoded?;
                    self.measure(&decoded)?;
                    self.analyse(analyser, decoded).await?;
                }
            }
        }
    }

    fn measure(&mut self, decoded: &Decoded) -> Result<(), Outage> {
        let sent = self.scene.frames() + self.reporter.dropped();
        let moves = |place: &mut Place| place.measure(decoded.frame.size(), decoded.time, sent);
        if self.place.as_mut().is_some_and(moves) {
            return Err(Outage::Rebalanced);
        }
        Ok(())
    }

    async fn analyse(&mut self, analyser: &mut Analyser, decoded: Decoded) -> ops::Result<()> {
        let (size, decoded_at) = (decoded.frame.size(), decoded.decoded_at);
        if self.scene.is_discontinuous(&decoded) {
            self.pictures.refuse_evidence();
        }
        let orders = self.pictures.take();
        analyser.wish(orders.as_ref().map(Orders::wishes).unwrap_or_default());
        let step = self.scene.step(analyser, decoded);
        let stepped = unless_failed(&self.engine, step).await;
        stepped.inspect_err(|_| self.reporter.frame_failed())?;
        if let Some(orders) = orders
            && let Some(frame) = self.scene.waiting_frame()
        {
            orders.fill(analyser.take_stills(), frame.clone());
        }
        (self.witness).observe(self.scene.waiting(), &self.plan.config.rules, decoded_at);
        self.reporter.frame(&mut self.scene, size, decoded_at);
        let first = self.frames_between.map_or(decoded_at, |(first, _)| first);
        self.frames_between = Some((first, Instant::now()));
        Ok(())
    }

    /// A camera whose packets give no picture stays connected, in the hope of a keyframe, but it is
    /// not up. A silent one is found by its connection first, which knows the better cause.
    fn look_at(&mut self, connection: &Connection) {
        let waited = self.plan.config.source.timeouts.packets + TICK;
        let is_stalled = (self.frames_between).is_some_and(|(_, last)| last.elapsed() > waited);
        if is_stalled && self.reporter.is_up() {
            let phase = connection.phase();
            let outage = Outage::Source(End::NoPicture { waited, phase });
            warn!(cause = outage.cause(), "down: {outage}");
            self.reporter.down(&mut self.scene, &outage);
            self.witness.recorder.cut();
            self.pictures.refuse();
        }
        self.reporter.look_at(connection);
    }

    fn farewell(&self) -> Outage {
        match self.stop.farewell.get() {
            Some(Farewell::HandedOver) => Outage::HandedOver,
            Some(Farewell::Stopped) | None => Outage::Stopped,
        }
    }

    fn adopt_plan(&mut self) -> Result<(), Outage> {
        let plan = self.plans.borrow_and_update().clone();
        let goes_on = self.plan.differs_at_most_in_rules(&plan);
        self.plan = plan;
        self.scene.set_owner(self.plan.owner.clone());
        self.scene.set_rules(&self.plan.config);
        self.witness.configure(&self.plan.config);
        self.reporter.configure(&self.plan.config);
        self.reporter.publish(&mut self.scene);
        goes_on.then_some(()).ok_or(Outage::Reconfigured)
    }

    /// New settings end the rest early, since they may be the mend.
    async fn rest(&mut self, time: Duration) -> Result<(), Outage> {
        let until = tokio::time::Instant::now() + time;
        loop {
            tokio::select! {
                biased;
                () = self.stop.token.cancelled() => return Err(self.farewell()),
                Ok(()) = self.plans.changed() => self.adopt_plan()?,
                () = tokio::time::sleep_until(until) => return Ok(()),
            }
        }
    }
}

/// A camera that stays away for a week is worth one line.
fn log(outage: &Outage, retry_in: Duration, is_news: bool) {
    let cause = outage.cause();
    match outage {
        Outage::Stopped => debug!("stopped"),
        Outage::HandedOver => info!("handed over"),
        Outage::Reconfigured => info!("connecting anew, with changed settings"),
        Outage::Rebalanced => info!("connecting anew, on a GPU with less load"),
        _ if is_news => warn!(cause, "down: {outage}; trying again in {retry_in:.1?}"),
        _ => debug!(
            cause,
            "still down: {outage}; trying again in {retry_in:.1?}"
        ),
    }
}
