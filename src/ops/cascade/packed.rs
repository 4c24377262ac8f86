//! A cascade packed into flat arrays, which both back ends evaluate. kernels/cascade.cu mirrors the
//! structs.

use bytemuck::{Pod, Zeroable};

use super::classifier::{self, Branch, Cascade, Split};
use crate::geometry::Size;

/// OpenCV lowers each stage's threshold by this, because training sets it exactly to a sum of
/// leaves.
const THRESHOLD_SLACK: f32 = 1e-5;

/// The memory layout of a tile's summed-area tables (integral images).
///
/// On levels whose windows are two pixels apart, a row holds its even columns and then its odd
/// ones. With either step, neighbouring windows therefore read neighbouring words.
#[derive(Clone, Copy)]
pub struct TableLayout {
    /// The largest size of a tile, in pixels.
    pub span: Size,
    /// Words from the upright table to the tilted one.
    pub tilted: usize,
}

impl TableLayout {
    /// Words from a row's even columns to its odd ones.
    #[inline(always)]
    pub fn half(&self) -> usize {
        self.span.width as usize / 2 + 1
    }

    /// Words per row. It is odd, so that a column is spread over the banks of a GPU's shared
    /// memory.
    #[inline(always)]
    pub fn pitch(&self) -> usize {
        2 * self.half() + 1
    }

    #[inline(always)]
    pub fn word_offset(&self, x: usize, y: usize, step: usize) -> usize {
        y * self.pitch() + (x >> (step - 1)) + (x & (step - 1)) * self.half()
    }
}

/// One split of a decision tree.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Node {
    /// For each rectangle, the offsets of its corners from the window's first word.
    pub corners: [[u16; 4]; 3],
    pub weights: [i16; 3],
    /// In a root, how many other nodes its tree has.
    pub others: u16,
    /// In a root, the index of the first of them.
    pub first_other: u32,
    pub threshold: f32,
    /// The branch taken below the threshold, then the other one. An even value is a leaf's value,
    /// and `2 * i + 1` refers to node `i`.
    pub next: [i32; 2],
}

/// Leaves and the threshold are in fixed point, so a sum does not depend on its order.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Stage {
    pub first_root: u32,
    pub trees: u32,
    pub threshold: i32,
}

pub struct PackedCascade {
    pub stages: Vec<Stage>,
    /// The nodes for a window step of 1 pixel, then of 2. In each, all the roots come first.
    pub nodes: [Vec<Node>; 2],
}

impl PackedCascade {
    pub fn new(cascade: &Cascade, layout: TableLayout) -> Self {
        let mut roots = 0;
        let mut stages = Vec::new();
        for stage in cascade.stages() {
            let trees = stage.trees.len() as u32;
            let threshold = f64::from(stage.threshold - THRESHOLD_SLACK) * fixed_point_scale(stage);
            stages.push(Stage {
                first_root: roots,
                trees,
                threshold: threshold.round() as i32,
            });
            roots += trees;
        }
        Self {
            stages,
            nodes: [1, 2].map(|step| nodes(cascade, roots as usize, layout, step)),
        }
    }
}

/// A stage's fixed-point scale: the largest power of two at which its sums fit in 31 bits.
fn fixed_point_scale(stage: &classifier::Stage) -> f64 {
    let max_leaf = |tree: &Vec<Split>| {
        let leaves = tree
            .iter()
            .flat_map(|split| split.branches)
            .map(|branch| match branch {
                Branch::Leaf(value) => f64::from(value.abs()),
                Branch::Split(_) => 0.0,
            });
        leaves.fold(0.0, f64::max)
    };
    let bound = stage
        .trees
        .iter()
        .map(max_leaf)
        .sum::<f64>()
        .max(stage.threshold.abs().into());
    (30.0 - bound.max(1.0).log2().ceil()).exp2()
}

fn nodes(cascade: &Cascade, root_count: usize, layout: TableLayout, step: usize) -> Vec<Node> {
    let (mut roots, mut others) = (Vec::new(), Vec::new());
    for stage in cascade.stages() {
        let fixed_point_scale = fixed_point_scale(stage);
        for tree in &stage.trees {
            let first_other = root_count + others.len();
            let mut nodes = tree.iter().map(|split| {
                let Split {
                    feature,
                    threshold,
                    branches,
                } = *split;
                let table = usize::from(feature.tilted) * layout.tilted;
                let word_offset =
                    |[x, y]: [u8; 2]| (table + layout.word_offset(x.into(), y.into(), step)) as u16;
                Node {
                    corners: feature.terms.map(|term| term.corners.map(word_offset)),
                    weights: feature.terms.map(|term| term.weight.into()),
                    others: (tree.len() - 1) as u16,
                    first_other: first_other as u32,
                    threshold,
                    next: branches.map(|branch| match branch {
                        Branch::Leaf(value) => {
                            2 * (f64::from(value) * fixed_point_scale / 2.0).round() as i32
                        }
                        Branch::Split(index) => 2 * (first_other + index - 1) as i32 + 1,
                    }),
                }
            });
            roots.extend(nodes.next());
            others.extend(nodes);
        }
    }
    roots.extend(others);
    roots
}
