//! Evaluates the cascade on eight neighbouring windows at a time, until all eight are rejected.

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f32x8, i32x8};

use super::tables::{self, SQUARES, Tables};
use super::{Classifier, TILE};
use crate::backend::cpu::bands::with_scratch;
use crate::backend::cpu::image::View;
use crate::ops::cascade::levels::Level;
use crate::ops::cascade::packed::{Node, Stage};

const LANES: usize = 8;

/// A window is rejected if the standard deviation of its pixels is at most this.
const MIN_STD_DEV: f64 = 10.0;

/// Reports the column and row of each hit in one row of tiles.
pub fn band(
    classifier: &Classifier,
    image: View<u8>,
    level: &Level,
    band: usize,
    report: &dyn Fn(usize, usize),
) {
    with_scratch(1, |tables: &mut [Tables]| {
        dispatch!(fearless_simd::Level::new(), simd => {
            scan_band(simd, classifier, image, level, band, report, &mut tables[0]);
        });
    });
}

#[inline(always)]
fn scan_band<S: Simd>(
    simd: S,
    classifier: &Classifier,
    image: View<u8>,
    level: &Level,
    band: usize,
    report: &dyn Fn(usize, usize),
    tables: &mut Tables,
) {
    let (step, across) = (level.step as usize, level.windows.width as usize);
    let (columns, rows) = (TILE.width as usize / step, TILE.height as usize / step);
    let (top, stages) = (band * rows, &classifier.packed.stages);
    let mut skips = [false; TILE.height as usize];
    for left in (0..across).step_by(columns) {
        tables::fill(tables, classifier, image, level, [left * step, top * step]);
        for (y, skip) in skips[..rows.min(level.windows.height as usize - top)]
            .iter_mut()
            .enumerate()
        {
            for x in (0..columns.min(across - left)).step_by(LANES) {
                let first = (y * step * classifier.layout.pitch() + x) as u16;
                let (windows, textured) = Windows::new(simd, classifier, tables, first, step);
                let textured = textured & (u32::MAX >> (32 - LANES.min(across - left - x)));
                let passed = if textured == 0 {
                    0
                } else {
                    windows.pass(&stages[0])
                };
                let mut alive = textured & passed & visited(textured & !passed, skip);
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

/// A bit for each window that OpenCV would evaluate: it skips the window after one that fails the
/// first stage. Hit counts depend on this, and so does the meaning of `min_neighbors`.
#[inline(always)]
fn visited(failed: u32, skip: &mut bool) -> u32 {
    (0..LANES).fold(0, |visited, lane| {
        let seen = !*skip;
        *skip = seen & (failed >> lane & 1 == 1);
        visited | u32::from(seen) << lane
    })
}

struct Windows<'a, S: Simd> {
    tables: &'a Tables,
    nodes: &'a [Node],
    first: u16,
    /// Each window's variance normalisation factor, which makes features independent of its
    /// contrast.
    norms: f32x8<S>,
}

impl<'a, S: Simd> Windows<'a, S> {
    /// Also returns a bit for each window that is not flat.
    #[inline(always)]
    fn new(
        simd: S,
        classifier: &'a Classifier,
        tables: &'a Tables,
        first: u16,
        step: usize,
    ) -> (Self, u32) {
        let right = classifier.window.width as usize - 1;
        let bottom = classifier.window.height as usize - 1;
        let word_offset = |x, y| classifier.layout.word_offset(x, y, step) as u16;
        let inner = [
            word_offset(1, 1),
            word_offset(right, 1),
            word_offset(1, bottom),
            word_offset(right, bottom),
        ];
        let sums = rectangle(simd, tables, first, &inner).to_array();
        let squares = rectangle(simd, &tables[SQUARES..], first, &inner).to_array();
        let area = ((right - 1) * (bottom - 1)) as f64;
        let (mut variances, mut textured) = ([0.0; LANES], 0);
        for i in 0..LANES {
            let variance = area * f64::from(squares[i]) - f64::from(sums[i]) * f64::from(sums[i]);
            variances[i] = variance as f32;
            textured |= u32::from(variance > (MIN_STD_DEV * area).powi(2)) << i;
        }
        let norms = f32x8::splat(simd, 1.0) / f32x8::load_array(simd, variances).sqrt();
        let nodes = &classifier.packed.nodes[step - 1];
        (
            Self {
                tables,
                nodes,
                first,
                norms,
            },
            textured,
        )
    }

    /// A bit for each window that passes.
    #[inline(always)]
    fn pass(&self, stage: &Stage) -> u32 {
        let mut sums = i32x8::splat(self.norms.simd, 0);
        for root in &self.nodes[stage.first_root as usize..][..stage.trees as usize] {
            let mut reached = self.branch(root);
            // A branch always leads to a later node, so one pass over the tree's other nodes
            // reaches the leaves.
            for index in root.first_other..root.first_other + u32::from(root.others) {
                let next = self.branch(&self.nodes[index as usize]);
                reached = reached
                    .simd_eq((index << 1 | 1) as i32)
                    .select(next, reached);
            }
            sums += reached;
        }
        sums.simd_ge(stage.threshold).to_bitmask() as u32
    }

    #[inline(always)]
    fn branch(&self, node: &Node) -> i32x8<S> {
        let mut values = self.term(node, 0) + self.term(node, 1);
        if node.weights[2] != 0 {
            values += self.term(node, 2);
        }
        let below = (values.to_float::<f32x8<S>>() * self.norms).simd_lt(node.threshold);
        below.select(
            i32x8::splat(values.simd, node.next[0]),
            i32x8::splat(values.simd, node.next[1]),
        )
    }

    #[inline(always)]
    fn term(&self, node: &Node, index: usize) -> i32x8<S> {
        rectangle(
            self.norms.simd,
            self.tables,
            self.first,
            &node.corners[index],
        ) * i32::from(node.weights[index])
    }
}

#[inline(always)]
fn rectangle<S: Simd>(simd: S, table: &[i32], first: u16, corners: &[u16; 4]) -> i32x8<S> {
    let at = |corner: usize| &table[usize::from(first) + usize::from(corners[corner])..][..LANES];
    i32x8::from_slice(simd, at(0)) - i32x8::from_slice(simd, at(1)) - i32x8::from_slice(simd, at(2))
        + i32x8::from_slice(simd, at(3))
}
