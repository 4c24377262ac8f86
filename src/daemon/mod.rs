//! Wires the engine, the streams, the sinks and the API together, and rewires them by difference.

mod detectors;
mod heap;
mod membership;
mod process;
mod streams;
mod systemd;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::camera::{CameraSpec, Services};
use crate::engine::Engine;
use crate::evidence::EvidenceStore;
use crate::fleet::{Fleet, FleetSettings};
use crate::http::{DaemonView, Dependencies, Server};
use crate::ingest;
use crate::metrics::Metrics;
use crate::publish::{Bus, PreparedSinks, Sinks};
use crate::spec::{Config, StorageSettings, StreamConfig};
use crate::store::{self, EventStore};
pub use detectors::DetectorSet;
pub use heap::reexec_without_gslice;
use membership::Membership;
pub use process::{raise_descriptor_limit, serve};
use streams::CameraSet;

/// How long, at shutdown, a sink may take to write what it holds.
const SINK_CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
const STORE_FLUSH_TIMEOUT: Duration = Duration::from_secs(3);
const SERVER_CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// All of `sightd run` but signals and systemd, so that it can also run inside another command.
pub struct Daemon {
    config: Config,
    services: Services,
    server: Server,
    store: EventStore,
    sinks: Sinks,
    detectors: DetectorSet,
    streams: Arc<Mutex<CameraSet>>,
    membership: Option<Membership>,
}

/// A config of which everything that can fail has been done.
pub struct PreparedConfig {
    config: Config,
    detectors: DetectorSet,
    sinks: PreparedSinks,
}

/// What to do about a stream that the engine refuses.
enum OnRefusal {
    Fail,
    StreamDown,
}

impl Daemon {
    /// Returns once the back end and the models are loaded, whatever the cameras do.
    pub async fn start(config: Config) -> Result<Self> {
        let metrics = Arc::new(Metrics::new()?);
        let state = store::state_folder(config.server.state_dir.as_deref())?;
        let (store, evidence_store) =
            open_state(state.clone(), config.storage, metrics.clone()).await?;
        let bus = Bus::new(store.clone());
        metrics.export_stuck_teardowns(ingest::stuck_teardowns)?;
        let sources = Dependencies {
            metrics: metrics.clone(),
            bus: bus.clone(),
            store: store.clone(),
            evidence_store: evidence_store.clone(),
        };
        let server = Server::start(&config, sources).await?;

        info!("keeping events and evidence in {}", state.display());

        let (settings, registry) = (config.compute.clone(), metrics.registry().clone());
        let start = tokio::task::spawn_blocking(move || Engine::start(&settings, &registry));
        let services = Services {
            engine: start.await??,
            metrics: metrics.clone(),
            bus: bus.clone(),
            evidence_store,
        };
        let node = config.fleet.as_ref().map(|fleet| fleet.node.as_str());
        let streams = CameraSet::new(services.clone(), server.view().clone(), node);
        let mut daemon = Self {
            config: Config {
                streams: BTreeMap::new(),
                ..config.clone()
            },
            sinks: Sinks::new(bus, store.clone(), metrics),
            services,
            server,
            store,
            detectors: DetectorSet::default(),
            streams: Arc::new(Mutex::new(streams)),
            membership: None,
        };
        let prepared = daemon.prepare_with(config, OnRefusal::StreamDown).await?;
        // Only now, so that the node holds no lease while its models load.
        if let Some(settings) = &prepared.config.fleet {
            let join = Membership::join(
                settings,
                &prepared.config,
                state,
                &daemon.streams,
                &daemon.services,
            );
            daemon.membership = Some(join.await?);
        }
        daemon.apply(prepared).await;
        Ok(daemon)
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address()
    }

    pub fn metrics(&self) -> &Arc<Metrics> {
        &self.services.metrics
    }

    pub fn engine(&self) -> &Engine {
        &self.services.engine
    }

    pub fn fleet(&self) -> Option<&Fleet> {
        self.membership.as_ref().map(|membership| &membership.fleet)
    }

    /// Goes over to `config` whole, or not at all.
    pub async fn reload(&mut self, config: Config) -> Result<()> {
        let prepared = self.prepare(config).await?;
        self.apply(prepared).await;
        Ok(())
    }

