//! A neural detector: letterbox, run the network, decode, with one wait for all of it.

use std::path::Path;
use std::sync::Mutex;

use anyhow::Context;

use super::Detect;
use crate::backend::onnx::{Provider, Runner, Setup};
use crate::geometry::Size;
use crate::model::network::{Labels, ModelSource, Network};
use crate::object::{Detection, MAX_OBJECTS};
use crate::ops::decode::{self, Found, Head, Scratch};
use crate::ops::stage::Stage;
use crate::ops::{Backend, Buffer, List, Picture, Result};
use crate::sync::lock;

/// A GPU's sessions, where the file leaves the batch free. The CPU gains nothing from batches.
const BATCH_SIZES: [usize; 3] = [1, 4, 16];
/// The shape of most cameras, for a network whose input follows the picture's.
const USUAL_PICTURE: Size = Size::new(1920, 1080);
/// How many shapes of input get sessions. Further ones are stretched to the nearest.
const MAX_SHAPES: usize = 4;
/// Detections are kept down to this share of the threshold, for the tracker to continue tracks by.
const WEAK_SHARE: f32 = 0.25;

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
        Network::open(&self.model).with_context(|| self.refusal())
    }

    fn refusal(&self) -> String {
        format!("cannot use the model {}", self.model)
    }
}

/// What a network is loaded for.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// Cameras. While `is_alone`, no other thread uses CUDA, so that CUDA graphs can be recorded.
    Streams { is_alone: bool },
    /// One picture of this size.
    Still(Size),
}

pub struct NetworkDetector<B: Backend> {
    setup: Setup,
    batch_sizes: Vec<usize>,
    shapes: Vec<Shape<B>>,
    max_shapes: usize,
    labels: Labels,
    wanted: Buffer<B, u8>,
    threshold: f32,
    /// One for each picture of a call.
    found: Vec<List<B, Found>>,
}

