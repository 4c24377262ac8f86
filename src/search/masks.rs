//! Tells which stored views a later privacy mask touches.
//!
//! Masks and regions are both kept in fractions of the picture before the stream's `rotate`, so
//! that they stay comparable when that changes.

use serde::{Deserialize, Serialize};

use crate::frame::{Orientation, PictureSettings, PrivacyMask};
use crate::geometry::{Rect, Size, Vec2};

/// A region counts as touched within one cell of this grid.
const GRID: Size = Size::new(256, 256);

/// The polygons of a stream's masks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Masks(Vec<Vec<[f32; 2]>>);

impl Masks {
    pub fn of(picture: &PictureSettings) -> Self {
        let mut unturned = PictureSettings::default();
        unturned.add_masks_of(picture);
        let polygon = |mask: &PrivacyMask| mask.points.iter().map(|at| [at.x, at.y]).collect();
        Self(unturned.masks.iter().map(polygon).collect())
    }

    /// Damaged text gives no masks, so that every current mask is applied again.
    pub fn from_json(json: &str) -> Self {
        serde_json::from_str(json).unwrap_or_default()
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("lists of numbers serialise")
    }

    /// The area of the masks that `earlier` lacks. `None` if it has them all.
    pub fn added_since(&self, earlier: &Self) -> Option<MaskedArea> {
        let mask = |polygon: &Vec<[f32; 2]>| PrivacyMask {
            name: String::new(),
            points: polygon.iter().map(|&[x, y]| Vec2::new(x, y)).collect(),
        };
        let added = PictureSettings {
            masks: self.missing_from(earlier).map(mask).collect(),
            ..PictureSettings::default()
        };
        (!added.masks.is_empty()).then(|| MaskedArea(added.masked_cells(GRID, 0.0)))
    }

    pub fn union(&self, other: &Self) -> Self {
        let polygons = self.0.iter().chain(other.missing_from(self));
        Self(polygons.cloned().collect())
    }

    fn missing_from(&self, other: &Self) -> impl Iterator<Item = &Vec<[f32; 2]>> {
        self.0.iter().filter(|polygon| !other.0.contains(polygon))
    }
}

/// One byte for each cell of [`GRID`], in rows.
pub struct MaskedArea(Vec<u8>);

impl MaskedArea {
    pub fn touches(&self, region: Rect) -> bool {
        let cell = |fraction: f32, cells: u32| ((fraction * cells as f32) as u32).min(cells - 1);
        let [left, right] = [region.x, region.right()].map(|x| cell(x, GRID.width) as usize);
        let [top, bottom] = [region.y, region.bottom()].map(|y| cell(y, GRID.height) as usize);
        let rows = self.0.chunks(GRID.width as usize);
        let mut rows = rows.take(bottom + 1).skip(top);
        rows.any(|row| row.get(left..=right).is_none_or(|cells| cells.contains(&1)))
    }
}

/// Where `region`, of a picture that was turned by `rotation`, lay before the turn.
pub fn unturned(region: Rect, rotation: Orientation) -> Rect {
    let centre = rotation.inverse().point(region.centre());
    let [width, height] = rotation.transposed([region.width, region.height]);
    Rect::around(centre, width, height)
}
