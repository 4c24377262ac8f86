//! Pyramidal Lucas-Kanade. kernels/lucas_kanade.cu does the same arithmetic in the same order.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, i16x16, i32x8, u8x16, u16x16};
use rayon::prelude::*;

use super::Cpu;
use super::image::View;
use crate::ops::Result;
use crate::ops::lucas_kanade::{Job, LEVELS, LucasKanade, PointPair, SUBPIXELS};

const SIDE: usize = 16;
const AREA: f32 = (SIDE * SIDE) as f32;
const MAX_STEPS: usize = 8;
/// A level has converged when a step is smaller than this, in subpixels: first for the finest
/// level, then for the others.
const CONVERGED_STEP: [i32; 2] = [SUBPIXELS / 16, SUBPIXELS / 2];
const MAX_STEP: f32 = (4 * SUBPIXELS) as f32;
/// How far from its start a corner may end when it is tracked back, in subpixels.
const MAX_BACKWARD_ERROR: i32 = SUBPIXELS / 2;
/// Converts a solution to subpixels. Samples are in 32nds of a grey level and gradients in
/// quarters, hence the division by 8.
const STEP_SCALE: f32 = SUBPIXELS as f32 / 8.0;
/// The texture that a window needs in every direction: a gradient of half a grey level a pixel.
const MIN_TEXTURE: f32 = 4.0 * AREA;

type Point = [i32; 2];
type Rows<S, const ROWS: usize = SIDE> = [i16x16<S>; ROWS];

impl LucasKanade for Cpu {
    fn lucas_kanade<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        for job in jobs {
            let [previous, next] = job.checked_levels()?;
            let count = previous.len();
            let [previous, next]: [[View<u8>; LEVELS]; 2] = [previous, next]
                .map(|levels| std::array::from_fn(|level| levels[level.min(count - 1)].view()));
            let corners = job.corners.as_slice();
            let pairs = job.pairs.items.par_iter_mut().zip(corners);
            pairs.with_min_len(64).for_each(|(pair, corner)| {
                let from =
                    [corner.x, corner.y].map(|pixel| i32::from(pixel) * SUBPIXELS + SUBPIXELS / 2);
                let shift = track_forward_backward(&previous[..count], &next[..count], from)
                    .unwrap_or(PointPair::LOST);
                *pair = PointPair { from, shift };
            });
            job.pairs.counts.copy_from_slice(&[corners.len() as u32, 0]);
        }
        Ok(())
    }
}

fn track_forward_backward(previous: &[View<u8>], next: &[View<u8>], from: Point) -> Option<Point> {
    let forward = track(previous, next, from)?;
    let to = [from[0] + forward[0], from[1] + forward[1]];
    let [width, height] = [next[0].width, next[0].height].map(|side| side as i32 * SUBPIXELS);
    if !(0..width).contains(&to[0]) || !(0..height).contains(&to[1]) {
        return None;
    }
    let backward = track(next, previous, to)?;
    let error = (forward[0] + backward[0])
        .abs()
        .max((forward[1] + backward[1]).abs());
    (error <= MAX_BACKWARD_ERROR).then_some(forward)
}

fn track(from: &[View<u8>], to: &[View<u8>], point: Point) -> Option<Point> {
    dispatch!(Level::new(), simd => track_coarse_to_fine(simd, from, to, point))
}

#[inline(always)]
fn track_coarse_to_fine<S: Simd>(
    simd: S,
    from: &[View<u8>],
    to: &[View<u8>],
    point: Point,
) -> Option<Point> {
    let mut shift = [0, 0];
    for level in (0..from.len()).rev() {
        shift = [2 * shift[0], 2 * shift[1]];
        let centre = [point[0] >> level, point[1] >> level];
        let template = Template::new(simd, &from[level], centre);
        if !template.has_texture() {
            if level == 0 {
                return None;
            }
            continue;
        }
        for _ in 0..MAX_STEPS {
            let step = template.step(&sample(
                simd,
                &to[level],
                [centre[0] + shift[0], centre[1] + shift[1]],
            ));
            shift = [shift[0] + step[0], shift[1] + step[1]];
            if step[0].abs().max(step[1].abs()) < CONVERGED_STEP[level.min(1)] {
                break;
            }
        }
    }
    Some(shift)
}

/// A window, its gradients, and their sums.
struct Template<S: Simd> {
    values: Rows<S>,
    gradients: [Rows<S>; 2],
    mean_gradient: [f32; 2],
    xx: f32,
    xy: f32,
    yy: f32,
}

