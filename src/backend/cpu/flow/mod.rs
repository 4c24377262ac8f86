mod patch;

use multiversion::multiversion;
use rayon::prelude::*;

use self::patch::{Offset, Patch, split};
use super::Cpu;
use super::image::View;
use crate::ops::Result;
use crate::ops::flow::{DensifyJob, Flow, Grid, STRIDE, SearchJob};
use crate::ops::flow_field::FlowVector;

/// The coarser patches that a search starts from, relative to its own.
const NEIGHBOURS: [[i32; 2]; 5] = [[0, 0], [-2, 0], [2, 0], [0, -2], [0, 2]];

/// Four patches whose differences add up to no more than this, in 32nds of a pixel, need no weighing.
const AGREEMENT: f32 = 16.0;

/// Rows of patches that are worth a thread's while.
const ROWS_PER_TASK: usize = 8;

#[derive(Clone, Copy)]
struct Pair<'a> {
    before: View<'a, u8>,
    after: View<'a, u8>,
}

fn views(grid: &Grid<Cpu>) -> [View<'_, f32>; 2] {
    grid.each_ref().map(|axis| axis.view())
}

impl Flow for Cpu {
    fn search<'a>(&mut self, jobs: impl IntoIterator<Item = SearchJob<'a, Self>>) -> Result<()> {
        for job in jobs {
            let pair = Pair {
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
                    search_row(&pair, coarser.as_ref(), y as i32, [across, down], trusted);
                });
        }
        Ok(())
    }

    fn densify<'a>(&mut self, jobs: impl IntoIterator<Item = DensifyJob<'a, Self>>) -> Result<()> {
        for job in jobs {
            let pair = Pair {
                before: job.before.view(),
                after: job.after.view(),
            };
            let (grid, scale) = (views(job.grid), (1 << job.field.shift) as f32);
            let rows = job.field.vectors.par_rows_mut().enumerate();
            rows.for_each(|(y, row)| densify_row(&pair, &grid, scale, y as i32, row));
        }
        Ok(())
    }
}

#[multiversion(targets = "simd")]
fn search_row(
    pair: &Pair,
    coarser: Option<&[View<f32>; 2]>,
    y: i32,
    matched: [&mut [f32]; 2],
    trusted: &mut [u8],
) {
    let corner = |cell: i32, side: usize| (cell * STRIDE as i32 - 2).min(side as i32 - 8).max(0);
    for (index, trusted) in trusted.iter_mut().enumerate() {
        let x = index as i32;
        let mut starts = [[0; 2]; 5];
        if let Some(coarser) = coarser {
            for (start, [right, down]) in starts.iter_mut().zip(NEIGHBOURS) {
                *start = [0, 1]
                    .map(|axis| 2 * coarser[axis].clamped(x / 2 + right, y / 2 + down) as i32);
            }
        }
        let patch = Patch::new(
            &pair.before,
            [corner(x, pair.before.width), corner(y, pair.before.height)],
        );
        let (offset, is_trusted) = patch.find(&pair.after, &starts);
        (matched[0][index], matched[1][index]) = (offset[0] as f32, offset[1] as f32);
        *trusted = is_trusted.into();
    }
}

impl Pair<'_> {
    /// How much a patch's vector counts at a pixel: the less, the worse it explains that pixel.
    #[inline(always)]
    fn weight(&self, x: i32, y: i32, offset: Offset) -> f32 {
        let ((right, right_share), (down, lower_share)) = (split(offset[0]), split(offset[1]));
        let pixel = |across: i32, row: i32| {
            i32::from(self.after.clamped(x + right + across, y + down + row))
        };
        let blend = |row: i32| (16 - right_share) * pixel(0, row) + right_share * pixel(1, row);
        let warped = ((16 - lower_share) * blend(0) + lower_share * blend(1) + 8) >> 4;
        let error = (warped - 16 * i32::from(self.before.clamped(x, y))).abs() + 16;
        1.0 / (error * error) as f32
    }
}

#[multiversion(targets = "simd")]
fn densify_row(pair: &Pair, grid: &[View<f32>; 2], scale: f32, y: i32, row: &mut [FlowVector]) {
    let lower = (y + 2) >> 2;
    let rows = grid.map(|axis| [axis.clamped_row(lower - 1), axis.clamped_row(lower)]);
    let whole = |value: f32| (value * scale).round_ties_even() as i16;
    for next in 0..=grid[0].width {
        // The pixels between two patches' centres lie under the same four patches.
        let pixels = (4 * next).saturating_sub(2)..(4 * next + 2).min(row.len());
        let (left, right) = (next.saturating_sub(1), next.min(grid[0].width - 1));
        let patches =
            rows.map(|[top, bottom]| [top[left], top[right], bottom[left], bottom[right]]);
        let agree =
            |[a, b, c, d]: [f32; 4]| (a - b).abs() + (a - c).abs() + (a - d).abs() <= AGREEMENT;
        if agree(patches[0]) && agree(patches[1]) {
            let mean = patches.map(|[a, b, c, d]| whole((a + b + c + d) * 0.25));
            pixels.for_each(|x| row[x] = mean);
            continue;
        }
        for x in pixels {
            let (mut total, mut sums) = (0.0, [0.0; 2]);
            for (across, down) in patches[0].into_iter().zip(patches[1]) {
                let weight = pair.weight(x as i32, y, [across as i32, down as i32]);
                total += weight;
                sums = [sums[0] + weight * across, sums[1] + weight * down];
            }
            row[x] = sums.map(|sum| whole(sum / total));
        }
    }
}
