//! The inverse search for one 8x8 patch in the next image. Each row of the patch is one SIMD
//! vector.

use fearless_simd::prelude::*;
use fearless_simd::{i16x8, i32x4, u8x16, u16x8};

use crate::backend::cpu::image::View;

const SIDE: usize = 8;
const PIXELS: f32 = 64.0;

const MAX_STEPS: usize = 4;
/// The limit on one Gauss-Newton step. Like all vectors here, it is in 32nds of a pixel.
const MAX_STEP: f32 = 64.0;
const CONVERGED_STEP: i32 = 2;
/// A starting point closer than this to the best so far would converge to the same result.
const MIN_START_DISTANCE: i32 = 8;

/// Added to the Hessian's diagonal, so that flat patches and straight edges stay near their
/// starting point.
const DAMPING: f32 = 200.0;
const RELATIVE_DAMPING: f32 = 0.03;

/// A trusted patch's sum of squared gradients exceeds this.
const MIN_TEXTURE: f32 = 3.0 * PIXELS;
/// A trusted patch's cost is below this multiple of its texture, plus `NOISE_COST`. Costs are sums
/// of squared errors, with errors in 16ths of a grey level.
const COST_PER_TEXTURE: f32 = 0.2 * 256.0;
const NOISE_COST: f32 = 4.0 * 256.0 * PIXELS;

pub(super) type Offset = [i32; 2];
type Rows<S, const ROWS: usize = SIDE> = [i16x8<S>; ROWS];

/// The patch's cost and its gradient at one offset, with the mean change of brightness removed.
struct Fit {
    offset: Offset,
    cost: f32,
    slope: [f32; 2],
}

pub(super) struct Patch<S: Simd> {
    simd: S,
    corner: [i32; 2],
    /// In 16ths of a grey level.
    pixels: Rows<S>,
    gradients: [Rows<S>; 2],
    mean_gradient: [f32; 2],
    /// The xx, xy and yy entries, with damping.
    hessian: [f32; 3],
    texture: f32,
}

/// Rounds an offset to 16ths of a pixel, and splits it into whole pixels and the remainder.
#[inline(always)]
pub(super) fn split(offset: i32) -> (i32, i32) {
    let sixteenths = (offset + 1) >> 1;
    (sixteenths >> 4, sixteenths & 15)
}

/// Loads `ROWS` rows of 8 pixels at `[x, y]`, and again at each of the next `SHIFTS - 1` columns.
/// Borders are replicated.
#[inline(always)]
fn load<S: Simd, const SHIFTS: usize, const ROWS: usize>(
    simd: S,
    image: &View<u8>,
    [x, y]: [i32; 2],
) -> [Rows<S, ROWS>; SHIFTS] {
    let span = SIDE + SHIFTS - 1;
    let mut loaded = [[i16x8::splat(simd, 0); ROWS]; SHIFTS];
    let inside = x >= 0 && x as usize + span <= image.width;
    for row in 0..ROWS {
        let pixels = image.clamped_row(y + row as i32);
        let replicated: [u8; 2 * SIDE];
        let pixels = if inside {
            &pixels[x as usize..][..span]
        } else {
            let last = image.width as i32 - 1;
            replicated =
                std::array::from_fn(|column| pixels[(x + column as i32).clamp(0, last) as usize]);
            &replicated[..span]
        };
        for (shift, rows) in loaded.iter_mut().enumerate() {
            let mut bytes = [0; 2 * SIDE];
            bytes[..SIDE].copy_from_slice(&pixels[shift..][..SIDE]);
            let (widened, _) = u8x16::from_slice(simd, &bytes).widen();
            rows[row] = widened.bitcast();
        }
    }
    loaded
}

#[inline(always)]
fn dot<S: Simd>(first: &Rows<S>, second: &Rows<S>) -> f32 {
    let mut sums = i32x4::splat(first[0].simd, 0);
    for row in 0..SIDE {
        sums += first[row].pairwise_dot_product(second[row]);
    }
    sums.reduce_sum() as f32
}

#[inline(always)]
fn sum<S: Simd>(rows: &Rows<S>) -> f32 {
    dot(rows, &[i16x8::splat(rows[0].simd, 1); SIDE])
}

/// Linear interpolation, scaled by 16. `weight` is that of `second`, in 16ths.
#[inline(always)]
fn blend<S: Simd>(first: i16x8<S>, second: i16x8<S>, weight: i32) -> i16x8<S> {
    first * (16 - weight) as i16 + second * weight as i16
}

