//! A constant-velocity Kalman filter over a box. Optical flow measures the velocity on every frame,
//! and a detection measures the centre and the sides whenever there is one.
//!
//! The noise constants are standard deviations in box sizes and seconds, so they depend on neither
//! the resolution nor the frame rate.

use super::axis::Axis;
use super::frame::FrameInfo;
use crate::geometry::{Rect, Similarity, Vec2};
use crate::object::BoxMotion;

/// Process noise of the velocity: its random walk over one second, for an object at rest.
const VELOCITY_PROCESS_NOISE: f32 = 0.44;
/// Extra process noise of the velocity, per unit of speed.
const SPEED_PROCESS_NOISE: f32 = 0.18;
/// Process noise of the centre: its random walk over one second, in addition to the velocity.
const CENTRE_PROCESS_NOISE: f32 = 0.081;
/// Vertical process noise, relative to horizontal. Perspective foreshortens motion on the ground.
const VERTICAL_FACTOR: f32 = 0.51;
/// Process noise of the width over one second, as a fraction of itself.
const WIDTH_PROCESS_NOISE: f32 = 0.18;
/// The same for the height, which depends less on pose and heading.
const HEIGHT_PROCESS_NOISE: f32 = 0.04;
/// The typical rate at which a box grows or shrinks with distance, as a fraction per second.
const GROWTH_STD_DEV: f32 = 0.083;
/// The correlation time of that rate.
const GROWTH_SECONDS: f32 = 2.0;
/// The uncertainty of the velocity after a single detection.
const INITIAL_VELOCITY_STD_DEV: f32 = 2.5;
/// The cap on the centre's uncertainty. Without it, no detection would match after a detector has
/// skipped its runs for a long time.
const MAX_CENTRE_STD_DEV: f32 = 1.0;
/// An offset that all detections share changes the velocity as if it had built up over this many
/// seconds.
const COMMON_OFFSET_SECONDS: f32 = 0.15;

/// Measurement noise of the velocity from optical flow, when all vectors in the box agree.
const FLOW_NOISE: f32 = 0.31;
/// Extra measurement noise per unit of spread of the flow vectors in the box.
const FLOW_SPREAD_NOISE: f32 = 1.4;
/// Extra measurement noise for a box that another object covers completely.
const FLOW_OCCLUSION_NOISE: f32 = 3.8;
/// Flow errors are correlated over this many seconds. The noise of shorter steps is scaled up, so
/// that a higher frame rate does not make the filter overconfident.
const FLOW_CORRELATION_SECONDS: f32 = 0.1;
/// Flow more than this many standard deviations from the prediction probably belongs to another
/// object. Its variance is inflated until it lies on this gate.
const FLOW_GATE: f32 = 2.0;
/// When flow and prediction disagree, either may be right, so this fraction of the difference is
/// added to the centre's uncertainty.
const FLOW_DISAGREEMENT_WEIGHT: f32 = 0.15;

/// Measurement noise of a good detection's centre.
const CENTRE_NOISE: f32 = 0.041;
/// Measurement noise of a good detection's width, as a fraction of itself.
const WIDTH_NOISE: f32 = 0.1;
/// The same for its height.
const HEIGHT_NOISE: f32 = 0.037;

/// The noise of the centre that association assumes. It is larger, since many detections are poor.
const ASSOCIATION_CENTRE_NOISE: f32 = 0.075;
/// The same for the width.
const ASSOCIATION_WIDTH_NOISE: f32 = 0.2;
/// The same for the height.
const ASSOCIATION_HEIGHT_NOISE: f32 = 0.086;
/// Association models those errors by Student's t distribution, whose heavy tails tolerate
/// outliers.
const DEGREES_OF_FREEDOM: f32 = 4.1;

#[derive(Clone, Debug)]
pub struct KalmanFilter {
    /// In pixels, with velocities relative to the scene. The variances are in box sizes.
    centre: [Axis; 2],
    /// The logarithms of the width and the height. Only the height has a rate, which both follow.
    sides: [Axis; 2],
    /// The width and the height in pixels. They are read far more often than they change.
    extent: Vec2,
}

/// The optical flow in a box since the previous frame.
#[derive(Clone, Copy, Debug)]
pub struct FlowMeasurement {
    pub motion: BoxMotion,
    /// The fraction of the box that another object covers.
    pub occlusion: f32,
}

