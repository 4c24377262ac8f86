//! Dense Inverse Search: the patch search and the densification, parallel over rows.

mod patch;

use fearless_simd::{Level, Simd, dispatch};
use rayon::prelude::*;

use self::patch::{Offset, Patch, split};
use super::Cpu;
use super::image::View;
use crate::ops::Result;
use crate::ops::flow::{DensifyJob, Flow, PatchGrid, STRIDE, SearchJob};
use crate::ops::flow_field::FlowVector;

/// The patches of the coarser level whose vectors are tried as starting points, relative to the one
/// that covers this patch.
const NEIGHBOURS: [[i32; 2]; 5] = [[0, 0], [-2, 0], [2, 0], [0, -2], [0, 2]];

/// Four patches are averaged without weights if their differences sum to at most this, in 32nds of
/// a pixel.
const MAX_DISAGREEMENT: f32 = 16.0;

/// The fewest rows of patches that are worth a rayon task.
const ROWS_PER_TASK: usize = 8;

#[derive(Clone, Copy)]
struct ImagePair<'a> {
    before: View<'a, u8>,
    after: View<'a, u8>,
}

fn views(grid: &PatchGrid<Cpu>) -> [View<'_, f32>; 2] {
    grid.each_ref().map(|axis| axis.view())
}

impl Flow for Cpu {
    fn search<'a>(&mut self, jobs: impl IntoIterator<Item = SearchJob<'a, Self>>) -> Result<()> {
        for job in jobs {
            let pair = ImagePair {
                before: job.before.view(),
                after: job.after.view(),
            };
            let coarser = job.coarser.map(views);
            let [across, down] = job.matched;
            let rows = (
                across.par_rows_by(ROWS_PER_TASK),
                down.par_rows_by(ROWS_PER_TASK),
                job.trusted.par_rows_by(ROWS_PER_TASK),
            );
            rows.into_par_iter()
                .enumerate()
                .for_each(|(y, (across, down, trusted))| {
                    let (coarser, matched) = (coarser.as_ref(), [across, down]);
                    dispatch!(Level::new(), simd => {
                        search_row(simd, &pair, coarser, y as i32, matched, trusted);
                    });
                });
        }
        Ok(())
    }

    fn densify<'a>(&mut self, jobs: impl IntoIterator<Item = DensifyJob<'a, Self>>) -> Result<()> {
        for job in jobs {
            let pair = ImagePair {
                before: job.before.view(),
                after: job.after.view(),
            };
            let (grid, scale) = (views(job.grid), (1 << job.field.shift) as f32);
            let rows = job.field.vectors.par_rows_mut().enumerate();
            rows.for_each(|(y, row)| {
                dispatch!(Level::new(), _ => densify_row(&pair, &grid, scale, y as i32, row));
            });
        }
        Ok(())
    }
}

#[inline(always)]
fn search_row<S: Simd>(
    simd: S,
    pair: &ImagePair,
    coarser: Option<&[View<f32>; 2]>,
    y: i32,
    matched: [&mut [f32]; 2],
    trusted: &mut [u8],
) {
    let corner = |cell: i32, side: usize| (cell * STRIDE as i32 - 2).min(side as i32 - 8).max(0);
    for (index, trusted) in trusted.iter_mut().enumerate() {
        let x = index as i32;
        let mut starts = [[0; 2]; 5];
        if let Some([coarser_x, coarser_y]) = coarser {
            for (start, [right, down]) in starts.iter_mut().zip(NEIGHBOURS) {
                let (column, row) = (x / 2 + right, y / 2 + down);
                start[0] = 2 * coarser_x.clamped(column, row) as i32;
                start[1] = 2 * coarser_y.clamped(column, row) as i32;
            }
        }
        let patch = Patch::new(
            simd,
            &pair.before,
            [corner(x, pair.before.width), corner(y, pair.before.height)],
        );
        let (offset, is_trusted) = patch.find(&pair.after, &starts);
        matched[0][index] = offset[0] as f32;
        matched[1][index] = offset[1] as f32;
        *trusted = is_trusted.into();
    }
}

impl ImagePair<'_> {
    /// The weight of a patch's vector at a pixel: the inverse square of its photometric error
    /// there.
    #[inline(always)]
    fn weight(&self, x: i32, y: i32, offset: Offset) -> f32 {
        let ((right, right_weight), (down, lower_weight)) = (split(offset[0]), split(offset[1]));
        let pixel = |across: i32, row: i32| {
            i32::from(self.after.clamped(x + right + across, y + down + row))
        };
        let blend = |row: i32| (16 - right_weight) * pixel(0, row) + right_weight * pixel(1, row);
        let warped = ((16 - lower_weight) * blend(0) + lower_weight * blend(1) + 8) >> 4;
        let error = (warped - 16 * i32::from(self.before.clamped(x, y))).abs() + 16;
        1.0 / (error * error) as f32
    }
}

#[inline(always)]
fn densify_row(
    pair: &ImagePair,
    grid: &[View<f32>; 2],
    scale: f32,
    y: i32,
    row: &mut [FlowVector],
) {
    let lower = (y + 2) >> 2;
    let rows = grid.map(|axis| [axis.clamped_row(lower - 1), axis.clamped_row(lower)]);
    let to_int = |value: f32| (value * scale).round_ties_even() as i16;
    for next in 0..=grid[0].width {
        // The pixels between two patches' centres lie under the same four patches.
        let pixels = (4 * next).saturating_sub(2)..(4 * next + 2).min(row.len());
        let (left, right) = (next.saturating_sub(1), next.min(grid[0].width - 1));
        let four =
            |[top, bottom]: [&[f32]; 2]| [top[left], top[right], bottom[left], bottom[right]];
        let patches = [four(rows[0]), four(rows[1])];
        let agree = |[a, b, c, d]: [f32; 4]| {
            (a - b).abs() + (a - c).abs() + (a - d).abs() <= MAX_DISAGREEMENT
        };
        if agree(patches[0]) && agree(patches[1]) {
            let mean = |[a, b, c, d]: [f32; 4]| to_int((a + b + c + d) * 0.25);
            let vector = [mean(patches[0]), mean(patches[1])];
            for x in pixels {
                row[x] = vector;
            }
            continue;
        }
        for x in pixels {
            let (mut total, mut sums) = (0.0, [0.0; 2]);
            for (across, down) in patches[0].into_iter().zip(patches[1]) {
                let weight = pair.weight(x as i32, y, [across as i32, down as i32]);
                total += weight;
                sums = [sums[0] + weight * across, sums[1] + weight * down];
            }
            row[x] = [to_int(sums[0] / total), to_int(sums[1] / total)];
        }
    }
}
