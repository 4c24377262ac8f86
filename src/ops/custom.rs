//! A custom stage: a user's CUDA kernel, written against kernels/sightd.cuh.

use super::fast::Corner;
use super::flow_field::FlowField;
use super::{Buffer, CommandQueue, Image, List, Result};

const MAX_VALUES: usize = 16;

/// The numbers that a custom stage reports for one frame.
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
    /// The foreground mask, at half the luma's size.
    pub mask: Option<&'a Image<Q, u8>>,
    pub flow: &'a FlowField<Q>,
    pub corners: &'a List<Q, Corner>,
    /// The downscale factor from the decoded frame to `luma`.
    pub factor: u32,
    /// Video time since the previous frame.
    pub seconds: f32,
    /// Receives one value.
    pub values: &'a mut Buffer<Q, StageValues>,
}

pub trait CustomStage: CommandQueue {
    type Program: Send + Sync;

    /// A compile error in `text` is refused with the compiler's messages, which give `name` and the
    /// line.
    fn compile(&mut self, name: &str, text: &str) -> Result<Self::Program>;

    fn run_program<'a>(
        &mut self,
        program: &Self::Program,
        jobs: impl IntoIterator<Item = Job<'a, Self>>,
    ) -> Result<()>;
}
