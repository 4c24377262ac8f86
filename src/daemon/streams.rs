//! Runs the streams that the config lists and, in a fleet, that this node has a lease on.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::watch;

use crate::fleet::Holdings;
use crate::http::View;
use crate::ingest::StreamId;
use crate::publish::message::Owner;
use crate::stream::{Farewell, Plan, Services, Status, Stream};

pub struct Streams {
    services: Services,
    view: watch::Sender<View>,
    plans: BTreeMap<String, Plan>,
    /// In a fleet, the node's name and its leases.
    leases: Option<(Arc<str>, Holdings)>,
    running: BTreeMap<String, (StreamId, Stream)>,
    /// The highest track id of any stream that has stopped. New streams start above it, so that one
    /// which goes and comes again repeats none.
    last_track: u64,
}

impl Streams {
    /// With a `node`, no stream runs without a lease.
    pub fn new(services: Services, view: watch::Sender<View>, node: Option<&str>) -> Self {
        Self {
            services,
            view,
            plans: BTreeMap::new(),
            leases: node.map(|node| (node.into(), Holdings::new())),
            running: BTreeMap::new(),
            last_track: 0,
        }
    }

    /// Stops the others, and waits for their last events.
    pub async fn keep_only(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.plans.retain(|name, _| is_kept(name));
        self.stop(Farewell::Stopped, is_kept).await;
    }

    /// `plans` has every stream that is running.
    pub fn plan(&mut self, plans: BTreeMap<String, Plan>) {
        self.plans = plans;
        self.start();
    }

    pub async fn hold(&mut self, holdings: Holdings) {
        self.stop(Farewell::HandedOver, |name| holdings.contains_key(name))
            .await;
        if let Some((_, held)) = &mut self.leases {
            *held = holdings;
        }
        self.start();
    }

    pub fn statuses(&self) -> impl Iterator<Item = Status> {
        self.running
            .values()
            .map(|(_, stream)| stream.window().status.get())
    }

    async fn stop(&mut self, farewell: Farewell, is_kept: impl Fn(&str) -> bool) {
        let gone: Vec<_> = self
            .running
            .extract_if(.., |name, _| !is_kept(name))
            .collect();
        let stops = gone.into_iter().map(|(_, (id, stream))| async move {
            let last_track = stream.stop(farewell).await;
            id.release();
            last_track
        });
        let last_tracks = join_all(stops).await;
        self.last_track = last_tracks.into_iter().fold(self.last_track, u64::max);
    }

    /// Starts what should run, and updates what does.
    fn start(&mut self) {
        for (name, plan) in &self.plans {
            let owner = match &self.leases {
                None => None,
                Some((node, holdings)) => match holdings.get(name) {
                    Some(&tenure) => Some(Owner {
                        node: node.clone(),
                        tenure,
                    }),
                    None => continue,
                },
            };
            let mut plan = Plan {
                owner,
                ..plan.clone()
            };
            if let Some((id, running)) = self.running.get(name) {
                plan.config.source.stream = Some(*id);
                running.update(plan);
            } else {
                let id = StreamId::unique();
                plan.config.source.stream = Some(id);
                let stream = Stream::spawn(name, plan, self.last_track, &self.services);
                self.running.insert(name.clone(), (id, stream));
            }
        }
        let windows = self
            .running
            .values()
            .map(|(_, stream)| stream.window())
            .collect();
        self.view.send_modify(|view| view.streams = windows);
    }
}
