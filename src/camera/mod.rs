//! One tokio task for each camera: it connects, has frames analysed, tracks objects, applies the
//! rules and publishes the messages.
//!
//! - `task` is the event loop. It owns the connection and the analyser.
//! - `live` owns the camera's state, and has the one `reset`.
//! - `processor` turns a frame into messages. `sightd analyze` uses it too.
//! - `views` has classifiers and search look at each track.
//! - `reconnect` decides when to try again after a failure.

mod activity;
mod clock;
mod connection_test;
mod diagnosis;
mod down_reason;
mod encoded_snapshot;
mod event_pictures;
mod evidence_trigger;
mod frame_source;
mod gap;
mod ids;
mod live;
mod main_stream;
mod marks;
mod placement;
mod processor;
mod reconnect;
mod snapshots;
mod stats;
mod status;
mod task;
#[cfg(test)]
mod tests;
mod to_message;
mod update;
mod viewers;
mod views;

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tracing::Instrument;

use crate::alerts::Alerts;
use crate::engine::{Detector, Engine};
use crate::evidence::EvidenceStore;
use crate::ingest::{Connection, Decoders};
use crate::message::Owner;
use crate::metrics::Metrics;
use crate::ops;
use crate::publish::Bus;
use crate::search::Search;
use crate::spec::{StreamChange, StreamConfig};
use clock::{SystemClock, TaskClock};
pub use connection_test::ConnectionTest;
pub use down_reason::StopReason;
pub use encoded_snapshot::EncodedSnapshot;
use frame_source::{Connect, FrameSource};
use live::LiveCamera;
pub use processor::{CameraProcessor, Timing};
pub use snapshots::SnapshotService;
pub use status::{SharedStatus, Status};
use task::CameraTask;
use update::UpdateSlot;
pub use viewers::Viewers;
pub use views::ViewModels;

/// What all the cameras of a daemon share.
#[derive(Clone)]
pub struct Services {
    pub engine: Engine,
    pub decoders: Decoders,
    pub metrics: Arc<Metrics>,
    pub bus: Bus,
    pub alerts: Alerts,
    pub evidence_store: EvidenceStore,
    pub search: Search,
}

/// The resolved settings of one camera.
#[derive(Clone)]
pub struct CameraSpec {
    pub config: StreamConfig,
    pub detectors: Vec<Detector>,
    pub view_models: ViewModels,
    /// In a fleet, the node and the lease that the camera's messages name.
    pub owner: Option<Owner>,
}

/// What the HTTP API can read of a running camera.
#[derive(Clone)]
pub struct CameraView {
    pub name: String,
    pub status: SharedStatus,
    pub snapshots: SnapshotService,
    pub viewers: Viewers,
}

/// A running camera. Dropping the handle stops the camera, without waiting for it.
pub struct CameraHandle {
    updates: Arc<UpdateSlot>,
    view: CameraView,
    stop: oneshot::Sender<StopReason>,
    task: JoinHandle<u64>,
}

impl CameraHandle {
    /// Starts a camera whose tracks get ids above `last_track`.
    pub fn spawn(name: &str, spec: CameraSpec, last_track: u64, services: &Services) -> Self {
        let clock = Arc::new(SystemClock);
        let decoders = services.decoders.clone();
        let connect: Connect<Connection> = Box::new(move |settings, target, ring| {
            Connection::open_pooled(settings, target, ring, &decoders)
        });
        Self::spawn_with(name, spec, last_track, services, clock, connect)
    }

    fn spawn_with<S: FrameSource>(
        name: &str,
        spec: CameraSpec,
        last_track: u64,
        services: &Services,
        clock: Arc<dyn TaskClock>,
        connect: Connect<S>,
    ) -> Self {
        let camera = LiveCamera::new(name, spec, last_track, services, clock.clone());
        let view = camera.view(name);
        let updates = Arc::new(UpdateSlot::default());
        let (stop, stopped) = oneshot::channel();
        let task = CameraTask::new(
            camera,
            &services.engine,
            clock,
            connect,
            updates.clone(),
            stopped,
        );
        // The span has the error level, so that no log filter removes the stream's name.
        let span = tracing::error_span!("stream", stream = name);
        Self {
            updates,
            view,
            stop,
            task: tokio::spawn(task.run().instrument(span)),
        }
    }

    pub fn view(&self) -> CameraView {
        self.view.clone()
    }

    /// Applies `spec` between two frames. `change` says how it differs from the previous one.
    pub fn update(&self, spec: CameraSpec, change: StreamChange) {
        self.updates.send(spec, change);
    }

    /// Ends the camera's tracks, publishes that, and returns the highest track id that it used.
    pub async fn stop(self, reason: StopReason) -> u64 {
        // Sending fails only if the task has already ended.
        let _ = self.stop.send(reason);
        self.task.await.unwrap_or_default()
    }
}

/// Abandons `work` once the engine has failed, since a worker that hangs never replies.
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
