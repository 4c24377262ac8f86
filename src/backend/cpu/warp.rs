//! Turns, stretches and masks a frame, parallel over the rows of cells.

use std::sync::Arc;

use rayon::prelude::*;

use super::Cpu;
use crate::frame::{Component, Depth, Format, Frame, PictureSettings};
use crate::ops::luma_pyramid::NEUTRAL;
use crate::ops::warp::{Axis, ClearJob, FRACTION_BITS, Job, Warp, Warper};
use crate::ops::{CommandQueue, DeviceFrame, Error, Result};

/// A rayon task of fewer rows of cells costs more than it saves.
const ROWS_PER_TASK: usize = 16;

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
    let rows = luma
        .par_chunks_mut(2 * pitch)
        .zip(chroma.par_chunks_mut(pitch));
    let rows = rows.enumerate().with_min_len(ROWS_PER_TASK);
    rows.for_each(|(y, (luma, chroma))| {
        let chroma = &mut chroma[..width.next_multiple_of(2)];
        for (index, row) in luma.chunks_mut(pitch).enumerate() {
            luma_sampler.fill(2 * y + index, &mut row[..width], 1);
        }
        for (index, sampler) in chroma_samplers.iter().enumerate() {
            if mapping.grey == 0 {
                sampler.fill(y, &mut chroma[index..], 2);
            } else {
                chroma.fill(NEUTRAL[index]);
            }
        }
        let masked = mask.map_or(&[][..], |mask| mask.row(y));
        for (x, _) in masked.iter().enumerate().filter(|(_, cell)| **cell != 0) {
            luma[2 * x..][..2].fill(mapping.black as u8);
            luma[pitch + 2 * x..][..2].fill(mapping.black as u8);
            chroma[2 * x..][..2].copy_from_slice(&NEUTRAL);
        }
    });
    Ok(())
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
            across: source_axis(across, layouts[0]),
            down: source_axis(down, layouts[1]),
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
