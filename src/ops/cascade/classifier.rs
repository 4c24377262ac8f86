//! A trained Haar cascade: stages of small decision trees over weighted sums of rectangles.

use crate::geometry::Size;

/// A validated cascade. `model::cascade` reads one from a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Cascade {
    window: Size,
    stages: Vec<Stage>,
}

/// A window passes a stage if the leaves that it reaches sum to at least the threshold.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stage {
    pub threshold: f32,
    /// Each tree's root is its first split.
    pub trees: Vec<Vec<Split>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Split {
    pub feature: Feature,
    pub threshold: f32,
    /// The branch taken if the feature is below the threshold, then the other one.
    pub branches: [Branch; 2],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Branch {
    Leaf(f32),
    /// The index of a later split of the same tree.
    Split(usize),
}

/// A Haar-like feature: a weighted sum of up to three rectangles. Unused terms have weight zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Feature {
    /// The rectangles are rotated by 45 degrees.
    pub tilted: bool,
    pub terms: [Term; 3],
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Term {
    /// Points of the window's summed-area table. The first and last are added, and the other two
    /// subtracted.
    pub corners: [[u8; 2]; 4],
    pub weight: i8,
}

impl Cascade {
    /// A window's summed-area tables must fit in a GPU block's shared memory.
    pub(crate) const MAX_WINDOW_AREA: usize = 64 * 64;
    pub(crate) const MAX_WINDOW_SIDE: u32 = 128;

    /// The caller must have checked that the window is within the limits, that there is a stage,
    /// that every rectangle lies in the window, and that every branch leads to a leaf or to a later
    /// split. The CUDA kernels rely on this.
    pub(crate) fn new(window: Size, stages: Vec<Stage>) -> Self {
        Self { window, stages }
    }

    pub fn window(&self) -> Size {
        self.window
    }

    pub(crate) fn stages(&self) -> &[Stage] {
        &self.stages
    }

    pub(crate) fn has_tilted_features(&self) -> bool {
        let mut splits = self.stages.iter().flat_map(|stage| &stage.trees).flatten();
        splits.any(|split| split.feature.tilted)
    }
}
