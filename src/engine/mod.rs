//! Runs the analysis of many streams: two lanes on each device, and a supervisor that times them.
//!
//! All that is generic over the back end lives on the lanes' threads. The handles in front of them
//! hold only channels, so dropping one never blocks.

mod analyser;
mod capture;
mod card;
mod detector;
mod detector_lane;
mod device;
mod fair;
mod frame_lane;
mod lanes;
mod placement;
mod schedule;
mod supervisor;
mod threads;
mod workshop;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use prometheus::Registry;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

pub use self::analyser::Analyser;
use self::analyser::Berth;
use self::capture::CaptureWindow;
use self::card::{Card, Common};
pub use self::detector::Detector;
pub use self::device::{Device, Gpus};
use self::placement::Ledger;
pub use self::placement::Place;
pub use self::supervisor::Fault;
use self::supervisor::Supervisor;
use self::threads::off_runtime;
pub use self::threads::wait_for_lanes;
use crate::analysis::Model;
use crate::analysis::settings::{DetectorSettings, Pacing, StreamSettings};
pub use crate::backend::BackendChoice;
use crate::metrics::detector::DetectorFamilies;

#[derive(Clone, Debug, PartialEq)]
pub struct EngineSettings {
    pub backend: BackendChoice,
    pub gpus: Gpus,
    /// For one batch. Compiling does not count.
    pub deadline: Duration,
    /// For compiled kernels and TensorRT's engines.
    pub cache_dir: Option<PathBuf>,
}

impl Default for EngineSettings {
    fn default() -> Self {
        let from_systemd = std::env::var_os("CACHE_DIRECTORY").map(PathBuf::from);
        Self {
            backend: BackendChoice::Auto,
            gpus: Gpus::All,
            deadline: Duration::from_secs(10),
            cache_dir: from_systemd.or_else(|| Some(dirs::cache_dir()?.join("sightd"))),
        }
    }
}

/// Cheap to clone. The lanes end when it and all that it has opened are gone.
#[derive(Clone)]
pub struct Engine {
    cards: Arc<[Card]>,
    ledger: Ledger,
    /// Held for writing while a network captures CUDA graphs, so that no stream opens meanwhile.
    in_use: Arc<RwLock<()>>,
    capture: CaptureWindow,
    supervisor: Supervisor,
    metrics: Arc<DetectorFamilies>,
}

impl Engine {
    pub fn start(settings: &EngineSettings, registry: &Registry) -> Result<Self> {
        let cache = &settings.cache_dir;
        let devices = Device::choose_among(settings.backend, &settings.gpus, cache.as_deref())?;
        let (ledger, supervisor) = (
            Ledger::new(devices.len()),
            Supervisor::start(settings.deadline)?,
        );
        let capture = CaptureWindow::default();
        let common = Common {
            capture: &capture,
            cache,
            supervisor: &supervisor,
            ledger: &ledger,
            registry,
        };
        let start = |(index, device)| Card::start(device, index, &common);
        Ok(Self {
            cards: devices
                .into_iter()
                .enumerate()
                .map(start)
                .collect::<Result<_>>()?,
            ledger,
            in_use: Arc::default(),
            capture,
            supervisor,
            metrics: Arc::new(DetectorFamilies::new(registry)?),
        })
    }

    /// There is at least one, and all have the same back end.
    pub fn devices(&self) -> impl Iterator<Item = &Device> + Clone {
        self.cards.iter().map(|card| &card.device)
    }

    pub fn device_of(&self, place: &Place) -> &Device {
        &self.cards[place.card()].device
    }

    /// Loads it on every card that can take it. It may download a model and build an engine for it, while the
    /// streams run on.
    pub async fn load_detector(&self, name: &str, settings: &DetectorSettings) -> Result<Detector> {
        let (cards, in_use) = (self.cards.clone(), self.in_use.clone());
        let capture = self.capture.clone();
        let method = settings.method.clone();
        let load = move || {
            let Some(model) = Model::open(&method)? else {
                return Ok(Vec::new());
            };
            let alone = in_use.try_write().ok().filter(|_| capture.is_open());
            card::load_on_each(&cards, &model, alone.is_some())
        };
        let detector = Detector::new(name, settings, off_runtime(load).await?, &self.metrics);
        tracing::info!(
            detector = name,
            provider = detector.provider(),
            "loaded a detector"
        );
        Ok(detector)
    }

    /// Chooses a stream's card. The CPU back end has one, whichever the stream names.
    pub fn place(&self, settings: &StreamSettings, detectors: &[Detector]) -> Result<Place> {
        let numbers: Vec<_> = self.devices().filter_map(Device::number).collect();
        let mut cards: Vec<_> = (0..self.cards.len()).collect();
        if let Some(gpu) = settings.gpu.filter(|_| !numbers.is_empty()) {
            cards.retain(|&card| numbers[card] == gpu);
            ensure!(
                !cards.is_empty(),
                "it names GPU {gpu}, and those in use are {numbers:?}"
            );
        }
        cards.retain(|&card| detectors.iter().all(|one| one.runs_on(card)));
        let runs = detectors.iter().map(|one| (one.cost(), one.period()));
        (self.ledger.book(cards, runs.collect()))
            .context("no GPU that it may use has all its detectors")
    }

    /// While this is held, no detector that loads makes a new stream wait.
    pub async fn expect_streams(&self) -> OwnedRwLockReadGuard<()> {
        self.in_use.clone().read_owned().await
    }

    /// From now on, no stream that has a place leaves it while its frames arrive.
    pub fn pin_places(&self) {
        self.ledger.pin_all();
    }

    /// Compiles what the stream needs. Its memory is taken at its first frame.
    pub async fn open(
        &self,
        place: &Place,
        settings: &StreamSettings,
        detectors: Vec<Detector>,
        pacing: Pacing,
    ) -> Result<Analyser> {
        let _in_use = self.expect_streams().await;
        self.capture.close();
        let Card { device, lanes } = &self.cards[place.card()];
        let (lanes, settings) = (lanes.clone(), settings.clone());
        let motions = detectors.iter().filter_map(Detector::motion).collect();
        let berth = Berth {
            card: place.card(),
            port: off_runtime(move || lanes.open(settings, motions)).await?,
            target: device.target(),
        };
        Ok(Analyser::new(berth, detectors, pacing))
    }

    /// Resolves once a device has failed for good. Only a new process mends that.
    pub async fn failed(&self) -> Fault {
        self.supervisor.failed().await
    }

    /// Whether every batch so far has ended in time.
    pub fn is_progressing(&self) -> bool {
        self.supervisor.is_healthy()
    }
}
