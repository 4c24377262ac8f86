//! Which windows are tried. Every rounding here is OpenCV's, since each one moves hits.

use bytemuck::{Pod, Zeroable};

use super::Params;
use crate::frame::{FrameError, MAX_SIDE};
use crate::geometry::Size;
use crate::ops::{Result, require};

/// A search for the largest object looks at its result after each doubling of the window.
pub const ROUNDS: usize = MAX_SIDE.ilog2() as usize;

/// The picture at one scale.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Level {
    pub size: Size,
    /// How many windows there are across and down.
    pub windows: Size,
    /// A window's size in the whole picture.
    pub object: Size,
    pub scale: f32,
    /// Pixels from one window to the next: 1 or 2.
    pub step: u32,
}

impl Level {
    /// The round that this level is searched in. They ascend as the windows shrink.
    pub fn round(&self, params: &Params) -> usize {
        let octave = if params.largest {
            (self.scale as u32).ilog2()
        } else {
            0
        };
        ROUNDS - 1 - octave as usize
    }
}

/// Replaces `levels` with those of a picture, from the largest window to the smallest.
pub fn plan(levels: &mut Vec<Level>, picture: Size, window: Size, params: &Params) -> Result<()> {
    params.check()?;
    require(picture.width.max(picture.height) <= MAX_SIDE, || {
        FrameError::Size(picture).to_string()
    })?;
    let factors = std::iter::successors(Some(1.0), |factor| Some(factor * params.scale_factor));
    let fits = |side: u32, room: u32, factor: f64| {
        (f64::from(side) * factor).round_ties_even() <= f64::from(room)
    };
    let all = factors
        .take_while(|&factor| {
            fits(window.width, picture.width, factor) && fits(window.height, picture.height, factor)
        })
        .map(|factor| level(picture, window, factor as f32));

    let sizes = params.sizes();
    let allowed =
        |level: &Level| sizes.contains(&level.object.width) && sizes.contains(&level.object.height);
    levels.clear();
    levels.extend(all.clone().filter(allowed));
    // Limits that fall between two scales get the nearer one.
    let possible = *sizes.end() >= window.width.max(window.height)
        && *sizes.start() <= picture.width.min(picture.height);
    if levels.is_empty() && possible {
        let off = |side: u32| side.abs_diff(*sizes.start()).pow(2);
        levels.extend(all.min_by_key(|level| off(level.object.width) + off(level.object.height)));
    }
    levels.retain(|level| level.windows.area() > 0);
    levels.reverse();

    // OpenCV deals rows out to this many stripes, and now and then the last row gets none.
    let finest = levels
        .last()
        .map_or(0, |level| level.size.width + 1 - window.width);
    let stripes = finest.div_ceil(32);
    for level in levels {
        let rows = (level.size.height + 1 - window.height) / level.step;
        level.windows.height = level
            .windows
            .height
            .min(rows.div_ceil(stripes).max(1) * stripes);
    }
    Ok(())
}

fn level(picture: Size, window: Size, scale: f32) -> Level {
    let each = |size: Size, change: &dyn Fn(f32) -> f32| {
        let [width, height] =
            [size.width, size.height].map(|side| change(side as f32).round_ties_even() as u32);
        Size::new(width, height)
    };
    let (size, step) = (
        each(picture, &|side| side / scale),
        if scale >= 2.0 { 1 } else { 2 },
    );
    let places = Size::new(
        (size.width + 1).saturating_sub(window.width),
        (size.height + 1).saturating_sub(window.height),
    );
    Level {
        size,
        windows: places.div_ceil(step),
        object: each(window, &|side| side * scale),
        scale,
        step,
    }
}
