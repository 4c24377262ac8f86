//! An estimate of what one run of a model costs, good enough to spread streams over GPUs.

/// In pixels of video that would keep a GPU as busy. The formulas are fitted to the cascade and the
/// two networks of the benchmarks, against a GPU whose decoders are saturated.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    fixed: f64,
    per_pixel: f64,
}

impl Cost {
    /// A network's input has one size, and its work grows with its weights.
    pub fn of_network(file_bytes: u64) -> Self {
        Self {
            fixed: 1e6 + file_bytes as f64 / 4.0,
            per_pixel: 0.0,
        }
    }

    /// A cascade scans every level of an image pyramid, whose areas form a geometric series.
    pub fn of_cascade(scale_factor: f64) -> Self {
        Self {
            fixed: 0.0,
            per_pixel: (1.0 - scale_factor.powi(-2)).recip(),
        }
    }

    pub fn of_run(self, frame_pixels: f64) -> f64 {
        self.fixed + self.per_pixel * frame_pixels
    }
}