/// The negative log-density of Student's t in two dimensions, offset to be 0 for no error.
fn student_t(squared_error: f32) -> f32 {
    (DEGREES_OF_FREEDOM / 2.0 + 1.0) * (squared_error / DEGREES_OF_FREEDOM).ln_1p()
}

impl KalmanFilter {
    pub fn new(rect: Rect) -> Self {
        let centre = rect.centre();
        Self {
            centre: [(centre.x, 1.0), (centre.y, VERTICAL_FACTOR)].map(|(value, factor)| {
                Axis::new(value, CENTRE_NOISE, INITIAL_VELOCITY_STD_DEV * factor)
            }),
            sides: [
                Axis::new(rect.width.ln(), WIDTH_NOISE, 0.0),
                Axis::new(rect.height.ln(), HEIGHT_NOISE, GROWTH_STD_DEV),
            ],
            extent: Vec2::new(rect.width, rect.height),
        }
    }

    pub fn rect(&self) -> Rect {
        Rect::around(self.position(), self.extent.x, self.extent.y)
    }

    fn refresh_extent(&mut self) {
        self.extent = Vec2::new(self.sides[0].value.exp(), self.sides[1].value.exp());
    }

    fn position(&self) -> Vec2 {
        Vec2::new(self.centre[0].value, self.centre[1].value)
    }

    pub fn velocity(&self) -> Vec2 {
        Vec2::new(self.centre[0].rate, self.centre[1].rate)
    }

    fn set_motion(&mut self, position: Vec2, velocity: Vec2) {
        let [x, y] = &mut self.centre;
        (x.value, y.value) = (position.x, position.y);
        (x.rate, y.rate) = (velocity.x, velocity.y);
    }

    /// The box size, which is the filter's unit of length: the square root of the box's area.
    pub fn size(&self) -> f32 {
        (self.extent.x * self.extent.y).sqrt()
    }

    /// The standard deviation of the centre, in box sizes.
    pub fn std_dev(&self) -> f32 {
        self.centre[0].variance.max(self.centre[1].variance).sqrt()
    }

    /// The speed less its standard deviation, in box sizes per second.
    pub fn certain_speed(&self) -> f32 {
        (self.velocity().length() / self.size() - self.centre[0].rate_variance.sqrt()).max(0.0)
    }

    /// The negative log-likelihood of a detection, offset to be 0 for an exact fit with no
    /// uncertainty.
    pub fn neg_log_likelihood(&self, rect: Rect) -> f32 {
        let noise = ASSOCIATION_CENTRE_NOISE.powi(2);
        let [across, down] = self.centre.map(|axis| axis.variance + noise);
        let offset = (rect.centre() - self.position()) * self.size().recip();
        let side_error = |side: &Axis, measured: f32, noise: f32| {
            (measured.ln() - side.value).powi(2) / (side.variance + noise.powi(2))
        };
        let sides = side_error(&self.sides[0], rect.width, ASSOCIATION_WIDTH_NOISE)
            + side_error(&self.sides[1], rect.height, ASSOCIATION_HEIGHT_NOISE);
        student_t(offset.x.powi(2) / across + offset.y.powi(2) / down)
            + student_t(sides)
            + ((across * down).sqrt() / noise).ln()
    }

    /// The same for the optical flow in a detection's box.
    pub fn flow_neg_log_likelihood(&self, frame: &FrameInfo, motion: BoxMotion) -> f32 {
        if frame.seconds <= 0.0 {
            return 0.0;
        }
        let error = (frame.velocity(motion, self.position()) - self.velocity()).length();
        let variance = self.centre[0].rate_variance + self.flow_noise(frame, motion);
        student_t((error / self.size()).powi(2) / variance)
    }

    /// The variance of the velocity that one frame's flow shows.
    fn flow_noise(&self, frame: &FrameInfo, motion: BoxMotion) -> f32 {
        let size = self.size();
        let spread = motion.spread / frame.seconds / size;
        FLOW_NOISE.powi(2) + (FLOW_SPREAD_NOISE * spread).powi(2) + frame.unresolved_odds(size)
    }

    /// The same box, at rest.
    pub fn stopped(&self) -> Self {
        let mut stopped = self.clone();
        stopped.set_motion(self.position(), Vec2::ZERO);
        stopped
    }

    /// The prediction step for an object that is taken to be at rest, apart from shuffling.
    pub fn predict_at_rest(&mut self, seconds: f32) {
        for (axis, factor) in self.centre.iter_mut().zip([1.0, VERTICAL_FACTOR]) {
            axis.variance += (CENTRE_PROCESS_NOISE * factor).powi(2) * seconds;
        }
    }

