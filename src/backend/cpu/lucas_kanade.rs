//! Pyramidal Lucas-Kanade. kernels/lucas_kanade.cu does the same arithmetic in the same order.

use multiversion::multiversion;
use rayon::prelude::*;

use super::Cpu;
use super::image::View;
use crate::ops::Result;
use crate::ops::lucas_kanade::{Job, LEVELS, LucasKanade, Pair, SUBPIXELS};

const SIDE: usize = 16;
const AREA: f32 = (SIDE * SIDE) as f32;
const MAX_STEPS: usize = 8;
/// A smaller step ends a level, in subpixels: the finest level, then the others.
const SETTLED: [i32; 2] = [SUBPIXELS / 16, SUBPIXELS / 2];
const MAX_STEP: f32 = (4 * SUBPIXELS) as f32;
/// How far from its start a corner may land when it is tracked back.
const RETURN_TOLERANCE: i32 = SUBPIXELS / 2;
/// Samples count 32nds of a grey level and gradients quarters, so a solution is 8 times too long.
const STEP_SCALE: f32 = SUBPIXELS as f32 / 8.0;
/// The texture that a window needs in every direction: a gradient of half a grey level a pixel.
const LEAST_TEXTURE: f32 = 4.0 * AREA;

type Point = [i32; 2];
type Row = [i16; SIDE];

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
                let shift =
                    there_and_back(&previous[..count], &next[..count], from).unwrap_or(Pair::LOST);
                *pair = Pair { from, shift };
            });
            job.pairs.counts.copy_from_slice(&[corners.len() as u32, 0]);
        }
        Ok(())
    }
}

fn there_and_back(previous: &[View<u8>], next: &[View<u8>], from: Point) -> Option<Point> {
    let there = track(previous, next, from)?;
    let to = [from[0] + there[0], from[1] + there[1]];
    let [width, height] = [next[0].width, next[0].height].map(|side| side as i32 * SUBPIXELS);
    if !(0..width).contains(&to[0]) || !(0..height).contains(&to[1]) {
        return None;
    }
    let back = track(next, previous, to)?;
    let miss = (there[0] + back[0]).abs().max((there[1] + back[1]).abs());
    (miss <= RETURN_TOLERANCE).then_some(there)
}

#[multiversion(targets("x86_64+avx2"))]
fn track(from: &[View<u8>], to: &[View<u8>], point: Point) -> Option<Point> {
    let mut shift = [0, 0];
    for level in (0..from.len()).rev() {
        shift = [2 * shift[0], 2 * shift[1]];
        let centre = [point[0] >> level, point[1] >> level];
        let template = Template::new(&from[level], centre);
        if !template.has_texture() {
            if level == 0 {
                return None;
            }
            continue;
        }
        for _ in 0..MAX_STEPS {
            let step = template.step(&sample(
                &to[level],
                [centre[0] + shift[0], centre[1] + shift[1]],
            ));
            shift = [shift[0] + step[0], shift[1] + step[1]];
            if step[0].abs().max(step[1].abs()) < SETTLED[level.min(1)] {
                break;
            }
        }
    }
    Some(shift)
}

/// A window, its gradients, and their sums.
struct Template {
    values: [i16; SIDE * SIDE],
    gradients: [[i16; SIDE * SIDE]; 2],
    mean_gradient: [f32; 2],
    xx: f32,
    xy: f32,
    yy: f32,
}

