//! Camera motion by RANSAC. kernels/camera_motion.cu does the same arithmetic in the same order.

use super::Cpu;
use super::bands::with_scratch;
use crate::geometry::{Similarity, Size, Vec2};
use crate::ops::Result;
use crate::ops::camera_motion::{CameraMotion, Job, MAX_PAIRS};
use crate::ops::lucas_kanade::{PointPair, SUBPIXELS, to_pixels};

/// If a third of the pairs lie on the background, about one hypothesis in nine is fitted to two of
/// them.
const HYPOTHESES: u32 = 128;
/// The inlier threshold in each round of refinement, in pixels.
const TOLERANCES: [f32; 3] = [1.0, 1.0, 0.5];
/// The inliers' coverage of the image is counted on a grid with this many cells per side.
const GRID: i32 = 8;
const MIN_INLIERS: u32 = 10;
const MIN_CELLS: u32 = 10;
/// The inliers must span this many columns and rows. The background does, but a person or a vehicle
/// is narrow in one direction.
const MIN_COLUMNS: u32 = 5;
const MIN_ROWS: u32 = 3;
/// Motion that moves no corner of the image by more pixels than this is reported as none.
const MIN_SHIFT: f32 = 0.125;

impl CameraMotion for Cpu {
    fn camera_motion<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        for job in jobs {
            job.check()?;
            let tracked = job.pairs.as_slice().iter().filter(|pair| pair.is_tracked());
            let motion = with_scratch(tracked.clone().count(), |pairs: &mut [PointPair]| {
                for (slot, pair) in pairs.iter_mut().zip(tracked) {
                    *slot = *pair;
                }
                estimate(pairs, job.size)
            });
            job.motion[0] = motion.unwrap_or_default();
        }
        Ok(())
    }
}

fn estimate(pairs: &[PointPair], size: Size) -> Option<Similarity> {
    if pairs.len() < MIN_INLIERS as usize {
        return None;
    }
    let mut cells = [0; MAX_PAIRS];
    for (cell, pair) in cells.iter_mut().zip(pairs) {
        let along = |at: i32, side: u32| (at / SUBPIXELS * GRID / side as i32).clamp(0, GRID - 1);
        *cell = (along(pair.from[1], size.height) * GRID + along(pair.from[0], size.width)) as u8;
    }
    let supported = (0..HYPOTHESES).map(|index| {
        let motion = hypothesis(pairs, index);
        let (mut covered, mut count) = (0u64, 0u32);
        for (pair, cell) in pairs.iter().zip(&cells) {
            let is_inlier = is_inlier(motion, pair, TOLERANCES[0]);
            covered |= u64::from(is_inlier) << cell;
            count += u32::from(is_inlier);
        }
        (motion, covered, count)
    });
    let (mut motion, covered, count) =
        supported.max_by_key(|&(_, covered, count)| (covered.count_ones(), count))?;
    // Between unrelated images, a few pairs agree by chance.
    if count < MIN_INLIERS.max(pairs.len() as u32 / 4) || !is_widespread(covered) {
        return None;
    }
    for tolerance in TOLERANCES {
        let sums = Sums::over(
            pairs
                .iter()
                .filter(|pair| is_inlier(motion, pair, tolerance)),
        );
        if sums.count >= i64::from(MIN_INLIERS) {
            motion = sums.fit();
        }
    }
    let moves = |x: u32, y: u32| {
        squared(motion.shift_at(Vec2::new(x as f32, y as f32))) > MIN_SHIFT * MIN_SHIFT
    };
    let Size { width, height } = size;
    (moves(0, 0) || moves(width, 0) || moves(0, height) || moves(width, height)).then_some(motion)
}

/// Fits a transform to two pairs. A low-discrepancy sequence picks them, so the result is
/// deterministic.
fn hypothesis(pairs: &[PointPair], index: u32) -> Similarity {
    let pick = |step: u32| {
        &pairs[((u64::from((index + 1).wrapping_mul(step)) * pairs.len() as u64) >> 32) as usize]
    };
    Sums::over([pick(0xc13f_a9a9), pick(0x91e1_0da5)].into_iter()).fit()
}

impl Similarity {
    /// The displacement of `point` under this transform.
    pub(super) fn shift_at(self, point: Vec2) -> Vec2 {
        self.apply(point) - point
    }
}

fn is_inlier(motion: Similarity, pair: &PointPair, tolerance: f32) -> bool {
    squared(motion.shift_at(to_pixels(pair.from)) - to_pixels(pair.shift)) <= tolerance * tolerance
}

fn squared(vector: Vec2) -> f32 {
    vector.x * vector.x + vector.y * vector.y
}

fn is_widespread(covered: u64) -> bool {
    let rows = covered.to_le_bytes();
    let columns = rows.iter().fold(0, |columns, row| columns | row);
    covered.count_ones() >= MIN_CELLS
        && columns.count_ones() >= MIN_COLUMNS
        && rows.iter().filter(|&&row| row != 0).count() >= MIN_ROWS as usize
}

/// The sums for a least-squares fit, over points `(x, y)` with displacements `(u, v)`.
#[derive(Default)]
struct Sums {
    count: i64,
    x: i64,
    y: i64,
    u: i64,
    v: i64,
    squares: i64,
    dot: i64,
    cross: i64,
}

impl Sums {
    fn over<'a>(pairs: impl Iterator<Item = &'a PointPair>) -> Self {
        pairs.fold(Self::default(), |sums, pair| {
            let ([x, y], [u, v]) = (pair.from.map(i64::from), pair.shift.map(i64::from));
            Self {
                count: sums.count + 1,
                x: sums.x + x,
                y: sums.y + y,
                u: sums.u + u,
                v: sums.v + v,
                squares: sums.squares + x * x + y * y,
                dot: sums.dot + x * u + y * v,
                cross: sums.cross + x * v - y * u,
            }
        })
    }

    /// The least-squares similarity transform. Pairs that all lie at one point give a pure
    /// translation.
    fn fit(&self) -> Similarity {
        let [count, x, y, u, v] =
            [self.count, self.x, self.y, self.u, self.v].map(|sum| sum as f64);
        let variance = (count * self.squares as f64 - (x * x + y * y)).max(1.0);
        let zoom = (count * self.dot as f64 - (x * u + y * v)) / variance;
        let rotation = (count * self.cross as f64 - (x * v - y * u)) / variance;
        let pixels = |sum: f64| (sum / (count * f64::from(SUBPIXELS))) as f32;
        Similarity {
            cos: (1.0 + zoom) as f32,
            sin: rotation as f32,
            shift: Vec2::new(
                pixels(u - zoom * x + rotation * y),
                pixels(v - rotation * x - zoom * y),
            ),
        }
    }
}
