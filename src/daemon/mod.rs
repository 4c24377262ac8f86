//! Connects the engine, the streams, the sinks and the HTTP API, and applies a new config to them.
//!
//! A reload has two steps. [`Daemon::prepare`] does all that can fail and changes nothing.
//! [`Daemon::apply`] cannot fail: `diff` says what each stream needs, and `reconciler` does it.

mod choices;
mod classifiers;
pub mod control;
mod detectors;
mod diff;
mod downloads;
mod heap;
mod label_checks;
mod membership;
mod process;
mod reconciler;
mod record_store;
mod sampler;
mod search;
mod systemd;
mod writes;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::{error, info, warn};

use crate::alerts::Alerts;
use crate::camera::Services;
use crate::engine::Engine;
use crate::evidence::EvidenceStore;
use crate::fleet::Fleet;
use crate::http::{DaemonView, Dependencies, Server};
use crate::ingest;
use crate::metrics::Metrics;
use crate::publish::{Bus, PreparedSinks, Sinks};
use crate::search::{Search, SearchModel};
use crate::spec::{Config, StorageSettings};
use crate::store::{self, EventStore};
pub use classifiers::ClassifierSet;
use control::ReloadRequests;
pub use detectors::DetectorSet;
pub use heap::{reexec_without_gslice, spawn_trim_thread};
use membership::Membership;
pub use process::{raise_descriptor_limit, serve};
use reconciler::Reconciler;

/// How long, at shutdown, a sink may take to write what it holds.
const SINK_CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
const STORE_FLUSH_TIMEOUT: Duration = Duration::from_secs(3);
const SERVER_CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// All of `sightd run` but signals and systemd, so that it can also run inside another command.
pub struct Daemon {
    config: Arc<Config>,
    services: Services,
    server: Server,
    store: EventStore,
    sinks: Sinks,
    detectors: Arc<DetectorSet>,
    /// Shared with the task that follows the fleet's leases.
    reconciler: Arc<Mutex<Reconciler>>,
    membership: Option<Membership>,
    /// Dropping it stops the sampler.
    _sampler: JoinSet<()>,
}

/// A config whose models are loaded and whose sinks are open, so that applying it cannot fail.
pub struct PreparedConfig {
    config: Config,
    detectors: DetectorSet,
    sinks: PreparedSinks,
    search_model: Option<SearchModel>,
}

/// What to do about a stream that can never work.
#[derive(Clone, Copy)]
enum OnStreamError {
    Fail,
    /// At the start, where an error in the table of a detector is still fatal.
    StreamDown,
    /// After a download or a write, when other streams are running already.
    KeepRunning,
}

impl Daemon {
    /// Returns once the back end and the models are loaded, whatever the cameras do.
    pub async fn start(config: Config) -> Result<Self> {
        Self::start_with(config, None).await
    }

    async fn start_with(config: Config, reloads: Option<&mut ReloadRequests>) -> Result<Self> {
        let metrics = Arc::new(Metrics::new()?);
        let state = store::state_folder(config.server.state_dir.as_deref())?;
        let (store, evidence_store) =
            open_state(state.clone(), config.storage, metrics.clone()).await?;
        let bus = Bus::new(store.clone()).with_pictures(evidence_store.clone());
        metrics.export_stuck_teardowns(ingest::stuck_teardowns)?;
        let search = Search::start(&state, store.clock(), metrics.search.clone())?;
        let dependencies = Dependencies {
            metrics: metrics.clone(),
            bus: bus.clone(),
            store: store.clone(),
            evidence_store: evidence_store.clone(),
            search: search.clone(),
        };
        let server = Server::start(&config, dependencies).await?;
        if let Some(reloads) = reloads {
            reloads.listen(state.clone(), server.local_router()).await;
        }

        info!("keeping events and evidence in {}", state.display());

        let (settings, registry) = (config.compute.clone(), metrics.registry().clone());
        let start = tokio::task::spawn_blocking(move || Engine::start(&settings, &registry));
        let engine = start.await??;
        let has_gpu = engine.devices().any(|device| device.number().is_some());
        let decoders = ingest::Decoders::start(config.compute.decoders, has_gpu)?;
        metrics.export_decoders(decoders.usage_reader())?;
        let services = Services {
            engine,
            decoders,
            metrics: metrics.clone(),
            bus: bus.clone(),
            alerts: Alerts::new(store.clone(), metrics.clone()),
            evidence_store,
            search,
        };
        let node = config.fleet.as_ref().map(|fleet| fleet.node.as_str());
        let reconciler = Reconciler::new(services.clone(), server.view().clone(), node);
        let mut sampler = JoinSet::new();
        sampler.spawn(sampler::run(
            server.view().subscribe(),
            store.clone(),
            bus.clone(),
        ));
        let mut daemon = Self {
            config: Arc::default(),
            sinks: Sinks::new(bus, store.clone(), metrics),
            services,
            server,
            store,
            detectors: Arc::default(),
            reconciler: Arc::new(Mutex::new(reconciler)),
            membership: None,
            _sampler: sampler,
        };
        let prepared = daemon
            .prepare_with(config, OnStreamError::StreamDown)
            .await?;
        // The node joins only now, so that it holds no lease while its models load.
        if let Some(settings) = &prepared.config.fleet {
            let join = Membership::join(
                settings,
                &prepared.config,
                state,
                &daemon.reconciler,
                &daemon.services,
            );
            daemon.membership = Some(join.await?);
        }
        daemon.apply(prepared).await;
        daemon.metrics().config_loaded();
        Ok(daemon)
    }

