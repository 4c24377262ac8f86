//! A network's ONNX Runtime sessions for one input size: one for each batch size.

use std::sync::{Mutex, MutexGuard};

use super::preprocess::Preprocessor;
use crate::backend::onnx::{Provider, Runner, SessionFactory, TrialRun};
use crate::geometry::Size;
use crate::ops::tensor::Tensor;
use crate::ops::{Backend, DeviceFrame, Result};
use crate::sync::lock;

/// The sessions on a GPU, for a file with a dynamic batch size. The CPU gains nothing from batches.
const GPU_BATCH_SIZES: [usize; 3] = [1, 4, 16];

/// What a network is loaded for.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// Cameras.
    Streams,
    /// One image of this size.
    SingleImage(Size),
}

/// The batch sizes that a network gets sessions for.
pub(super) struct BatchSizes {
    sizes: Vec<usize>,
    is_batched: bool,
}

impl BatchSizes {
    /// For streams on a GPU, this first makes the batch size of `factory`'s network dynamic if it can,
    /// which takes a few runs on the CPU.
    pub fn new(factory: &mut SessionFactory, purpose: Purpose, input_size: Size) -> Self {
        let is_batched = matches!(purpose, Purpose::Streams) && factory.provider() != Provider::Cpu;
        if is_batched {
            factory.allow_batches(input_size);
        }
        let sizes = match factory.fixed_batch() {
            Some(batch) => vec![batch],
            None if is_batched => GPU_BATCH_SIZES.into(),
            None => vec![1],
        };
        Self { sizes, is_batched }
    }

    pub fn smallest(&self) -> usize {
        self.sizes[0]
    }

    /// On a GPU, several runs of a small fixed batch share a wait. On the CPU that would only delay
    /// the first run's results.
    pub fn images_per_wait<B: Backend>(&self, sessions: &Sessions<B>) -> usize {
        let least = if self.is_batched {
            GPU_BATCH_SIZES[2]
        } else {
            1
        };
        sessions.max_batch().max(least)
    }
}

/// Held while sessions are made. Making one can wait for the whole device, which is an error during
/// another's graph capture.
pub(super) fn lock_loading() -> MutexGuard<'static, ()> {
    static LOADING: Mutex<()> = Mutex::new(());
    lock(&LOADING)
}

/// From the smallest batch size to the largest. There is at least one.
pub(super) struct Sessions<B: Backend>(Vec<Session<B>>);

pub(super) struct Session<B: Backend> {
    runner: Runner<B>,
    /// The input tensor may still hold an image that makes the network fail.
    last_run_failed: bool,
}

impl<B: Backend> Sessions<B> {
    pub fn new(
        queue: &mut B,
        factory: &SessionFactory,
        mut trial: TrialRun,
        batch_sizes: &BatchSizes,
    ) -> anyhow::Result<Self> {
        let mut sessions = Vec::new();
        for &batch in &batch_sizes.sizes {
            match factory.runner(queue, &mut trial, batch) {
                Ok(runner) => sessions.push(Session {
                    runner,
                    last_run_failed: false,
                }),
                Err(error) if sessions.is_empty() => return Err(error),
                // The GPU is short of memory, or the export's batch size is dynamic in name only.
                Err(error) => {
                    tracing::warn!("the network runs in batches of under {batch}: {error:#}");
                    break;
                }
            }
        }
        Ok(Self(sessions))
    }

    pub fn max_batch(&self) -> usize {
        self.0.last().map_or(0, Session::batch)
    }

    /// The largest session that `images` images fill more than half, or else the smallest.
    pub fn best_for(&mut self, images: usize) -> &mut Session<B> {
        let is_half_full = |session: &Session<B>| session.batch() < 2 * images;
        let index = self.0.iter().rposition(is_half_full);
        &mut self.0[index.unwrap_or(0)]
    }
}

impl<B: Backend> Session<B> {
    pub fn batch(&self) -> usize {
        self.runner.batch()
    }

    /// Queues a run on 1 to [`batch`](Self::batch) images, and returns the outputs that it will
    /// write.
    ///
    /// The network also runs on the unused slots, which hold images of earlier runs. After a
    /// failure they are overwritten, or the image that caused it would fail every later run.
    pub fn run(
        &mut self,
        queue: &mut B,
        preprocessor: &Preprocessor,
        mut images: Vec<&DeviceFrame<B>>,
    ) -> Result<&[Tensor<B>]> {
        if self.last_run_failed {
            images.resize(self.batch(), images[0]);
        }
        let outputs = self.runner.run(queue, |queue, tensor| {
            preprocessor.fill(queue, &images, tensor)
        });
        self.last_run_failed = outputs.is_err();
        outputs
    }
}