impl Template {
    #[inline(always)]
    fn new(image: &View<u8>, [x, y]: Point) -> Self {
        let tall: [Row; SIDE + 2] = sample(image, [x, y - SUBPIXELS]);
        let left: [Row; SIDE] = sample(image, [x - SUBPIXELS, y]);
        let right: [Row; SIDE] = sample(image, [x + SUBPIXELS, y]);
        let (tall, left, right) = (
            tall.as_flattened(),
            left.as_flattened(),
            right.as_flattened(),
        );
        let (mut values, mut across, mut down) =
            ([0; SIDE * SIDE], [0; SIDE * SIDE], [0; SIDE * SIDE]);
        for i in 0..SIDE * SIDE {
            values[i] = tall[i + SIDE];
            across[i] = right[i].wrapping_sub(left[i]) >> 4;
            down[i] = tall[i + 2 * SIDE].wrapping_sub(tall[i]) >> 4;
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

    /// The determinant over the trace is within a factor of two of the lesser eigenvalue.
    #[inline(always)]
    fn has_texture(&self) -> bool {
        self.determinant() > LEAST_TEXTURE * (self.xx + self.yy).max(1.0)
    }

    /// The Gauss-Newton step from `window` towards the template.
    #[inline(always)]
    fn step(&self, window: &[Row; SIDE]) -> Point {
        let window = window.as_flattened();
        let mut errors = [0; SIDE * SIDE];
        for i in 0..SIDE * SIDE {
            errors[i] = self.values[i].wrapping_sub(window[i]);
        }
        let total = sum(&errors) as f32;
        let x = dot(&self.gradients[0], &errors) as f32 - self.mean_gradient[0] * total;
        let y = dot(&self.gradients[1], &errors) as f32 - self.mean_gradient[1] * total;
        let scale = STEP_SCALE / self.determinant();
        let whole = |step: f32| (step * scale).clamp(-MAX_STEP, MAX_STEP).round_ties_even() as i32;
        [
            whole(self.yy * x - self.xy * y),
            whole(self.xx * y - self.xy * x),
        ]
    }
}

#[inline(always)]
fn sum(values: &[i16; SIDE * SIDE]) -> i32 {
    values
        .iter()
        .fold(0, |sum, &value| sum.wrapping_add(value.into()))
}

/// Gradients have 10 bits and samples 14, so 256 products fit.
#[inline(always)]
fn dot(a: &[i16; SIDE * SIDE], b: &[i16; SIDE * SIDE]) -> i32 {
    let products = a.iter().zip(b).map(|(&a, &b)| i32::from(a) * i32::from(b));
    products.fold(0, i32::wrapping_add)
}

/// Bilinear samples in 32nds of a grey level. The first [`SIDE`] rows are centred on `centre`.
#[inline(always)]
fn sample<const ROWS: usize>(image: &View<u8>, centre: Point) -> [Row; ROWS] {
    let first = |centre: i32| centre - SUBPIXELS * SIDE as i32 / 2;
    let (left, top) = (first(centre[0]) >> 8, first(centre[1]) >> 8);
    let (across, down) = (centre[0] & 255, centre[1] & 255);
    let both = (across * down + 128) >> 8;
    let [a, b, c, d] = [256 - across - down + both, across - both, down - both, both];
    let (a, b, c, d) = (a as u16, b as u16, c as u16, d as u16);

    let mut rows = [[0; SIDE]; ROWS];
    let mut upper = pixels(image, left, top);
    for (y, row) in (top..).zip(&mut rows) {
        let lower = pixels(image, left, y + 1);
        for x in 0..SIDE {
            let weigh = |weight: u16, pixel: u8| weight.wrapping_mul(pixel.into());
            let sum = weigh(a, upper[0][x])
                .wrapping_add(weigh(b, upper[1][x]))
                .wrapping_add(weigh(c, lower[0][x]))
                .wrapping_add(weigh(d, lower[1][x]));
            row[x] = (sum >> 3) as i16;
        }
        upper = lower;
    }
    rows
}

/// A row of pixels from `left`, and the same from the next column.
#[inline(always)]
fn pixels(image: &View<u8>, left: i32, y: i32) -> [[u8; SIDE]; 2] {
    let row = image.clamped_row(y);
    let inside = row
        .get(left as usize..)
        .and_then(|row| Some([*row.first_chunk()?, *row[1..].first_chunk()?]));
    inside.unwrap_or_else(|| pixels_at_border(row, left))
}

#[cold]
fn pixels_at_border(row: &[u8], left: i32) -> [[u8; SIDE]; 2] {
    let pixel = |x: usize| row[(left + x as i32).clamp(0, row.len() as i32 - 1) as usize];
    let wide: [u8; SIDE + 1] = std::array::from_fn(pixel);
    [0, 1].map(|start| std::array::from_fn(|x| wide[start + x]))
}
