//! A neural detector: letterbox, run the network, decode, with one wait for all of it.

use std::path::Path;
use std::sync::Mutex;

use anyhow::Context;

use super::Detect;
use crate::backend::onnx::{Provider, Runner, SessionFactory};
use crate::geometry::Size;
use crate::model::network::{Labels, ModelSource, Network};
use crate::object::{Detection, MAX_OBJECTS};
use crate::ops::nms::{self, OutputHead, ScoredBox, Scratch};
use crate::ops::stage::Stage;
use crate::ops::{Backend, Buffer, DeviceFrame, List, Result};
use crate::sync::lock;

/// A GPU's sessions, where the file leaves the batch free. The CPU gains nothing from batches.
const BATCH_SIZES: [usize; 3] = [1, 4, 16];
/// The shape of most cameras, for a network whose input follows the picture's.
const DEFAULT_FRAME_SIZE: Size = Size::new(1920, 1080);
/// How many shapes of input get sessions. Further ones are stretched to the nearest.
const MAX_SHAPES: usize = 4;
/// Detections are kept down to this share of the threshold, for the tracker to continue tracks by.
const LOW_SCORE_FRACTION: f32 = 0.25;

#[derive(Clone, Debug, PartialEq)]
pub struct NetworkSettings {
    pub model: ModelSource,
    /// The labels to report; none stands for all.
    pub labels: Vec<String>,
    /// The least score that starts a track. Left out, what suits the family.
    pub threshold: Option<f32>,
    /// Left out, the back end's own.
    pub provider: Option<Provider>,
}

impl NetworkSettings {
    /// Finds and recognises the model. It may download, so it does not belong on a lane.
    pub fn open(&self) -> anyhow::Result<Network> {
        Network::open(&self.model).with_context(|| self.error_context())
    }

    fn error_context(&self) -> String {
        format!("cannot use the model {}", self.model)
    }
}

/// What a network is loaded for.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// Cameras. While `is_alone`, no other thread uses CUDA, so that CUDA graphs can be recorded.
    Streams { is_exclusive: bool },
    /// One picture of this size.
    SingleImage(Size),
}

pub struct NetworkDetector<B: Backend> {
    factory: SessionFactory,
    batch_sizes: Vec<usize>,
    shapes: Vec<Shape<B>>,
    max_shapes: usize,
    labels: Labels,
    class_mask: Buffer<B, u8>,
    threshold: f32,
    /// One for each picture of a call.
    detections: Vec<List<B, ScoredBox>>,
}

/// The sessions for one size of input.
struct Shape<B: Backend> {
    head: OutputHead,
    /// From the smallest batch to the largest.
    runners: Vec<Runner<B>>,
    scratch: Vec<Scratch<B>>,
}

impl<B: Backend> NetworkDetector<B> {
    /// `network` is what `settings` opened. TensorRT's engines are kept under `cache`.
    pub fn load(
        queue: &mut B,
        network: Network,
        settings: &NetworkSettings,
        cache: Option<&Path>,
        purpose: Purpose,
    ) -> anyhow::Result<Self> {
        // While one network records its graphs, another must not allocate.
        static LOADING: Mutex<()> = Mutex::new(());
        let _turn = lock(&LOADING);
        let load = || {
            let provider = Provider::choose(settings.provider, queue.cuda_stream()?.is_some())?;
            Self::new(
                queue,
                SessionFactory {
                    network,
                    provider,
                    cache: cache.map(Path::to_owned),
                },
                settings,
                purpose,
            )
        };
        load().with_context(|| settings.error_context())
    }

    fn new(
        queue: &mut B,
        factory: SessionFactory,
        settings: &NetworkSettings,
        purpose: Purpose,
    ) -> anyhow::Result<Self> {
        let (frame, may_capture_graph, has_batches) = match purpose {
            Purpose::Streams { is_exclusive } => (
                DEFAULT_FRAME_SIZE,
                is_exclusive,
                factory.provider != Provider::Cpu,
            ),
            Purpose::SingleImage(size) => (size, false, false),
        };
        let batch_sizes = match factory.network.fixed_batch() {
            Some(batch) => vec![batch],
            None if has_batches => BATCH_SIZES.into(),
            None => vec![1],
        };
        let shape = Shape::new(
            queue,
            &factory,
            factory.network.input_size(frame),
            &batch_sizes,
            may_capture_graph,
        )?;
        let labels = factory
            .network
            .labels(&shape.head)?
            .only(&settings.labels)?;
        let class_mask: Vec<u8> = (0..shape.head.classes)
            .map(|class| labels.get(class).is_some().into())
            .collect();
        // Several runs of a small batch can share a wait, but the CPU would only hold back the first.
        let frames = shape
            .scratch
            .len()
            .max(if has_batches { BATCH_SIZES[2] } else { 1 });
        let detections = (0..frames).map(|_| List::with_capacity(queue, MAX_OBJECTS));
        let detector = Self {
            detections: detections.collect::<Result<_>>()?,
            class_mask: queue.upload(&class_mask)?,
            threshold: settings
                .threshold
                .unwrap_or(Network::default_threshold(&shape.head)),
            shapes: vec![shape],
            max_shapes: MAX_SHAPES,
            factory,
            batch_sizes,
            labels,
        };
        queue.wait()?;
        Ok(detector)
    }

    pub fn provider(&self) -> Provider {
        self.factory.provider
    }

    /// The labels that it reports.
    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// The least score of a detection to be believed by itself. Weaker ones are reported too.
    pub fn threshold(&self) -> f32 {
        self.threshold
    }

