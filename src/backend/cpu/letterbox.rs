use rayon::prelude::*;

use super::Cpu;
use crate::frame::{Depth, Format};
use crate::ops::letterbox::{Letterbox, Params, Plan, checked_canvas};
use crate::ops::tensor::Tensor;
use crate::ops::{DeviceFrame, Result};

/// Handing a thread fewer rows than this costs more than it saves.
const ROWS_PER_TASK: usize = 16;

impl Letterbox for Cpu {
    fn letterbox(
        &mut self,
        params: &Params,
        pictures: &[&DeviceFrame<Self>],
        input: &mut Tensor<Self>,
    ) -> Result<()> {
        let canvas = checked_canvas(input, pictures.len())?;
        let (scalar, slot_bytes) = (input.scalar(), input.slot_bytes());
        for (index, picture) in pictures.iter().enumerate() {
            let (format, bytes) = (picture.format()?, picture.bytes()?);
            let plan = Plan::new(params, format, canvas);
            let columns: Vec<_> = (0..canvas.width as usize)
                .map(|x| plan.across.taps(x))
                .collect();

            let slot = &mut input.bytes[index * slot_bytes..][..slot_bytes];
            let (first, rest) = slot.split_at_mut(slot_bytes / 3);
            let (second, third) = rest.split_at_mut(slot_bytes / 3);
            let rows = [first, second, third]
                .map(|plane| plane.par_chunks_mut(columns.len() * scalar.bytes()));
            let rows = <(_, _, _)>::from(rows).into_par_iter().enumerate();
            rows.with_min_len(ROWS_PER_TASK).for_each(|(y, rows)| {
                let mut rows = <[_; 3]>::from(rows);
                let down = plan.down.taps(y);
                for (x, across) in columns.iter().enumerate() {
                    let is_padding = down.is_empty() || across.is_empty();
                    let samples = filter(format, bytes, across, &down);
                    for (plane, row) in rows.iter_mut().enumerate() {
                        let value = if is_padding {
                            plan.padding
                        } else {
                            plan.value(plane, samples)
                        };
                        scalar.store(row, x, value);
                    }
                }
            });
        }
        Ok(())
    }
}

/// The weighted sum of each component.
#[inline(always)]
fn filter(
    format: &Format,
    bytes: &[u8],
    across: &[(usize, f32)],
    down: &[(usize, f32)],
) -> [f32; 3] {
    let mut sums = [0.0; 3];
    for &(y, row_weight) in down {
        for (sum, component) in sums.iter_mut().zip(&format.components) {
            let row = &bytes[component.offset + (y >> component.shift_y) * component.pitch..];
            let weighted = across.iter().map(|&(x, weight)| {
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
