//! A neural network as a model: preprocessing, an ONNX Runtime session and an output head, queued
//! in that order on one CUDA stream, with one wait for all three.

mod head;

use std::path::Path;

use self::head::{BoxList, DetectionHead, HeadJob};
use super::cost::Cost;
use super::detect::{Detect, Input, InputShape, ModelInfo};
use super::preprocess::Preprocessor;
use super::sessions::{BatchSizes, Purpose, Sessions, lock_loading};
use crate::backend::onnx::{Provider, SessionFactory};
use crate::geometry::Size;
use crate::model::network::Network;
use crate::object::{Detection, DetectorKind};
use crate::ops::{Backend, Result, require};

/// Most cameras have these proportions, which matter to a network whose input follows the image's.
const DEFAULT_FRAME_SIZE: Size = Size::new(1920, 1080);
/// How many input sizes get sessions. Images that want another size take the nearest of these.
const MAX_INPUT_SIZES: usize = 4;
/// An input size this close to an existing one shares its sessions. A crop has its frame's aspect
/// ratio only to within a pixel.
const MAX_DISTORTION: f32 = 0.02;

pub(super) struct NetworkModel<B: Backend> {
    info: ModelInfo,
    network: Network,
    factory: SessionFactory,
    batch_sizes: BatchSizes,
    /// One for each input size, and at least one.
    pipelines: Vec<Pipeline<B>>,
    max_pipelines: usize,
    /// One for each input of a call.
    outputs: Vec<BoxList<B>>,
}

/// The three steps for one input size.
struct Pipeline<B: Backend> {
    preprocessor: Preprocessor,
    sessions: Sessions<B>,
    head: DetectionHead<B>,
    default_threshold: f32,
}

impl<B: Backend> NetworkModel<B> {
    /// TensorRT's engines are kept under `cache`.
    pub fn load(
        queue: &mut B,
        network: Network,
        provider: Option<Provider>,
        cache: Option<&Path>,
        purpose: Purpose,
    ) -> anyhow::Result<Self> {
        let mut factory = SessionFactory::new(queue, network.graph.clone(), provider, cache)?;
        let image_size = match purpose {
            Purpose::Streams => DEFAULT_FRAME_SIZE,
            Purpose::SingleImage(size) => size,
        };
        let input_size = network.input_size(image_size);
        let batch_sizes = BatchSizes::new(&mut factory, purpose, input_size);
        let pipeline = Pipeline::new(queue, &network, &factory, input_size, &batch_sizes)?;
        let layout = pipeline.head.layout();
        let transposed = Size::new(image_size.height, image_size.width);
        let input = if network.input_size(transposed) == input_size {
            InputShape::Fixed(input_size)
        } else {
            InputShape::Area(input_size.area())
        };
        let info = ModelInfo {
            input: Some(input),
            kind: DetectorKind::Network,
            labels: network.labels(layout)?,
            default_threshold: pipeline.default_threshold,
            provider: factory.provider().name(),
            cost: Cost::of_network(network.graph.file().metadata()?.len()),
        };
        let outputs = (0..batch_sizes.images_per_wait(&pipeline.sessions))
            .map(|_| BoxList::new(queue, layout))
            .collect::<Result<_>>()?;
        queue.wait()?;
        Ok(Self {
            info,
            network,
            factory,
            batch_sizes,
            pipelines: vec![pipeline],
            max_pipelines: MAX_INPUT_SIZES,
            outputs,
        })
    }

