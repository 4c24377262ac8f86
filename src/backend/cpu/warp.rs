//! Turns, stretches and masks a frame, parallel over bands of rows.

use std::sync::Arc;

use rayon::prelude::*;

use super::Cpu;
use crate::frame::{Component, Depth, Format, Frame, PictureSettings};
use crate::ops::luma_pyramid::NEUTRAL;
use crate::ops::warp::{Axis, ClearJob, FRACTION_BITS, Job, Warp, Warper};
use crate::ops::{CommandQueue, DeviceFrame, Error, Result};

/// The side of the tiles in which a quarter turn moves samples. A tile's row is one `u64`.
const TILE: usize = 8;
/// A band has [`TILE`] rows of cells. A rayon task of fewer bands costs more than it saves.
const BANDS_PER_TASK: usize = 2;

impl Warp for Cpu {
    fn reserve_picture(&mut self, _: &Format, picture: &mut DeviceFrame<Self>) -> Result<()> {
        Self::unload(picture);
        Ok(())
    }

    fn warp<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        for job in jobs {
            Self::unload(job.picture);
            let format = job.plan.format(job.frame.format()?);
            // A copy of a picture shares its buffer, so only one that no copy holds is free.
            let buffers = &mut job.picture.pixels.buffers;
            let free = buffers.iter().position(|one| Arc::strong_count(one) == 1);
            let mut buffer = free.map_or_else(Arc::default, |index| buffers.swap_remove(index));
            let bytes = Arc::make_mut(&mut buffer);
            bytes.resize(format.span(), 0);
            draw(&job, &format, bytes)?;
            let frame = Frame::new(format, buffer.clone());
            job.picture.pixels.buffers.push(buffer);
            let frame = frame.map_err(|error| Error::Refused(error.to_string()))?;
            self.load(&frame, job.picture)?;
        }
        Ok(())
    }

    fn clear_masked<'a>(
        &mut self,
        jobs: impl IntoIterator<Item = ClearJob<'a, Self>>,
    ) -> Result<()> {
        for ClearJob { mask, image } in jobs {
            let (mask, height) = (mask.view(), image.size().height as usize);
            image.par_rows_mut().enumerate().for_each(|(y, row)| {
                let (masked, width) = (mask.row(y * mask.height / height), row.len());
                for (x, value) in row.iter_mut().enumerate() {
                    if *value != 0 && masked[x * mask.width / width] != 0 {
                        *value = 0;
                    }
                }
            });
        }
        Ok(())
    }
}

fn draw(job: &Job<Cpu>, format: &Format, picture: &mut [u8]) -> Result<()> {
    let (source, bytes) = (job.frame.format()?, job.frame.bytes()?);
    let mapping = job.plan.mapping(source)?;
    let sampler = |index: usize, axes| {
        let transpose = mapping.transpose != 0;
        Sampler::new(bytes, source, source.components[index], axes, transpose)
    };
    let luma_sampler = sampler(0, mapping.luma);
    let chroma_samplers = [sampler(1, mapping.chroma), sampler(2, mapping.chroma)];
    let mask = job.plan.mask.as_ref().map(|mask| mask.view());
    let Component { offset, pitch, .. } = format.components[1];
    let width = format.size.width as usize;

    let (luma, chroma) = picture.split_at_mut(offset);
    let bands = luma
        .par_chunks_mut(2 * TILE * pitch)
        .zip(chroma.par_chunks_mut(TILE * pitch));
    let bands = bands.enumerate().with_min_len(BANDS_PER_TASK);
    bands.for_each(|(band, (luma, chroma))| {
        let top = band * TILE;
        for (index, strip) in luma.chunks_mut(TILE * pitch).enumerate() {
            luma_sampler.fill_strip::<1>(2 * top + index * TILE, strip, pitch, width);
        }
        let cells = width.div_ceil(2);
        if mapping.grey == 0 {
            for (index, sampler) in chroma_samplers.iter().enumerate() {
                sampler.fill_strip::<2>(top, &mut chroma[index..], pitch, cells);
            }
        }
        let rows = luma.chunks_mut(2 * pitch).zip(chroma.chunks_mut(pitch));
        for (y, (luma, chroma)) in (top..).zip(rows) {
            if mapping.grey != 0 {
                chroma[..2 * cells].fill(NEUTRAL[0]);
            }
            let masked = mask.map_or(&[][..], |mask| mask.row(y));
            for (x, _) in masked.iter().enumerate().filter(|(_, cell)| **cell != 0) {
                luma[2 * x..][..2].fill(mapping.black as u8);
                luma[pitch + 2 * x..][..2].fill(mapping.black as u8);
                chroma[2 * x..][..2].copy_from_slice(&NEUTRAL);
            }
        }
    });
    Ok(())
}

