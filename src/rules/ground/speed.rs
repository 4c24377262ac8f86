//! Measures each track's position and speed from the foot of its box.
//!
//! The speed is the slope of a least-squares line through the latest positions on the ground. One
//! pixel is centimetres near the camera and metres far from it, so the line covers more time where
//! the object moves by fewer pixels.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use super::Ground;
use super::homography::distance;
use crate::geometry::{Rect, Size, Vec2};
use crate::track::Track;

/// The fit covers at least this much time, once the track has that much. A box drifts by a few
/// pixels over a second while its object's size changes.
const MIN_WINDOW: Duration = Duration::from_millis(1500);
const MAX_WINDOW: Duration = Duration::from_secs(3);
/// The fit reaches back, up to [`MAX_WINDOW`], until the object has moved by this many pixels.
const MIN_TRAVEL: f32 = 40.0;
/// A track's first speed needs this much time and [`MIN_TRAVEL`], or else [`MAX_FIRST_DELAY`].
const MIN_FIRST_DELAY: Duration = Duration::from_millis(500);
const MAX_FIRST_DELAY: Duration = Duration::from_millis(1500);
/// Bounds the samples of a video with a very high frame rate.
const MAX_SAMPLES: usize = 512;
/// A box this close to the frame's edge, in pixels, may be only a part of its object.
const EDGE: f32 = 2.0;
const KMH_PER_METRE_PER_SECOND: f64 = 3.6;

/// What is known of an object on the ground.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GroundMotion {
    /// In metres.
    pub position: Option<[f64; 2]>,
    pub speed_kmh: Option<f32>,
}

#[derive(Debug)]
struct Sample {
    time: Duration,
    pixel: Vec2,
    metres: [f64; 2],
}

#[derive(Debug, Default)]
struct Path {
    /// The oldest first.
    samples: VecDeque<Sample>,
    motion: GroundMotion,
}

#[derive(Debug)]
pub struct SpeedMeter {
    pub ground: Ground,
    paths: HashMap<u64, Path>,
}

impl SpeedMeter {
    pub fn new(ground: Ground) -> Self {
        Self {
            ground,
            paths: HashMap::new(),
        }
    }

    /// Adds the position that `track` has at video time `time`.
    pub fn observe(&mut self, time: Duration, size: Size, track: &Track) {
        let path = self.paths.entry(track.id).or_default();
        let pixel = Vec2::new(track.rect.centre().x, track.rect.bottom());
        let fraction = pixel.scaled(size.scale_to(Size::new(1, 1)));
        path.motion.position = self.ground.locate(fraction);
        // The foot of a clipped box follows the frame's edge, and a missed object's box is only
        // predicted. The speed stays as it was through both, for a while.
        let is_measured = !is_foot_clipped(track.rect, size) && track.visible_since.is_some();
        if let Some(metres) = path.motion.position.filter(|_| is_measured) {
            path.add(Sample {
                time,
                pixel,
                metres,
            });
        } else if path.is_outdated_at(time) {
            // The object may have stopped at the edge.
            path.motion.speed_kmh = None;
        }
    }

    pub fn motion(&self, track: u64) -> GroundMotion {
        let path = self.paths.get(&track);
        path.map(|path| path.motion).unwrap_or_default()
    }

    pub fn forget(&mut self, track: u64) {
        self.paths.remove(&track);
    }
}

fn is_foot_clipped(rect: Rect, size: Size) -> bool {
    rect.x < EDGE
        || rect.right() > size.width as f32 - EDGE
        || rect.bottom() > size.height as f32 - EDGE
}

impl Path {
    fn is_outdated_at(&self, time: Duration) -> bool {
        let latest = self.samples.back();
        latest.is_some_and(|latest| time.saturating_sub(latest.time) > MAX_WINDOW)
    }

    fn add(&mut self, sample: Sample) {
        let age = |old: &Sample| sample.time.saturating_sub(old.time);
        let is_far = |old: &Sample| (sample.pixel - old.pixel).length() >= MIN_TRAVEL;
        // An idle camera's keyframes can be further apart than the window. An object that has
        // stayed in its place between two of them must not keep the speed at which it arrived.
        let kept = usize::from(self.samples.back().is_some_and(|latest| !is_far(latest)));
        while self.samples.len() >= MAX_SAMPLES
            || (self.samples.len() > kept && age(&self.samples[0]) > MAX_WINDOW)
        {
            self.samples.pop_front();
        }
        // An object that was hidden for longer than the window may have changed its speed since.
        if self.samples.is_empty() {
            self.motion.speed_kmh = None;
        }
        let mut older = self.samples.iter();
        let start = older.rposition(|old| age(old) >= MIN_WINDOW && is_far(old));
        let start = start.unwrap_or(0);
        let is_enough = self.samples.get(start).is_some_and(|first| {
            age(first) >= MAX_FIRST_DELAY || (age(first) >= MIN_FIRST_DELAY && is_far(first))
        });
        self.samples.push_back(sample);
        if is_enough {
            let speed = fitted_speed(&self.samples.make_contiguous()[start..]);
            self.motion.speed_kmh = Some((speed * KMH_PER_METRE_PER_SECOND) as f32);
        }
    }
}

/// In metres per second. The samples must span some time.
fn fitted_speed(samples: &[Sample]) -> f64 {
    let times = || samples.iter().map(|sample| sample.time.as_secs_f64());
    let mean = times().sum::<f64>() / samples.len() as f64;
    let variation: f64 = times().map(|time| (time - mean).powi(2)).sum();
    let velocity = [0, 1].map(|axis| {
        // Map coordinates are millions of metres, which would amplify the rounding of `mean`.
        let offsets = samples
            .iter()
            .map(|sample| sample.metres[axis] - samples[0].metres[axis]);
        let products = times()
            .zip(offsets)
            .map(|(time, offset)| (time - mean) * offset);
        products.sum::<f64>() / variation
    });
    distance(velocity, [0.0; 2])
}
