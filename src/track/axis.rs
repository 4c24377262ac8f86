//! A constant-velocity Kalman filter over one number.
//!
//! The variances may be in another unit than the state, since the gains are only their ratios.

#[derive(Clone, Copy, Debug, Default)]
pub struct Axis {
    pub value: f32,
    /// Per second.
    pub rate: f32,
    pub variance: f32,
    pub rate_variance: f32,
    covariance: f32,
}

impl Axis {
    pub fn new(value: f32, std_dev: f32, rate_std_dev: f32) -> Self {
        Self {
            value,
            variance: std_dev.powi(2),
            rate_variance: rate_std_dev.powi(2),
            ..Self::default()
        }
    }

    /// The prediction step. `noise` is the value's random walk over one second.
    pub fn advance(&mut self, seconds: f32, noise: f32) {
        self.value += self.rate * seconds;
        self.variance +=
            seconds * (2.0 * self.covariance + seconds * self.rate_variance + noise.powi(2));
        self.covariance += seconds * self.rate_variance;
    }

    /// Multiplies the rate by `factor`, as one step of a Gauss-Markov process whose standard
    /// deviation is `std_dev`.
    pub fn decay_rate(&mut self, factor: f32, std_dev: f32) {
        self.rate *= factor;
        self.covariance *= factor;
        self.rate_variance += (1.0 - factor.powi(2)) * (std_dev.powi(2) - self.rate_variance);
    }

    pub fn cap_std_dev(&mut self, cap: f32) {
        let shrink = (cap / self.variance.sqrt()).min(1.0);
        self.variance *= shrink.powi(2);
        self.covariance *= shrink;
    }

    /// The update step for a measurement of the value, whose variance is `noise`.
    pub fn update_value(&mut self, measured: f32, noise: f32) {
        let (innovation, total) = (measured - self.value, self.variance + noise);
        let (gain, rate_gain) = (self.variance / total, self.covariance / total);
        self.value += innovation * gain;
        self.rate += innovation * rate_gain;
        self.rate_variance = (self.rate_variance - rate_gain * self.covariance).max(0.0);
        self.covariance *= 1.0 - gain;
        self.variance *= 1.0 - gain;
    }

    /// The update step for a measurement of the rate, whose variance is `noise`.
    pub fn update_rate(&mut self, measured: f32, noise: f32) {
        let (innovation, total) = (measured - self.rate, self.rate_variance + noise);
        let (gain, rate_gain) = (self.covariance / total, self.rate_variance / total);
        self.value += innovation * gain;
        self.rate += innovation * rate_gain;
        self.variance = (self.variance - gain * self.covariance).max(0.0);
        self.covariance *= 1.0 - rate_gain;
        self.rate_variance *= 1.0 - rate_gain;
    }
}