    /// The index of the pipeline for an image. A pipeline is made for the first image that needs it.
    fn pipeline_for(&mut self, queue: &mut B, image_size: Size) -> Result<usize> {
        let wanted = self.network.input_size(image_size);
        let distortion = |pipeline: &Pipeline<B>| {
            let scale = wanted.scale_to(pipeline.input_size());
            scale.x.ln().abs() + scale.y.ln().abs()
        };
        let mut distortions = self.pipelines.iter().map(distortion);
        let is_new = distortions.all(|distortion| distortion > MAX_DISTORTION);
        if is_new && self.pipelines.len() < self.max_pipelines {
            match Pipeline::new(
                queue,
                &self.network,
                &self.factory,
                wanted,
                &self.batch_sizes,
            ) {
                Ok(pipeline) => self.pipelines.push(pipeline),
                // Trying again for each frame would delay every other stream's detections.
                Err(error) => {
                    queue.wait()?;
                    tracing::warn!(
                        "images of {image_size} are stretched for the network: {error:#}"
                    );
                    self.max_pipelines = self.pipelines.len();
                }
            }
        }
        let distortions = self.pipelines.iter().map(distortion).enumerate();
        let nearest = distortions.min_by(|a, b| a.1.total_cmp(&b.1));
        Ok(nearest.map_or(0, |(index, _)| index))
    }
}

impl<B: Backend> Detect<B> for NetworkModel<B> {
    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn max_batch(&self) -> usize {
        self.outputs.len()
    }

    fn detect(&mut self, queue: &mut B, inputs: &[Input<B>]) -> Result<Vec<Vec<Detection>>> {
        require(inputs.len() <= self.max_batch(), || {
            format!("a network cannot take {} images at once", inputs.len())
        })?;
        let chosen = inputs
            .iter()
            .map(|input| self.pipeline_for(queue, input.image.format()?.size))
            .collect::<Result<Vec<_>>>()?;
        for (index, pipeline) in self.pipelines.iter_mut().enumerate() {
            let all = inputs.iter().zip(&mut self.outputs).zip(&chosen);
            let mut own: Vec<_> = all
                .filter_map(|(work, &chosen)| (chosen == index).then_some(work))
                .collect();
            pipeline.queue(queue, &mut own)?;
        }

        let readbacks = self.outputs[..inputs.len()]
            .iter()
            .map(|output| output.read(queue))
            .collect::<Result<Vec<_>>>()?;
        queue.wait()?;
        let results = readbacks.iter().zip(inputs);
        results
            .map(|(readback, input)| readback.detections(queue, input.filter))
            .collect()
    }
}

impl<B: Backend> Pipeline<B> {
    fn new(
        queue: &mut B,
        network: &Network,
        factory: &SessionFactory,
        input_size: Size,
        batch_sizes: &BatchSizes,
    ) -> anyhow::Result<Self> {
        let _loading = lock_loading();
        let trial = factory.trial(queue, input_size)?;
        let interface = network.interface(input_size, &trial.values)?;
        let sessions = Sessions::new(queue, factory, trial, batch_sizes)?;
        Ok(Self {
            preprocessor: Preprocessor {
                params: interface.preprocessing,
                input_size,
            },
            head: DetectionHead::new(queue, interface.head, sessions.max_batch())?,
            default_threshold: interface.default_threshold,
            sessions,
        })
    }

    fn input_size(&self) -> Size {
        self.preprocessor.input_size
    }

    /// Queues as many runs as it takes to fill each input's list.
    fn queue(&mut self, queue: &mut B, work: &mut [(&Input<B>, &mut BoxList<B>)]) -> Result<()> {
        let mut rest = work;
        while !rest.is_empty() {
            let session = self.sessions.best_for(rest.len());
            let (batch, after) = rest.split_at_mut(rest.len().min(session.batch()));
            let images = batch.iter().map(|(input, _)| input.image).collect();
            let outputs = session.run(queue, &self.preprocessor, images)?;
            let jobs = batch.iter_mut().map(|(input, output)| {
                let image_size = input.image.format()?.size;
                Ok(HeadJob {
                    image_size,
                    content: self.preprocessor.content(image_size),
                    filter: input.filter,
                    output,
                })
            });
            self.head.queue(queue, outputs, jobs)?;
            rest = after;
        }
        Ok(())
    }
}
