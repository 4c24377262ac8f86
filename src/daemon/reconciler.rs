//! Starts, updates and stops streams. The start, a reload, a change of leases and the shutdown all
//! give it a new [`Workload`], and it applies the difference from the running one.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::watch;

use super::DetectorSet;
use super::diff::{Workload, diff};
use crate::camera::{CameraHandle, CameraSpec, Services, Status, StopReason};
use crate::fleet::HeldLeases;
use crate::http::DaemonView;
use crate::ingest::StreamId;
use crate::message::Owner;
use crate::spec::Config;

pub struct Reconciler {
    services: Services,
    view: watch::Sender<DaemonView>,
    /// This node's name, in a fleet.
    node: Option<Arc<str>>,
    running: Workload,
    /// The detectors of the running config.
    detectors: Arc<DetectorSet>,
    cameras: BTreeMap<String, RunningCamera>,
    /// The highest track id of any stream that has stopped. New streams start above it, so that a
    /// stream that is removed and added again repeats no id.
    last_track: u64,
}

struct RunningCamera {
    id: StreamId,
    handle: CameraHandle,
}

impl Reconciler {
    /// With a `node`, no stream runs without a lease.
    pub fn new(services: Services, view: watch::Sender<DaemonView>, node: Option<&str>) -> Self {
        Self {
            services,
            view,
            node: node.map(Arc::from),
            running: Workload {
                leases: node.map(|_| HeldLeases::new()),
                ..Workload::default()
            },
            detectors: Arc::default(),
            cameras: BTreeMap::new(),
            last_track: 0,
        }
    }

    /// `after_stops` runs when the removed streams have published their last events, and before any
    /// stream starts or changes.
    pub async fn set_config(
        &mut self,
        config: Arc<Config>,
        detectors: Arc<DetectorSet>,
        after_stops: impl Future<Output = ()>,
    ) {
        let wanted = Workload {
            config,
            models: Arc::new(detectors.model_versions()),
            classifiers: detectors.classifiers.clone(),
            leases: self.running.leases.clone(),
        };
        self.detectors = detectors;
        self.reconcile(wanted, after_stops).await;
    }

    pub async fn set_leases(&mut self, leases: HeldLeases) {
        let wanted = Workload {
            config: self.running.config.clone(),
            models: self.running.models.clone(),
            classifiers: self.running.classifiers.clone(),
            leases: Some(leases),
        };
        self.reconcile(wanted, async {}).await;
    }

    /// Stops every stream, and waits for their last events. No later lease starts one.
    pub async fn stop_all(&mut self) {
        let (config, detectors) = (Arc::default(), Arc::default());
        self.set_config(config, detectors, async {}).await;
    }

    pub fn statuses(&self) -> impl Iterator<Item = Status> {
        let cameras = self.cameras.values();
        cameras.map(|camera| camera.handle.view().status.get())
    }

    async fn reconcile(&mut self, wanted: Workload, after_stops: impl Future<Output = ()>) {
        let difference = diff(&self.running, &wanted);
        self.running = wanted;
        self.stop(difference.stop).await;
        after_stops.await;
        for (name, change) in difference.update {
            let camera = &self.cameras[&name];
            camera.handle.update(self.spec(&name, camera.id), change);
        }
        for name in difference.start {
            let id = StreamId::unique();
            let spec = self.spec(&name, id);
            let handle = CameraHandle::spawn(&name, spec, self.last_track, &self.services);
            self.cameras.insert(name, RunningCamera { id, handle });
        }
        let views = self.cameras.values().map(|camera| camera.handle.view());
        let views = views.collect();
        self.view.send_modify(|view| view.streams = views);
    }

    async fn stop(&mut self, streams: Vec<(String, StopReason)>) {
        let mut stops = Vec::new();
        for (name, reason) in streams {
            if let Some(RunningCamera { id, handle }) = self.cameras.remove(&name) {
                stops.push(async move {
                    let last_track = handle.stop(reason).await;
                    id.release();
                    last_track
                });
            }
        }
        let last_tracks = join_all(stops).await;
        self.last_track = last_tracks.into_iter().fold(self.last_track, u64::max);
    }

    fn spec(&self, name: &str, id: StreamId) -> CameraSpec {
        let mut config = self.running.config.streams[name].clone();
        config.source.stream = Some(id);
        let lease = self.node.clone().zip(self.running.lease(name));
        CameraSpec {
            detectors: self.detectors.of(&config).cloned().collect(),
            view_models: self.running.classifiers.of(&config),
            owner: lease.map(|(node, epoch)| Owner { node, epoch }),
            config,
        }
    }
}
