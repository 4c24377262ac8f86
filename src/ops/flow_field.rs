//! The dense flow field that every flow operator writes and every consumer reads.

use super::{CommandQueue, Image, Result};
use crate::geometry::{Size, Vec2};

/// A displacement in x and y, with [`UNITS_PER_PIXEL`] units per pixel.
pub type FlowVector = [i16; 2];

/// S10.5 fixed point, the format of NVIDIA's optical flow engine.
pub const UNITS_PER_PIXEL: i32 = 32;

pub fn to_pixels(vector: FlowVector) -> Vec2 {
    Vec2::new(vector[0].into(), vector[1].into()) * (1.0 / UNITS_PER_PIXEL as f32)
}

/// The displacement of each cell from one image to the next. Vectors are measured in the image's
/// pixels, not in cells.
pub struct FlowField<Q: CommandQueue> {
    pub vectors: Image<Q, FlowVector>,
    /// Each vector covers a square cell of `1 << shift` pixels.
    pub shift: u32,
}

impl<Q: CommandQueue> FlowField<Q> {
    pub fn zeroed(queue: &mut Q, image: Size, shift: u32) -> Result<Self> {
        Ok(Self {
            vectors: Image::zeroed(queue, image.div_ceil(1 << shift))?,
            shift,
        })
    }
}
