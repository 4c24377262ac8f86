//! The summed-area tables (integral images) of one tile, computed directly from the original image.

use super::Classifier;
use crate::backend::cpu::image::View;
use crate::frame::MAX_SIDE;
use crate::ops::cascade::levels::Level;

/// The offsets of the tilted table and of the table of squares. They are far enough apart for the
/// largest tile.
pub const TILTED: usize = 1 << 15;
pub const SQUARES: usize = 1 << 16;
/// Long enough to load a vector at the sum of any two `u16` offsets, so the compiler removes the
/// bounds checks.
pub const WORDS: usize = (1 << 17) + 8;

/// The sums may wrap around. The difference of a rectangle's four corners is still exact.
pub type Tables = [i32; WORDS];

/// An upper bound on a tile's width and height, in pixels.
const MAX_SPAN: usize = 256;

/// The bilinear tap for pixel `at` when `whole` pixels are downscaled to `shrunk`: the first source
/// pixel, and the weight of the next in 256ths.
#[inline(always)]
fn tap(at: usize, whole: usize, shrunk: u32) -> (usize, u16) {
    let position = (2 * at as u32 + 1) * whole as u32 - shrunk;
    let (before, rest) = (position / (2 * shrunk), position % (2 * shrunk));
    (
        before as usize,
        ((rest * 256 + shrunk) / (2 * shrunk)) as u16,
    )
}

/// Fills `tables` for the tile of `level` whose first pixel is `(left, top)`. Downscaling is
/// bilinear, in the fixed point of OpenCV's `INTER_LINEAR_EXACT`.
#[inline(always)]
pub fn fill(
    tables: &mut Tables,
    classifier: &Classifier,
    image: View<u8>,
    level: &Level,
    [left, top]: [usize; 2],
) {
    let (layout, step) = (classifier.layout, level.step as usize);
    let width = (layout.span.width as usize).min(level.size.width as usize - left);
    let height = (layout.span.height as usize).min(level.size.height as usize - top);
    let mut taps = [(0, 0); MAX_SPAN];
    for (x, slot) in taps[..width].iter_mut().enumerate() {
        *slot = tap(left + x, image.width, level.size.width);
    }
    let columns = taps[0].0..(taps[width - 1].0 + 2).min(image.width);

    let pitch = layout.pitch();
    for table in [0, TILTED, SQUARES] {
        tables[table..][..pitch].fill(0);
    }
    let mut blended = [0u16; MAX_SIDE as usize + 1];
    let (mut sums, mut squares) = ([0i32; MAX_SPAN + 2], [0i32; MAX_SPAN + 2]);
    let mut diagonals = [[0i32; 2 * MAX_SPAN]; 2];
    for y in 1..=height {
        let (above, down) = tap(top + y - 1, image.height, level.size.height);
        let [upper, lower] =
            [0, 1].map(|next| &image.clamped_row((above + next) as i32)[columns.clone()]);
        for ((blend, &upper), &lower) in blended[columns.clone()].iter_mut().zip(upper).zip(lower) {
            *blend = u16::from(upper)
                .wrapping_mul(256 - down)
                .wrapping_add(u16::from(lower).wrapping_mul(down));
        }

        let (mut sum, mut square) = (0i32, 0i32);
        for ((&(before, across), to_sum), to_square) in taps[..width]
            .iter()
            .zip(&mut sums[1..])
            .zip(&mut squares[1..])
        {
            let [a, b] = [0, 1].map(|next| i32::from(blended[before % MAX_SIDE as usize + next]));
            let pixel = (a * 256 + (b - a) * i32::from(across) + (1 << 15)) >> 16;
            sum = sum.wrapping_add(pixel);
            square = square.wrapping_add(pixel.wrapping_mul(pixel));
            *to_sum = sum;
            *to_square = square;
        }
        for (table, row) in [(0, &sums), (SQUARES, &squares)] {
            let (last, next) = tables[table + (y - 1) * pitch..][..2 * pitch].split_at_mut(pitch);
            arrange(&row[..2 * layout.half()], next, step);
            for (next, last) in next.iter_mut().zip(last) {
                *next = next.wrapping_add(*last);
            }
        }
        if classifier.tilted {
            let row = tilt(&sums[..=width], y, &mut diagonals);
            arrange(
                &row[..2 * layout.half()],
                &mut tables[TILTED + y * pitch..],
                step,
            );
        }
    }
}

/// One row of the tilted table: the row sums accumulated along one diagonal, minus those along the
/// other.
#[inline(always)]
fn tilt(
    sums: &[i32],
    y: usize,
    [rising, falling]: &mut [[i32; 2 * MAX_SPAN]; 2],
) -> [i32; MAX_SPAN + 2] {
    let (rising, falling) = (&mut rising[y..], &mut falling[MAX_SPAN - y..]);
    for diagonal in [&mut rising[..], &mut falling[1..]] {
        for (total, &sum) in diagonal.iter_mut().zip(sums) {
            *total = total.wrapping_add(sum);
        }
    }
    let mut row = [0; _];
    for ((word, rising), falling) in row.iter_mut().zip(rising).zip(falling) {
        *word = rising.wrapping_sub(*falling);
    }
    row
}

/// Copies a row into the table's layout: with a step of 2, the even columns and then the odd ones.
#[inline(always)]
fn arrange(row: &[i32], to: &mut [i32], step: usize) {
    if step == 1 {
        to[..row.len()].copy_from_slice(row);
        return;
    }
    let (evens, odds) = to.split_at_mut(row.len() / 2);
    for ((even, odd), pair) in evens.iter_mut().zip(odds).zip(row.as_chunks().0) {
        [*even, *odd] = *pair;
    }
}
