//! A camera's task: connect, retry, analyse, track, apply the rules, publish.

mod gap;
mod ids;
mod outage;
mod pictures;
mod report;
mod scene;
mod shot;
mod status;
mod task;
mod witness;
mod wording;

use std::sync::{Arc, OnceLock};

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::config::StreamConfig;
use crate::engine::{Detector, Engine};
use crate::evidence::Archive;
use crate::metrics::Metrics;
use crate::ops;
use crate::publish::Bus;
use crate::publish::message::Owner;
pub use pictures::Pictures;
pub use scene::{Scene, Timing};
pub use shot::Shot;
pub use status::{SharedStatus, Status};

/// What all the streams of a daemon share.
#[derive(Clone)]
pub struct Services {
    pub engine: Engine,
    pub metrics: Arc<Metrics>,
    pub bus: Bus,
    pub archive: Archive,
}

/// What a stream is to do.
#[derive(Clone)]
pub struct Plan {
    pub config: StreamConfig,
    /// The same `Arc` for as long as a detector is unchanged.
    pub detectors: Vec<Arc<Detector>>,
    /// In a fleet, what its messages are signed with.
    pub owner: Option<Owner>,
}

impl Plan {
    /// Whether going over to `other` needs neither a new connection nor new tracks.
    fn differs_at_most_in_rules(&self, other: &Self) -> bool {
        let detectors = [self, other].map(|plan| plan.detectors.iter().map(Arc::as_ptr));
        let [mine, theirs] = detectors;
        self.config.source == other.config.source
            && self.config.analysis == other.config.analysis
            && mine.eq(theirs)
    }
}

/// What others can see of a running stream.
#[derive(Clone)]
pub struct Window {
    pub name: String,
    pub status: SharedStatus,
    pub pictures: Pictures,
}

/// Why a stream is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Farewell {
    Stopped,
    HandedOver,
}

#[derive(Clone, Default)]
struct Stop {
    token: CancellationToken,
    farewell: Arc<OnceLock<Farewell>>,
}

/// A running stream. Dropping it stops the stream, without waiting.
pub struct Stream {
    plan: watch::Sender<Plan>,
    window: Window,
    stop: Stop,
    task: JoinHandle<u64>,
}

impl Stream {
    /// Its tracks get ids above `last_track`.
    pub fn spawn(name: &str, plan: Plan, last_track: u64, services: &Services) -> Self {
        let (plan, plans) = watch::channel(plan);
        let stop = Stop::default();
        let task = task::Task::new(name, plans, stop.clone(), last_track, services);
        let window = task.window();
        // At the level of errors, so that no filter leaves a line without its stream's name.
        let span = tracing::error_span!("stream", stream = name);
        let task = tokio::spawn(task.run().instrument(span));
        Self {
            plan,
            window,
            stop,
            task,
        }
    }

    pub fn window(&self) -> Window {
        self.window.clone()
    }

    /// New rules apply between two frames. Any other change makes the stream connect anew.
    pub fn update(&self, plan: Plan) {
        self.plan.send_if_modified(|old| {
            let is_same = old.differs_at_most_in_rules(&plan)
                && (&old.config, &old.owner) == (&plan.config, &plan.owner);
            *old = plan;
            !is_same
        });
    }

    /// Ends the stream's tracks, publishes that, and returns the highest id that it gave to one.
    pub async fn stop(mut self, farewell: Farewell) -> u64 {
        self.stop.farewell.get_or_init(|| farewell);
        self.stop.token.cancel();
        (&mut self.task).await.unwrap_or_default()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.stop.token.cancel();
    }
}

/// Gives up on `work` once the engine has failed, since a lane that hangs never answers.
pub async fn unless_failed<T>(
    engine: &Engine,
    work: impl Future<Output = ops::Result<T>>,
) -> ops::Result<T> {
    tokio::select! {
        biased;
        done = work => done,
        fault = engine.failed() => Err(ops::Error::Fatal(fault.to_string())),
    }
}
