//! A stage that the user wrote, in CUDA, against kernels/sightd.cuh.

use super::fast::Corner;
use super::flow_field::FlowField;
use super::{Buffer, CommandQueue, Image, List, Result};

pub const MAX_VALUES: usize = 16;

/// What a stage wrote.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct StageValues {
    values: [f32; MAX_VALUES],
    count: f32,
}

impl StageValues {
    pub fn as_slice(&self) -> &[f32] {
        &self.values[..(self.count as usize).min(MAX_VALUES)]
    }
}

pub struct Job<'a, Q: CommandQueue> {
    pub luma: &'a Image<Q, u8>,
    /// At half the luma's size.
    pub mask: Option<&'a Image<Q, u8>>,
    pub flow: &'a FlowField<Q>,
    pub corners: &'a List<Q, Corner>,
    /// How many of the camera's pixels one of the luma's stands for, each way.
    pub factor: u32,
    /// Since the previous frame.
    pub seconds: f32,
    /// Gets one value.
    pub values: &'a mut Buffer<Q, StageValues>,
}

pub trait CustomStage: CommandQueue {
    type Program: Send + Sync;

    /// A mistake in `text` is refused with the compiler's messages, which give `name` and the line.
    fn compile(&mut self, name: &str, text: &str) -> Result<Self::Program>;

    fn run_program<'a>(
        &mut self,
        program: &Self::Program,
        jobs: impl IntoIterator<Item = Job<'a, Self>>,
    ) -> Result<()>;
}