/// The sessions for one size of input.
struct Shape<B: Backend> {
    head: Head,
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
            let provider = Provider::choose(settings.provider, queue.lend_stream()?.is_some())?;
            Self::new(
                queue,
                Setup {
                    network,
                    provider,
                    cache: cache.map(Path::to_owned),
                },
                settings,
                purpose,
            )
        };
        load().with_context(|| settings.refusal())
    }

    fn new(
        queue: &mut B,
        setup: Setup,
        settings: &NetworkSettings,
        purpose: Purpose,
    ) -> anyhow::Result<Self> {
        let (picture, may_record, has_batches) = match purpose {
            Purpose::Streams { is_alone } => {
                (USUAL_PICTURE, is_alone, setup.provider != Provider::Cpu)
            }
            Purpose::Still(size) => (size, false, false),
        };
        let batch_sizes = match setup.network.fixed_batch() {
            Some(batch) => vec![batch],
            None if has_batches => BATCH_SIZES.into(),
            None => vec![1],
        };
        let shape = Shape::new(
            queue,
            &setup,
            setup.network.canvas(picture),
            &batch_sizes,
            may_record,
        )?;
        let labels = setup.network.labels(&shape.head)?.only(&settings.labels)?;
        let wanted: Vec<u8> = (0..shape.head.classes)
            .map(|class| labels.get(class).is_some().into())
            .collect();
        // Several runs of a small batch can share a wait, but the CPU would only hold back the first.
        let pictures = shape
            .scratch
            .len()
            .max(if has_batches { BATCH_SIZES[2] } else { 1 });
        let found = (0..pictures).map(|_| List::with_capacity(queue, MAX_OBJECTS));
        let detector = Self {
            found: found.collect::<Result<_>>()?,
            wanted: queue.upload(&wanted)?,
            threshold: settings
                .threshold
                .unwrap_or(Network::usual_threshold(&shape.head)),
            shapes: vec![shape],
            max_shapes: MAX_SHAPES,
            setup,
            batch_sizes,
            labels,
        };
        queue.wait()?;
        Ok(detector)
    }

    pub fn provider(&self) -> Provider {
        self.setup.provider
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
    fn shape_for(&mut self, queue: &mut B, picture: Size) -> Result<usize> {
        let canvas = self.setup.network.canvas(picture);
        let is_new = self.shapes.iter().all(|shape| shape.head.canvas != canvas);
        if is_new && self.shapes.len() < self.max_shapes {
            match Shape::new(queue, &self.setup, canvas, &self.batch_sizes, false) {
                Ok(shape) => self.shapes.push(shape),
                // Trying again at each frame would hold up every other stream's detections.
                Err(error) => {
                    queue.wait()?;
                    tracing::warn!(
                        "pictures of {picture} are stretched for the network: {error:#}"
                    );
                    self.max_shapes = self.shapes.len();
                }
            }
        }
        let distortion = |index: &usize| {
            let scale = canvas.scale_to(self.shapes[*index].head.canvas);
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
        self.found.len()
    }

    fn detect(&mut self, queue: &mut B, pictures: &[&Picture<B>]) -> Result<Vec<Vec<Detection>>> {
        crate::ops::require(pictures.len() <= self.max_batch(), || {
            format!("a network cannot take {} pictures at once", pictures.len())
        })?;
        let shapes = pictures
            .iter()
            .map(|picture| self.shape_for(queue, picture.format()?.size));
        let shapes: Vec<usize> = shapes.collect::<Result<_>>()?;
        for (index, shape) in self.shapes.iter_mut().enumerate() {
            let work = pictures.iter().zip(&mut self.found).zip(&shapes);
            let (pictures, mut found): (Vec<&Picture<B>>, Vec<_>) = work
                .filter(|(_, shape)| **shape == index)
                .map(|((picture, found), _)| (*picture, found))
                .unzip();
            let (wanted, threshold) = (&self.wanted, self.threshold * WEAK_SHARE);
            shape.run(
                queue,
                &self.setup.network,
                wanted,
                threshold,
                &pictures,
                &mut found,
            )?;
        }

        let tickets = self.found[..pictures.len()]
            .iter()
            .map(|found| found.read(queue));
        let tickets: Vec<_> = tickets.collect::<Result<_>>()?;
        queue.wait()?;
        let detection = |found: &Found| {
            Some(Detection {
                label: self.labels.get(found.class)?.clone(),
                score: found.score,
                rect: found.rect,
            })
        };
        let found = tickets.iter().map(|ticket| ticket.items(queue));
        Ok(found
            .map(|found| found.iter().filter_map(detection).collect())
            .collect())
    }
}

impl<B: Backend> Shape<B> {
    fn new(
        queue: &mut B,
        setup: &Setup,
        canvas: Size,
        batch_sizes: &[usize],
        may_record: bool,
    ) -> anyhow::Result<Self> {
        let mut trial = setup.trial(queue, canvas)?;
        let head = setup.network.head(canvas, &trial.shapes())?;
        let mut runners = Vec::new();
        for &batch in batch_sizes {
            match setup.runner(queue, &mut trial, batch, may_record) {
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
        wanted: &Buffer<B, u8>,
        threshold: f32,
        pictures: &[&Picture<B>],
        found: &mut [&mut List<B, Found>],
    ) -> Result<()> {
        let (head, pixels) = (self.head, network.pixels(&self.head));
        let mut start = 0;
        while start < pictures.len() {
            // The largest batch that would be more than half full.
            let left = pictures.len() - start;
            let index = self
                .runners
                .iter()
                .rposition(|runner| runner.batch() < 2 * left);
            let runner = &mut self.runners[index.unwrap_or(0)];
            let batch = &pictures[start..][..left.min(runner.batch())];
            let outputs =
                runner.run(queue, |queue, input| queue.letterbox(&pixels, batch, input))?;

            let mut jobs = Vec::with_capacity(batch.len());
            for ((picture, found), scratch) in
                batch.iter().zip(&mut found[start..]).zip(&mut self.scratch)
            {
                let picture = picture.format()?.size;
                let content = pixels.fit.content(picture, head.canvas);
                jobs.push(decode::Job {
                    picture,
                    content,
                    scratch,
                    found,
                });
            }
            queue.decode(
                &decode::Params {
                    head,
                    outputs,
                    threshold,
                    wanted,
                },
                &mut jobs,
            )?;
            start += batch.len();
        }
        Ok(())
    }
}
