//! What a snapshot is to show.

use crate::geometry::Size;

/// The most different requests that one frame serves.
pub const MAX_SNAPSHOTS_PER_FRAME: usize = 4;

/// The size of a snapshot, and the layers that come with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SnapshotRequest {
    /// The image keeps its aspect ratio, and is never enlarged.
    pub width: u32,
    pub flow: bool,
    pub mask: bool,
    pub corners: bool,
}

impl SnapshotRequest {
    /// The image alone, at the camera's own size.
    pub const FULL: Self = Self::of_width(u32::MAX);

    pub const fn of_width(width: u32) -> Self {
        Self {
            width,
            flow: false,
            mask: false,
            corners: false,
        }
    }

    pub(super) fn size_for(self, frame: Size) -> Size {
        let width = self.width.clamp(1, frame.width);
        let height = (frame.height * width + frame.width / 2) / frame.width;
        Size::new(width, height.max(1))
    }
}
