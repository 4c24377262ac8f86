//! Loading a model: its files are read once, and then put on each device.

use std::path::Path;

use anyhow::{Context, Result};

use super::cascade::CascadeModel;
use super::detect::Detect;
use super::network::NetworkModel;
use super::sessions::Purpose;
use super::settings::{ModelSettings, cannot_use};
use crate::backend::onnx::Provider;
use crate::model::cascade::Cascade;
use crate::model::network::{ModelSource, Network};
use crate::ops::Backend;
use crate::ops::cascade::Params;

/// A model's files, found and parsed, but on no device yet.
#[derive(Clone)]
pub enum ModelFiles {
    Cascade(Cascade, Params),
    Network {
        source: ModelSource,
        network: Box<Network>,
        provider: Option<Provider>,
    },
}

impl ModelFiles {
    /// Blocks while it downloads a model.
    pub fn open(settings: &ModelSettings) -> Result<Self> {
        match settings {
            ModelSettings::Cascade { file, params } => {
                params.check()?;
                Ok(Self::Cascade(Cascade::open(file)?, *params))
            }
            ModelSettings::Network {
                source,
                options,
                provider,
            } => Ok(Self::Network {
                network: Box::new(
                    Network::open(source, *options).with_context(|| cannot_use(source))?,
                ),
                source: source.clone(),
                provider: *provider,
            }),
        }
    }

    /// TensorRT's engines are kept under `cache`.
    pub fn load<B: Backend>(
        self,
        queue: &mut B,
        cache: Option<&Path>,
        purpose: Purpose,
    ) -> Result<Box<dyn Detect<B>>> {
        match self {
            Self::Cascade(cascade, params) => {
                Ok(Box::new(CascadeModel::load(queue, &cascade, params)?))
            }
            Self::Network {
                source,
                network,
                provider,
            } => {
                let model = NetworkModel::load(queue, *network, provider, cache, purpose);
                Ok(Box::new(model.with_context(|| cannot_use(&source))?))
            }
        }
    }
}
