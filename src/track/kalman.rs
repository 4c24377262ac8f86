//! A constant-velocity Kalman filter over a box. Optical flow measures the velocity on every frame,
//! and a detection measures the centre and the sides whenever there is one.
//!
//! The noise constants are standard deviations in box sizes and seconds, so they depend on neither
//! the resolution nor the frame rate.

use crate::geometry::{Rect, Similarity, Vec2};
use crate::object::BoxMotion;

/// Process noise of the velocity: its random walk over one second.
const VELOCITY_PROCESS_NOISE: f32 = 0.5;
/// Process noise of the centre: its random walk over one second, in addition to the velocity.
const CENTRE_PROCESS_NOISE: f32 = 0.12;
/// Process noise of the width and the height over one second, as fractions of themselves.
const SIDE_PROCESS_NOISE: f32 = 0.15;
/// The uncertainty of the velocity after a single detection.
const INITIAL_VELOCITY_STD_DEV: f32 = 3.0;
/// The cap on the centre's uncertainty. Without it, no detection would match after a detector has
/// skipped its runs for a long time.
const MAX_CENTRE_STD_DEV: f32 = 1.0;

/// Measurement noise of the velocity from optical flow, when all vectors in the box agree.
const FLOW_NOISE: f32 = 0.4;
/// Extra measurement noise per unit of spread of the flow vectors in the box.
const FLOW_SPREAD_NOISE: f32 = 2.0;
/// Extra measurement noise for a box that another object covers completely.
const FLOW_OCCLUSION_NOISE: f32 = 2.0;
/// Flow errors are correlated over this many seconds. The noise of shorter steps is scaled up, so
/// that a higher frame rate does not make the filter overconfident.
const FLOW_CORRELATION_SECONDS: f32 = 0.1;
/// Flow more than this many standard deviations from the prediction probably belongs to another
/// object. Its variance is inflated until it lies on this gate.
const FLOW_GATE: f32 = 3.0;
/// When flow and prediction disagree, either may be right, so this fraction of the difference is
/// added to the centre's uncertainty.
const FLOW_DISAGREEMENT_WEIGHT: f32 = 0.5;

/// Measurement noise of a good detection's centre.
const CENTRE_NOISE: f32 = 0.04;
/// Measurement noise of a good detection's sides, as fractions of themselves.
const SIDE_NOISE: f32 = 0.08;
/// The noise of centre and sides that association assumes. It is larger, since many detections are
/// poor.
const ASSOCIATION_NOISE: f32 = 0.12;
/// Association models those errors by Student's t distribution, whose heavy tails tolerate
/// outliers.
const DEGREES_OF_FREEDOM: f32 = 4.0;

/// The x and y axes have the same noise and are measured together, so they share one 2x2 covariance
/// of centre and velocity. The sides are a random walk, with one variance for both.
#[derive(Clone, Debug)]
pub struct KalmanFilter {
    centre: Vec2,
    /// Relative to the scene, in pixels per second.
    velocity: Vec2,
    sides: Vec2,
    centre_variance: f32,
    covariance: f32,
    velocity_variance: f32,
    side_variance: f32,
}

/// The optical flow in a box since the previous frame.
#[derive(Clone, Copy, Debug)]
pub struct FlowMeasurement {
    pub motion: BoxMotion,
    /// The fraction of the box that another object covers.
    pub occlusion: f32,
}

impl KalmanFilter {
    pub fn new(rect: Rect) -> Self {
        Self {
            centre: rect.centre(),
            velocity: Vec2::ZERO,
            sides: Vec2::new(rect.width, rect.height),
            centre_variance: CENTRE_NOISE.powi(2),
            covariance: 0.0,
            velocity_variance: INITIAL_VELOCITY_STD_DEV.powi(2),
            side_variance: SIDE_NOISE.powi(2),
        }
    }

    pub fn rect(&self) -> Rect {
        Rect::around(self.centre, self.sides.x, self.sides.y)
    }

    pub fn velocity(&self) -> Vec2 {
        self.velocity
    }

    /// The box size, which is the filter's unit of length: the square root of the box's area.
    pub fn size(&self) -> f32 {
        (self.sides.x * self.sides.y).sqrt()
    }

    /// The standard deviation of the centre, in box sizes.
    pub fn std_dev(&self) -> f32 {
        self.centre_variance.sqrt()
    }

