//! A detector that is loaded on the cards, and that any number of streams can name.

use std::sync::Arc;
use std::time::Duration;

use super::fair::Id;
use super::lanes::Seat;
use crate::analysis::settings::{DetectorSettings, Method, MotionSettings};
use crate::analysis::{Cost, Description};
use crate::metrics::detector::{DetectorFamilies, DetectorMetrics};
use crate::object::Label;

/// Of a cascade or a network, in runs a second.
const USUAL_RATE: f32 = 5.0;

/// Cheap to clone. It is unloaded when the last clone goes.
#[derive(Clone)]
pub struct Detector(Arc<Shared>);

struct Shared {
    settings: DetectorSettings,
    description: Description,
    /// By card; `None` where it could not be loaded. Motion needs no seats.
    seats: Vec<Option<Box<dyn Seat>>>,
    metrics: DetectorMetrics,
}

impl Detector {
    pub(super) fn new(
        name: &str,
        settings: &DetectorSettings,
        loaded: Vec<Option<(Box<dyn Seat>, Description)>>,
        metrics: &DetectorFamilies,
    ) -> Self {
        let (seats, descriptions): (Vec<_>, Vec<_>) = loaded.into_iter().map(Option::unzip).unzip();
        let description = descriptions
            .into_iter()
            .flatten()
            .next()
            .unwrap_or_else(Description::of_motion);
        let metrics = metrics.detector(name, description.provider);
        Self(Arc::new(Shared {
            settings: settings.clone(),
            description,
            seats,
            metrics,
        }))
    }

    /// Every label that it can report.
    pub fn labels(&self) -> &[Label] {
        &self.0.description.labels
    }

    pub fn provider(&self) -> &'static str {
        self.0.description.provider
    }

    pub(super) fn description(&self) -> &Description {
        &self.0.description
    }

    pub(super) fn metrics(&self) -> &DetectorMetrics {
        &self.0.metrics
    }

    pub(super) fn seat(&self, card: usize) -> Option<Id> {
        self.0.seats.get(card)?.as_ref().map(|seat| seat.id())
    }

    pub(super) fn runs_on(&self, card: usize) -> bool {
        self.0.seats.get(card).is_none_or(Option::is_some)
    }

    pub(super) fn cost(&self) -> Cost {
        self.0.description.cost
    }

    pub(super) fn motion(&self) -> Option<MotionSettings> {
        match self.0.settings.method {
            Method::Motion(settings) => Some(settings),
            _ => None,
        }
    }

    pub(super) fn skips_still(&self) -> bool {
        self.0.settings.skip_still
    }

    /// The video time between runs. Zero is every frame.
    pub(super) fn period(&self) -> Duration {
        let rate = self
            .0
            .settings
            .fps
            .or(self.0.seats.first().map(|_| USUAL_RATE));
        rate.and_then(|rate| Duration::try_from_secs_f64(1.0 / f64::from(rate)).ok())
            .unwrap_or_default()
    }
}
