//! Letterbox preprocessing, parallel over the output's rows.

use rayon::prelude::*;

use super::Cpu;
use crate::frame::{Depth, Format};
use crate::ops::letterbox::{Letterbox, Params, Transform, checked_input_size, rounded};
use crate::ops::tensor::{Scalar, Tensor};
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
            let rows: Vec<_> = (0..input_size.height as usize)
                .map(|y| transform.vertical.taps(y))
                .collect();
            let slot = Slot {
                bytes: &mut input.bytes[index * slot_bytes..][..slot_bytes],
                scalar,
                transform: &transform,
                columns: &columns,
                rows: &rows,
            };
            let colours = |horizontal: &Taps, vertical: &Taps| {
                transform.colours(filter(format, bytes, horizontal, vertical))
            };
            if params.resampling.is_rounded() {
                slot.fill_in_rounded_passes(colours);
            } else {
                slot.fill(|x, vertical| colours(&columns[x], vertical));
            }
        }
        Ok(())
    }
}

/// Source positions along one axis, with their weights.
type Taps = [(usize, f32)];

/// One image of the tensor, with the taps of each of its columns and rows.
struct Slot<'a> {
    bytes: &'a mut [u8],
    scalar: Scalar,
    transform: &'a Transform,
    columns: &'a [Vec<(usize, f32)>],
    rows: &'a [Vec<(usize, f32)>],
}

impl Slot<'_> {
    /// `colours` gives the pixel in a column, from the taps of its row.
    fn fill(self, colours: impl Fn(usize, &Taps) -> [f32; 3] + Sync) {
        let plane_bytes = self.bytes.len() / 3;
        let (first, rest) = self.bytes.split_at_mut(plane_bytes);
        let (second, third) = rest.split_at_mut(plane_bytes);
        let [first, second, third] = [first, second, third]
            .map(|plane| plane.par_chunks_mut(self.columns.len() * self.scalar.bytes()));
        let rows = (first, second, third).into_par_iter().zip(self.rows);
        rows.with_min_len(ROWS_PER_TASK)
            .for_each(|(rows, vertical)| {
                let mut rows = <[_; 3]>::from(rows);
                for (x, horizontal) in self.columns.iter().enumerate() {
                    let is_padding = vertical.is_empty() || horizontal.is_empty();
                    let colours = colours(x, vertical);
                    for (plane, row) in rows.iter_mut().enumerate() {
                        let value = if is_padding {
                            self.transform.padding
                        } else {
                            self.transform.normalised(plane, colours[plane])
                        };
                        self.scalar.store(row, x, value);
                    }
                }
            });
    }

    /// `colours` filters the frame with horizontal and vertical taps.
    fn fill_in_rounded_passes(self, colours: impl Fn(&Taps, &Taps) -> [f32; 3] + Sync) {
        let source_rows = || self.rows.iter().flatten().map(|&(y, _)| y);
        let top = source_rows().min().unwrap_or(0);
        let end = source_rows().max().map_or(0, |last| last + 1);
        let across: Vec<Vec<[u8; 3]>> = (top..end)
            .into_par_iter()
            .with_min_len(ROWS_PER_TASK)
            .map(|y| {
                let pixel = |horizontal: &Vec<_>| colours(horizontal, &[(y, 1.0)]).map(rounded);
                self.columns.iter().map(pixel).collect()
            })
            .collect();
        self.fill(|x, vertical| {
            let mut sums = [0.0; 3];
            for &(y, weight) in vertical {
                for (sum, colour) in sums.iter_mut().zip(across[y - top][x]) {
                    *sum += weight * f32::from(colour);
                }
            }
            sums.map(|sum| rounded(sum).into())
        });
    }
}

/// Applies the resize filter to each of the frame's three components.
#[inline(always)]
fn filter(format: &Format, bytes: &[u8], horizontal: &Taps, vertical: &Taps) -> [f32; 3] {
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
