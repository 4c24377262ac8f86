//! A Haar cascade: stages of small decision trees over sums of rectangles.

mod xml;

use std::path::Path;

use anyhow::Context;

use crate::geometry::Size;

/// Six times the largest cascade that OpenCV ships.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// Only the reader makes one, so every rectangle lies in the window and every tree ends.
#[derive(Clone, Debug, PartialEq)]
pub struct Cascade {
    window: Size,
    stages: Vec<Stage>,
}

/// A window passes when the leaves that it reaches add up to the threshold.
#[derive(Clone, Debug, PartialEq)]
pub struct Stage {
    pub threshold: f32,
    /// Each tree's root is its first split.
    pub trees: Vec<Vec<Split>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Split {
    pub feature: Feature,
    pub threshold: f32,
    /// Where a feature below the threshold leads, and where any other does.
    pub branches: [Branch; 2],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Branch {
    Leaf(f32),
    /// A later split of the same tree.
    Split(usize),
}

/// A weighted sum of rectangles. Unused ones weigh nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Feature {
    /// The rectangles are turned by 45 degrees.
    pub tilted: bool,
    pub terms: [Term; 3],
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Term {
    /// Points of the window's summed-area table. The outer two are added, the inner two subtracted.
    pub corners: [[u8; 2]; 4],
    pub weight: i8,
}

impl Cascade {
    /// A window and its tables have to fit a GPU block's shared memory.
    pub const MAX_WINDOW_AREA: usize = 64 * 64;
    pub const MAX_WINDOW_SIDE: u32 = 128;

    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let text = crate::text::read(path, MAX_FILE_BYTES)?;
        Self::parse(&text).with_context(|| format!("cannot use the cascade {}", path.display()))
    }

    /// Reads the XML that OpenCV has written since version 2.4.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        xml::read(text)
    }

    pub fn window(&self) -> Size {
        self.window
    }

    /// At least one.
    pub fn stages(&self) -> &[Stage] {
        &self.stages
    }

    pub fn has_tilted_features(&self) -> bool {
        let mut splits = self.stages.iter().flat_map(|stage| &stage.trees).flatten();
        splits.any(|split| split.feature.tilted)
    }
}
