//! Synthetic video whose truth is known.

use std::sync::Arc;
use std::time::Duration;

use sightd::frame::{Depth, Frame, Range};
use sightd::geometry::{Rect, Size, Vec2};

use crate::harness::{draw, texture};
use crate::luma_pyramid::yuv;

pub const INTERVAL: Duration = Duration::from_millis(100);

/// One moment of a scene: a pale textured ground, and dark, reddish, textured things on it.
#[derive(Clone)]
pub struct Shot {
    pub size: Size,
    pub things: Vec<Rect>,
    /// Where the camera's motion has moved the whole scene to.
    pub pan: Vec2,
    /// What multiplies the luma, left and right of the middle.
    pub light: [f32; 2],
}

impl Shot {
    pub fn of(things: &[Rect]) -> Self {
        Self {
            size: Size::new(192, 128),
            things: things.to_vec(),
            pan: Vec2::ZERO,
            light: [1.0; 2],
        }
    }

    pub fn frame(&self) -> Frame {
        let (ground, skin) = (texture(5), texture(6));
        let thing_at = |x: f32, y: f32| {
            let covers = |thing: &Rect| {
                (thing.x..thing.right()).contains(&x) && (thing.y..thing.bottom()).contains(&y)
            };
            self.things
                .iter()
                .map(|thing| thing.shifted(self.pan))
                .find(covers)
        };
        let luma = draw(self.size, |x, y| {
            let level = match thing_at(x, y) {
                Some(thing) => 0.5 * f32::from(skin(x - thing.x, y - thing.y)) - 20.0,
                None => 70.0 + 0.6 * f32::from(ground(x - self.pan.x, y - self.pan.y)),
            };
            (level * self.light[usize::from(x >= self.size.width as f32 / 2.0)]) as u8
        });
        let mut format = yuv(self.size, [1, 1], Depth::Byte, true, 5);
        format.range = Range::Full;
        let (mut bytes, [y_plane, _, red]) = (vec![128; format.span()], format.components);
        for (index, level) in luma.into_iter().enumerate() {
            let (x, y) = (
                index % self.size.width as usize,
                index / self.size.width as usize,
            );
            bytes[y * y_plane.pitch + x] = level;
            if thing_at(x as f32, y as f32).is_some() {
                bytes[red.offset + y / 2 * red.pitch + x / 2 * red.step] = 140;
            }
        }
        Frame::new(format, Arc::new(bytes)).unwrap()
    }
}

/// Something of a person's shape that has come `distance` pixels in from the left edge.
pub fn walker(distance: f32) -> Rect {
    Rect::new(distance - 20.0, 40.0, 20.0, 48.0)
}
