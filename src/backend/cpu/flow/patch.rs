//! Finding one 8x8 patch in the next picture. A row of the patch is one vector register.

use wide::{i16x8, i32x4, u16x8};

use crate::backend::cpu::image::View;

const SIDE: usize = 8;
const PIXELS: f32 = 64.0;

const STEPS: usize = 4;
/// In 32nds of a pixel, as are all vectors here.
const LONGEST_STEP: f32 = 64.0;
const CONVERGED: i32 = 2;
/// A start this close to the best so far would end in the same place.
const SAME_START: i32 = 8;

/// Added to the Hessian's diagonal, so that blank patches and straight edges keep their start.
const DAMPING: f32 = 200.0;
const RELATIVE_DAMPING: f32 = 0.03;

/// A trusted patch has more squared gradient than this,
const LEAST_TEXTURE: f32 = 3.0 * PIXELS;
/// and a cost below this much of it, plus what noise accounts for. Costs count 16ths of a level.
const COST_PER_TEXTURE: f32 = 0.2 * 256.0;
const NOISE_COST: f32 = 4.0 * 256.0 * PIXELS;

pub(super) type Offset = [i32; 2];

/// How well the patch fits at one offset, with any change of brightness taken out.
struct Fit {
    offset: Offset,
    cost: f32,
    slope: [f32; 2],
}

pub(super) struct Patch {
    corner: [i32; 2],
    /// In 16ths of a level.
    pixels: [i16x8; SIDE],
    gradients: [[i16x8; SIDE]; 2],
    mean_gradient: [f32; 2],
    /// Its xx, xy and yy.
    hessian: [f32; 3],
    texture: f32,
}

/// Positions are sampled in 16ths of a pixel: the whole pixels, and the rest.
#[inline(always)]
pub(super) fn split(offset: i32) -> (i32, i32) {
    let sixteenths = (offset + 1) >> 1;
    (sixteenths >> 4, sixteenths & 15)
}

/// `ROWS` rows of 8 pixels from a corner, and the same again each pixel further right.
#[inline(always)]
fn load<const SHIFTS: usize, const ROWS: usize>(
    image: &View<u8>,
    [x, y]: [i32; 2],
) -> [[i16x8; ROWS]; SHIFTS] {
    let span = SIDE + SHIFTS - 1;
    let mut loaded = [[i16x8::ZERO; ROWS]; SHIFTS];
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
            rows[row] = i16x8::from_u8x16_low(bytes.into());
        }
    }
    loaded
}

#[inline(always)]
fn dot(first: &[i16x8; SIDE], second: &[i16x8; SIDE]) -> f32 {
    let mut sums = i32x4::ZERO;
    for row in 0..SIDE {
        sums += first[row].dot(second[row]);
    }
    sums.reduce_add() as f32
}

#[inline(always)]
fn sum(rows: &[i16x8; SIDE]) -> f32 {
    dot(rows, &[i16x8::ONE; SIDE])
}

impl Patch {
    #[inline(always)]
    pub(super) fn new(image: &View<u8>, corner: [i32; 2]) -> Self {
        let [left, middle, right] = load::<3, { SIDE + 2 }>(image, [corner[0] - 1, corner[1] - 1]);
        let [mut pixels, mut across, mut down] = [[i16x8::ZERO; SIDE]; 3];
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
        let ((x, right_share), (y, lower_share)) = (split(offset[0]), split(offset[1]));
        let blend = |first: i16x8, second: i16x8, share: i32| {
            first * (16 - share) as i16 + second * share as i16
        };
        let [mut rows, right] =
            load::<2, { SIDE + 1 }>(image, [self.corner[0] + x, self.corner[1] + y]);
        for (row, right) in rows.iter_mut().zip(right) {
            *row = blend(*row, right, right_share);
        }
        let mut errors = [i16x8::ZERO; SIDE];
        for (row, error) in errors.iter_mut().enumerate() {
            // The blend fills all 16 bits, so it is shifted down as unsigned.
            let warped: u16x8 = bytemuck::cast(blend(rows[row], rows[row + 1], lower_share) + 8);
            *error = bytemuck::cast::<u16x8, i16x8>(warped >> 4) - self.pixels[row];
        }
        let total = sum(&errors);
        let slope =
            |axis: usize| dot(&errors, &self.gradients[axis]) - total * self.mean_gradient[axis];
        Fit {
            offset,
            cost: dot(&errors, &errors) - total * (total / PIXELS),
            slope: [slope(0), slope(1)],
        }
    }

    #[inline(always)]
    fn step(&self, fit: &Fit) -> Offset {
        let ([xx, xy, yy], [x, y]) = (self.hessian, fit.slope);
        // Gradients span two pixels and errors count 16ths, which makes 4 for a step in 32nds.
        let scale = -4.0 / (xx * yy - xy * xy);
        let whole = |step: f32| {
            (step * scale)
                .clamp(-LONGEST_STEP, LONGEST_STEP)
                .round_ties_even() as i32
        };
        [whole(yy * x - xy * y), whole(xx * y - xy * x)]
    }

    /// Where the patch went, and whether that can be trusted.
    #[inline(always)]
    pub(super) fn find(&self, image: &View<u8>, starts: &[Offset; 5]) -> (Offset, bool) {
        let mut best = self.fit(image, starts[0]);
        for start in &starts[1..] {
            if (start[0] - best.offset[0]).abs() + (start[1] - best.offset[1]).abs() >= SAME_START {
                let fit = self.fit(image, *start);
                if fit.cost < best.cost {
                    best = fit;
                }
            }
        }
        for _ in 0..STEPS {
            let step = self.step(&best);
            let next = [0, 1].map(|axis| ((best.offset[axis] + 1) & !1) + step[axis]);
            if step[0].abs() + step[1].abs() <= CONVERGED {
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
        (best.offset, inside && fits && self.texture > LEAST_TEXTURE)
    }
}
