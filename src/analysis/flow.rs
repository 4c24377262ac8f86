//! The optical flow from the previous frame, by the engine that a stream's settings name.

use super::camera_motion::CameraMotionState;
use super::settings::{FlowEngine, FlowSettings};
use crate::geometry::Size;
use crate::ops::flow_field::FlowField;
use crate::ops::luma_pyramid::Pyramid;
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
    pub field: FlowField<B>,
}

impl<B: Backend> FlowState<B> {
    pub fn new(queue: &mut B, size: Size, settings: FlowSettings) -> Result<Self> {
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

/// The flow of one frame of a batch.
pub(super) struct FlowJob<'a, B: Backend> {
    pub state: &'a mut FlowState<B>,
    pub before: &'a Pyramid<B>,
    pub after: &'a Pyramid<B>,
    pub camera_motion: &'a CameraMotionState<B>,
}

/// Queues each engine once, for all the jobs that use it.
pub(super) fn queue_flow<'a, B: Backend>(
    queue: &mut B,
    jobs: impl Iterator<Item = FlowJob<'a, B>>,
) -> Result<()> {
    let mut dense = Vec::new();
    let mut hardware = Vec::new();
    let mut sparse = Vec::new();
    for job in jobs {
        let FlowState { engine, field } = job.state;
        match engine {
            EngineState::Kernels(scratch) => dense.push(flow::Job {
                before: job.before,
                after: job.after,
                scratch,
                field,
            }),
            EngineState::Hardware(session) => hardware.push(hardware_flow::Job {
                session,
                before: &job.before.levels()[0],
                after: &job.after.levels()[0],
                field,
            }),
            EngineState::Sparse => sparse.push(sparse_flow::Job {
                pairs: &job.camera_motion.pairs,
                camera_motion: &job.camera_motion.motion,
                field,
            }),
        }
    }
    queue.flow(&mut dense)?;
    queue.hardware_flow(hardware)?;
    queue.sparse_flow(sparse)
}
