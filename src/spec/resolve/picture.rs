//! A stream's `rotate` and `masks`. A mask replaces the default mask of the same name.

use std::collections::BTreeMap;

use super::Resolver;
use super::rules::{merge, shape};
use crate::frame::{Orientation, PictureSettings, PrivacyMask};
use crate::geometry::Vec2;
use crate::rules::Polygon;
use crate::spec::limits;
use crate::spec::types::{MaskSpec, StreamSpec};

/// `picture` holds the defaults.
pub fn set<'a>(resolver: &mut Resolver<'a>, picture: &mut PictureSettings, spec: &'a StreamSpec) {
    resolver.set("rotate", &mut picture.rotation, spec.rotate, rotation);
    let defaults = picture.masks.drain(..);
    let mut masks: BTreeMap<_, _> = defaults.map(|mask| (mask.name, mask.points)).collect();
    merge(resolver, "masks", &mut masks, &spec.masks, outline);
    if let Err(problem) = limits::check_count(masks.len(), limits::MASKS) {
        resolver.report("masks", problem);
    }
    let mask = |(name, points)| PrivacyMask { name, points };
    picture.masks = masks.into_iter().map(mask).collect();
}

fn rotation(degrees: i64) -> Result<Orientation, String> {
    match degrees {
        0 => Ok(Orientation::UPRIGHT),
        90 => Ok(Orientation::TURN_90),
        180 => Ok(Orientation::TURN_180),
        270 => Ok(Orientation::TURN_270),
        _ => Err(format!(
            "expected 0, 90, 180 or 270 degrees clockwise, found {degrees}"
        )),
    }
}

fn outline(resolver: &mut Resolver, spec: &MaskSpec, _: Option<&Vec<Vec2>>) -> Option<Vec<Vec2>> {
    let polygon = shape(resolver, spec.points.as_ref(), None, Polygon::points)?;
    Some(polygon.points().to_vec())
}