    /// Loads and tries what is new in `config`, which may take minutes. It changes nothing.
    pub async fn prepare(&self, config: Config) -> Result<PreparedConfig> {
        self.prepare_with(config, OnRefusal::Fail).await
    }

    async fn prepare_with(
        &self,
        mut config: Config,
        on_refusal: OnRefusal,
    ) -> Result<PreparedConfig> {
        ensure!(
            (&config.server, &config.compute) == (&self.config.server, &self.config.compute),
            "[server] and [compute] change only with a restart"
        );
        ensure!(
            config.storage == self.config.storage,
            "[storage] changes only with a restart"
        );
        let fixed = |fleet| FleetSettings {
            capacity: None,
            ..fleet
        };
        ensure!(
            config.fleet.clone().map(fixed) == self.config.fleet.clone().map(fixed),
            "[fleet], with its password and certificates, changes only with a restart, but for its `capacity`"
        );
        let mut detectors = DetectorSet::default();
        for name in config.detectors.keys() {
            (detectors.load(self.engine(), &config, name, &self.detectors)).await?;
        }
        let refusals = detectors.refusals(self.engine(), &config, &self.config);
        for (name, refusal) in refusals.await {
            match on_refusal {
                OnRefusal::Fail => return Err(refusal.into()),
                OnRefusal::StreamDown => {
                    config
                        .streams
                        .insert(name, StreamConfig::misconfigured(&refusal));
                }
            }
        }
        Ok(PreparedConfig {
            sinks: self.sinks.prepare(&config.sinks)?,
            detectors,
            config,
        })
    }

    pub async fn apply(&mut self, prepared: PreparedConfig) {
        let config = prepared.config;
        // What a reload adds or removes must not move the streams that it leaves alone.
        self.engine().pin_assignments();
        let mut streams = self.streams.lock().await;
        // First, so that their last events reach the sinks that saw their first.
        streams
            .retain(|name| config.streams.contains_key(name))
            .await;

        let _ = timeout(STORE_FLUSH_TIMEOUT, self.store.flush()).await;
        self.sinks.apply(prepared.sinks);
        self.detectors = prepared.detectors;
        let specs = config.streams.iter().map(|(name, stream)| {
            let spec = CameraSpec {
                detectors: self.detectors.of(stream).cloned().collect(),
                config: stream.clone(),
                owner: None,
            };
            (name.clone(), spec)
        });
        streams.spec(specs.collect());
        if let Some((fleet, settings)) = self.fleet().zip(config.fleet.as_ref()) {
            fleet.configure(config.cameras(), settings.capacity);
        }
        self.server.set_access(config.access.clone());
        self.server.view().send_modify(|view| {
            (view.engine, view.fleet) = (Some(self.engine().clone()), self.fleet().cloned());
        });
        self.metrics().config_loaded();
        for name in config.unused_detectors() {
            warn!("no stream lists the detector `{name}` in its `detectors`");
        }
        self.config = config;
    }

    /// Ends every track, and lets the sinks and the subscribers have the last messages.
    pub async fn stop(self) {
        let mut streams = self.streams.lock().await;
        self.server.view().send_replace(DaemonView::default());
        streams.retain(|_| false).await;
        if let Some(membership) = self.membership {
            membership.fleet.leave().await;
        }
        let _ = timeout(STORE_FLUSH_TIMEOUT, self.store.flush()).await;
        let _ = tokio::join!(
            timeout(SINK_CLOSE_TIMEOUT, self.services.evidence_store.flush()),
            self.sinks.close(SINK_CLOSE_TIMEOUT),
            self.server.close(SERVER_CLOSE_TIMEOUT),
        );
        // Once more, for the places that the sinks have reached.
        let _ = timeout(STORE_FLUSH_TIMEOUT, self.store.flush()).await;
    }
}

async fn open_state(
    folder: PathBuf,
    storage: StorageSettings,
    metrics: Arc<Metrics>,
) -> Result<(EventStore, EvidenceStore)> {
    let open = move || {
        let store = EventStore::open(&folder, storage.events, metrics.store.clone())?;
        let evidence_store = EvidenceStore::open(
            &folder,
            storage.evidence,
            store.clock(),
            metrics.evidence.clone(),
        )?;
        Ok((store, evidence_store))
    };
    tokio::task::spawn_blocking(open).await?
}
