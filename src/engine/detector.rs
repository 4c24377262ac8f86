//! A detector: a loaded model, or motion, with the rate, threshold and labels that it is used at.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};

use super::model::Model;
use crate::analysis::settings::{DetectorMethod, DetectorSettings, MotionSettings};
use crate::infer::{Cost, Filter, InputShape, ModelInfo, Regions};
use crate::log_throttle::LogThrottle;
use crate::metrics::detector::{DetectorFamilies, DetectorMetrics, SkipReason};
use crate::object::{DetectorKind, Label};

/// For a cascade or a network. Motion runs on every frame by default.
const DEFAULT_RUNS_PER_SECOND: f32 = 5.0;

/// Cheap to make and to clone. Only clones are equal.
#[derive(Clone)]
pub struct Detector(Arc<Shared>);

struct Shared {
    name: String,
    settings: DetectorSettings,
    /// `None` for motion, which is a stage of the frame worker.
    model: Option<Model>,
    info: ModelInfo,
    filter: Arc<Filter>,
    labels: Vec<Label>,
    metrics: DetectorMetrics,
    /// Shared by all the streams that use the detector.
    warnings: LogThrottle,
}

impl Detector {
    pub(super) fn new(
        name: &str,
        settings: &DetectorSettings,
        model: Option<Model>,
        metrics: &DetectorFamilies,
    ) -> Result<Self> {
        if settings.model().as_ref() != model.as_ref().map(Model::settings) {
            bail!("the detector `{name}` was given a model that its settings do not name");
        }
        let info = match &model {
            Some(model) => model.info().clone(),
            None => ModelInfo::built_in(DetectorKind::Motion, Cost::default()),
        };
        let filter = match &settings.method {
            DetectorMethod::Motion(_) => Filter::single("motion".into()),
            DetectorMethod::Cascade(cascade) => cascade.filter(),
            DetectorMethod::Network(network) => network.filter(&info)?,
        };
        Ok(Self(Arc::new(Shared {
            name: name.to_owned(),
            settings: settings.clone(),
            model,
            metrics: metrics.detector(name, info.provider),
            info,
            labels: filter.labels().cloned().collect(),
            filter: Arc::new(filter),
            warnings: LogThrottle::per_minute(),
        })))
    }

    /// `None` for motion.
    pub fn model(&self) -> Option<&Model> {
        self.0.model.as_ref()
    }

    /// Whether a running analyser can switch from `other` to this detector: both use the same
    /// loaded model, or both detect motion.
    pub fn can_replace(&self, other: &Self) -> bool {
        self.model() == other.model()
    }

    /// Every label that it can report.
    pub fn labels(&self) -> &[Label] {
        &self.0.labels
    }

    pub fn provider(&self) -> &'static str {
        self.0.info.provider
    }

    pub(super) fn kind(&self) -> DetectorKind {
        self.0.info.kind
    }

    pub(super) fn filter(&self) -> &Arc<Filter> {
        &self.0.filter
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
        if self.0.warnings.allows() {
            tracing::warn!(
                detector = self.name(),
                "skipped a detector run: {cause}; this is logged at most once a minute"
            );
        }
    }

    pub(super) fn runs_on(&self, gpu_index: usize) -> bool {
        self.model()
            .is_none_or(|model| model.id_on(gpu_index).is_some())
    }

    /// The cost of a run and the time between runs, by which the load balancer weighs a stream.
    pub(super) fn cost_and_period(&self) -> (Cost, Duration) {
        (self.0.info.cost, self.period())
    }

    pub(super) fn motion(&self) -> Option<MotionSettings> {
        match self.0.settings.method {
            DetectorMethod::Motion(settings) => Some(settings),
            _ => None,
        }
    }

    /// The input of its network, if it may run on crops.
    pub(super) fn crop_input(&self) -> Option<InputShape> {
        match &self.0.settings.method {
            DetectorMethod::Network(network) if network.regions == Regions::Auto => {
                self.0.info.input
            }
            _ => None,
        }
    }

    pub(super) fn skips_still(&self) -> bool {
        self.0.settings.skip_still
    }

    /// The video time between runs. Zero means every frame.
    pub(super) fn period(&self) -> Duration {
        let default_rate = self.model().map(|_| DEFAULT_RUNS_PER_SECOND);
        let rate = self.0.settings.fps.or(default_rate);
        rate.and_then(|rate| Duration::try_from_secs_f64(1.0 / f64::from(rate)).ok())
            .unwrap_or_default()
    }
}

impl PartialEq for Detector {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
