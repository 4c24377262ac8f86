//! Runs the streams that the config lists and, in a fleet, that this node has a lease on.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::watch;

use crate::camera::{CameraHandle, CameraSpec, Services, Status, StopReason};
use crate::fleet::HeldLeases;
use crate::http::DaemonView;
use crate::ingest::StreamId;
use crate::message::Owner;
use crate::spec::StreamChange;

pub struct CameraSet {
    services: Services,
    view: watch::Sender<DaemonView>,
    specs: BTreeMap<String, CameraSpec>,
    /// In a fleet, the node's name and its leases.
    leases: Option<(Arc<str>, HeldLeases)>,
    running: BTreeMap<String, (StreamId, CameraHandle, CameraSpec)>,
    /// The highest track id of any stream that has stopped. New streams start above it, so that one
    /// which goes and comes again repeats none.
    last_track: u64,
}

impl CameraSet {
    /// With a `node`, no stream runs without a lease.
    pub fn new(services: Services, view: watch::Sender<DaemonView>, node: Option<&str>) -> Self {
        Self {
            services,
            view,
            specs: BTreeMap::new(),
            leases: node.map(|node| (node.into(), HeldLeases::new())),
            running: BTreeMap::new(),
            last_track: 0,
        }
    }

    /// Stops the others, and waits for their last events.
    pub async fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.specs.retain(|name, _| is_kept(name));
        self.stop(StopReason::Stopped, is_kept).await;
    }

    /// `plans` has every stream that is running.
    pub fn spec(&mut self, specs: BTreeMap<String, CameraSpec>) {
        self.specs = specs;
        self.start();
    }

    pub async fn set_leases(&mut self, held_leases: HeldLeases) {
        self.stop(StopReason::HandedOver, |name| {
            held_leases.contains_key(name)
        })
        .await;
        if let Some((_, held)) = &mut self.leases {
            *held = held_leases;
        }
        self.start();
    }

    pub fn statuses(&self) -> impl Iterator<Item = Status> {
        self.running
            .values()
            .map(|(_, stream, _)| stream.view().status.get())
    }

    async fn stop(&mut self, stop_reason: StopReason, is_kept: impl Fn(&str) -> bool) {
        let gone: Vec<_> = self
            .running
            .extract_if(.., |name, _| !is_kept(name))
            .collect();
        let stops = gone.into_iter().map(|(_, (id, stream, _))| async move {
            let last_track = stream.stop(stop_reason).await;
            id.release();
            last_track
        });
        let last_tracks = join_all(stops).await;
        self.last_track = last_tracks.into_iter().fold(self.last_track, u64::max);
    }

    /// Starts what should run, and updates what does.
    fn start(&mut self) {
        for (name, spec) in &self.specs {
            let owner = match &self.leases {
                None => None,
                Some((node, held_leases)) => match held_leases.get(name) {
                    Some(&epoch) => Some(Owner {
                        node: node.clone(),
                        epoch,
                    }),
                    None => continue,
                },
            };
            let mut spec = CameraSpec {
                owner,
                ..spec.clone()
            };
            if let Some((id, running, current)) = self.running.get_mut(name) {
                spec.config.source.stream = Some(*id);
                let change = change_between(current, &spec);
                if change != StreamChange::None {
                    running.update(spec.clone(), change);
                    *current = spec;
                }
            } else {
                let id = StreamId::unique();
                spec.config.source.stream = Some(id);
                let stream =
                    CameraHandle::spawn(name, spec.clone(), self.last_track, &self.services);
                self.running.insert(name.clone(), (id, stream, spec));
            }
        }
        let windows = self
            .running
            .values()
            .map(|(_, stream, _)| stream.view())
            .collect();
        self.view.send_modify(|view| view.streams = windows);
    }
}

fn change_between(old: &CameraSpec, new: &CameraSpec) -> StreamChange {
    let [old_detectors, new_detectors] = [old, new].map(|s| s.detectors.iter().map(Arc::as_ptr));
    if old.config.source != new.config.source {
        StreamChange::Connection
    } else if old.config.analysis != new.config.analysis || old_detectors.ne(new_detectors) {
        StreamChange::Analyser
    } else if old.config != new.config || old.owner != new.owner {
        StreamChange::Rules
    } else {
        StreamChange::None
    }
}
