//! A classifier or an embedding model's image tower: preprocessing and an ONNX Runtime session on
//! one CUDA stream, with one wait for a batch, which downloads one vector for each image.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::preprocess::Preprocessor;
use super::sessions::{BatchSizes, Purpose, Sessions, lock_loading};
use super::settings::cannot_use;
use super::vectors::{softmax, unit_length};
use crate::backend::onnx::{Provider, SessionFactory};
use crate::model::network::{
    EmbeddingId, Labels, Meaning, ModelOptions, ModelSource, VectorNetwork, embedding_files,
};
use crate::ops::{Backend, Buffer, DeviceFrame, Error, Result, require};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageTask {
    Embed,
    Classify,
}

/// What identifies an image model. Users with equal values can share one loaded model.
#[derive(Clone, Debug, PartialEq)]
pub struct ImageModelSettings {
    pub task: ImageTask,
    pub source: ModelSource,
    pub options: ModelOptions,
    /// Names for a classifier's classes. An empty list leaves those in the model's files.
    pub classes: Vec<String>,
    /// The default is the back end's own: CUDA or the CPU.
    pub provider: Option<Provider>,
}

impl ImageModelSettings {
    pub fn new(task: ImageTask, source: ModelSource) -> Self {
        Self {
            task,
            source,
            options: ModelOptions::default(),
            classes: Vec::new(),
            provider: None,
        }
    }

    /// The local files that the model is loaded from.
    pub fn local_files(&self) -> Vec<PathBuf> {
        match self.task {
            ImageTask::Embed => embedding_files(&self.source),
            ImageTask::Classify => self.source.local_files(),
        }
    }
}

impl fmt::Display for ImageModelSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}

/// An image model's files, found and parsed, but on no device yet.
#[derive(Clone)]
pub struct ImageModelFiles {
    settings: ImageModelSettings,
    network: VectorNetwork,
}

impl ImageModelFiles {
    /// Blocks while it downloads a model.
    pub fn open(settings: &ImageModelSettings) -> anyhow::Result<Self> {
        let network = match settings.task {
            ImageTask::Embed => VectorNetwork::image_tower(&settings.source, settings.options),
            ImageTask::Classify => {
                VectorNetwork::classifier(&settings.source, settings.options, &settings.classes)
            }
        };
        Ok(Self {
            network: network.with_context(|| cannot_use(&settings.source))?,
            settings: settings.clone(),
        })
    }

    /// `None` for a classifier.
    pub fn embedding_id(&self) -> Option<&EmbeddingId> {
        match &self.network.meaning {
            Meaning::Embedding(id) => Some(id),
            Meaning::Classes { .. } => None,
        }
    }

    /// `None` for an embedding model.
    pub fn labels(&self) -> Option<&Labels> {
        match &self.network.meaning {
            Meaning::Embedding(_) => None,
            Meaning::Classes { labels, .. } => Some(labels),
        }
    }

    /// TensorRT's engines are kept under `cache`.
    pub fn load<B: Backend>(
        self,
        queue: &mut B,
        cache: Option<&Path>,
        purpose: Purpose,
    ) -> anyhow::Result<ImageModel<B>> {
        ImageModel::load(queue, &self.network, self.settings.provider, cache, purpose)
            .with_context(|| cannot_use(&self.settings.source))
    }
}

/// An image model on one device. Every call takes the queue that it was loaded with, on the thread
/// that loaded it: ONNX Runtime keeps its CUDA state for each thread.
pub struct ImageModel<B: Backend> {
    provider: Provider,
    vector_len: usize,
    preprocessor: Preprocessor,
    sessions: Sessions<B>,
    activation: Activation,
    max_batch: usize,
    /// A copy of the output of each run of a call, since a session can run twice before the wait.
    outputs: Vec<Buffer<B, u8>>,
}

