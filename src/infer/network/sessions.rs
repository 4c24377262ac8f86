//! A network's ONNX Runtime sessions for one input size: one for each batch size.

use super::preprocess::Preprocessor;
use crate::backend::onnx::{Runner, SessionFactory, TrialRun};
use crate::ops::tensor::Tensor;
use crate::ops::{Backend, DeviceFrame, Result};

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
        batch_sizes: &[usize],
    ) -> anyhow::Result<Self> {
        let mut sessions = Vec::new();
        for &batch in batch_sizes {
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
