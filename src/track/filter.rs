//! A Kalman filter over a box, observed by flow on every frame and by a detector now and then.
//!
//! Every noise is in box sizes and seconds, so that neither resolution nor frame rate matters.

use crate::geometry::{Rect, Similarity, Vec2};
use crate::object::BoxMotion;

/// How far velocity wanders in a second.
const ACCELERATION: f32 = 0.6;
/// How far the box slips in a second from where its velocity takes it.
const SLIP: f32 = 0.08;
/// How far width and height wander in a second, as fractions of themselves.
const GROWTH: f32 = 0.12;
/// The doubt about the velocity of something seen once.
const FIRST_SPEED: f32 = 2.0;
/// The error of the velocity that flow measures, where all of the box agrees.
const FLOW_ERROR: f32 = 0.15;
/// Flow further than this many deviations from the prediction is probably something else's.
const FLOW_GATE: f32 = 2.0;
/// A good detection's error in its centre.
const CENTRE_ERROR: f32 = 0.05;
/// A good detection's error in its width and height, as fractions of themselves.
const SIDE_ERROR: f32 = 0.08;

/// Both axes have the same noises and are observed together, so they share one covariance.
#[derive(Clone, Debug)]
pub struct Filter {
    centre: Vec2,
    /// Against the scene, in pixels a second.
    velocity: Vec2,
    sides: Vec2,
    centre_variance: f32,
    covariance: f32,
    velocity_variance: f32,
    side_variance: f32,
}

impl Filter {
    pub fn new(rect: Rect) -> Self {
        Self {
            centre: rect.centre(),
            velocity: Vec2::ZERO,
            sides: Vec2::new(rect.width, rect.height),
            centre_variance: CENTRE_ERROR.powi(2),
            covariance: 0.0,
            velocity_variance: FIRST_SPEED.powi(2),
            side_variance: SIDE_ERROR.powi(2),
        }
    }

    pub fn rect(&self) -> Rect {
        Rect::around(self.centre, self.sides.x, self.sides.y)
    }

    pub fn velocity(&self) -> Vec2 {
        self.velocity
    }

    /// The unit of length: the side of a square as large as the box.
    pub fn size(&self) -> f32 {
        (self.sides.x * self.sides.y).sqrt()
    }

    /// The deviation of the centre, in box sizes.
    pub fn doubt(&self) -> f32 {
        self.centre_variance.sqrt()
    }

    /// Carries the state into a picture of another resolution.
    pub fn rescale(&mut self, by: Vec2) {
        self.centre = self.centre.scaled(by);
        self.velocity = self.velocity.scaled(by);
        self.sides = self.sides.scaled(by);
    }

    /// Moves on to the next frame, `seconds` later.
    pub fn advance(&mut self, seconds: f32, camera: Similarity, flow: Option<BoxMotion>) {
        self.velocity_variance += ACCELERATION.powi(2) * seconds;
        // Flow measured the step about to be taken, so it corrects the velocity first.
        if let Some(flow) = flow {
            self.observe_flow(flow, seconds, camera);
        }
        self.centre = camera.apply(self.centre) + self.velocity * seconds;
        self.velocity = camera.apply(self.velocity) - camera.shift;
        self.sides = self.sides * camera.zoom();
        self.centre_variance +=
            seconds * (2.0 * self.covariance + seconds * self.velocity_variance + SLIP.powi(2));
        self.covariance += seconds * self.velocity_variance;
        self.side_variance += GROWTH.powi(2) * seconds;
    }

    /// Corrects the velocity by the flow that the box showed over the last `seconds`.
    pub fn observe_flow(&mut self, flow: BoxMotion, seconds: f32, camera: Similarity) {
        if seconds <= 0.0 {
            return;
        }
        let own_shift = flow.shift - (camera.apply(self.centre) - self.centre);
        let surprise = own_shift * seconds.recip() - self.velocity;
        let noise = FLOW_ERROR.powi(2) + (flow.spread / seconds / self.size()).powi(2);
        let expected = self.velocity_variance + noise;
        let excess = (surprise.length() / self.size() / FLOW_GATE).powi(2) / expected;
        let total = expected * excess.max(1.0);
        let (to_centre, to_velocity) = (self.covariance / total, self.velocity_variance / total);
        self.centre += surprise * to_centre;
        self.velocity += surprise * to_velocity;
        self.centre_variance -= to_centre * self.covariance;
        self.covariance *= 1.0 - to_velocity;
        self.velocity_variance *= 1.0 - to_velocity;
    }

    /// Corrects the box by a detection whose error is `roughness` times a good one's.
    pub fn observe_box(&mut self, rect: Rect, roughness: f32) {
        let surprise = rect.centre() - self.centre;
        let total = self.centre_variance + (CENTRE_ERROR * roughness).powi(2);
        let (to_centre, to_velocity) = (self.centre_variance / total, self.covariance / total);
        self.centre += surprise * to_centre;
        self.velocity += surprise * to_velocity;
        self.velocity_variance -= to_velocity * self.covariance;
        self.covariance *= 1.0 - to_centre;
        self.centre_variance *= 1.0 - to_centre;

        let to_sides = self.side_variance / (self.side_variance + (SIDE_ERROR * roughness).powi(2));
        self.sides += (Vec2::new(rect.width, rect.height) - self.sides) * to_sides;
        self.side_variance *= 1.0 - to_sides;
    }
}
