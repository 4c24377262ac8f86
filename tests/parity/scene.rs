//! Synthetic video with known ground truth.

use std::sync::Arc;
use std::time::Duration;

use sightd::internals::frame::{Depth, Frame, Range};
use sightd::internals::geometry::{Rect, Size, Vec2};

use crate::harness::{draw, texture};
use crate::luma_pyramid::yuv;

pub const INTERVAL: Duration = Duration::from_millis(100);

/// One frame of a scene: dark, reddish, textured objects on a pale textured background.
#[derive(Clone)]
pub struct SceneState {
    pub size: Size,
    pub objects: Vec<Rect>,
    /// The displacement of the whole scene by camera motion.
    pub pan: Vec2,
    /// The luma gain in the left and the right half.
    pub light: [f32; 2],
}

impl SceneState {
    pub fn of(objects: &[Rect]) -> Self {
        Self {
            size: Size::new(192, 128),
            objects: objects.to_vec(),
            pan: Vec2::ZERO,
            light: [1.0; 2],
        }
    }

    pub fn frame(&self) -> Frame {
        let (background, surface) = (texture(5), texture(6));
        let object_at = |x: f32, y: f32| {
            let covers = |object: &Rect| {
                (object.x..object.right()).contains(&x) && (object.y..object.bottom()).contains(&y)
            };
            self.objects
                .iter()
                .map(|object| object.shifted(self.pan))
                .find(covers)
        };
        let luma = draw(self.size, |x, y| {
            let level = match object_at(x, y) {
                Some(object) => 0.5 * f32::from(surface(x - object.x, y - object.y)) - 20.0,
                None => 70.0 + 0.6 * f32::from(background(x - self.pan.x, y - self.pan.y)),
            };
            (level * self.light[usize::from(x >= self.size.width as f32 / 2.0)]) as u8
        });
        let mut format = yuv(self.size, [1, 1], Depth::Byte, true, 5);
        format.range = Range::Full;
        let (mut bytes, [y_plane, _, red]) = (vec![128; format.span()], format.components);
        for (index, level) in luma.into_iter().enumerate() {
            let x = index % self.size.width as usize;
            let y = index / self.size.width as usize;
            bytes[y * y_plane.pitch + x] = level;
            if object_at(x as f32, y as f32).is_some() {
                bytes[red.offset + y / 2 * red.pitch + x / 2 * red.step] = 140;
            }
        }
        Frame::new(format, Arc::new(bytes)).unwrap()
    }
}

/// The box of a person who has walked `distance` pixels in from the left edge.
pub fn walker(distance: f32) -> Rect {
    Rect::new(distance - 20.0, 40.0, 20.0, 48.0)
}
