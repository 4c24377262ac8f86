//! The pixel values that families of networks are trained on.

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
