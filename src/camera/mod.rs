//! A camera's task: connect, retry, analyse, track, apply the rules, publish.

mod encoded_snapshot;
mod evidence_trigger;
mod gap;
mod ids;
mod outage;
mod processor;
mod report;
mod snapshots;
mod status;
mod task;
mod to_message;

use std::sync::{Arc, OnceLock};

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::engine::{Detector, Engine};
use crate::evidence::EvidenceStore;
use crate::message::Owner;
use crate::metrics::Metrics;
use crate::ops;
use crate::publish::Bus;
use crate::spec::StreamConfig;
pub use encoded_snapshot::EncodedSnapshot;
pub use processor::{CameraProcessor, Timing};
pub use snapshots::SnapshotService;
pub use status::{SharedStatus, Status};

/// What all the streams of a daemon share.
#[derive(Clone)]
pub struct Services {
    pub engine: Engine,
    pub metrics: Arc<Metrics>,
    pub bus: Bus,
    pub evidence_store: EvidenceStore,
}

/// What a stream is to do.
#[derive(Clone)]
pub struct CameraSpec {
    pub config: StreamConfig,
    /// The same `Arc` for as long as a detector is unchanged.
    pub detectors: Vec<Arc<Detector>>,
    /// In a fleet, what its messages are signed with.
    pub owner: Option<Owner>,
}

impl CameraSpec {
    /// Whether going over to `other` needs neither a new connection nor new tracks.
    fn differs_at_most_in_rules(&self, other: &Self) -> bool {
        let detectors = [self, other].map(|spec| spec.detectors.iter().map(Arc::as_ptr));
        let [mine, theirs] = detectors;
        self.config.source == other.config.source
            && self.config.analysis == other.config.analysis
            && mine.eq(theirs)
    }
}

/// What others can see of a running stream.
#[derive(Clone)]
pub struct CameraView {
    pub name: String,
    pub status: SharedStatus,
    pub snapshots: SnapshotService,
}

/// Why a stream is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    Stopped,
    HandedOver,
}

#[derive(Clone, Default)]
struct StopSignal {
    token: CancellationToken,
    stop_reason: Arc<OnceLock<StopReason>>,
}

/// A running stream. Dropping it stops the stream, without waiting.
pub struct CameraHandle {
    spec: watch::Sender<CameraSpec>,
    view: CameraView,
    stop: StopSignal,
    task: JoinHandle<u64>,
}

impl CameraHandle {
    /// Its tracks get ids above `last_track`.
    pub fn spawn(name: &str, spec: CameraSpec, last_track: u64, services: &Services) -> Self {
        let (spec, specs) = watch::channel(spec);
        let stop = StopSignal::default();
        let task = task::CameraTask::new(name, specs, stop.clone(), last_track, services);
        let view = task.view();
        // At the level of errors, so that no filter leaves a line without its stream's name.
        let span = tracing::error_span!("stream", stream = name);
        let task = tokio::spawn(task.run().instrument(span));
        Self {
            spec,
            view,
            stop,
            task,
        }
    }

    pub fn view(&self) -> CameraView {
        self.view.clone()
    }

    /// New rules apply between two frames. Any other change makes the stream connect anew.
    pub fn update(&self, spec: CameraSpec) {
        self.spec.send_if_modified(|old| {
            let is_same = old.differs_at_most_in_rules(&spec)
                && (&old.config, &old.owner) == (&spec.config, &spec.owner);
            *old = spec;
            !is_same
        });
    }

    /// Ends the stream's tracks, publishes that, and returns the highest id that it gave to one.
    pub async fn stop(mut self, stop_reason: StopReason) -> u64 {
        self.stop.stop_reason.get_or_init(|| stop_reason);
        self.stop.token.cancel();
        (&mut self.task).await.unwrap_or_default()
    }
}

impl Drop for CameraHandle {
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
