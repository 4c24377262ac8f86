//! From a detector's settings to something that the detector lane can run.

use std::path::Path;

use anyhow::Result;

use super::cascade::{CascadeDetector, CascadeSettings};
use super::network::{NetworkDetector, NetworkSettings, Purpose};
use super::settings::DetectorMethod;
use super::{Cost, Detect};
use crate::model::cascade::Cascade;
use crate::model::network::Network;
use crate::object::{DetectorKind, Label};
use crate::ops::Backend;

/// What the rest of sightd needs to know of a loaded detector.
#[derive(Clone, Debug)]
pub struct DetectorInfo {
    pub kind: DetectorKind,
    /// Every label that it can report.
    pub labels: Vec<Label>,
    /// The least score of a detection to be believed by itself.
    pub threshold: f32,
    /// What runs it: one of ONNX Runtime's providers, or sightd itself.
    pub provider: &'static str,
    pub cost: Cost,
}

impl DetectorInfo {
    fn built_in(kind: DetectorKind, label: Label, cost: Cost) -> Self {
        Self {
            kind,
            labels: vec![label],
            threshold: 0.0,
            provider: "sightd",
            cost,
        }
    }

    pub fn of_motion() -> Self {
        Self::built_in(DetectorKind::Motion, "motion".into(), Cost::default())
    }
}

/// A model's files, found and read, but on no device yet.
#[derive(Clone)]
pub enum Model {
    Cascade(Cascade, CascadeSettings),
    Network(Box<Network>, NetworkSettings),
}

pub type DetectorWithInfo<B> = (Box<dyn Detect<B>>, DetectorInfo);

impl Model {
    /// It may download. Motion has no model: it runs in the frame lane.
    pub fn open(method: &DetectorMethod) -> Result<Option<Self>> {
        Ok(match method {
            DetectorMethod::Motion(_) => None,
            DetectorMethod::Cascade(settings) => {
                Some(Self::Cascade(settings.open()?, settings.clone()))
            }
            DetectorMethod::Network(settings) => {
                Some(Self::Network(Box::new(settings.open()?), settings.clone()))
            }
        })
    }

    /// `is_alone` says that no other thread uses the device meanwhile.
    pub fn load<B: Backend>(
        self,
        queue: &mut B,
        cache: Option<&Path>,
        is_exclusive: bool,
    ) -> Result<DetectorWithInfo<B>> {
        match self {
            Self::Cascade(cascade, settings) => {
                let detector = CascadeDetector::new(queue, &cascade, &settings)?;
                let cost = Cost::of_cascade(settings.params.scale_factor);
                Ok((
                    Box::new(detector),
                    DetectorInfo::built_in(DetectorKind::Cascade, settings.label, cost),
                ))
            }
            Self::Network(network, settings) => {
                let cost = Cost::of_network(network.file().metadata()?.len());
                let detector = NetworkDetector::load(
                    queue,
                    *network,
                    &settings,
                    cache,
                    Purpose::Streams { is_exclusive },
                )?;
                let info = DetectorInfo {
                    kind: DetectorKind::Network,
                    labels: detector.labels().names().cloned().collect(),
                    threshold: detector.threshold(),
                    provider: detector.provider().name(),
                    cost,
                };
                Ok((Box::new(detector), info))
            }
        }
    }
}
