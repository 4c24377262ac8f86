//! What a user can state about a model, where its file does not tell or the default does not suit.

use serde::{Deserialize, Serialize};

use super::pixels;
use crate::geometry::Size;
use crate::ops::letterbox::{Fit, Params};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ModelOptions {
    pub layout: Option<Layout>,
    pub colour_order: Option<ColourOrder>,
    pub normalization: Option<Normalization>,
    pub resize: Option<Resize>,
    /// For a file with a dynamic input size.
    pub input_size: Option<Size>,
    pub precision: Option<Precision>,
}

/// What the columns mean in outputs that have no telling names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Layout {
    /// Box, objectness and class scores, for BGR pixels from 0 to 255
    Yolox,
    /// Box, objectness and class scores; also YOLOv6 and YOLOv7
    Yolov5,
    /// Box and class scores; also YOLO11
    Yolov8,
    /// Corners, score and class, with no duplicates: YOLOv10, YOLO26, or exported with NMS
    EndToEnd,
    /// Box, score and class, before NMS
    Deepstream,
    /// One output of corners, and one of class scores
    YoloNas,
    /// Ultralytics' RT-DETR
    RtDetr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ColourOrder {
    Rgb,
    Bgr,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected \"0-1\", \"0-255\", \"imagenet\" or { mean = [R, G, B], std = [R, G, B] }"
)]
pub enum Normalization {
    Named(NamedNormalization),
    /// Of red, green and blue, on a scale from 0 to 255.
    Custom {
        mean: [f32; 3],
        std: [f32; 3],
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum NamedNormalization {
    #[serde(rename = "0-1")]
    #[value(name = "0-1")]
    ZeroToOne,
    #[serde(rename = "0-255")]
    #[value(name = "0-255")]
    ZeroTo255,
    #[serde(rename = "imagenet")]
    Imagenet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Resize {
    Stretch,
    /// Keep the aspect ratio, and pad on both sides
    Pad,
    /// Keep the aspect ratio, and pad at the right or the bottom
    PadEnd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// That of the file
    Original,
    /// Convolutions and matrix products in FP16
    Fp16,
}

impl Normalization {
    fn params(self) -> Params {
        match self {
            Self::Named(NamedNormalization::ZeroToOne) => pixels::zero_to_one(),
            Self::Named(NamedNormalization::ZeroTo255) => Params::RGB,
            Self::Named(NamedNormalization::Imagenet) => pixels::imagenet(),
            Self::Custom { mean, std } => pixels::normalising(1.0, mean, std),
        }
    }
}

impl ModelOptions {
    /// A family's preprocessing, whose gains and biases are in the order of red, green and blue,
    /// with what the user stated.
    pub(super) fn preprocessing(&self, mut params: Params) -> Params {
        if let Some(normalization) = self.normalization {
            let padding_grey = (params.padding - params.bias[1]) / params.gain[1];
            let stated = normalization.params();
            params.gain = stated.gain;
            params.bias = stated.bias;
            params.padding = padding_grey * stated.gain[1] + stated.bias[1];
        }
        if let Some(order) = self.colour_order {
            params.bgr = order == ColourOrder::Bgr;
        }
        if params.bgr {
            params.gain.reverse();
            params.bias.reverse();
        }
        params.fit = match self.resize {
            Some(Resize::Stretch) => Fit::Stretch,
            Some(Resize::Pad) => Fit::Centre,
            Some(Resize::PadEnd) => Fit::TopLeft,
            None => params.fit,
        };
        params
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stated_normalization_follows_its_colours_and_keeps_the_padding_grey() {
        let options = ModelOptions {
            normalization: Some(Normalization::Custom {
                mean: [10.0, 14.0, 20.0],
                std: [1.0, 2.0, 4.0],
            }),
            ..ModelOptions::default()
        };
        let params = options.preprocessing(pixels::yolox());
        assert!(params.bgr);
        assert_eq!(params.gain, [0.25, 0.5, 1.0]);
        assert_eq!(params.bias, [-5.0, -7.0, -10.0]);
        assert_eq!(params.padding, 50.0);
    }
}