impl<B: Backend> ImageModel<B> {
    fn load(
        queue: &mut B,
        network: &VectorNetwork,
        provider: Option<Provider>,
        cache: Option<&Path>,
        purpose: Purpose,
    ) -> anyhow::Result<Self> {
        let mut factory = SessionFactory::new(queue, network.graph.clone(), provider, cache)?;
        let batch_sizes = BatchSizes::new(&mut factory, purpose, network.input_size);
        let _loading = lock_loading();
        let trial = factory.trial(queue, network.input_size)?;
        let sample = &trial.values[0];
        network.check(sample)?;
        let activation = Activation::new(&network.meaning, &sample.values);
        let len = sample.values.len();
        let sessions = Sessions::new(queue, &factory, trial, &batch_sizes)?;
        // Room for the widest type of tensor.
        let bytes = sessions.max_batch() * len * size_of::<i64>();
        let max_batch = batch_sizes.images_per_wait(&sessions);
        let outputs = (0..max_batch.div_ceil(batch_sizes.smallest()))
            .map(|_| queue.zeroed(bytes))
            .collect::<Result<_>>()?;
        queue.wait()?;
        Ok(Self {
            provider: factory.provider(),
            vector_len: len,
            preprocessor: Preprocessor {
                params: network.preprocessing,
                input_size: network.input_size,
            },
            sessions,
            activation,
            max_batch,
            outputs,
        })
    }

    pub fn provider(&self) -> &'static str {
        self.provider.name()
    }

    /// The most images that one call takes.
    pub fn max_batch(&self) -> usize {
        self.max_batch
    }

    /// For each image, an embedding of length 1 or the probability of each class. It waits for
    /// `queue` once.
    pub fn run(&mut self, queue: &mut B, images: &[&DeviceFrame<B>]) -> Result<Vec<Vec<f32>>> {
        require(images.len() <= self.max_batch(), || {
            format!("a network cannot take {} images at once", images.len())
        })?;
        let len = self.vector_len;
        let (mut rest, mut readbacks) = (images, Vec::new());
        for copy in &mut self.outputs {
            if rest.is_empty() {
                break;
            }
            let session = self.sessions.best_for(rest.len());
            let (batch, after) = rest.split_at(rest.len().min(session.batch()));
            let output = &session.run(queue, &self.preprocessor, batch.to_vec())?[0];
            queue.copy_buffer(&output.bytes, copy)?;
            let readback = queue.read(copy, batch.len() * output.slot_bytes())?;
            readbacks.push((readback, output.scalar()));
            rest = after;
        }
        queue.wait()?;

        let mut vectors = Vec::with_capacity(images.len());
        for (readback, scalar) in readbacks {
            for bytes in queue.fetch(&readback).chunks(len * scalar.bytes()) {
                let values = (0..len).map(|index| scalar.load(bytes, index)).collect();
                let vector = self.activation.apply(values).ok_or_else(|| {
                    Error::Refused("the network's output is not finite, or is all zeros".into())
                })?;
                vectors.push(vector);
            }
        }
        Ok(vectors)
    }
}

/// What remains to be done to a network's output.
#[derive(Clone, Copy)]
enum Activation {
    UnitLength,
    Softmax,
    Sigmoid,
    /// The graph ends in a softmax of its own, as Ultralytics' do.
    Identity,
}

impl Activation {
    /// `sample` is the output for a test pattern.
    fn new(meaning: &Meaning, sample: &[f32]) -> Self {
        let is_distribution = sample.iter().all(|value| (0.0..=1.0).contains(value))
            && (sample.iter().sum::<f32>() - 1.0).abs() < 0.005;
        match meaning {
            Meaning::Embedding(_) => Self::UnitLength,
            Meaning::Classes {
                is_multi_label: true,
                ..
            } => Self::Sigmoid,
            Meaning::Classes { .. } if is_distribution => Self::Identity,
            Meaning::Classes { .. } => Self::Softmax,
        }
    }

    fn apply(self, values: Vec<f32>) -> Option<Vec<f32>> {
        if !values.iter().all(|value| value.is_finite()) {
            return None;
        }
        let sigmoid = |logit: f32| 1.0 / (1.0 + (-logit).exp());
        match self {
            Self::UnitLength => unit_length(values),
            Self::Softmax => Some(softmax(values)),
            Self::Sigmoid => Some(values.into_iter().map(sigmoid).collect()),
            Self::Identity => Some(values),
        }
    }
}
