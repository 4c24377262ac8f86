//! Launches kernels/nms.cu.

use bytemuck::NoUninit;

use super::Cuda;
use super::arguments::ListArgument;
use super::launch::{Kernel, ONE_BLOCK, Source, source};
use super::tensor::TensorSlot;
use crate::geometry::Size;
use crate::ops::Result;
use crate::ops::nms::{InputToFrame, Job, Nms, OutputHead, Params, StridedView};

static SOURCE: Source = source!("nms.cu");
static SCORE_CANDIDATES: Kernel<NmsJob> =
    Kernel::new(&SOURCE, c"score_candidates", Size::new(256, 1));
static SUPPRESS: Kernel<NmsJob> = Kernel::new(&SOURCE, c"suppress", Size::new(256, 1));

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct NmsJob {
    coordinates: TensorSlot,
    scores: TensorSlot,
    extra: TensorSlot,
    candidates: ListArgument,
    detections: ListArgument,
    class_mask: u64,
    head: OutputHead,
    threshold: f32,
    to_frame: InputToFrame,
}

impl Nms for Cuda {
    fn nms(&mut self, params: &Params<Self>, jobs: &mut [Job<Self>]) -> Result<()> {
        let head = params.head;
        let arguments = |(slot, job): (usize, &Job<Self>)| {
            let to_frame = job.checked_transform(params, slot)?;
            let slot_argument =
                |view: StridedView| params.outputs[view.output as usize].slot_argument(slot);
            Ok(NmsJob {
                coordinates: slot_argument(head.coordinates),
                scores: slot_argument(head.scores),
                extra: slot_argument(head.extra),
                candidates: job.scratch.0.argument(),
                detections: job.detections.argument(),
                class_mask: job.class_mask.address(),
                head,
                threshold: job.threshold,
                to_frame,
            })
        };
        // Every job is checked before the first launch. Only `suppress` empties the candidate
        // lists, so an error between the launches would leave stale candidates.
        let jobs: Vec<_> = jobs
            .iter()
            .enumerate()
            .map(arguments)
            .collect::<Result<_>>()?;
        let candidates = SCORE_CANDIDATES.blocks_for(Size::new(head.max_candidates() as u32, 1));
        for (kernel, blocks) in [(&SCORE_CANDIDATES, candidates), (&SUPPRESS, ONE_BLOCK)] {
            // SAFETY: `checked_transform` found every view inside its output, a flag for every
            // class, and space for a candidate from every thread of `score_candidates`.
            unsafe { self.launch(kernel, &[], jobs.iter().map(|&job| Ok((job, blocks)))) }?;
        }
        Ok(())
    }
}