impl<S: Simd> Patch<S> {
    #[inline(always)]
    pub(super) fn new(simd: S, image: &View<u8>, corner: [i32; 2]) -> Self {
        let [left, middle, right] =
            load::<S, 3, { SIDE + 2 }>(simd, image, [corner[0] - 1, corner[1] - 1]);
        let [mut pixels, mut across, mut down] = [[i16x8::splat(simd, 0); SIDE]; 3];
        for row in 0..SIDE {
            pixels[row] = middle[row + 1] << 4;
            across[row] = right[row + 1] - left[row + 1];
            down[row] = middle[row + 2] - middle[row];
        }
        let (sum_x, sum_y) = (sum(&across), sum(&down));
        let mean_gradient = [sum_x / PIXELS, sum_y / PIXELS];
        let xx = dot(&across, &across) - sum_x * mean_gradient[0];
        let xy = dot(&across, &down) - sum_x * mean_gradient[1];
        let yy = dot(&down, &down) - sum_y * mean_gradient[1];
        let texture = xx + yy;
        let damping = DAMPING + RELATIVE_DAMPING * texture;
        let hessian = [xx + damping, xy, yy + damping];
        Self {
            simd,
            corner,
            pixels,
            gradients: [across, down],
            mean_gradient,
            hessian,
            texture,
        }
    }

    #[inline(always)]
    fn fit(&self, image: &View<u8>, offset: Offset) -> Fit {
        let ((x, right_weight), (y, lower_weight)) = (split(offset[0]), split(offset[1]));
        let corner = [self.corner[0] + x, self.corner[1] + y];
        let [mut rows, right] = load::<S, 2, { SIDE + 1 }>(self.simd, image, corner);
        for (row, &right) in rows.iter_mut().zip(&right) {
            *row = blend(*row, right, right_weight);
        }
        let mut errors = [i16x8::splat(self.simd, 0); SIDE];
        for (row, error) in errors.iter_mut().enumerate() {
            // The blend fills all 16 bits, so it is shifted down as unsigned.
            let blended: u16x8<S> = blend(rows[row], rows[row + 1], lower_weight).bitcast();
            let warped: i16x8<S> = ((blended + 8) >> 4).bitcast();
            *error = warped - self.pixels[row];
        }
        let total = sum(&errors);
        let slope_x = dot(&errors, &self.gradients[0]) - total * self.mean_gradient[0];
        let slope_y = dot(&errors, &self.gradients[1]) - total * self.mean_gradient[1];
        Fit {
            offset,
            cost: dot(&errors, &errors) - total * (total / PIXELS),
            slope: [slope_x, slope_y],
        }
    }

    #[inline(always)]
    fn step(&self, fit: &Fit) -> Offset {
        let ([xx, xy, yy], [x, y]) = (self.hessian, fit.slope);
        // Gradients are differences over two pixels and errors are in 16ths, so a factor of 4 gives
        // a step in 32nds.
        let scale = -4.0 / (xx * yy - xy * xy);
        let to_int = |step: f32| (step * scale).clamp(-MAX_STEP, MAX_STEP).round_ties_even() as i32;
        [to_int(yy * x - xy * y), to_int(xx * y - xy * x)]
    }

    /// Returns the patch's displacement, and whether it can be trusted.
    #[inline(always)]
    pub(super) fn find(&self, image: &View<u8>, starts: &[Offset; 5]) -> (Offset, bool) {
        let mut best = self.fit(image, starts[0]);
        for start in &starts[1..] {
            if (start[0] - best.offset[0]).abs() + (start[1] - best.offset[1]).abs()
                >= MIN_START_DISTANCE
            {
                let fit = self.fit(image, *start);
                if fit.cost < best.cost {
                    best = fit;
                }
            }
        }
        for _ in 0..MAX_STEPS {
            let step = self.step(&best);
            let next = [0, 1].map(|axis| ((best.offset[axis] + 1) & !1) + step[axis]);
            if step[0].abs() + step[1].abs() <= CONVERGED_STEP {
                best.offset = next;
                break;
            }
            let fit = self.fit(image, next);
            if fit.cost >= best.cost {
                break;
            }
            best = fit;
        }
        let [x, y] = [0, 1].map(|axis| self.corner[axis] + 4 + (best.offset[axis] >> 5));
        let inside = (x as usize) < image.width && (y as usize) < image.height;
        let fits = best.cost < COST_PER_TEXTURE * self.texture + NOISE_COST;
        (best.offset, inside && fits && self.texture > MIN_TEXTURE)
    }
}
