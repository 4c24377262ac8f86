//! Launches kernels/box_flow.cu.

use bytemuck::NoUninit;

use super::Cuda;
use super::arguments::{FieldArgument, Plane};
use super::launch::{Kernel, Source, source};
use crate::geometry::Size;
use crate::ops::Result;
use crate::ops::box_flow::{BoxFlow, FlowHistory, Job, RecordFlowJob};

static SOURCE: Source = source!("box_flow.cu");
static RECORD_FLOW: Kernel<RecordFlowArguments> =
    Kernel::new(&SOURCE, c"record_flow", Size::new(32, 8));
static BOX_FLOW: Kernel<BoxFlowArguments> = Kernel::new(&SOURCE, c"box_flow", Size::new(32, 4));

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct HistoryArgument {
    first_slot: Plane,
    newest: u32,
    unused: u32,
}

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct RecordFlowArguments {
    flow: FieldArgument,
    history: HistoryArgument,
    camera_motion: u64,
    moving: u64,
}

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct BoxFlowArguments {
    frame: [Plane; 2],
    flow: FieldArgument,
    history: HistoryArgument,
    queries: u64,
    displacement: u64,
    appearances: u64,
    count: u32,
    appearance_count: u32,
}

impl FlowHistory<Cuda> {
    fn argument(&self) -> HistoryArgument {
        let Size { width, height } = self.size;
        let first_slot = Plane {
            address: self.vectors.address(),
            pitch: width,
            width: width as u16,
            height: height as u16,
        };
        HistoryArgument {
            first_slot,
            newest: self.newest,
            unused: 0,
        }
    }
}

impl BoxFlow for Cuda {
    fn record_flow<'a>(
        &mut self,
        jobs: impl IntoIterator<Item = RecordFlowJob<'a, Self>>,
    ) -> Result<()> {
        let jobs = jobs.into_iter().map(|job| {
            job.camera_motion.require_capacity(1)?;
            job.history.advance();
            let arguments = RecordFlowArguments {
                flow: job.flow.argument(),
                history: job.history.argument(),
                camera_motion: job.camera_motion.address(),
                moving: job.history.moving.address(),
            };
            Ok((arguments, RECORD_FLOW.blocks_for(job.history.size)))
        });
        // SAFETY: the history has a slot at `newest`, and reads of the flow are clamped.
        unsafe { self.launch(&RECORD_FLOW, &[], jobs) }
    }

    fn box_flow<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        let jobs = jobs.into_iter().map(|job| {
            job.check()?;
            let arguments = BoxFlowArguments {
                frame: job.frame.planes(),
                flow: job.flow.argument(),
                history: job.history.argument(),
                queries: job.queries.address(),
                displacement: job.displacement.address(),
                appearances: job.appearances.address(),
                count: job.count as u32,
                appearance_count: job.appearance_count as u32,
            };
            Ok((
                arguments,
                BOX_FLOW.blocks_for(Size::new(32, arguments.count)),
            ))
        });
        // SAFETY: `check` verified the capacity for every query's results, and all samples are
        // clamped.
        unsafe { self.launch(&BOX_FLOW, &[], jobs) }
    }
}