impl<S: Simd> Template<S> {
    #[inline(always)]
    fn new(simd: S, image: &View<u8>, [x, y]: Point) -> Self {
        let tall: Rows<S, { SIDE + 2 }> = sample(simd, image, [x, y - SUBPIXELS]);
        let left: Rows<S> = sample(simd, image, [x - SUBPIXELS, y]);
        let mut across: Rows<S> = sample(simd, image, [x + SUBPIXELS, y]);
        let (mut values, mut down) = (left, left);
        for row in 0..SIDE {
            values[row] = tall[row + 1];
            across[row] = (across[row] - left[row]) >> 4;
            down[row] = (tall[row + 2] - tall[row]) >> 4;
        }
        let sums = [sum(&across) as f32, sum(&down) as f32];
        let mean_gradient = [sums[0] / AREA, sums[1] / AREA];
        Self {
            xx: dot(&across, &across) as f32 - mean_gradient[0] * sums[0],
            xy: dot(&across, &down) as f32 - mean_gradient[0] * sums[1],
            yy: dot(&down, &down) as f32 - mean_gradient[1] * sums[1],
            values,
            gradients: [across, down],
            mean_gradient,
        }
    }

    #[inline(always)]
    fn determinant(&self) -> f32 {
        self.xx * self.yy - self.xy * self.xy
    }

    /// Approximates the Shi-Tomasi test: the determinant over the trace is within a factor of two
    /// of the smaller eigenvalue.
    #[inline(always)]
    fn has_texture(&self) -> bool {
        self.determinant() > MIN_TEXTURE * (self.xx + self.yy).max(1.0)
    }

    /// The Gauss-Newton step from `window` towards the template.
    #[inline(always)]
    fn step(&self, window: &Rows<S>) -> Point {
        let mut errors = self.values;
        for (error, &sample) in errors.iter_mut().zip(window) {
            *error -= sample;
        }
        let total = sum(&errors) as f32;
        let x = dot(&self.gradients[0], &errors) as f32 - self.mean_gradient[0] * total;
        let y = dot(&self.gradients[1], &errors) as f32 - self.mean_gradient[1] * total;
        let scale = STEP_SCALE / self.determinant();
        let to_int = |step: f32| (step * scale).clamp(-MAX_STEP, MAX_STEP).round_ties_even() as i32;
        [
            to_int(self.yy * x - self.xy * y),
            to_int(self.xx * y - self.xy * x),
        ]
    }
}

#[inline(always)]
fn sum<S: Simd>(rows: &Rows<S>) -> i32 {
    dot(rows, &[i16x16::splat(rows[0].simd, 1); SIDE])
}

/// Gradients have 10 bits and samples 14, so the sum of 256 products fits in 32 bits.
#[inline(always)]
fn dot<S: Simd>(a: &Rows<S>, b: &Rows<S>) -> i32 {
    let mut sums = i32x8::splat(a[0].simd, 0);
    for (&a, &b) in a.iter().zip(b) {
        sums += a.pairwise_dot_product(b);
    }
    sums.reduce_sum()
}

/// Bilinear samples in 32nds of a grey level. The first `SIDE` rows are centred on `[x, y]`.
#[inline(always)]
fn sample<S: Simd, const ROWS: usize>(simd: S, image: &View<u8>, [x, y]: Point) -> Rows<S, ROWS> {
    let (left, top) = ((x >> 8) - SIDE as i32 / 2, (y >> 8) - SIDE as i32 / 2);
    let (across, down) = (x as u16 & 255, y as u16 & 255);
    let both = (across * down + 128) >> 8;
    let weights = [256 + both - across - down, across - both, down - both, both];

    let mut rows = [i16x16::splat(simd, 0); ROWS];
    let mut upper = pixels(simd, image.clamped_row(top), left);
    for (index, row) in rows.iter_mut().enumerate() {
        let lower = pixels(simd, image.clamped_row(top + 1 + index as i32), left);
        let sum = upper[0] * weights[0]
            + upper[1] * weights[1]
            + lower[0] * weights[2]
            + lower[1] * weights[3];
        *row = (sum >> 3).bitcast();
        upper = lower;
    }
    rows
}

/// Loads 16 pixels of `row` from column `left`, and 16 from the next column. Borders are
/// replicated.
#[inline(always)]
fn pixels<S: Simd>(simd: S, row: &[u8], left: i32) -> [u16x16<S>; 2] {
    let border;
    let pixels = match row.get(left as usize..).and_then(<[u8]>::first_chunk) {
        Some(inside) => inside,
        None => {
            border = replicated(row, left);
            &border
        }
    };
    [widened(simd, &pixels[..SIDE]), widened(simd, &pixels[1..])]
}

#[inline(always)]
fn widened<S: Simd>(simd: S, pixels: &[u8]) -> u16x16<S> {
    let (low, high) = u8x16::from_slice(simd, pixels).widen();
    low.combine(high)
}

#[cold]
fn replicated(row: &[u8], left: i32) -> [u8; SIDE + 1] {
    let mut pixels = [0; _];
    for (x, pixel) in (left..).zip(&mut pixels) {
        *pixel = row[(x.max(0) as usize).min(row.len() - 1)];
    }
    pixels
}
