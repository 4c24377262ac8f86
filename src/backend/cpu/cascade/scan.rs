//! Runs the cascade on eight neighbouring windows at a time, until none of them is left.

use multiversion::multiversion;

use super::tables::{self, SQUARES, Tables};
use super::{Classifier, TILE};
use crate::backend::cpu::bands::with_scratch;
use crate::backend::cpu::image::View;
use crate::ops::cascade::levels::Level;
use crate::ops::cascade::program::{Node, Stage};

const LANES: usize = 8;
type Lanes<T> = [T; LANES];

/// A window whose pixels deviate by no more than this holds nothing.
const FLAT_DEVIATION: f64 = 10.0;

/// Reports the column and row of each hit in one row of tiles.
pub fn band(
    classifier: &Classifier,
    image: View<u8>,
    level: &Level,
    band: usize,
    report: &dyn Fn(usize, usize),
) {
    with_scratch(1, |tables: &mut [Tables]| {
        scan_band(classifier, image, level, band, report, &mut tables[0])
    });
}

#[multiversion(targets("x86_64+avx2", "x86_64+sse4.1"))]
fn scan_band(
    classifier: &Classifier,
    image: View<u8>,
    level: &Level,
    band: usize,
    report: &dyn Fn(usize, usize),
    tables: &mut Tables,
) {
    let (step, across) = (level.step as usize, level.windows.width as usize);
    let (columns, rows) = (TILE.width as usize / step, TILE.height as usize / step);
    let (top, stages) = (band * rows, &classifier.program.stages);
    let mut skips = [false; TILE.height as usize];
    for left in (0..across).step_by(columns) {
        tables::fill(tables, classifier, image, level, [left * step, top * step]);
        for (y, skip) in skips[..rows.min(level.windows.height as usize - top)]
            .iter_mut()
            .enumerate()
        {
            for x in (0..columns.min(across - left)).step_by(LANES) {
                let first = (y * step * classifier.layout.pitch() + x) as u16;
                let (windows, varied) = Windows::new(classifier, tables, first, step);
                let varied = varied & (u32::MAX >> (32 - LANES.min(across - left - x)));
                let passed = if varied == 0 {
                    0
                } else {
                    windows.pass(&stages[0])
                };
                let mut alive = varied & passed & visited(varied & !passed, skip);
                for stage in &stages[1..] {
                    if alive == 0 {
                        break;
                    }
                    alive &= windows.pass(stage);
                }
                while alive != 0 {
                    report(left + x + alive.trailing_zeros() as usize, top + y);
                    alive &= alive - 1;
                }
            }
        }
    }
}

/// OpenCV steps over the window after one that it saw fail the first stage. Hit counts, and so
/// what `min_neighbors` means, depend on it.
#[inline(always)]
fn visited(failed: u32, skip: &mut bool) -> u32 {
    (0..LANES).fold(0, |visited, lane| {
        let seen = !*skip;
        *skip = seen & (failed >> lane & 1 == 1);
        visited | u32::from(seen) << lane
    })
}

struct Windows<'a> {
    tables: &'a Tables,
    nodes: &'a [Node],
    first: u16,
    /// What makes a feature independent of its window's contrast.
    norms: Lanes<f32>,
}

impl<'a> Windows<'a> {
    /// Also returns a bit for each window that is not flat.
    #[inline(always)]
    fn new(classifier: &'a Classifier, tables: &'a Tables, first: u16, step: usize) -> (Self, u32) {
        let (right, bottom) = (
            classifier.window.width as usize - 1,
            classifier.window.height as usize - 1,
        );
        let place = |x, y| classifier.layout.place(x, y, step) as u16;
        let inner = [
            place(1, 1),
            place(right, 1),
            place(1, bottom),
            place(right, bottom),
        ];
        let (sums, squares) = (
            rectangle(tables, first, inner),
            rectangle(&tables[SQUARES..], first, inner),
        );
        let area = ((right - 1) * (bottom - 1)) as f64;
        let (mut norms, mut varied) = ([0.0; LANES], 0);
        for i in 0..LANES {
            let spread = area * f64::from(squares[i]) - f64::from(sums[i]) * f64::from(sums[i]);
            norms[i] = 1.0 / (spread as f32).sqrt();
            varied |= u32::from(spread > (FLAT_DEVIATION * area).powi(2)) << i;
        }
        let nodes = &classifier.program.nodes[step - 1];
        (
            Self {
                tables,
                nodes,
                first,
                norms,
            },
            varied,
        )
    }

    /// A bit for each window that passes.
    #[inline(always)]
    fn pass(&self, stage: &Stage) -> u32 {
        let mut sums = [0i32; LANES];
        for root in &self.nodes[stage.first_root as usize..][..stage.trees as usize] {
            let mut reached = self.branch(root);
            // Branches only lead onward, so one pass over the other nodes ends at the leaves.
            for index in root.first_other..root.first_other.wrapping_add(root.others.into()) {
                let (next, here) = (
                    self.branch(&self.nodes[index as usize]),
                    (index << 1 | 1) as i32,
                );
                for i in 0..LANES {
                    reached[i] = if reached[i] == here {
                        next[i]
                    } else {
                        reached[i]
                    };
                }
            }
            for i in 0..LANES {
                sums[i] = sums[i].wrapping_add(reached[i]);
            }
        }
        (0..LANES).fold(0, |passed, i| {
            passed | u32::from(sums[i] >= stage.threshold) << i
        })
    }

    #[inline(always)]
    fn branch(&self, node: &Node) -> Lanes<i32> {
        let mut values = [0i32; LANES];
        let terms = if node.weights[2] == 0 { 2 } else { 3 };
        for (&corners, &weight) in node.corners.iter().zip(&node.weights).take(terms) {
            let sums = rectangle(self.tables, self.first, corners);
            for i in 0..LANES {
                values[i] = values[i].wrapping_add(sums[i].wrapping_mul(weight.into()));
            }
        }
        let [below, above] = node.next;
        for (value, norm) in values.iter_mut().zip(self.norms) {
            *value = if (*value as f32) * norm < node.threshold {
                below
            } else {
                above
            };
        }
        values
    }
}

#[inline(always)]
fn rectangle(table: &[i32], first: u16, corners: [u16; 4]) -> Lanes<i32> {
    let at = |corner: usize| &table[usize::from(first) + usize::from(corners[corner])..][..LANES];
    let (a, b, c, d) = (at(0), at(1), at(2), at(3));
    let mut sums = [0; LANES];
    for i in 0..LANES {
        sums[i] = a[i]
            .wrapping_sub(b[i])
            .wrapping_sub(c[i])
            .wrapping_add(d[i]);
    }
    sums
}
