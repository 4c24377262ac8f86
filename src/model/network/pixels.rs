//! The pixel values that families of networks are trained on.

use serde::Deserialize;

use crate::ops::letterbox::{Fit, Params};

/// The mean and the standard deviation of ImageNet's red, green and blue.
pub const IMAGENET: ([f32; 3], [f32; 3]) = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
/// The grey that every YOLO is padded with.
const YOLO_PADDING: f32 = 114.0;

/// Maps each colour to `(colour * scale - mean) / deviation`.
pub fn normalising(scale: f32, mean: [f32; 3], deviation: [f32; 3]) -> Params {
    Params {
        gain: deviation.map(|deviation| scale / deviation),
        bias: std::array::from_fn(|plane| -mean[plane] / deviation[plane]),
        ..Params::RGB
    }
}

/// The keys of a preprocessor_config.json that map colours to a network's values.
#[derive(Deserialize)]
pub struct PixelValues {
    do_rescale: Option<bool>,
    rescale_factor: Option<f32>,
    pub do_normalize: Option<bool>,
    image_mean: Option<[f32; 3]>,
    image_std: Option<[f32; 3]>,
    /// EfficientNet's: 1 is subtracted after rescaling.
    rescale_offset: Option<bool>,
    /// EfficientNet's: the values are divided by the deviation a second time.
    include_top: Option<bool>,
}

impl PixelValues {
    /// `default` has the mean and the deviation for a file that leaves them out.
    pub fn params(&self, normalises: bool, default: ([f32; 3], [f32; 3])) -> Params {
        let stated_deviation = self.image_std.unwrap_or(default.1);
        let (mut mean, mut deviation) = if normalises {
            (self.image_mean.unwrap_or(default.0), stated_deviation)
        } else {
            ([0.0; 3], [1.0; 3])
        };
        let scale = match self.do_rescale {
            Some(false) => 1.0,
            _ => self.rescale_factor.unwrap_or(1.0 / 255.0),
        };
        if self.rescale_offset == Some(true) {
            mean = mean.map(|mean| mean + 1.0);
        }
        if self.include_top == Some(true) {
            deviation = std::array::from_fn(|plane| deviation[plane] * stated_deviation[plane]);
        }
        normalising(scale, mean, deviation)
    }
}

pub fn zero_to_one() -> Params {
    normalising(1.0 / 255.0, [0.0; 3], [1.0; 3])
}

pub fn imagenet() -> Params {
    normalising(1.0 / 255.0, IMAGENET.0, IMAGENET.1)
}

pub fn yolox() -> Params {
    Params {
        fit: Fit::TopLeft,
        bgr: true,
        padding: YOLO_PADDING,
        ..Params::RGB
    }
}

/// For YOLOv5 and those after it.
pub fn yolo() -> Params {
    Params {
        fit: Fit::Centre,
        padding: YOLO_PADDING / 255.0,
        ..zero_to_one()
    }
}
