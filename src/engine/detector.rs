//! A detector that is loaded on the cards, and that any number of streams can name.

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::fair_queue::Id;
use super::workers::ModelHandle;
use crate::analysis::settings::{DetectorMethod, DetectorSettings, MotionSettings};
use crate::analysis::{Cost, DetectorInfo};
use crate::metrics::detector::{DetectorFamilies, DetectorMetrics, SkipReason};
use crate::object::Label;
use crate::sync::lock;

/// Of a cascade or a network, in runs a second.
const DEFAULT_RUNS_PER_SECOND: f32 = 5.0;

/// The least time between two warnings about one detector, over all its streams.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Cheap to clone. It is unloaded when the last clone goes.
#[derive(Clone)]
pub struct Detector(Arc<Shared>);

struct Shared {
    name: String,
    settings: DetectorSettings,
    info: DetectorInfo,
    /// By card; `None` where it could not be loaded. Motion needs no seats.
    model_handles: Vec<Option<Box<dyn ModelHandle>>>,
    metrics: DetectorMetrics,
    last_warning: Mutex<Option<Instant>>,
}

impl Detector {
    pub(super) fn new(
        name: &str,
        settings: &DetectorSettings,
        loaded: Vec<Option<(Box<dyn ModelHandle>, DetectorInfo)>>,
        metrics: &DetectorFamilies,
    ) -> Self {
        let (model_handles, infos): (Vec<_>, Vec<_>) =
            loaded.into_iter().map(Option::unzip).unzip();
        let info = infos
            .into_iter()
            .flatten()
            .next()
            .unwrap_or_else(DetectorInfo::of_motion);
        let metrics = metrics.detector(name, info.provider);
        Self(Arc::new(Shared {
            name: name.to_owned(),
            settings: settings.clone(),
            info,
            model_handles,
            metrics,
            last_warning: Mutex::default(),
        }))
    }

    /// Every label that it can report.
    pub fn labels(&self) -> &[Label] {
        &self.0.info.labels
    }

    pub fn provider(&self) -> &'static str {
        self.0.info.provider
    }

    pub(super) fn info(&self) -> &DetectorInfo {
        &self.0.info
    }

    pub(super) fn metrics(&self) -> &DetectorMetrics {
        &self.0.metrics
    }

    pub(super) fn name(&self) -> &str {
        &self.0.name
    }

    /// Counts a run that gave no usable result, and logs it unless another was logged lately.
    pub(super) fn report_unusable(&self, reason: SkipReason, cause: impl Display) {
        self.0.metrics.skipped(reason);
        let mut last_warning = lock(&self.0.last_warning);
        if last_warning.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            *last_warning = Some(Instant::now());
            drop(last_warning);
            tracing::warn!(
                detector = self.name(),
                "skipped a detector run: {cause}; this is logged at most once a minute"
            );
        }
    }

    pub(super) fn model_id(&self, gpu_index: usize) -> Option<Id> {
        self.0
            .model_handles
            .get(gpu_index)?
            .as_ref()
            .map(|handle| handle.id())
    }

    pub(super) fn runs_on(&self, gpu_index: usize) -> bool {
        self.0
            .model_handles
            .get(gpu_index)
            .is_none_or(Option::is_some)
    }

    pub(super) fn cost(&self) -> Cost {
        self.0.info.cost
    }

    pub(super) fn motion(&self) -> Option<MotionSettings> {
        match self.0.settings.method {
            DetectorMethod::Motion(settings) => Some(settings),
            _ => None,
        }
    }

    pub(super) fn skips_still(&self) -> bool {
        self.0.settings.skip_still
    }

    /// The video time between runs. Zero is every frame.
    pub(super) fn period(&self) -> Duration {
        let rate = self.0.settings.fps.or(self
            .0
            .model_handles
            .first()
            .map(|_| DEFAULT_RUNS_PER_SECOND));
        rate.and_then(|rate| Duration::try_from_secs_f64(1.0 / f64::from(rate)).ok())
            .unwrap_or_default()
    }
}
