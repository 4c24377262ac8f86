//! Letterbox preprocessing, parallel over the output's rows.

use std::ops::Range;

use rayon::prelude::*;

use super::Cpu;
use crate::frame::{Depth, Format};
use crate::ops::letterbox::{Letterbox, Params, Transform, WEIGHT_BITS, checked_input_size};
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
            let slot = Slot {
                bytes: &mut input.bytes[index * slot_bytes..][..slot_bytes],
                scalar,
                transform: &transform,
            };
            let colours = |horizontal: &[(usize, f32)], vertical: &[(usize, f32)]| {
                transform.colours(filter(format, bytes, horizontal, vertical))
            };
            let (width, height) = (input_size.width as usize, input_size.height as usize);
            if params.resampling.is_rounded() {
                let columns =
                    Vec::from_iter((0..width).map(|x| transform.horizontal.fixed_point_taps(x)));
                let rows =
                    Vec::from_iter((0..height).map(|y| transform.vertical.fixed_point_taps(y)));
                let pixel =
                    |x, y| colours(&[(x, 1.0)], &[(y, 1.0)]).map(|colour| (colour + 0.5) as u8);
                slot.fill_in_rounded_passes(&columns, &rows, pixel);
            } else {
                let columns = Vec::from_iter((0..width).map(|x| transform.horizontal.taps(x)));
                let rows = Vec::from_iter((0..height).map(|y| transform.vertical.taps(y)));
                slot.fill(&columns, &rows, |x, vertical| {
                    colours(&columns[x], vertical)
                });
            }
        }
        Ok(())
    }
}

/// Source positions along one axis, with their weights.
type Taps<Weight> = Vec<(usize, Weight)>;

/// One image of the tensor.
struct Slot<'a> {
    bytes: &'a mut [u8],
    scalar: Scalar,
    transform: &'a Transform,
}

impl Slot<'_> {
    /// `colours` gives the pixel in a column, from the taps of its row.
    fn fill<W: Sync>(
        self,
        columns: &[Taps<W>],
        rows: &[Taps<W>],
        colours: impl Fn(usize, &[(usize, W)]) -> [f32; 3] + Sync,
    ) {
        let plane_bytes = self.bytes.len() / 3;
        let (first, rest) = self.bytes.split_at_mut(plane_bytes);
        let (second, third) = rest.split_at_mut(plane_bytes);
        let [first, second, third] = [first, second, third]
            .map(|plane| plane.par_chunks_mut(columns.len() * self.scalar.bytes()));
        let rows = (first, second, third).into_par_iter().zip(rows);
        rows.with_min_len(ROWS_PER_TASK)
            .for_each(|(rows, vertical)| {
                let mut rows = <[_; 3]>::from(rows);
                for (x, horizontal) in columns.iter().enumerate() {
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

    /// `pixel` gives the frame's colours at a column and a row.
    fn fill_in_rounded_passes(
        self,
        columns: &[Taps<i32>],
        rows: &[Taps<i32>],
        pixel: impl Fn(usize, usize) -> [u8; 3] + Sync,
    ) {
        let (xs, ys) = (span(columns), span(rows));
        let resize_row = |y| {
            let source: Vec<_> = xs.clone().map(|x| pixel(x, y)).collect();
            let resized = columns
                .iter()
                .map(|taps| rounded_sum(taps, |x| source[x - xs.start]));
            resized.collect()
        };
        let source_rows = ys.clone().into_par_iter().with_min_len(ROWS_PER_TASK);
        let across: Vec<Vec<[u8; 3]>> = source_rows.map(resize_row).collect();
        self.fill(columns, rows, |x, taps| {
            rounded_sum(taps, |y| across[y - ys.start][x]).map(f32::from)
        });
    }
}

/// The source positions that any of `taps` reads.
fn span(taps: &[Taps<i32>]) -> Range<usize> {
    let positions = || taps.iter().flatten().map(|&(position, _)| position);
    positions().min().unwrap_or(0)..positions().max().map_or(0, |last| last + 1)
}

#[inline(always)]
fn rounded_sum(taps: &[(usize, i32)], pixel: impl Fn(usize) -> [u8; 3]) -> [u8; 3] {
    let mut sums = [1 << (WEIGHT_BITS - 1); 3];
    for &(position, weight) in taps {
        for (sum, colour) in sums.iter_mut().zip(pixel(position)) {
            *sum += weight * i32::from(colour);
        }
    }
    sums.map(|sum: i32| (sum >> WEIGHT_BITS).clamp(0, 255) as u8)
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
