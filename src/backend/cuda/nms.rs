use bytemuck::NoUninit;

use super::Cuda;
use super::arguments::ListArgument;
use super::launch::{Kernel, ONE_BLOCK, Source, source};
use super::tensor::Values;
use crate::geometry::Size;
use crate::ops::Result;
use crate::ops::nms::{InputToFrame, Job, Nms, OutputHead, Params, StridedView};

static SOURCE: Source = source!("nms.cu");
static PROPOSE: Kernel<NmsJob> = Kernel::new(&SOURCE, c"propose", Size::new(256, 1));
static CHOOSE: Kernel<NmsJob> = Kernel::new(&SOURCE, c"choose", Size::new(256, 1));

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct NmsJob {
    coordinates: Values,
    scores: Values,
    extra: Values,
    candidates: ListArgument,
    detections: ListArgument,
    class_mask: u64,
    head: OutputHead,
    threshold: f32,
    placement: InputToFrame,
}

impl Nms for Cuda {
    fn nms(&mut self, params: &Params<Self>, jobs: &mut [Job<Self>]) -> Result<()> {
        let head = params.head;
        let arguments = |(slot, job): (usize, &Job<Self>)| {
            let placement = job.checked_placement(params, slot)?;
            let values = |table: StridedView| params.outputs[table.output as usize].values(slot);
            Ok(NmsJob {
                coordinates: values(head.coordinates),
                scores: values(head.scores),
                extra: values(head.extra),
                candidates: job.scratch.0.argument(),
                detections: job.detections.argument(),
                class_mask: job.class_mask.address(),
                head,
                threshold: job.threshold,
                placement,
            })
        };
        // All are checked before the first launch, since only `choose` empties the candidates.
        let jobs: Vec<_> = jobs
            .iter()
            .enumerate()
            .map(arguments)
            .collect::<Result<_>>()?;
        let candidates = PROPOSE.blocks_for(Size::new(head.max_candidates() as u32, 1));
        for (kernel, blocks) in [(&PROPOSE, candidates), (&CHOOSE, ONE_BLOCK)] {
            // SAFETY: `checked_placement` found every table inside its output, a flag for every
            // class, and room for a candidate from every thread of `propose`.
            unsafe { self.launch(kernel, &[], jobs.iter().map(|&job| Ok((job, blocks)))) }?;
        }
        Ok(())
    }
}
