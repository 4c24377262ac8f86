//! A camera's event loop: an attempt to analyse its frames, a backoff, and the next attempt.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, pending};
use tokio::sync::oneshot;

use super::clock::TaskClock;
use super::down_reason::{DownReason, StopReason};
use super::frame_source::{Connect, FrameSource};
use super::live::{LiveCamera, POLL_INTERVAL};
use super::placement::Placement;
use super::reconnect::{Backoff, Retry};
use super::update::{Update, UpdateSlot};
use crate::engine::{Analyser, Engine};
use crate::ingest::Feedback;
use crate::spec::StreamChange;

pub struct CameraTask<S> {
    camera: LiveCamera,
    placement: Placement,
    backoff: Backoff,
    clock: Arc<dyn TaskClock>,
    connect: Connect<S>,
    /// A connection that stays open between two attempts, with its decoder stopped.
    idle_source: Option<S>,
    updates: Arc<UpdateSlot>,
    stop: oneshot::Receiver<StopReason>,
}

impl<S: FrameSource> CameraTask<S> {
    pub fn new(
        camera: LiveCamera,
        engine: &Engine,
        clock: Arc<dyn TaskClock>,
        connect: Connect<S>,
        updates: Arc<UpdateSlot>,
        stop: oneshot::Receiver<StopReason>,
    ) -> Self {
        Self {
            camera,
            placement: Placement::new(engine),
            backoff: Backoff::default(),
            clock,
            connect,
            idle_source: None,
            updates,
            stop,
        }
    }

    /// Runs until it is stopped, and returns the highest track id that the camera used.
    pub async fn run(mut self) -> u64 {
        loop {
            self.camera.set_next_attempt(None);
            let attempt = AssertUnwindSafe(self.attempt()).catch_unwind();
            let Err(reason) = attempt.await.unwrap_or(Err(DownReason::Panic));
            let was_up = self.camera.is_up();
            self.camera.reset(&reason);
            if let DownReason::Stop(reason) = reason {
                self.camera.finish_views(reason).await;
            }
            self.prepare_retry(&reason, was_up);
            let timer = match self.backoff.end_attempt(&reason, was_up) {
                Retry::After(delay) => {
                    self.camera.set_next_attempt(Some(delay));
                    self.clock.sleep_until(self.clock.now() + delay)
                }
                Retry::OnReload => pending().boxed(),
                Retry::Never => break,
            };
            match self.wait_for_retry(timer).await {
                Ok(()) => {}
                Err(DownReason::Stop(_)) => break,
                Err(reconfigured) => {
                    self.prepare_retry(&reconfigured, false);
                    self.backoff = Backoff::default();
                }
            }
        }
        self.camera.last_track()
    }

    /// Gets an analyser and a connection, and analyses frames until the camera goes down.
    async fn attempt(&mut self) -> Result<Infallible, DownReason> {
        let camera = &self.camera;
        let opening = self
            .placement
            .take_analyser(camera.spec(), |gpu| camera.set_gpu(gpu));
        let mut analyser = tokio::select! {
            biased;
            reason = stopped(&mut self.stop) => return Err(reason),
            analyser = opening => analyser?,
        };
        let source = match self.idle_source.take() {
            Some(source) => {
                source.start_decoder(analyser.target());
                source
            }
            None => (self.connect)(
                &camera.spec().config.source,
                analyser.target(),
                camera.new_ring(),
            ),
        };
        self.camera.configure_decoding(&source);
        let Err(reason) = self.analyse_frames(&source, &mut analyser).await;
        self.camera.update_stats(&source);
        self.placement.return_analyser(analyser);
        self.idle_source = Some(source);
        Err(reason)
    }

    async fn analyse_frames(
        &mut self,
        source: &S,
        analyser: &mut Analyser,
    ) -> Result<Infallible, DownReason> {
        let mut poll_timer = self.clock.sleep_until(self.clock.now() + POLL_INTERVAL);
        let viewers = self.camera.viewers();
        loop {
            tokio::select! {
                biased;
                reason = stopped(&mut self.stop) => return Err(reason),
                update = self.updates.receive() => {
                    self.apply(update, Some(analyser))?;
                    self.camera.configure_decoding(source);
                }
                wake = viewers.asked() => self.camera.serve_viewers(source, wake),
                () = &mut poll_timer => {
                    self.camera.poll(source);
                    poll_timer = self.clock.sleep_until(self.clock.now() + POLL_INTERVAL);
                }
                decoded = source.next() => {
                    let frames_before = self.camera.record_input(source);
                    let decoded = decoded?;
                    self.placement.measure(&decoded, frames_before)?;
                    let decoded_at = decoded.decoded_at;
                    self.camera.analyse(self.placement.engine(), analyser, decoded).await?;
                    source.tell(Feedback::Analysed(self.camera.activity()));
                    self.backoff.record_frame(decoded_at);
                }
            }
        }
    }

    /// Waits for `timer`. A stop ends the wait early, and so does a reload that needs a restart,
    /// since its settings may fix the failure.
    async fn wait_for_retry(
        &mut self,
        mut timer: BoxFuture<'static, ()>,
    ) -> Result<(), DownReason> {
        loop {
            tokio::select! {
                biased;
                reason = stopped(&mut self.stop) => return Err(reason),
                update = self.updates.receive() => self.apply(update, None)?,
                () = &mut timer => return Ok(()),
            }
        }
    }

    /// Releases what the next attempt cannot use.
    fn prepare_retry(&mut self, reason: &DownReason, was_up: bool) {
        self.placement.prepare_retry(reason, was_up);
        match &self.idle_source {
            // A running decoder would hold GPU memory, and produce frames that nothing reads.
            Some(source) if reason.keeps_connection() => source.stop_decoder(),
            _ => self.idle_source = None,
        }
    }

    /// Applies new settings, and fails if they need a new analyser or a new connection. `analyser`
    /// is that of the current attempt.
    fn apply(&mut self, update: Update, analyser: Option<&mut Analyser>) -> Result<(), DownReason> {
        let Update { spec, mut change } = update;
        if change == StreamChange::Tuning && !self.placement.tune(&spec, analyser) {
            change = StreamChange::Analyser;
        }
        self.camera.set_spec(spec);
        if change >= StreamChange::Analyser {
            return Err(DownReason::Reconfigured(change));
        }
        Ok(())
    }
}

/// Resolves when the camera's handle stops it, or is dropped.
async fn stopped(stop: &mut oneshot::Receiver<StopReason>) -> DownReason {
    DownReason::Stop(stop.await.unwrap_or(StopReason::Stopped))
}
