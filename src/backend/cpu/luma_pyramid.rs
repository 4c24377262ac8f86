//! The luma pyramid and half-size chroma, by box filters that sum down the columns and then along
//! the row.

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use super::Cpu;
use crate::frame::{Component, Depth, Format, Matrix};
use crate::ops::luma_pyramid::{Job, LumaPyramid, LumaScale, NEUTRAL};
use crate::ops::{Image, Result};

impl LumaPyramid for Cpu {
    fn luma_pyramid<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        for job in jobs {
            let format = job.checked_format()?;
            let bytes = job.frame.bytes()?;
            let [luma, blue, red] = format.components.map(|component| Samples {
                bytes,
                component,
                format,
            });
            reduce_luma(&luma, job.factor, &mut job.luma.levels[0]);
            for level in 1..job.luma.levels.len() {
                let (finer, coarser) = job.luma.levels.split_at_mut(level);
                halve(&finer[level - 1], &mut coarser[0]);
            }
            match job.chroma {
                Some(chroma) if format.matrix == Matrix::Grey => {
                    chroma.par_rows_mut().for_each(|row| row.fill(NEUTRAL));
                }
                Some(chroma) => reduce_chroma([blue, red], 2 * job.factor, chroma),
                None => {}
            }
        }
        Ok(())
    }
}

/// One component of a frame: Y, Cb or Cr.
struct Samples<'a> {
    bytes: &'a [u8],
    component: Component,
    format: Format,
}

impl Samples<'_> {
    /// Sums each block of samples in row `block_row` of blocks. `columns` is scratch memory.
    fn sum_blocks(
        &self,
        block: [usize; 2],
        block_row: usize,
        columns: &mut Vec<u16>,
        sums: &mut [i32],
    ) {
        let size = self.component.size(self.format.size);
        columns.clear();
        columns.resize(size.width as usize, 0);
        for y in block_row * block[1]..(block_row + 1) * block[1] {
            let start =
                self.component.offset + y.min(size.height as usize - 1) * self.component.pitch;
            let row = &self.bytes[start..];
            let (step, depth) = (self.component.step, self.format.depth);
            dispatch!(Level::new(), _ => add_row(row, step, depth, columns));
        }
        columns.resize(sums.len() * block[0], columns[columns.len() - 1]);
        dispatch!(Level::new(), _ => add_across(columns, block[0], sums));
    }
}

/// Adds one row of samples to `columns`, reduced to 8 bits.
#[inline(always)]
fn add_row(row: &[u8], step: usize, depth: Depth, columns: &mut [u16]) {
    match (depth, step) {
        (Depth::Byte, 1) => {
            for (sum, &sample) in columns.iter_mut().zip(row) {
                *sum = sum.wrapping_add(sample.into());
            }
        }
        (Depth::Byte, _) => {
            for (sum, &sample) in columns.iter_mut().zip(row.iter().step_by(step)) {
                *sum += u16::from(sample);
            }
        }
        (Depth::Word { bits }, _) => {
            for (sum, word) in columns.iter_mut().zip(row.chunks(step)) {
                *sum += (u16::from_le_bytes([word[0], word[1]]) >> (bits - 8)).min(255);
            }
        }
    }
}

/// Sums each group of `width` columns.
#[inline(always)]
fn add_across(columns: &[u16], width: usize, sums: &mut [i32]) {
    match width {
        1 => {
            for (sum, &column) in sums.iter_mut().zip(columns) {
                *sum = column.into();
            }
        }
        2 => {
            for (sum, &[left, right]) in sums.iter_mut().zip(columns.as_chunks().0) {
                *sum = i32::from(left) + i32::from(right);
            }
        }
        _ => {
            for (sum, block) in sums.iter_mut().zip(columns.chunks_exact(width)) {
                *sum = block.iter().copied().map(i32::from).sum();
            }
        }
    }
}

fn reduce_luma(samples: &Samples, factor: u32, luma: &mut Image<Cpu, u8>) {
    let scale = LumaScale::new(samples.format.range, factor);
    let width = luma.size().width as usize;
    luma.par_rows_mut().enumerate().for_each_init(
        || (Vec::new(), vec![0; width]),
        |(columns, sums), (y, row)| {
            samples.sum_blocks([factor as usize; 2], y, columns, sums);
            dispatch!(Level::new(), _ => scale_row(scale, sums, row));
        },
    );
}

#[inline(always)]
fn scale_row(scale: LumaScale, sums: &[i32], row: &mut [u8]) {
    for (pixel, &sum) in row.iter_mut().zip(sums) {
        *pixel = scale.apply(sum);
    }
}

fn reduce_chroma(samples: [Samples; 2], factor: u32, chroma: &mut Image<Cpu, [u8; 2]>) {
    let Component {
        shift_x, shift_y, ..
    } = samples[0].component;
    let block = [shift_x, shift_y].map(|shift| (factor as usize >> shift).max(1));
    let gain = (1 << 20) / (block[0] * block[1]) as i32;
    let width = chroma.size().width as usize;
    chroma.par_rows_mut().enumerate().for_each_init(
        || (Vec::new(), [vec![0; width], vec![0; width]]),
        |(columns, [blue, red]), (y, row)| {
            samples[0].sum_blocks(block, y, columns, blue);
            samples[1].sum_blocks(block, y, columns, red);
            let mean = |sum: i32| (sum.wrapping_mul(gain).wrapping_add(1 << 19) >> 20) as u8;
            for ((pixel, &blue), &red) in row.iter_mut().zip(&*blue).zip(&*red) {
                *pixel = [mean(blue), mean(red)];
            }
        },
    );
}

fn halve(finer: &Image<Cpu, u8>, coarser: &mut Image<Cpu, u8>) {
    let finer = finer.view();
    coarser.par_rows_mut().enumerate().for_each(|(y, row)| {
        let (top, bottom) = (finer.row(2 * y), finer.clamped_row(2 * y as i32 + 1));
        dispatch!(Level::new(), _ => halve_row(top, bottom, row));
    });
}

#[inline(always)]
fn halve_row(top: &[u8], bottom: &[u8], row: &mut [u8]) {
    let mean = |[a, b]: [u8; 2], [c, d]: [u8; 2]| {
        ((u16::from(a) + u16::from(b) + u16::from(c) + u16::from(d) + 2) >> 2) as u8
    };
    let ((top, odd_top), (bottom, odd_bottom)) = (top.as_chunks(), bottom.as_chunks());
    for ((pixel, &above), &below) in row.iter_mut().zip(top).zip(bottom) {
        *pixel = mean(above, below);
    }
    if let (&[above], &[below]) = (odd_top, odd_bottom) {
        row[top.len()] = mean([above; 2], [below; 2]);
    }
}