    pub fn metrics(&self) -> &Arc<Metrics> {
        &self.services.metrics
    }

    pub fn bus(&self) -> &Bus {
        &self.services.bus
    }

    pub fn engine(&self) -> &Engine {
        &self.services.engine
    }

    pub fn fleet(&self) -> Option<&Fleet> {
        self.membership.as_ref().map(|membership| &membership.fleet)
    }

    /// Applies all of `config`, or none of it.
    pub async fn reload(&mut self, config: Config) -> Result<()> {
        let prepared = self.prepare(config).await?;
        self.apply(prepared).await;
        Ok(())
    }

    /// Loads and tries what is new in `config`, which may take minutes. It changes nothing.
    pub async fn prepare(&self, config: Config) -> Result<PreparedConfig> {
        diff::check_reloadable(&self.config, &config)?;
        self.prepare_with(config, OnStreamError::Fail).await
    }

    async fn prepare_with(
        &self,
        mut config: Config,
        on_error: OnStreamError,
    ) -> Result<PreparedConfig> {
        // Only a reload takes up a model's file that has been replaced or removed.
        let keeps_models = matches!(on_error, OnStreamError::KeepRunning);
        let mut detectors = DetectorSet::default();
        if keeps_models {
            detectors.keep_models_of(&self.detectors);
        }
        for key in Vec::from_iter(config.detectors.keys().cloned()) {
            let loaded = detectors.load(self.engine(), &config, &key, &self.detectors);
            let Err(error) = loaded.await else {
                continue;
            };
            let is_fatal = !matches!(on_error, OnStreamError::KeepRunning)
                && Config::stream_of_detector(&key).is_none();
            if is_fatal {
                return Err(error.into());
            }
            let errors = config.withdraw_detector(&key, &error);
            config.problems.extend(errors);
        }
        let earlier = &self.detectors.classifiers;
        let (classifiers, errors) = if keeps_models
            && config.classifiers == self.config.classifiers
            && config.search == self.config.search
        {
            (earlier.clone(), Vec::new())
        } else {
            ClassifierSet::load_all(self.engine(), &config, earlier).await
        };
        detectors.classifiers = classifiers;
        for (classifier, error) in errors {
            match (on_error, classifier) {
                (OnStreamError::KeepRunning, Some(name)) => {
                    config.withdraw_classifier(&name, &error);
                }
                (OnStreamError::KeepRunning, None) => {
                    tracing::error!("search is unavailable: {error}");
                    config.search.model = None;
                    config.search.unavailable =
                        Some("the model of [search] cannot be loaded; the log says why".into());
                }
                _ => return Err(error.into()),
            }
        }
        for error in detectors.classifier_errors(&config) {
            // Once the API has changed the streams, the files may not be at fault.
            let is_fatal = match on_error {
                OnStreamError::Fail => config.records.is_empty(),
                OnStreamError::StreamDown => !config.api_may_change_streams(),
                OnStreamError::KeepRunning => false,
            };
            if is_fatal {
                return Err(error.into());
            }
            warn!("{error}");
        }
        let errors = detectors.stream_errors(self.engine(), &config, &self.config);
        for (name, error) in errors.await {
            config.keep_down(&name, error);
        }
        for error in Vec::from_iter(detectors.alert_errors(&config)) {
            config
                .alerts
                .retain(|name, _| error.table() != Some(("alerts", name)));
            config.problems.push(error);
        }
        let warnings = detectors.search_warnings(&config);
        config.warnings.extend(warnings);
        match on_error {
            OnStreamError::Fail => config.check_reload_of(&self.config)?,
            OnStreamError::StreamDown => config.check_alerts_of_files()?,
            OnStreamError::KeepRunning => {}
        }
        Ok(PreparedConfig {
            search_model: search::model(&config, &detectors.classifiers),
            sinks: self.sinks.prepare(&config.sinks)?,
            detectors,
            config,
        })
    }

