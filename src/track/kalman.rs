//! A Kalman filter over a box, observed by flow on every frame and by a detector now and then.
//!
//! Every noise is in box sizes and seconds, so that neither resolution nor frame rate matters.

use crate::geometry::{Rect, Similarity, Vec2};
use crate::object::BoxMotion;

/// How far velocity wanders in a second.
const ACCELERATION: f32 = 0.5;
/// How far the box slips in a second from where its velocity takes it.
const SLIP: f32 = 0.12;
/// How far width and height wander in a second, as fractions of themselves.
const GROWTH: f32 = 0.15;
/// The doubt about the velocity of something seen once.
const FIRST_SPEED: f32 = 3.0;
/// Doubt about the centre stops growing here, or nothing would match after a detector's long rest.
const MOST_DOUBT: f32 = 1.0;

/// The error of the velocity that flow measures, where all of the box agrees.
const FLOW_ERROR: f32 = 0.4;
/// What is added to that for the spread of the flow in the box, and for a box that others cover.
const SPREAD_ERROR: f32 = 2.0;
const COVERED_ERROR: f32 = 2.0;
/// Flow errs in the same way for this many seconds, so more frames than that tell nothing new.
const FLOW_PERSISTENCE: f32 = 0.1;
/// Flow further than this many deviations from the prediction is probably something else's.
const FLOW_GATE: f32 = 3.0;
/// Where flow and prediction disagree either may be right, and this share becomes doubt.
const DISAGREEMENT: f32 = 0.5;

/// A good detection's error in its centre, and in its sides as fractions of themselves.
const CENTRE_ERROR: f32 = 0.04;
const SIDE_ERROR: f32 = 0.08;
/// The error that a match allows for in both, since many detections are not good ones.
const MATCH_ERROR: f32 = 0.12;
/// The degrees of freedom of the Student's t distribution of those errors.
const TAIL: f32 = 4.0;

/// Both axes have the same noises and are observed together, so they share one covariance.
#[derive(Clone, Debug)]
pub struct KalmanFilter {
    centre: Vec2,
    /// Against the scene, in pixels a second.
    velocity: Vec2,
    sides: Vec2,
    centre_variance: f32,
    covariance: f32,
    velocity_variance: f32,
    side_variance: f32,
}

/// What flow measured in a box since the previous frame.
#[derive(Clone, Copy, Debug)]
pub struct Flow {
    pub motion: BoxMotion,
    /// The share of the box that another object covers.
    pub covered: f32,
}

impl KalmanFilter {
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

    /// How unlikely a detection is, as a negative logarithm that is 0 for a certain and exact fit.
    pub fn misfit(&self, rect: Rect) -> f32 {
        let unlikeliness = |square: f32| (TAIL / 2.0 + 1.0) * (square / TAIL).ln_1p();
        let variance = self.centre_variance + MATCH_ERROR.powi(2);
        let distance = (rect.centre() - self.centre).length() / self.size();
        // Width changes with stride and heading, so it counts for half.
        let sides =
            (0.5 * (rect.width / self.sides.x).ln()).hypot((rect.height / self.sides.y).ln());
        unlikeliness(distance.powi(2) / variance)
            + unlikeliness(sides.powi(2) / (self.side_variance + MATCH_ERROR.powi(2)))
            + (variance / MATCH_ERROR.powi(2)).ln()
    }

    /// Carries the state into a picture of another resolution.
    pub fn rescale(&mut self, by: Vec2) {
        self.centre = self.centre.scaled(by);
        self.velocity = self.velocity.scaled(by);
        self.sides = self.sides.scaled(by);
    }

    /// Moves with the scene, as the camera's own motion shifts that.
    pub fn follow_camera(&mut self, camera_motion: Similarity) {
        self.centre = camera_motion.apply(self.centre);
        self.velocity = camera_motion.apply(self.velocity) - camera_motion.shift;
        self.sides = self.sides * camera_motion.zoom();
    }

    /// Moves on to the next frame, `seconds` later.
    pub fn advance(&mut self, seconds: f32, camera_motion: Similarity, flow: Option<Flow>) {
        self.velocity_variance += ACCELERATION.powi(2) * seconds;
        // Flow measured the step about to be taken, so it corrects the velocity first.
        if let Some(flow) = flow {
            self.observe_flow(seconds, camera_motion, flow);
        }
        self.follow_camera(camera_motion);
        self.centre += self.velocity * seconds;
        self.centre_variance +=
            seconds * (2.0 * self.covariance + seconds * self.velocity_variance + SLIP.powi(2));
        self.covariance += seconds * self.velocity_variance;
        self.side_variance += GROWTH.powi(2) * seconds;

        let shrink = (MOST_DOUBT / self.doubt()).min(1.0);
        self.centre_variance *= shrink.powi(2);
        self.covariance *= shrink;
    }

    /// Corrects the velocity by the flow that the box showed over the last `seconds`.
    pub fn observe_flow(&mut self, seconds: f32, camera_motion: Similarity, flow: Flow) {
        if seconds <= 0.0 {
            return;
        }
        let own_shift = flow.motion.shift - (camera_motion.apply(self.centre) - self.centre);
        let surprise = own_shift * seconds.recip() - self.velocity;
        let [apart, spread] =
            [surprise.length(), flow.motion.spread / seconds].map(|speed| speed / self.size());
        let noise = FLOW_ERROR.powi(2)
            + (SPREAD_ERROR * spread).powi(2)
            + (COVERED_ERROR * flow.covered).powi(2);
        let noise = noise * (FLOW_PERSISTENCE / seconds).max(1.0);
        let total = (self.velocity_variance + noise).max((apart / FLOW_GATE).powi(2));
        let (to_centre, to_velocity) = (self.covariance / total, self.velocity_variance / total);
        self.centre += surprise * to_centre;
        self.velocity += surprise * to_velocity;
        self.centre_variance +=
            (DISAGREEMENT * apart).powi(2) * seconds - to_centre * self.covariance;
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
        self.velocity_variance = (self.velocity_variance - to_velocity * self.covariance).max(0.0);
        self.covariance *= 1.0 - to_centre;
        self.centre_variance *= 1.0 - to_centre;

        let to_sides = self.side_variance / (self.side_variance + (SIDE_ERROR * roughness).powi(2));
        self.sides += (Vec2::new(rect.width, rect.height) - self.sides) * to_sides;
        self.side_variance *= 1.0 - to_sides;
    }
}
