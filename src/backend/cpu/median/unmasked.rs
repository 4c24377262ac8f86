//! The 3x3 and 5x5 medians of pixels without holes, by a network that stays in registers.
//!
//! Each column is sorted once for all the windows that contain it. Sorting a window's rows as well
//! leaves the median on its middle antidiagonals. The compiler drops the comparisons whose results
//! are not used.

use num_traits::PrimInt;

use super::no_bits;
use crate::backend::cpu::bands::replicate_ends;
use crate::backend::cpu::image::View;
use crate::ops::median::Sample;

/// The pixels of a row that are filtered together.
const SPAN: usize = 128;
/// The columns that their windows cover, rounded up to whole SIMD vectors of `u32`.
const COLUMNS: usize = SPAN + 8;

/// A window's side, with its sorting network.
pub trait Network<const SIDE: usize> {
    fn sorted<K: PrimInt>(values: [K; SIDE]) -> [K; SIDE];

    /// The median of a window whose columns are sorted, from the top down.
    fn median<K: PrimInt>(rows: [[K; SIDE]; SIDE]) -> K;
}

pub struct Three;
pub struct Five;

#[inline(always)]
fn order<K: PrimInt>(a: K, b: K) -> (K, K) {
    (a.min(b), a.max(b))
}

impl Network<3> for Three {
    #[inline(always)]
    fn sorted<K: PrimInt>([a, b, c]: [K; 3]) -> [K; 3] {
        let (a, b) = order(a, b);
        let (b, c) = order(b, c);
        let (a, b) = order(a, b);
        [a, b, c]
    }

    #[inline(always)]
    fn median<K: PrimInt>([a, b, c]: [[K; 3]; 3]) -> K {
        let (a, b, c) = (Self::sorted(a), Self::sorted(b), Self::sorted(c));
        Self::sorted([a[2], b[1], c[0]])[1]
    }
}

impl Network<5> for Five {
    #[inline(always)]
    fn sorted<K: PrimInt>([a, b, c, d, e]: [K; 5]) -> [K; 5] {
        let ((a, d), (b, e)) = (order(a, d), order(b, e));
        let ((a, c), (b, d)) = (order(a, c), order(b, d));
        let ((a, b), (c, e)) = (order(a, b), order(c, e));
        let ((b, c), (d, e)) = (order(b, c), order(d, e));
        let (c, d) = order(c, d);
        [a, b, c, d, e]
    }

    #[inline(always)]
    fn median<K: PrimInt>([a, b, c, d, e]: [[K; 5]; 5]) -> K {
        let (a, b, c) = (Self::sorted(a), Self::sorted(b), Self::sorted(c));
        let (d, e) = (Self::sorted(d), Self::sorted(e));
        let below = a[3].max(b[2]).max(c[1]).max(d[0]);
        let middle = Self::sorted([a[4], b[3], c[2], d[1], e[0]])[2];
        let above = b[4].min(c[3]).min(d[2]).min(e[1]);
        Three::sorted([below, middle, above])[1]
    }
}

pub fn scratch_len(width: usize, side: usize) -> usize {
    width.div_ceil(SPAN) * side * COLUMNS
}

/// Filters the band that starts at row `top`. Returns `false` if it meets a NaN, with `target`
/// unfinished.
#[inline(always)]
pub fn try_filter_band<T: Sample, N: Network<SIDE>, const SIDE: usize>(
    source: View<T>,
    top: usize,
    target: &mut [T],
    target_pitch: usize,
    scratch: &mut [T::Key],
) -> bool {
    let radius = SIDE / 2;
    // Each span has a ring of its latest rows. Their order does not matter, as columns are sorted.
    let (rings, _) = scratch.as_chunks_mut::<COLUMNS>().0.as_chunks_mut::<SIDE>();
    let mut sorted = [[no_bits(); COLUMNS]; SIDE];
    for y in 0..target.len() / target_pitch + SIDE - 1 {
        let pixels = source.clamped_row((top + y) as i32 - radius as i32);
        for (start, ring) in (0..source.width).step_by(SPAN).zip(&mut *rings) {
            if !try_load(pixels, start, radius, &mut ring[y % SIDE]) {
                return false;
            }
            if let Some(row) = y.checked_sub(SIDE - 1) {
                let results = &mut target[row * target_pitch..][start..source.width];
                filter_span::<T, N, SIDE>(ring, &mut sorted, results);
            }
        }
    }
    true
}

/// Converts the columns of the span at `start` to sort keys. Returns `false` if one is NaN.
#[inline(always)]
fn try_load<T: Sample>(
    row: &[T],
    start: usize,
    radius: usize,
    keys: &mut [T::Key; COLUMNS],
) -> bool {
    let left = radius.saturating_sub(start);
    let pixels = &row[start + left - radius..row.len().min(start + COLUMNS - radius)];
    let mut holes = 0_u32;
    for (key, pixel) in keys[left..].iter_mut().zip(pixels) {
        holes |= u32::from(pixel.key().is_none());
        *key = pixel.key().unwrap_or(no_bits());
    }
    replicate_ends(keys, left, pixels.len());
    holes == 0
}

#[inline(always)]
fn filter_span<T: Sample, N: Network<SIDE>, const SIDE: usize>(
    rows: &[[T::Key; COLUMNS]; SIDE],
    sorted: &mut [[T::Key; COLUMNS]; SIDE],
    results: &mut [T],
) {
    for x in 0..COLUMNS {
        let mut column = [no_bits(); SIDE];
        for (key, row) in column.iter_mut().zip(rows) {
            *key = row[x];
        }
        for (row, key) in sorted.iter_mut().zip(N::sorted(column)) {
            row[x] = key;
        }
    }
    // With one bound, the loop is vectorised to its end.
    for x in 0..results.len().min(SPAN) {
        let mut window = [[no_bits(); SIDE]; SIDE];
        for (part, row) in window.iter_mut().zip(&*sorted) {
            for (right, key) in part.iter_mut().enumerate() {
                *key = row[x + right];
            }
        }
        results[x] = T::from_key(N::median(window));
    }
}