    pub async fn apply(&mut self, prepared: PreparedConfig) {
        log_new_findings(&prepared.config, &self.config);
        self.config = Arc::new(prepared.config);
        self.detectors = Arc::new(prepared.detectors);
        search::configure(&self.services.search, prepared.search_model, &self.config);
        // The streams that a reload adds or removes must not move the others to another GPU.
        self.engine().pin_assignments();
        // A removed stream's last events must reach the sinks that had its first.
        let replace_sinks = async {
            let _ = timeout(STORE_FLUSH_TIMEOUT, self.store.flush()).await;
            self.sinks.apply(prepared.sinks);
            self.services.alerts.configure(&self.config.alerts);
        };
        let mut reconciler = self.reconciler.lock().await;
        reconciler
            .set_config(self.config.clone(), self.detectors.clone(), replace_sinks)
            .await;
        let config = &self.config;
        if let Some((fleet, settings)) = self.fleet().zip(config.fleet.as_ref()) {
            fleet.configure(config.cameras(), settings.capacity);
        }
        self.server.set_access(config.access.clone());
        self.server.view().send_modify(|view| {
            view.engine = Some(self.engine().clone());
            view.fleet = self.fleet().cloned();
            view.config = config.clone();
            view.choices = Arc::new(self.detectors.choices(config));
        });
        for (name, cause) in config.unused_alerts() {
            warn!("the alert `{name}` {cause}");
        }
        for name in config.unused_classifiers() {
            warn!("no stream lists the classifier `{name}` in its `classifiers`");
        }
        for name in config.unused_detectors() {
            warn!("no stream lists the detector `{name}` in its `detectors`");
        }
    }

    /// Ends every track, and delivers the last messages to the sinks and the subscribers.
    pub async fn stop(self) {
        // The process is about to exit, which frees the decoders far sooner than destroying each.
        self.services.decoders.abandon();
        let mut reconciler = self.reconciler.lock().await;
        self.server.view().send_replace(DaemonView::default());
        reconciler.stop_all().await;
        if let Some(membership) = self.membership {
            membership.fleet.leave().await;
        }
        let _ = timeout(STORE_FLUSH_TIMEOUT, self.store.flush()).await;
        let _ = tokio::join!(
            timeout(SINK_CLOSE_TIMEOUT, self.services.evidence_store.flush()),
            timeout(STORE_FLUSH_TIMEOUT, self.services.search.flush()),
            self.sinks.close(SINK_CLOSE_TIMEOUT),
            self.server.close(SERVER_CLOSE_TIMEOUT),
        );
        // A second flush saves the cursors that the sinks have reached.
        let _ = timeout(STORE_FLUSH_TIMEOUT, self.store.flush()).await;
    }
}

/// Each write gives a new config, so only what the `earlier` one did not have is logged.
fn log_new_findings(config: &Config, earlier: &Config) {
    let problems =
        |config: &Config| Vec::from_iter(config.problems.iter().map(ToString::to_string));
    let mut known = BTreeSet::from_iter(problems(earlier));
    for problem in problems(config) {
        if known.insert(problem.clone()) {
            error!("{problem}");
        }
    }
    for warning in config
        .warnings
        .iter()
        .filter(|one| !earlier.warnings.contains(one))
    {
        warn!("{warning}");
    }
}

async fn open_state(
    folder: PathBuf,
    storage: StorageSettings,
    metrics: Arc<Metrics>,
) -> Result<(EventStore, EvidenceStore)> {
    let open = move || {
        let store = EventStore::open(&folder, storage.events, metrics.store.clone())?;
        store.limit_counts(storage.counts);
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
