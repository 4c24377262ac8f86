//! What every part of the tracker needs to know of the frame that is being processed.

use std::time::Duration;

use crate::geometry::{Rect, Similarity, Vec2};
use crate::object::{BoxMotion, Observations};

/// At this box size, in pixels of the optical flow's input, the flow shows the object and its
/// background equally.
const MIN_RESOLVED_SIZE: f32 = 15.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct FrameInfo {
    /// Video time.
    pub time: Duration,
    /// Since the previous frame.
    pub seconds: f32,
    pub camera_motion: Similarity,
    /// The frame as a box, if its size is known.
    pub bounds: Option<Rect>,
    flow_scale: f32,
}

impl FrameInfo {
    /// The frame after this one.
    pub fn next(&self, time: Duration, observations: &Observations) -> Self {
        Self {
            time,
            seconds: time.saturating_sub(self.time).as_secs_f32(),
            camera_motion: observations.camera_motion,
            bounds: (observations.size.area() > 0).then(|| Rect::covering(observations.size)),
            flow_scale: observations.flow_scale,
        }
    }

    pub fn has_flow(&self) -> bool {
        self.flow_scale > 0.0
    }

    pub fn clip(&self, rect: Rect) -> Rect {
        self.bounds.map_or(rect, |bounds| rect.intersection(bounds))
    }

    /// The velocity that the flow in a box at `centre` shows, without camera motion.
    pub fn velocity(&self, motion: BoxMotion, centre: Vec2) -> Vec2 {
        (motion.shift - (self.camera_motion.apply(centre) - centre)) * self.seconds.recip()
    }

    /// The odds that the flow in a box of this size is the background's, because the box is too
    /// small for the flow's patches.
    pub fn unresolved_odds(&self, size: f32) -> f32 {
        (MIN_RESOLVED_SIZE * self.flow_scale / size).powi(4)
    }
}
