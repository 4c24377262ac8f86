//! Wires the engine, the streams, the sinks and the API together, and rewires them by difference.

mod detectors;
mod heap;
mod process;
mod systemd;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::config::{Config, StorageSettings};
use crate::engine::Engine;
use crate::evidence::Archive;
use crate::http::{Server, Sources, View};
use crate::ingest;
use crate::metrics::Metrics;
use crate::publish::{Bus, PreparedSinks, Sinks};
use crate::store::{self, Store};
use crate::stream::{Plan, Services, Stream};
pub use detectors::Detectors;
pub use heap::restart_on_one_allocator;
pub use process::{raise_descriptor_limit, serve};

/// How long, at shutdown, a sink may take to write what it holds.
const SINK_PATIENCE: Duration = Duration::from_secs(5);
const DISK_PATIENCE: Duration = Duration::from_secs(3);
const SUBSCRIBER_PATIENCE: Duration = Duration::from_secs(1);

/// All of `sightd run` but signals and systemd, so that it can also run inside another command.
pub struct Daemon {
    config: Config,
    services: Services,
    server: Server,
    store: Store,
    sinks: Sinks,
    detectors: Detectors,
    streams: BTreeMap<String, Stream>,
    /// The highest track id of any removed stream. New streams start above it, so that one which
    /// is removed and added again repeats none.
    last_track: u64,
}

/// A config of which everything that can fail has been done.
pub struct Prepared {
    config: Config,
    detectors: Detectors,
    sinks: PreparedSinks,
}

impl Daemon {
    /// Returns once the back end and the models are loaded, whatever the cameras do.
    pub async fn start(config: Config) -> Result<Self> {
        let metrics = Arc::new(Metrics::new()?);
        let state = store::state_folder(config.server.state_dir.as_deref())?;
        let (store, archive) = open_state(state.clone(), config.storage, metrics.clone()).await?;
        let bus = Bus::new(store.clone());
        metrics.export_stuck_teardowns(ingest::stuck_teardowns)?;
        let sources = Sources {
            metrics: metrics.clone(),
            bus: bus.clone(),
            store: store.clone(),
            archive: archive.clone(),
        };
        let server = Server::start(&config, sources).await?;

        info!("keeping events and evidence in {}", state.display());

        let (settings, registry) = (config.compute.clone(), metrics.registry().clone());
        let start = tokio::task::spawn_blocking(move || Engine::start(&settings, &registry));
        let mut daemon = Self {
            config: Config {
                streams: BTreeMap::new(),
                ..config.clone()
            },
            sinks: Sinks::new(bus.clone(), store.clone(), metrics.clone()),
            services: Services {
                engine: start.await??,
                metrics,
                bus,
                archive,
            },
            server,
            store,
            detectors: Detectors::default(),
            streams: BTreeMap::new(),
            last_track: 0,
        };
        daemon.reload(config).await?;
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

    /// Goes over to `config` whole, or not at all.
    pub async fn reload(&mut self, config: Config) -> Result<()> {
        let prepared = self.prepare(config).await?;
        self.apply(prepared).await;
        Ok(())
    }

    /// Loads and tries what is new in `config`, which may take minutes. It changes nothing.
    pub async fn prepare(&self, config: Config) -> Result<Prepared> {
        ensure!(
            (&config.server, &config.compute) == (&self.config.server, &self.config.compute),
            "[server] and [compute] change only with a restart"
        );
        ensure!(
            config.storage == self.config.storage,
            "[storage] changes only with a restart"
        );
        let mut detectors = Detectors::default();
        for name in config.detectors.keys() {
            (detectors.load(self.engine(), &config, name, &self.detectors)).await?;
        }
        let refusals = detectors.refusals(self.engine(), &config, &self.config);
        if let Some(refusal) = refusals.await.into_iter().next() {
            return Err(refusal.into());
        }
        Ok(Prepared {
            sinks: self.sinks.prepare(&config.sinks)?,
            detectors,
            config,
        })
    }

    pub async fn apply(&mut self, prepared: Prepared) {
        let config = prepared.config;
        // What a reload adds or removes must not move the streams that it leaves alone.
        self.engine().pin_places();
        // First, so that their last events reach the sinks that saw their first.
        let is_removed = |name: &String, _: &mut Stream| !config.streams.contains_key(name);
        let removed = self.streams.extract_if(.., is_removed);
        let last_tracks = join_all(removed.map(|(_, stream)| stream.stop())).await;
        self.last_track = last_tracks.into_iter().fold(self.last_track, u64::max);

        let _ = timeout(DISK_PATIENCE, self.store.flush()).await;
        self.sinks.apply(prepared.sinks);
        self.detectors = prepared.detectors;
        for (name, stream) in &config.streams {
            let plan = Plan {
                detectors: self.detectors.of(stream).cloned().collect(),
                config: stream.clone(),
            };
            if let Some(running) = self.streams.get(name) {
                running.update(plan);
            } else {
                let stream = Stream::spawn(name, plan, self.last_track, &self.services);
                self.streams.insert(name.clone(), stream);
            }
        }
        self.server.admit_by(config.access.clone());
        self.server.show(View {
            engine: Some(self.engine().clone()),
            streams: self.streams.values().map(Stream::window).collect(),
        });
        self.metrics().config_loaded();
        for name in config.unused_detectors() {
            warn!("no stream lists the detector `{name}` in its `detectors`");
        }
        self.config = config;
    }

    /// Ends every track, and lets the sinks and the subscribers have the last messages.
    pub async fn stop(self) {
        self.server.show(View::default());
        join_all(self.streams.into_values().map(Stream::stop)).await;
        let _ = timeout(DISK_PATIENCE, self.store.flush()).await;
        let _ = tokio::join!(
            timeout(SINK_PATIENCE, self.services.archive.flush()),
            self.sinks.close(SINK_PATIENCE),
            self.server.close(SUBSCRIBER_PATIENCE),
        );
        // Once more, for the places that the sinks have reached.
        let _ = timeout(DISK_PATIENCE, self.store.flush()).await;
    }
}

async fn open_state(
    folder: PathBuf,
    storage: StorageSettings,
    metrics: Arc<Metrics>,
) -> Result<(Store, Archive)> {
    let open = move || {
        let store = Store::open(&folder, storage.events, metrics.store.clone())?;
        let archive = Archive::open(&folder, storage.evidence, metrics.evidence.clone())?;
        Ok((store, archive))
    };
    tokio::task::spawn_blocking(open).await?
}
