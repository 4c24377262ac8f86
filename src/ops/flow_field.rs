//! Dense motion, in the one form that every source of flow writes and every reader takes.

use super::{CommandQueue, Image, Result};
use crate::geometry::{Size, Vec2};

/// A displacement across and down, in [`UNITS_PER_PIXEL`]ths of a pixel.
pub type FlowVector = [i16; 2];

/// S10.5 fixed point, as NVIDIA's flow engine has it.
pub const UNITS_PER_PIXEL: i32 = 32;

pub fn to_pixels(vector: FlowVector) -> Vec2 {
    Vec2::new(vector[0].into(), vector[1].into()) * (1.0 / UNITS_PER_PIXEL as f32)
}

/// Where each cell of one picture went in the next. Vectors count that picture's pixels, not cells.
pub struct FlowField<Q: CommandQueue> {
    pub vectors: Image<Q, FlowVector>,
    /// A vector stands for `1 << shift` by `1 << shift` pixels.
    pub shift: u32,
}

impl<Q: CommandQueue> FlowField<Q> {
    pub fn zeroed(queue: &mut Q, picture: Size, shift: u32) -> Result<Self> {
        Ok(Self {
            vectors: Image::zeroed(queue, picture.div_ceil(1 << shift))?,
            shift,
        })
    }
}
