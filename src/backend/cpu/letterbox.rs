//! Letterbox preprocessing, parallel over the output's rows.

use rayon::prelude::*;

use super::Cpu;
use crate::frame::{Depth, Format};
use crate::ops::letterbox::{Letterbox, Params, Transform, checked_input_size};
use crate::ops::tensor::Tensor;
use crate::ops::{DeviceFrame, Result};

/// A rayon task of fewer rows costs more than it saves.
const ROWS_PER_TASK: usize = 16;

impl Letterbox for Cpu {
    fn letterbox(
        &mut self,
        params: &Params,
        frames: &[&DeviceFrame<Self>],
        input: &mut Tensor<Self>,
    ) -> Result<()> {
        let input_size = checked_input_size(input, frames.len())?;
        let (scalar, slot_bytes) = (input.scalar(), input.slot_bytes());
        for (index, frame) in frames.iter().enumerate() {
            let (format, bytes) = (frame.format()?, frame.bytes()?);
            let transform = Transform::new(params, format, input_size);
            let columns: Vec<_> = (0..input_size.width as usize)
                .map(|x| transform.horizontal.taps(x))
                .collect();

            let slot = &mut input.bytes[index * slot_bytes..][..slot_bytes];
            let (first, rest) = slot.split_at_mut(slot_bytes / 3);
            let (second, third) = rest.split_at_mut(slot_bytes / 3);
            let [first, second, third] = [first, second, third]
                .map(|plane| plane.par_chunks_mut(columns.len() * scalar.bytes()));
            let rows = (first, second, third).into_par_iter().enumerate();
            rows.with_min_len(ROWS_PER_TASK).for_each(|(y, rows)| {
                let mut rows = <[_; 3]>::from(rows);
                let vertical = transform.vertical.taps(y);
                for (x, horizontal) in columns.iter().enumerate() {
                    let is_padding = vertical.is_empty() || horizontal.is_empty();
                    let samples = filter(format, bytes, horizontal, &vertical);
                    for (plane, row) in rows.iter_mut().enumerate() {
                        let value = if is_padding {
                            transform.padding
                        } else {
                            transform.value(plane, samples)
                        };
                        scalar.store(row, x, value);
                    }
                }
            });
        }
        Ok(())
    }
}

/// Applies the resize filter to each of the frame's three components.
#[inline(always)]
fn filter(
    format: &Format,
    bytes: &[u8],
    horizontal: &[(usize, f32)],
    vertical: &[(usize, f32)],
) -> [f32; 3] {
    let mut sums = [0.0; 3];
    for &(y, row_weight) in vertical {
        for (sum, component) in sums.iter_mut().zip(&format.components) {
            let row = &bytes[component.offset + (y >> component.shift_y) * component.pitch..];
            let weighted = horizontal.iter().map(|&(x, weight)| {
                let at = (x >> component.shift_x) * component.step;
                let sample = match format.depth {
                    Depth::Byte => row[at].into(),
                    Depth::Word { .. } => u16::from_le_bytes([row[at], row[at + 1]]),
                };
                weight * f32::from(sample)
            });
            *sum += row_weight * weighted.sum::<f32>();
        }
    }
    sums
}
