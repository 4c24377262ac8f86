//! The flow from the previous frame, by whichever engine a stream asks for.

use super::batch::Work;
use super::settings::{FlowEngine, FlowSettings};
use crate::geometry::Size;
use crate::ops::field::Field;
use crate::ops::{Backend, Result, flow, hardware_flow, sparse};

/// Sparse flow has a vector for every 8x8 pixels.
const SPARSE_SHIFT: u32 = 3;

enum Engine<B: Backend> {
    Kernels(flow::Scratch<B>),
    Hardware(B::FlowSession),
    Sparse,
}

pub(super) struct Flow<B: Backend> {
    engine: Engine<B>,
    pub(super) field: Field<B>,
}

impl<B: Backend> Flow<B> {
    pub(super) fn new(queue: &mut B, size: Size, settings: FlowSettings) -> Result<Self> {
        let (engine, shift) = match settings.engine {
            FlowEngine::Kernels => {
                let scratch = flow::Scratch::new(queue, size, settings.quality)?;
                (Engine::Kernels(scratch), settings.quality.shift())
            }
            FlowEngine::Hardware => {
                let session = queue.open_flow_session(size, settings.grid, settings.preset)?;
                (Engine::Hardware(session), settings.grid.shift())
            }
            FlowEngine::Sparse => (Engine::Sparse, SPARSE_SHIFT),
        };
        Ok(Self {
            engine,
            field: Field::zeroed(queue, size, shift)?,
        })
    }
}

pub(super) fn queue_fields<B: Backend>(queue: &mut B, batch: &mut [Work<B>]) -> Result<()> {
    let (mut dense, mut hardware, mut sparse) = (Vec::new(), Vec::new(), Vec::new());
    for Work { planes, .. } in batch {
        let (before, after, field) = (&planes.previous, &planes.luma, &mut planes.flow.field);
        match &mut planes.flow.engine {
            Engine::Kernels(scratch) => dense.push(flow::Job {
                before,
                after,
                scratch,
                field,
            }),
            Engine::Hardware(session) => hardware.push(hardware_flow::Job {
                session,
                before: &before.levels()[0],
                after: &after.levels()[0],
                field,
            }),
            Engine::Sparse => sparse.push(sparse::Job {
                pairs: &planes.camera.pairs,
                camera: &planes.camera.motion,
                field,
            }),
        }
    }
    queue.flow(&mut dense)?;
    queue.hardware_flow(hardware)?;
    queue.sparse_flow(sparse)
}