/// The first [`TILE`] samples of `line`, with the first in the lowest byte. A constant `stride` lets
/// the compiler merge the loads.
#[inline(always)]
fn gather(line: &[u8], stride: usize) -> u64 {
    let line = &line[..=(TILE - 1) * stride];
    let mut samples = [0; TILE];
    for (index, sample) in samples.iter_mut().enumerate() {
        *sample = line[index * stride];
    }
    u64::from_le_bytes(samples)
}

/// Transposes a tile of bytes, by swapping its blocks of 4x4, then of 2x2, then of 1x1.
#[inline(always)]
fn transpose_tile(tile: &mut [u64; TILE]) {
    for (side, mask) in [
        (4, 0x0000_0000_ffff_ffff_u64),
        (2, 0x0000_ffff_0000_ffff),
        (1, 0x00ff_00ff_00ff_00ff),
    ] {
        for upper in 0..TILE {
            if upper & side == 0 {
                let difference = ((tile[upper] >> (8 * side)) ^ tile[upper | side]) & mask;
                tile[upper] ^= difference << (8 * side);
                tile[upper | side] ^= difference;
            }
        }
    }
}

/// An axis of the picture, and the frame's samples along it.
struct SourceAxis {
    axis: Axis,
    len: i32,
    /// Bytes from one sample to the next.
    stride: usize,
}

impl SourceAxis {
    /// The offsets of the two samples around `index`, and the weight of the second in 256ths.
    #[inline(always)]
    fn taps(&self, index: usize) -> ([usize; 2], u32) {
        let position = self.axis.start + index as i32 * self.axis.step;
        let first = position >> FRACTION_BITS;
        let offset = |sample: i32| sample.clamp(0, self.len - 1) as usize * self.stride;
        let weight = (position >> (FRACTION_BITS - 8)) as u32 & 255;
        ([offset(first), offset(first + 1)], weight)
    }

    /// The offset of the sample at `index`, on an axis that is one to one.
    #[inline(always)]
    fn offset(&self, index: usize) -> usize {
        let position = self.axis.start + index as i32 * self.axis.step;
        (position >> FRACTION_BITS) as usize * self.stride
    }

    /// Whether `count` samples of the picture are exactly the frame's, forwards or backwards.
    fn is_one_to_one(&self, count: usize) -> bool {
        let (unit, Axis { start, step }) = (1 << FRACTION_BITS, self.axis);
        count == self.len as usize
            && ((start, step) == (0, unit) || (start, step) == ((self.len - 1) * unit, -unit))
    }
}

/// Reads one component of the frame in the order of the picture.
struct Sampler<'a> {
    bytes: &'a [u8],
    depth: Depth,
    transpose: bool,
    across: SourceAxis,
    down: SourceAxis,
}

impl<'a> Sampler<'a> {
    fn new(
        bytes: &'a [u8],
        format: &Format,
        component: Component,
        [across, down]: [Axis; 2],
        transpose: bool,
    ) -> Self {
        let size = component.size(format.size);
        let mut layouts = [(size.width, component.step), (size.height, component.pitch)];
        if transpose {
            layouts.reverse();
        }
        let source_axis = |axis, (len, stride): (u32, usize)| SourceAxis {
            axis,
            len: len as i32,
            stride,
        };
        Self {
            bytes: &bytes[component.offset..],
            depth: format.depth,
            transpose,
            across: source_axis(across, layouts[0]),
            down: source_axis(down, layouts[1]),
        }
    }

    /// Writes up to [`TILE`] rows of the picture, from row `top` on. Each has `count` samples, which
    /// go to every `SPACING`th byte.
    fn fill_strip<const SPACING: usize>(
        &self,
        top: usize,
        strip: &mut [u8],
        pitch: usize,
        count: usize,
    ) {
        let height = self.down.len as usize;
        let is_quarter_turn = self.transpose
            && self.depth == Depth::Byte
            && self.across.is_one_to_one(count)
            && self.down.is_one_to_one(height);
        if is_quarter_turn && count >= TILE && top + TILE <= height {
            return self.turn_strip::<SPACING>(top, strip, pitch, count);
        }
        for (y, row) in (top..).zip(strip.chunks_mut(pitch)) {
            self.fill(y, &mut row[..=(count - 1) * SPACING], SPACING);
        }
    }