    /// The index of the shape for a picture, which is made at the first picture that needs it.
    fn shape_for(&mut self, queue: &mut B, frame: Size) -> Result<usize> {
        let input_size = self.factory.network.input_size(frame);
        let is_new = self
            .shapes
            .iter()
            .all(|shape| shape.head.input_size != input_size);
        if is_new && self.shapes.len() < self.max_shapes {
            match Shape::new(queue, &self.factory, input_size, &self.batch_sizes, false) {
                Ok(shape) => self.shapes.push(shape),
                // Trying again at each frame would hold up every other stream's detections.
                Err(error) => {
                    queue.wait()?;
                    tracing::warn!("pictures of {frame} are stretched for the network: {error:#}");
                    self.max_shapes = self.shapes.len();
                }
            }
        }
        let distortion = |index: &usize| {
            let scale = input_size.scale_to(self.shapes[*index].head.input_size);
            scale.x.ln().abs() + scale.y.ln().abs()
        };
        let nearest = (0..self.shapes.len()).min_by(|a, b| distortion(a).total_cmp(&distortion(b)));
        Ok(nearest.unwrap_or_default())
    }
}

impl<B: Backend> Detect<B> for NetworkDetector<B> {
    fn stage(&self) -> Stage {
        Stage::Network
    }

    fn max_batch(&self) -> usize {
        self.detections.len()
    }

    fn detect(&mut self, queue: &mut B, frames: &[&DeviceFrame<B>]) -> Result<Vec<Vec<Detection>>> {
        crate::ops::require(frames.len() <= self.max_batch(), || {
            format!("a network cannot take {} pictures at once", frames.len())
        })?;
        let shapes = frames
            .iter()
            .map(|frame| self.shape_for(queue, frame.format()?.size));
        let shapes: Vec<usize> = shapes.collect::<Result<_>>()?;
        for (index, shape) in self.shapes.iter_mut().enumerate() {
            let work = frames.iter().zip(&mut self.detections).zip(&shapes);
            let (frames, mut detections): (Vec<&DeviceFrame<B>>, Vec<_>) = work
                .filter(|(_, shape)| **shape == index)
                .map(|((frame, detections), _)| (*frame, detections))
                .unzip();
            let (class_mask, threshold) = (&self.class_mask, self.threshold * LOW_SCORE_FRACTION);
            shape.run(
                queue,
                &self.factory.network,
                class_mask,
                threshold,
                &frames,
                &mut detections,
            )?;
        }

        let readbacks = self.detections[..frames.len()]
            .iter()
            .map(|detections| detections.read(queue));
        let readbacks: Vec<_> = readbacks.collect::<Result<_>>()?;
        queue.wait()?;
        let detection = |detections: &ScoredBox| {
            Some(Detection {
                label: self.labels.get(detections.class)?.clone(),
                score: detections.score,
                rect: detections.rect,
            })
        };
        let detections = readbacks.iter().map(|readback| readback.items(queue));
        Ok(detections
            .map(|detections| detections.iter().filter_map(detection).collect())
            .collect())
    }
}

impl<B: Backend> Shape<B> {
    fn new(
        queue: &mut B,
        factory: &SessionFactory,
        input_size: Size,
        batch_sizes: &[usize],
        may_capture_graph: bool,
    ) -> anyhow::Result<Self> {
        let mut trial = factory.trial(queue, input_size)?;
        let head = factory.network.head(input_size, &trial.shapes())?;
        let mut runners = Vec::new();
        for &batch in batch_sizes {
            match factory.runner(queue, &mut trial, batch, may_capture_graph) {
                Ok(runner) => runners.push(runner),
                Err(error) if runners.is_empty() => return Err(error),
                // The GPU is short of memory, or the export only claims that its batch is free.
                Err(error) => {
                    tracing::warn!("the network runs in batches of under {batch}: {error:#}");
                    break;
                }
            }
        }
        let scratch =
            (0..runners.last().map_or(0, Runner::batch)).map(|_| Scratch::new(queue, &head));
        Ok(Self {
            head,
            runners,
            scratch: scratch.collect::<Result<_>>()?,
        })
    }

    /// Queues as many runs as it takes to fill a list for each picture.
    fn run(
        &mut self,
        queue: &mut B,
        network: &Network,
        class_mask: &Buffer<B, u8>,
        threshold: f32,
        frames: &[&DeviceFrame<B>],
        detections: &mut [&mut List<B, ScoredBox>],
    ) -> Result<()> {
        let (head, preprocessing) = (self.head, network.preprocessing(&self.head));
        let mut start = 0;
        while start < frames.len() {
            // The largest batch that would be more than half full.
            let left = frames.len() - start;
            let index = self
                .runners
                .iter()
                .rposition(|runner| runner.batch() < 2 * left);
            let runner = &mut self.runners[index.unwrap_or(0)];
            let batch = &frames[start..][..left.min(runner.batch())];
            let outputs = runner.run(queue, |queue, input| {
                queue.letterbox(&preprocessing, batch, input)
            })?;

            let mut jobs = Vec::with_capacity(batch.len());
            for ((frame, detections), scratch) in batch
                .iter()
                .zip(&mut detections[start..])
                .zip(&mut self.scratch)
            {
                let frame_size = frame.format()?.size;
                let content = preprocessing.fit.content(frame_size, head.input_size);
                jobs.push(nms::Job {
                    frame_size,
                    content,
                    scratch,
                    detections,
                });
            }
            queue.nms(
                &nms::Params {
                    head,
                    outputs,
                    threshold,
                    class_mask,
                },
                &mut jobs,
            )?;
            start += batch.len();
        }
        Ok(())
    }
}