    /// Converts the state to another resolution.
    pub fn rescale(&mut self, by: Vec2) {
        self.set_motion(self.position().scaled(by), self.velocity().scaled(by));
        self.sides[0].value += by.x.ln();
        self.sides[1].value += by.y.ln();
        self.refresh_extent();
    }

    /// Compensates camera motion: transforms the state as the scene moved in the frame.
    pub fn apply_camera_motion(&mut self, camera_motion: Similarity) {
        if camera_motion == Similarity::IDENTITY {
            return;
        }
        self.set_motion(
            camera_motion.apply(self.position()),
            camera_motion.apply(self.velocity()) - camera_motion.shift,
        );
        let zoom = camera_motion.zoom();
        for side in &mut self.sides {
            side.value += zoom.ln();
        }
        self.extent = self.extent * zoom;
    }

    /// Compensates camera motion that shows as an `offset` of all detections from their targets.
    pub fn apply_common_offset(&mut self, frame: &FrameInfo, offset: Vec2) {
        let seconds = COMMON_OFFSET_SECONDS + frame.seconds;
        self.set_motion(
            self.position() + offset,
            self.velocity() + offset * seconds.recip(),
        );
    }

    /// The prediction step to the next frame, with that frame's flow update.
    pub fn predict(&mut self, frame: &FrameInfo, flow: Option<FlowMeasurement>) {
        let (seconds, factors) = (frame.seconds, [1.0, VERTICAL_FACTOR]);
        let speed = self.velocity().length() / self.size();
        let noise = VELOCITY_PROCESS_NOISE.powi(2) + (SPEED_PROCESS_NOISE * speed).powi(2);
        for (axis, factor) in self.centre.iter_mut().zip(factors) {
            axis.rate_variance += noise * factor.powi(2) * seconds;
        }
        // The flow was measured over this same step, so it updates the velocity before the
        // prediction.
        if let Some(flow) = flow {
            self.update_with_flow(frame, flow);
        }
        self.apply_camera_motion(frame.camera_motion);
        for (axis, factor) in self.centre.iter_mut().zip(factors) {
            axis.advance(seconds, CENTRE_PROCESS_NOISE * factor);
            axis.cap_std_dev(MAX_CENTRE_STD_DEV);
        }

        let [width, height] = &mut self.sides;
        height.decay_rate((-seconds / GROWTH_SECONDS).exp(), GROWTH_STD_DEV);
        height.advance(seconds, HEIGHT_PROCESS_NOISE);
        width.advance(seconds, WIDTH_PROCESS_NOISE);
        width.value += height.rate * seconds;
        self.refresh_extent();
    }

    /// The update step for the optical flow since the previous frame, which measures the velocity.
    pub fn update_with_flow(&mut self, frame: &FrameInfo, flow: FlowMeasurement) {
        if frame.seconds <= 0.0 {
            return;
        }
        let measured = frame.velocity(flow.motion, self.position());
        let innovation = (measured - self.velocity()).length() / self.size();
        let noise = (self.flow_noise(frame, flow.motion)
            + (FLOW_OCCLUSION_NOISE * flow.occlusion).powi(2))
            * (FLOW_CORRELATION_SECONDS / frame.seconds).max(1.0);
        let axes = [(measured.x, 1.0), (measured.y, VERTICAL_FACTOR)];
        for (axis, (measured, factor)) in self.centre.iter_mut().zip(axes) {
            let on_gate = (innovation / FLOW_GATE).powi(2) - axis.rate_variance;
            axis.update_rate(measured, noise.max(on_gate));
            axis.variance +=
                (FLOW_DISAGREEMENT_WEIGHT * innovation * factor).powi(2) * frame.seconds;
        }
    }

    /// The update step for a detection whose noise is `noise_scale` times that of a good one.
    pub fn update_with_box(&mut self, rect: Rect, noise_scale: f32) {
        let centre = rect.centre();
        for (axis, measured) in self.centre.iter_mut().zip([centre.x, centre.y]) {
            axis.update_value(measured, (CENTRE_NOISE * noise_scale).powi(2));
        }
        let sides = [(rect.width, WIDTH_NOISE), (rect.height, HEIGHT_NOISE)];
        for (side, (measured, noise)) in self.sides.iter_mut().zip(sides) {
            side.update_value(measured.ln(), (noise * noise_scale).powi(2));
        }
        self.refresh_extent();
    }
}
