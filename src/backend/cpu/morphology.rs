//! Morphology from maxima over spans that grow geometrically with each pass, so the cost is
//! logarithmic in the element's size. Erosion is computed as the dilation of the complement.

use std::mem::swap;

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use super::Cpu;
use super::bands::{replicate_ends, with_scratch};
use super::image::View;
use crate::ops::morphology::{IntegerPixel, Job, Morphology, Operation, StructuringElement};
use crate::ops::{Image, Result};

impl Morphology for Cpu {
    fn morphology<'a, T: IntegerPixel>(
        &mut self,
        operation: Operation,
        element: &StructuringElement,
        jobs: impl IntoIterator<Item = Job<'a, Self, T>>,
    ) -> Result<()> {
        let erode = operation.erodes_first();
        for job in jobs {
            let job = job.checked(operation)?;
            if let Some(between) = job.scratch {
                apply(element, erode, job.source, between);
                apply(element, !erode, between, job.target);
            } else {
                apply(element, erode, job.source, job.target);
            }
        }
        Ok(())
    }
}

struct Pass<'a, T> {
    element: &'a StructuringElement,
    source: View<'a, T>,
    /// All ones to erode, zero to dilate.
    flip: T,
    target_pitch: usize,
}

fn apply<T: IntegerPixel>(
    element: &StructuringElement,
    erode: bool,
    source: &Image<Cpu, T>,
    target: &mut Image<Cpu, T>,
) {
    let pass = Pass {
        element,
        source: source.view(),
        flip: if erode { T::max_value() } else { T::zero() },
        target_pitch: target.pitch(),
    };
    let [width, height] = [element.size().width, element.size().height].map(|side| side as usize);
    let pitch = pass.source.width + width - 1;
    // Bands are tall enough that their overlap is a small part of the work.
    target
        .par_bands_mut(32 + 2 * height)
        .for_each(|(top, rows)| {
            let len = pitch * (rows.len() / pass.target_pitch + height - 1);
            with_scratch(2 * len, |scratch| {
                dispatch!(Level::new(), _ => apply_to_band(&pass, top, rows, scratch, pitch));
            });
        });
}

#[inline(always)]
fn apply_to_band<T: IntegerPixel>(
    pass: &Pass<T>,
    top: usize,
    target: &mut [T],
    scratch: &mut [T],
    pitch: usize,
) {
    let Pass {
        element,
        source,
        flip,
        target_pitch,
    } = *pass;
    let [left, above] = element.anchor().map(|offset| offset as usize);
    let (maxima, spare) = scratch.split_at_mut(scratch.len() / 2);
    for (y, padded) in maxima.chunks_exact_mut(pitch).enumerate() {
        let row = source.clamped_row((top + y) as i32 - above as i32);
        copy_flipped(row, &mut padded[left..], flip);
        replicate_ends(padded, left, row.len());
    }
    let mut spans = Spans { maxima, spare };
    let results = target
        .chunks_exact_mut(target_pitch)
        .map(|row| &mut row[..source.width]);

    if element.is_rectangle() {
        spans.stretch(element.size().width as usize, 1);
        spans.stretch(element.size().height as usize, pitch);
        for (result, maxima) in results.zip(spans.maxima.chunks_exact(pitch)) {
            copy_flipped(maxima, result, flip);
        }
        return;
    }

    for result in results {
        result.fill(flip);
    }
    let mut starts = [0; StructuringElement::MAX_SIDE as usize];
    starts[..element.rows().len()].copy_from_slice(element.rows());
    let mut span = 1;
    loop {
        let taps = starts.each_mut().map(|starts| take_taps(starts, span));
        for (y, result) in target.chunks_exact_mut(target_pitch).enumerate() {
            for (dy, mut taps) in taps.into_iter().take(element.rows().len()).enumerate() {
                while taps != 0 {
                    let maxima = &spans.maxima[(y + dy) * pitch + taps.trailing_zeros() as usize..];
                    for (result, &value) in result[..source.width].iter_mut().zip(maxima) {
                        *result = (*result ^ flip).max(value) ^ flip;
                    }
                    taps &= taps - 1;
                }
            }
        }
        if starts.iter().all(|&starts| starts == 0) {
            return;
        }
        spans.combine([0, 0, span, span]);
        span *= 2;
    }
}

/// `starts` has a bit wherever `span` consecutive cells of an element's row begin, and is updated
/// for twice that span. Returns the positions of the spans that cover the runs shorter than the
/// doubled span: one at each end of a run.
fn take_taps(starts: &mut u64, span: usize) -> u64 {
    let (short, long) = (*starts, *starts & (*starts >> span));
    *starts = long;
    (short & !(short << 1) & !long) | (short & !(short >> 1) & !(long << span))
}

#[inline(always)]
fn copy_flipped<T: IntegerPixel>(from: &[T], to: &mut [T], flip: T) {
    for (to, &from) in to.iter_mut().zip(from) {
        *to = from ^ flip;
    }
}

/// For each pixel of a padded band, the maximum over a span that starts there. The values of spans
/// that leave the band are meaningless, and are never used.
struct Spans<'a, T> {
    maxima: &'a mut [T],
    spare: &'a mut [T],
}

impl<T: IntegerPixel> Spans<'_, T> {
    /// Makes each span `len` times as long, in steps of `stride` values.
    #[inline(always)]
    fn stretch(&mut self, len: usize, stride: usize) {
        let mut span = 1;
        while span < len {
            self.combine([0, 1, 2, 3].map(|i| (i * span).min(len - span) * stride));
            span *= 4;
        }
    }

    /// Replaces each maximum by the maximum of the four spans at `offsets`, which must ascend.
    #[inline(always)]
    fn combine(&mut self, offsets: [usize; 4]) {
        let from = |part: usize| self.maxima[offsets[part]..].iter();
        let parts = from(0).zip(from(1)).zip(from(2).zip(from(3)));
        for (joined, ((&a, &b), (&c, &d))) in self.spare.iter_mut().zip(parts) {
            *joined = a.max(b).max(c.max(d));
        }
        swap(&mut self.maxima, &mut self.spare);
    }
}