    /// [`Self::fill_strip`] in tiles. A row of the picture is a column of the frame, and reading one
    /// alone would load a cache line for each sample.
    fn turn_strip<const SPACING: usize>(
        &self,
        top: usize,
        strip: &mut [u8],
        pitch: usize,
        count: usize,
    ) {
        let (first, last) = (self.down.offset(top), self.down.offset(top + TILE - 1));
        let columns = &self.bytes[first.min(last)..];
        for left in (0..count).step_by(TILE) {
            // The last tile overlaps the one before it.
            let left = left.min(count - TILE);
            let mut tile = [0; TILE];
            for (x, samples) in (left..).zip(&mut tile) {
                let line = &columns[self.across.offset(x)..];
                let loaded = match self.down.stride {
                    1 => gather(line, 1),
                    2 => gather(line, 2),
                    stride => gather(line, stride),
                };
                *samples = if first < last {
                    loaded
                } else {
                    loaded.swap_bytes()
                };
            }
            transpose_tile(&mut tile);
            for (y, samples) in tile.into_iter().enumerate() {
                let row = &mut strip[y * pitch + left * SPACING..][..=(TILE - 1) * SPACING];
                for (x, sample) in samples.to_le_bytes().into_iter().enumerate() {
                    row[x * SPACING] = sample;
                }
            }
        }
    }

    /// Writes row `y` of the picture to every `spacing`th byte of `row`.
    #[inline(always)]
    fn fill(&self, y: usize, row: &mut [u8], spacing: usize) {
        let ([upper, lower], lower_weight) = self.down.taps(y);
        let count = row.len().div_ceil(spacing);
        if self.depth == Depth::Byte && lower_weight == 0 && self.across.is_one_to_one(count) {
            return self.copy(upper, row, spacing);
        }
        for (x, value) in row.iter_mut().step_by(spacing).enumerate() {
            let ([left, right], weight) = self.across.taps(x);
            let along = |line: usize| {
                self.level(line + left) * (256 - weight) + self.level(line + right) * weight
            };
            let sum = along(upper) * (256 - lower_weight) + along(lower) * lower_weight;
            *value = ((sum + (1 << 15)) >> 16) as u8;
        }
    }

    /// [`Self::fill`] for a row that needs no interpolation. Its samples start at byte `line`.
    #[inline(always)]
    fn copy(&self, line: usize, row: &mut [u8], spacing: usize) {
        let SourceAxis { axis, len, stride } = self.across;
        let samples = &self.bytes[line..][..=(len as usize - 1) * stride];
        if axis.step > 0 && stride == 1 && spacing == 1 {
            return row.copy_from_slice(samples);
        }
        let (values, samples) = (
            row.iter_mut().step_by(spacing),
            samples.iter().step_by(stride),
        );
        if axis.step > 0 {
            values.zip(samples).for_each(|(to, from)| *to = *from);
        } else {
            values.zip(samples.rev()).for_each(|(to, from)| *to = *from);
        }
    }

    #[inline(always)]
    fn level(&self, at: usize) -> u32 {
        match self.depth {
            Depth::Byte => self.bytes[at].into(),
            Depth::Word { bits } => {
                let word = u16::from_le_bytes([self.bytes[at], self.bytes[at + 1]]);
                u32::from(word >> (bits - 8)).min(255)
            }
        }
    }
}

/// Makes the pictures of frames in host memory, for code that has no command queue.
pub struct HostWarper {
    warper: Warper<Cpu>,
    picture: DeviceFrame<Cpu>,
}

impl HostWarper {
    pub fn new(settings: PictureSettings) -> Self {
        Self {
            warper: Warper::new(settings),
            picture: DeviceFrame::default(),
        }
    }

    pub fn picture_of(&mut self, frame: &Frame) -> Result<Frame> {
        let (queue, scratch) = (&mut Cpu::default(), &mut DeviceFrame::default());
        self.warper.load(queue, frame, scratch, &mut self.picture)?;
        let picture = self.picture.pixels.frame.take();
        picture.ok_or_else(|| Error::Refused("no frame is loaded".into()))
    }
}
