//! Keeps privacy masks out of camera health. A mask is blank and never changes, and its edge stays
//! sharp and in place whatever happens to the camera, so neither says anything about the camera.

use std::borrow::Cow;

use crate::frame::PictureSettings;
use crate::geometry::Size;
use crate::object::Statistics;

/// In tiles. It allows for the margin that is blanked around a mask, and for rounding.
const TILE_MARGIN: f32 = 0.1;

#[derive(Default)]
pub(super) struct VisibleArea {
    pub settings: PictureSettings,
    /// Not zero for each tile that a mask touches. Empty without masks.
    masked_tiles: Vec<u8>,
    /// The latest result of [`Self::masked_pixels`], with its size.
    masked_pixels: (Size, Vec<u8>),
}

impl VisibleArea {
    pub fn new(settings: &PictureSettings) -> Self {
        let mut masked_tiles = Vec::new();
        if !settings.masks.is_empty() {
            masked_tiles = settings.masked_cells(Statistics::GRID, TILE_MARGIN);
        }
        Self {
            settings: settings.clone(),
            masked_tiles,
            masked_pixels: Default::default(),
        }
    }

    /// `all` without the tiles that a mask touches.
    pub fn statistics<'a>(&self, all: &'a Statistics) -> Cow<'a, Statistics> {
        let mut visible = Cow::Borrowed(all);
        if !self.masked_tiles.is_empty() {
            let mut masked = self.masked_tiles.iter();
            visible.to_mut().tiles.retain(|_| masked.next() == Some(&0));
        }
        visible
    }

    /// Not zero for each pixel of a thumbnail that a mask affects, or whose gradient it affects.
    pub fn masked_pixels(&mut self, thumbnail: Size) -> &[u8] {
        if self.masked_pixels.0 != thumbnail {
            self.masked_pixels = (thumbnail, self.settings.masked_cells(thumbnail, 1.5));
        }
        &self.masked_pixels.1
    }
}
