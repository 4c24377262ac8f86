//! Tells a blob that goes somewhere from one that sways or flickers in its place.
//!
//! Two measurements must agree. The box of a leaf or of a patch of light can jump, but the flow in
//! it sums to little. The flow in a fountain adds up, but its box stays.

use crate::geometry::{Rect, Similarity, Size, Vec2};
use crate::object::BoxMotion;

/// How far an object must travel, in box sizes.
const DISTANCE: f32 = 0.4;
/// The same for a small one, since a leaf sways by more than its own size.
const SMALL_DISTANCE: f32 = 1.5;
/// Between those two, the distance is this fraction of the frame's diagonal.
const FRAME_DISTANCE: f32 = 0.015;
/// The cap on the distance, in the same unit, so that a close object need not cross the frame.
const MAX_FRAME_DISTANCE: f32 = 0.025;
/// The path that was not progress is added to the distance, up to this multiple of it.
const MAX_DETOUR: f32 = 2.0;
/// The centre of a box moves this much as fast as an object that is entering the frame.
const MIN_BOX_SPEED: f32 = 0.5;

/// An object that comes straight at the camera only grows. This is the logarithm of the factor by
/// which both its sides must.
const MIN_GROWTH: f32 = 0.4;
/// A gust makes a blob grow too, but in fewer seconds than this.
const MIN_GROWTH_SECONDS: f32 = 1.0;
/// The box size that it must reach, as a fraction of the frame's diagonal.
const MIN_GROWN_SIZE: f32 = 0.06;
/// The growth is steady if all changes of size add up to at most this multiple of it.
const MAX_RESIZING: f32 = 1.5;
/// The fraction of the growth that the flow must show. Spreading light shows none.
const MIN_GROWTH_IN_FLOW: f32 = 0.2;

/// How a target has moved since it was first detected, apart from camera motion.
#[derive(Clone, Debug)]
pub struct Travel {
    /// The first box, moved with the scene.
    start: Rect,
    seconds: f32,
    /// The sum of the flow vectors in the box, and the sum of their lengths.
    net_flow: Vec2,
    path_length: f32,
    /// The latest box size, and the sum of its logarithmic changes in both directions.
    size: f32,
    resizing: f32,
    /// The logarithmic growth that would explain the spread of the flow.
    growth_in_flow: f32,
}

impl Travel {
    pub fn new(start: Rect) -> Self {
        Self {
            start,
            seconds: 0.0,
            net_flow: Vec2::ZERO,
            path_length: 0.0,
            size: start.side(),
            resizing: 0.0,
            growth_in_flow: 0.0,
        }
    }

    /// Adds the step to the next frame, `seconds` later, in which the box `rect` showed `motion`.
    pub fn step(
        &mut self,
        seconds: f32,
        rect: Rect,
        camera_motion: Similarity,
        motion: Option<BoxMotion>,
    ) {
        let camera_shift = |rect: Rect| camera_motion.apply(rect.centre()) - rect.centre();
        self.start = self.start.shifted(camera_shift(self.start));
        self.seconds += seconds;
        self.resizing += (rect.side() / self.size).ln().abs();
        self.size = rect.side();
        if let Some(motion) = motion {
            let shift = motion.shift - camera_shift(rect);
            self.net_flow += shift;
            self.path_length += shift.length();
            // The flow is sampled in the middle half of the box, where a sample is an eighth of each
            // side from the centre, on average.
            self.growth_in_flow += motion.spread * 8.0 / (rect.width + rect.height);
        }
    }

    /// Whether the target, whose box is now `rect`, has travelled or approached. `max_sway` limits
    /// the further distance that is asked of a small one, in pixels. An empty `frame` is unbounded.
    pub fn has_gone_somewhere(&self, rect: Rect, frame: Size, max_sway: f32) -> bool {
        let diagonal = match frame.area() {
            0 => f32::INFINITY,
            _ => (frame.width as f32).hypot(frame.height as f32),
        };
        self.has_travelled(rect, diagonal, max_sway) || self.has_approached(rect, diagonal)
    }

    fn has_travelled(&self, rect: Rect, diagonal: f32, max_sway: f32) -> bool {
        let distance = (FRAME_DISTANCE * diagonal)
            .min(SMALL_DISTANCE * rect.side())
            .min(max_sway)
            .max(DISTANCE * rect.side())
            .min(MAX_FRAME_DISTANCE * diagonal);
        let net = self.net_flow.length();
        let needed = distance + (self.path_length - net).min(MAX_DETOUR * distance);
        let moved = rect.centre() - self.start.centre();
        let along_flow = (moved.x * self.net_flow.x + moved.y * self.net_flow.y) / net;
        net >= needed && along_flow >= MIN_BOX_SPEED * needed
    }

    fn has_approached(&self, rect: Rect, diagonal: f32) -> bool {
        let factor = (rect.width / self.start.width).min(rect.height / self.start.height);
        let growth = factor.ln();
        growth >= MIN_GROWTH
            && self.seconds >= MIN_GROWTH_SECONDS
            && rect.side() >= MIN_GROWN_SIZE * diagonal
            && self.resizing <= MAX_RESIZING * growth
            && self.growth_in_flow >= MIN_GROWTH_IN_FLOW * growth
    }
}