    /// The negative log-likelihood of a detection, offset to be 0 for an exact fit with no
    /// uncertainty.
    pub fn neg_log_likelihood(&self, rect: Rect) -> f32 {
        let student_t = |squared_error: f32| {
            (DEGREES_OF_FREEDOM / 2.0 + 1.0) * (squared_error / DEGREES_OF_FREEDOM).ln_1p()
        };
        let variance = self.centre_variance + ASSOCIATION_NOISE.powi(2);
        let distance = (rect.centre() - self.centre).length() / self.size();
        // A person's width changes with stride and heading, so it has half the weight of the
        // height.
        let sides =
            (0.5 * (rect.width / self.sides.x).ln()).hypot((rect.height / self.sides.y).ln());
        student_t(distance.powi(2) / variance)
            + student_t(sides.powi(2) / (self.side_variance + ASSOCIATION_NOISE.powi(2)))
            + (variance / ASSOCIATION_NOISE.powi(2)).ln()
    }

    /// Converts the state to another resolution.
    pub fn rescale(&mut self, by: Vec2) {
        self.centre = self.centre.scaled(by);
        self.velocity = self.velocity.scaled(by);
        self.sides = self.sides.scaled(by);
    }

    /// Compensates camera motion: transforms the state as the scene moved in the frame.
    pub fn apply_camera_motion(&mut self, camera_motion: Similarity) {
        self.centre = camera_motion.apply(self.centre);
        self.velocity = camera_motion.apply(self.velocity) - camera_motion.shift;
        self.sides = self.sides * camera_motion.zoom();
    }

    /// The prediction step to the next frame, `seconds` later, with that frame's flow update.
    pub fn predict(
        &mut self,
        seconds: f32,
        camera_motion: Similarity,
        flow: Option<FlowMeasurement>,
    ) {
        self.velocity_variance += VELOCITY_PROCESS_NOISE.powi(2) * seconds;
        // The flow was measured over this same step, so it updates the velocity before the
        // prediction.
        if let Some(flow) = flow {
            self.update_with_flow(seconds, camera_motion, flow);
        }
        self.apply_camera_motion(camera_motion);
        self.centre += self.velocity * seconds;
        self.centre_variance += seconds
            * (2.0 * self.covariance
                + seconds * self.velocity_variance
                + CENTRE_PROCESS_NOISE.powi(2));
        self.covariance += seconds * self.velocity_variance;
        self.side_variance += SIDE_PROCESS_NOISE.powi(2) * seconds;

        let shrink = (MAX_CENTRE_STD_DEV / self.std_dev()).min(1.0);
        self.centre_variance *= shrink.powi(2);
        self.covariance *= shrink;
    }

    /// The update step for the optical flow over the last `seconds`, which measures the velocity.
    pub fn update_with_flow(
        &mut self,
        seconds: f32,
        camera_motion: Similarity,
        flow: FlowMeasurement,
    ) {
        if seconds <= 0.0 {
            return;
        }
        let object_shift = flow.motion.shift - (camera_motion.apply(self.centre) - self.centre);
        let innovation = object_shift * seconds.recip() - self.velocity;
        let innovation_norm = innovation.length() / self.size();
        let spread = flow.motion.spread / seconds / self.size();
        let noise = FLOW_NOISE.powi(2)
            + (FLOW_SPREAD_NOISE * spread).powi(2)
            + (FLOW_OCCLUSION_NOISE * flow.occlusion).powi(2);
        let noise = noise * (FLOW_CORRELATION_SECONDS / seconds).max(1.0);
        let innovation_variance =
            (self.velocity_variance + noise).max((innovation_norm / FLOW_GATE).powi(2));
        let (centre_gain, velocity_gain) = (
            self.covariance / innovation_variance,
            self.velocity_variance / innovation_variance,
        );
        self.centre += innovation * centre_gain;
        self.velocity += innovation * velocity_gain;
        self.centre_variance += (FLOW_DISAGREEMENT_WEIGHT * innovation_norm).powi(2) * seconds
            - centre_gain * self.covariance;
        self.covariance *= 1.0 - velocity_gain;
        self.velocity_variance *= 1.0 - velocity_gain;
    }

    /// The update step for a detection whose noise is `noise_scale` times that of a good one.
    pub fn update_with_box(&mut self, rect: Rect, noise_scale: f32) {
        let innovation = rect.centre() - self.centre;
        let innovation_variance = self.centre_variance + (CENTRE_NOISE * noise_scale).powi(2);
        let (centre_gain, velocity_gain) = (
            self.centre_variance / innovation_variance,
            self.covariance / innovation_variance,
        );
        self.centre += innovation * centre_gain;
        self.velocity += innovation * velocity_gain;
        self.velocity_variance =
            (self.velocity_variance - velocity_gain * self.covariance).max(0.0);
        self.covariance *= 1.0 - centre_gain;
        self.centre_variance *= 1.0 - centre_gain;

        let side_gain =
            self.side_variance / (self.side_variance + (SIDE_NOISE * noise_scale).powi(2));
        self.sides += (Vec2::new(rect.width, rect.height) - self.sides) * side_gain;
        self.side_variance *= 1.0 - side_gain;
    }
}
