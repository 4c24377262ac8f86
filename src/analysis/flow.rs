//! The flow from the previous frame, by whichever engine a stream asks for.

use super::batch::BatchItem;
use super::settings::{FlowEngine, FlowSettings};
use crate::geometry::Size;
use crate::ops::flow_field::FlowField;
use crate::ops::{Backend, Result, flow, hardware_flow, sparse_flow};

/// Sparse flow has a vector for every 8x8 pixels.
const SPARSE_SHIFT: u32 = 3;

enum EngineState<B: Backend> {
    Kernels(flow::Scratch<B>),
    Hardware(B::FlowSession),
    Sparse,
}

pub(super) struct FlowState<B: Backend> {
    engine: EngineState<B>,
    pub(super) field: FlowField<B>,
}

impl<B: Backend> FlowState<B> {
    pub(super) fn new(queue: &mut B, size: Size, settings: FlowSettings) -> Result<Self> {
        let (engine, shift) = match settings.engine {
            FlowEngine::Kernels => {
                let scratch = flow::Scratch::new(queue, size, settings.quality)?;
                (EngineState::Kernels(scratch), settings.quality.shift())
            }
            FlowEngine::Hardware => {
                let session = queue.open_flow_session(size, settings.grid, settings.preset)?;
                (EngineState::Hardware(session), settings.grid.shift())
            }
            FlowEngine::Sparse => (EngineState::Sparse, SPARSE_SHIFT),
        };
        Ok(Self {
            engine,
            field: FlowField::zeroed(queue, size, shift)?,
        })
    }
}

pub(super) fn queue_fields<B: Backend>(queue: &mut B, batch: &mut [BatchItem<B>]) -> Result<()> {
    let (mut dense, mut hardware, mut sparse_flow) = (Vec::new(), Vec::new(), Vec::new());
    for BatchItem { buffers, .. } in batch {
        let (before, after, field) = (&buffers.previous, &buffers.luma, &mut buffers.flow.field);
        match &mut buffers.flow.engine {
            EngineState::Kernels(scratch) => dense.push(flow::Job {
                before,
                after,
                scratch,
                field,
            }),
            EngineState::Hardware(session) => hardware.push(hardware_flow::Job {
                session,
                before: &before.levels()[0],
                after: &after.levels()[0],
                field,
            }),
            EngineState::Sparse => sparse_flow.push(sparse_flow::Job {
                pairs: &buffers.camera_motion.pairs,
                camera_motion: &buffers.camera_motion.motion,
                field,
            }),
        }
    }
    queue.flow(&mut dense)?;
    queue.hardware_flow(hardware)?;
    queue.sparse_flow(sparse_flow)
}
