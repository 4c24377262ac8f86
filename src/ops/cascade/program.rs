//! A cascade in the form that both back ends evaluate. kernels/cascade.cu mirrors the structs.

use bytemuck::{Pod, Zeroable};

use crate::geometry::Size;
use crate::model::cascade::{Branch, Cascade, Split, Stage as StageModel};

/// OpenCV lowers each stage's threshold by this, since training leaves it exactly on a sum.
const THRESHOLD_SLACK: f32 = 1e-5;

/// Where the points of a tile's summed-area tables lie.
///
/// On levels whose windows are two pixels apart, a row holds its even columns and then its odd
/// ones. Either way, neighbouring windows read neighbouring words.
#[derive(Clone, Copy)]
pub struct Layout {
    /// The most pixels that a tile covers.
    pub span: Size,
    /// Words from the upright table to the tilted one.
    pub tilted: usize,
}

impl Layout {
    #[inline(always)]
    pub fn half(&self) -> usize {
        self.span.width as usize / 2 + 1
    }

    /// Odd, so that a column is spread over a GPU's memory banks.
    #[inline(always)]
    pub fn pitch(&self) -> usize {
        2 * self.half() + 1
    }

    #[inline(always)]
    pub fn place(&self, x: usize, y: usize, step: usize) -> usize {
        y * self.pitch() + (x >> (step - 1)) + (x & (step - 1)) * self.half()
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Node {
    /// For each rectangle, its corners' distances from the window's first word.
    pub corners: [[u16; 4]; 3],
    pub weights: [i16; 3],
    /// In a root, how many other nodes its tree has.
    pub others: u16,
    /// In a root, the index of the first of them.
    pub first_other: u32,
    pub threshold: f32,
    /// Below the threshold, and otherwise: an even value is a leaf, and `2 * i + 1` is node `i`.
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

pub struct Program {
    pub stages: Vec<Stage>,
    /// For a step of 1, and of 2. All the roots come first.
    pub nodes: [Vec<Node>; 2],
}

impl Program {
    pub fn new(cascade: &Cascade, layout: Layout) -> Self {
        let mut roots = 0;
        let stages = cascade.stages().iter().map(|stage| {
            let trees = stage.trees.len() as u32;
            roots += trees;
            let threshold = f64::from(stage.threshold - THRESHOLD_SLACK) * unit(stage);
            Stage {
                first_root: roots - trees,
                trees,
                threshold: threshold.round() as i32,
            }
        });
        let stages = stages.collect();
        Self {
            stages,
            nodes: [1, 2].map(|step| nodes(cascade, roots as usize, layout, step)),
        }
    }
}

/// The largest power of two by which a stage's sums still fit 31 bits.
fn unit(stage: &StageModel) -> f64 {
    let greatest_leaf = |tree: &Vec<Split>| {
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
        .map(greatest_leaf)
        .sum::<f64>()
        .max(stage.threshold.abs().into());
    (30.0 - bound.max(1.0).log2().ceil()).exp2()
}

fn nodes(cascade: &Cascade, root_count: usize, layout: Layout, step: usize) -> Vec<Node> {
    let (mut roots, mut others) = (Vec::new(), Vec::new());
    for stage in cascade.stages() {
        let unit = unit(stage);
        for tree in &stage.trees {
            let first_other = root_count + others.len();
            let mut nodes = tree.iter().map(
                |&Split {
                     feature,
                     threshold,
                     branches,
                 }| {
                    let table = usize::from(feature.tilted) * layout.tilted;
                    let place =
                        |[x, y]: [u8; 2]| (table + layout.place(x.into(), y.into(), step)) as u16;
                    Node {
                        corners: feature.terms.map(|term| term.corners.map(place)),
                        weights: feature.terms.map(|term| term.weight.into()),
                        others: (tree.len() - 1) as u16,
                        first_other: first_other as u32,
                        threshold,
                        next: branches.map(|branch| match branch {
                            Branch::Leaf(value) => {
                                2 * (f64::from(value) * unit / 2.0).round() as i32
                            }
                            Branch::Split(index) => 2 * (first_other + index - 1) as i32 + 1,
                        }),
                    }
                },
            );
            roots.extend(nodes.next());
            others.extend(nodes);
        }
    }
    roots.extend(others);
    roots
}
