//! Cuts views, parallel over their rows, and measures their detail.

use rayon::prelude::*;

use super::Cpu;
use super::queue::Pixels;
use crate::frame::{Depth, Format, Frame};
use crate::ops::view::{COARSE_STEP, COLOUR_BITS, CutViews, Detail, Job, Pixel, colour_matrix};
use crate::ops::{Buffer, Error, Image, Result};

/// A rayon task of fewer rows costs more than it saves.
const ROWS_PER_TASK: usize = 32;

impl CutViews for Cpu {
    fn cut_views<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        for Job { region, view } in jobs {
            let (format, bytes) = (region.format()?, region.bytes()?);
            let (from, to, colour) = (format.size, view.size(), colour_matrix(format));
            let columns: Vec<_> = (0..to.width)
                .map(|x| taps(x, from.width, to.width))
                .collect();
            let rows = view.par_rows_mut().enumerate();
            rows.with_min_len(ROWS_PER_TASK).for_each(|(y, row)| {
                let vertical = taps(y as u32, from.height, to.height);
                for (pixel, horizontal) in row.iter_mut().zip(&columns) {
                    let samples = means(format, bytes, horizontal, &vertical);
                    *pixel = colour.map(|weights| convert(weights, samples));
                }
            });
        }
        Ok(())
    }

    fn measure_detail(
        &mut self,
        views: &[&Image<Self, Pixel>],
        details: &mut Buffer<Self, Detail>,
    ) -> Result<()> {
        details.require_capacity(views.len())?;
        for (view, detail) in views.iter().zip(details.iter_mut()) {
            *detail = detail_of(view);
        }
        Ok(())
    }

    fn pixels_of(view: &Image<Self, Pixel>) -> Result<Pixels> {
        let bytes = view.buffer[..view.size().area()].as_flattened().to_vec();
        let frame = Frame::from_rgb(view.size(), bytes);
        Ok(Pixels {
            frame: Some(frame.map_err(|error| Error::Refused(error.to_string()))?),
            buffers: Vec::new(),
        })
    }
}

/// The pixels, of `from` along an axis, that pixel `index` of `to` covers. Their weights sum to `from`.
fn taps(index: u32, from: u32, to: u32) -> Vec<(usize, u64)> {
    let (start, end) = (index * from, (index + 1) * from);
    let weight = |tap: u32| end.min((tap + 1) * to) - start.max(tap * to);
    (start / to..end.div_ceil(to))
        .map(|tap| (tap as usize, weight(tap).into()))
        .collect()
}

fn means(
    format: &Format,
    bytes: &[u8],
    horizontal: &[(usize, u64)],
    vertical: &[(usize, u64)],
) -> [i64; 3] {
    let total = format.size.area() as u64;
    format.components.map(|component| {
        let mut sum = total / 2;
        for &(y, row_weight) in vertical {
            let row = &bytes[component.offset + (y >> component.shift_y) * component.pitch..];
            for &(x, weight) in horizontal {
                let at = (x >> component.shift_x) * component.step;
                let sample = match format.depth {
                    Depth::Byte => row[at].into(),
                    Depth::Word { .. } => u16::from_le_bytes([row[at], row[at + 1]]),
                };
                sum += row_weight * weight * u64::from(sample);
            }
        }
        (sum / total) as i64
    })
}

fn convert(weights: [i32; 4], [a, b, c]: [i64; 3]) -> u8 {
    let [of_a, of_b, of_c, offset] = weights.map(i64::from);
    let value = of_a * a + of_b * b + of_c * c + offset + (1 << (COLOUR_BITS - 1));
    (value >> COLOUR_BITS).clamp(0, 255) as u8
}

fn detail_of(image: &Image<Cpu, Pixel>) -> Detail {
    let view = image.view();
    let squared = |a: Pixel, b: Pixel| u64::from(a[1].abs_diff(b[1])).pow(2);
    let mut detail = Detail::default();
    for y in 0..view.height.saturating_sub(COARSE_STEP) {
        let [row, next, far] = [y, y + 1, y + COARSE_STEP].map(|y| view.row(y));
        for x in 0..view.width.saturating_sub(COARSE_STEP) {
            detail.fine[0] += squared(row[x], row[x + 1]);
            detail.fine[1] += squared(row[x], next[x]);
            detail.coarse[0] += squared(row[x], row[x + COARSE_STEP]);
            detail.coarse[1] += squared(row[x], far[x]);
        }
    }
    detail
}
