//! Tells which stored views a later privacy mask touches.
//!
//! Masks and regions are both kept in fractions of the picture before the stream's `rotate`, so
//! that they stay comparable when that changes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::frame::{Orientation, PictureSettings, PrivacyMask};
use crate::geometry::{Rect, Size, Vec2};
use crate::source::Source;

/// A region counts as touched within one cell of this grid.
const GRID: Size = Size::new(256, 256);

/// Recognises a camera under another name. It is a digest, since an address may hold a password.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CameraId(pub(super) i64);

impl CameraId {
    pub fn of(source: &Source) -> Self {
        let digest = Sha256::digest(source.without_login());
        Self(i64::from_le_bytes(std::array::from_fn(|at| digest[at])))
    }
}

/// The masks of all the streams of a config.
#[derive(Default, PartialEq)]
pub struct StreamMasks {
    streams: BTreeMap<String, (Option<CameraId>, Masks)>,
    /// The streams that may have more masks than are known. Their tracks are withheld.
    pub unknown: BTreeSet<String>,
}

impl StreamMasks {
    /// `camera` is `None` if an error in the stream's config leaves it unknown.
    pub fn insert(&mut self, stream: &str, camera: Option<CameraId>, picture: &PictureSettings) {
        let masks = Masks::of(picture);
        self.streams.insert(stream.to_owned(), (camera, masks));
    }

    /// The masks for the tracks that `camera` saw under the name `stream`: those of that stream,
    /// and if it no longer has the camera, also those of the streams that do.
    pub(super) fn covering(&self, stream: &str, camera: CameraId) -> Masks {
        let own = match self.streams.get(stream) {
            Some((now, masks)) if now.is_none_or(|now| now == camera) => return masks.clone(),
            Some((_, masks)) => masks.clone(),
            None => Masks::default(),
        };
        let renamed = self.streams.values().filter(|one| one.0 == Some(camera));
        renamed.fold(own, |all, (_, masks)| all.union(masks))
    }
}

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
