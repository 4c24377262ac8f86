//! Detail and change in each tile of an image.

use std::ops::Range;

use fearless_simd::{Level, dispatch};

use super::Cpu;
use super::image::View;
use crate::object::{Statistics, Tile};
use crate::ops::Result;
use crate::ops::statistics::{Job, STRONG_CHANGE, TileStatistics};

const COLUMNS: usize = Statistics::GRID.width as usize;
const ROWS: usize = Statistics::GRID.height as usize;

impl TileStatistics for Cpu {
    fn statistics<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        for job in jobs {
            let [fine, previous, coarse] = job.checked_images()?.map(|image| image.view());
            for (index, tile) in job.tiles[0].iter_mut().enumerate() {
                *tile = dispatch!(Level::new(), _ => measure(&fine, &previous, &coarse, index));
            }
        }
        Ok(())
    }
}

/// A tile's columns, and every second one of its rows. The image's last column and row are left
/// out, because they have no neighbour for a gradient.
#[inline(always)]
fn extent(
    image: &View<u8>,
    tile: usize,
) -> (Range<usize>, impl ExactSizeIterator<Item = usize> + use<>) {
    let part = |side: usize, index: usize, parts: usize| {
        (side - 1) * index / parts..(side - 1) * (index + 1) / parts
    };
    (
        part(image.width, tile % COLUMNS, COLUMNS),
        part(image.height, tile / COLUMNS, ROWS).step_by(2),
    )
}

#[inline(always)]
fn measure(fine: &View<u8>, previous: &View<u8>, coarse: &View<u8>, tile: usize) -> Tile {
    let [changed, strongly_changed] = changes(fine, previous, tile);
    Tile {
        fine: detail(fine, tile),
        coarse: detail(coarse, tile),
        changed,
        strongly_changed,
    }
}

/// The mean squared gradient of a tile.
#[inline(always)]
fn detail(image: &View<u8>, tile: usize) -> f32 {
    let (columns, rows) = extent(image, tile);
    let count = columns.len() * rows.len();
    let square = |a: u8, b: u8| u32::from(a.abs_diff(b)).wrapping_pow(2);
    let mut total = 0u64;
    for y in rows {
        let row = &image.row(y)[columns.start..];
        let below = &image.row(y + 1)[columns.clone()];
        // A row's sum fits in 32 bits, which gives twice as many SIMD lanes.
        let mut sum = 0u32;
        for ((&here, &right), &below) in row.iter().zip(&row[1..]).zip(below) {
            sum = sum
                .wrapping_add(square(here, right))
                .wrapping_add(square(here, below));
        }
        total += u64::from(sum);
    }
    total as f32 / count.max(1) as f32
}

/// The fractions of a tile's pixels that changed at all, and that changed strongly.
#[inline(always)]
fn changes(image: &View<u8>, previous: &View<u8>, tile: usize) -> [f32; 2] {
    let (columns, rows) = extent(image, tile);
    let count = columns.len() * rows.len();
    let (mut changed, mut strongly) = (0u32, 0u32);
    for y in rows {
        for (now, then) in image.row(y)[columns.clone()]
            .iter()
            .zip(&previous.row(y)[columns.clone()])
        {
            changed = changed.wrapping_add((now != then).into());
            strongly = strongly.wrapping_add((now.abs_diff(*then) > STRONG_CHANGE).into());
        }
    }
    [changed, strongly].map(|pixels| pixels as f32 / count.max(1) as f32)
}
