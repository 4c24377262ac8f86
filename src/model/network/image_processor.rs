//! How the makers of classifiers and embedding models prepare an image for evaluation.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::folder::{CONFIG_FILES, read_json};
use super::pixels::{PixelValues, normalising};
use crate::frame::MAX_SIDE;
use crate::geometry::Size;
use crate::ops::letterbox::{CentreCrop, Fit, Params, Resampling};

/// The input of most classifiers.
pub const DEFAULT_SIZE: Size = square(224);
/// The mean and the deviation that map colours to between -1 and 1.
const CENTRED: ([f32; 3], [f32; 3]) = ([0.5; 3], [0.5; 3]);

const fn square(side: u32) -> Size {
    Size::new(side, side)
}

/// Preprocessing, with the input size that it is written for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ImageProcessor {
    pub input_size: Size,
    pub params: Params,
}

impl ImageProcessor {
    /// Stretches the image, with Pillow's bilinear filter.
    pub fn stretching(input_size: Size, values: Params) -> Self {
        Self {
            input_size,
            params: Params {
                resampling: Resampling::PillowBilinear,
                ..values
            },
        }
    }

    pub fn siglip(input_size: Size) -> Self {
        Self::stretching(input_size, normalising(1.0 / 255.0, CENTRED.0, CENTRED.1))
    }

    /// Takes the largest part in the image's centre that has the input's proportions.
    pub fn ultralytics(input_size: Size, values: Params) -> Self {
        let fit = Fit::Crop(CentreCrop {
            resized: input_size,
            keeps_aspect_ratio: true,
            rounds_to_even: true,
        });
        Self::stretching(input_size, Params { fit, ..values })
    }

    /// From the preprocessor_config.json in `folder`.
    pub fn hugging_face(folder: &Path) -> Result<Self> {
        read_json::<ProcessorConfig>(&folder.join(CONFIG_FILES[1]))?.processor()
    }

    /// The same for another input size: a centre crop keeps the same share of the image.
    pub fn at(mut self, input_size: Size) -> Result<Params> {
        let is_valid = |size: Size| size.area() > 0 && size.width.max(size.height) <= MAX_SIDE;
        let values = self.params.gain.iter().chain(&self.params.bias);
        ensure!(
            values.copied().all(f32::is_finite),
            "its preprocessing divides by a standard deviation of 0"
        );
        if let Fit::Crop(crop) = &mut self.params.fit {
            let scale = self.input_size.scale_to(input_size);
            let scaled = |side: u32, scale: f32| (side as f32 * scale) as u32;
            crop.resized = Size::new(
                scaled(crop.resized.width, scale.x),
                scaled(crop.resized.height, scale.y),
            );
            ensure!(
                is_valid(crop.resized),
                "its preprocessing resizes to {}, and the limits are 1 and {MAX_SIDE} pixels a side",
                crop.resized
            );
        }
        Ok(self.params)
    }
}

/// The size of which `kept` is the share `crop_pct`, rounded down.
fn before_crop(kept: Size, crop_pct: f64) -> Size {
    let side = |side: u32| (f64::from(side) / crop_pct) as u32;
    Size::new(side(kept.width), side(kept.height))
}

/// The `pretrained_cfg` of a timm model, with timm's defaults.
#[derive(Deserialize)]
#[serde(default)]
pub struct TimmConfig {
    input_size: [u32; 3],
    interpolation: String,
    crop_pct: f64,
    crop_mode: String,
    mean: [f32; 3],
    std: [f32; 3],
}

impl Default for TimmConfig {
    fn default() -> Self {
        Self {
            input_size: [3, DEFAULT_SIZE.height, DEFAULT_SIZE.width],
            interpolation: "bicubic".into(),
            crop_pct: 0.875,
            crop_mode: "center".into(),
            mean: super::pixels::IMAGENET.0,
            std: super::pixels::IMAGENET.1,
        }
    }
}

impl TimmConfig {
    pub fn processor(&self) -> Result<ImageProcessor> {
        let input_size = Size::new(self.input_size[2], self.input_size[1]);
        let keeps_aspect_ratio = match self.crop_mode.as_str() {
            "center" => true,
            "squash" => false,
            other => bail!("its crop_mode is {other:?}; sightd knows \"center\" and \"squash\""),
        };
        let params = Params {
            fit: Fit::Crop(CentreCrop {
                resized: before_crop(input_size, self.crop_pct),
                keeps_aspect_ratio,
                rounds_to_even: true,
            }),
            resampling: match self.interpolation.as_str() {
                "bicubic" | "lanczos" => Resampling::PillowBicubic,
                _ => Resampling::PillowBilinear,
            },
            ..normalising(1.0 / 255.0, self.mean, self.std)
        };
        Ok(ImageProcessor { input_size, params })
    }
}

/// A preprocessor_config.json. Its keys mean different things to different classes of processor.
#[derive(Deserialize)]
struct ProcessorConfig {
    image_processor_type: Option<String>,
    /// The older name of the key above.
    feature_extractor_type: Option<String>,
    size: Option<SizeConfig>,
    do_center_crop: Option<bool>,
    crop_size: Option<SizeConfig>,
    crop_pct: Option<f64>,
    /// The number of one of Pillow's filters.
    resample: Option<u8>,
    do_flip_channel_order: Option<bool>,
    #[serde(flatten)]
    values: PixelValues,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged)]
enum SizeConfig {
    Exact { width: u32, height: u32 },
    Shortest { shortest_edge: u32 },
    Number(u32),
}

impl SizeConfig {
    fn size(self) -> Size {
        match self {
            Self::Exact { width, height } => Size::new(width, height),
            Self::Shortest {
                shortest_edge: side,
            }
            | Self::Number(side) => square(side),
        }
    }
}

impl ProcessorConfig {
    fn is_any(&self, classes: &[&str]) -> bool {
        let name = self.image_processor_type.as_deref();
        let name = name.or(self.feature_extractor_type.as_deref());
        name.is_some_and(|name| classes.iter().any(|class| name.starts_with(class)))
    }

    fn processor(&self) -> Result<ImageProcessor> {
        const LANCZOS: u8 = 1;
        const BICUBIC: u8 = 3;
        let (input_size, fit) = self.sizing()?;
        let normalises = self.values.do_normalize;
        let normalises = normalises.unwrap_or(!self.is_any(&["MobileViT"]));
        let params = Params {
            fit,
            resampling: match self.resample {
                Some(LANCZOS | BICUBIC) => Resampling::PillowBicubic,
                _ => Resampling::PillowBilinear,
            },
            bgr: self.do_flip_channel_order == Some(true),
            ..self.values.params(normalises, CENTRED)
        };
        Ok(ImageProcessor { input_size, params })
    }

    fn sizing(&self) -> Result<(Size, Fit)> {
        /// From this size on, ConvNeXt is evaluated on the whole image.
        const CONVNEXT_UNCROPPED: u32 = 384;
        let stated = self.size.unwrap_or(SizeConfig::Number(DEFAULT_SIZE.width));
        let size = stated.size();
        let keeps_aspect_ratio = match stated {
            SizeConfig::Exact { .. } => false,
            SizeConfig::Shortest { .. } => true,
            SizeConfig::Number(_) => !self.is_any(&["ViT", "DeiT", "Beit"]),
        };
        let crop = |resized| {
            Fit::Crop(CentreCrop {
                resized,
                keeps_aspect_ratio,
                rounds_to_even: false,
            })
        };
        let crop_size = self.crop_size.map(SizeConfig::size);
        let crop_size = crop_size.filter(|_| self.do_center_crop != Some(false));
        Ok(match (crop_size, self.crop_pct) {
            (_, crop_pct) if self.is_any(&["ConvNext"]) => match size.width {
                CONVNEXT_UNCROPPED.. => (size, Fit::Stretch),
                _ => (size, crop(before_crop(size, crop_pct.unwrap_or(0.875)))),
            },
            (kept, Some(crop_pct)) => (kept.unwrap_or(size), crop(before_crop(size, crop_pct))),
            (Some(kept), None) if self.is_any(&["Levit"]) => (kept, crop(before_crop(size, 0.875))),
            (Some(kept), None) => (kept, crop(size)),
            (None, None) if matches!(stated, SizeConfig::Shortest { .. }) => bail!(
                "its preprocessor_config.json gives each image a size of its own; add a `crop_size`"
            ),
            (None, None) => (size, Fit::Stretch),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::Rect;

    /// Where an image of 300x200 lies in the input.
    fn content(processor: ImageProcessor, side: u32) -> Rect {
        let fit = processor.at(square(side)).unwrap().fit;
        fit.content(Size::new(300, 200), square(side))
    }

    fn hugging_face(json: &str) -> ImageProcessor {
        let config: ProcessorConfig = serde_json::from_str(json).unwrap();
        config.processor().unwrap()
    }

    #[test]
    fn each_class_of_processor_has_its_own_rule() {
        let cases = [
            (
                r#"{"feature_extractor_type": "ViTFeatureExtractor", "size": 224}"#,
                Rect::new(0.0, 0.0, 224.0, 224.0),
            ),
            (
                r#"{"feature_extractor_type": "ConvNextFeatureExtractor", "size": 224, "crop_pct": 0.875}"#,
                Rect::new(-80.0, -16.0, 384.0, 256.0),
            ),
            (
                r#"{"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 384}, "crop_pct": 0.875}"#,
                Rect::new(0.0, 0.0, 384.0, 384.0),
            ),
            (
                r#"{"feature_extractor_type": "DeiTFeatureExtractor", "size": 256, "crop_size": 224}"#,
                Rect::new(-16.0, -16.0, 256.0, 256.0),
            ),
            (
                r#"{"feature_extractor_type": "CLIPFeatureExtractor", "size": 224, "crop_size": 224}"#,
                Rect::new(-56.0, 0.0, 336.0, 224.0),
            ),
        ];
        for (json, expected) in cases {
            let processor = hugging_face(json);
            assert_eq!(
                content(processor, processor.input_size.width),
                expected,
                "{json}"
            );
        }
    }

    #[test]
    fn timm_rounds_its_margin_to_even_and_keeps_its_share_at_another_size() {
        let config: TimmConfig = serde_json::from_str(r#"{"crop_pct": 0.95}"#).unwrap();
        let processor = config.processor().unwrap();
        assert_eq!(
            content(processor, 224),
            Rect::new(-64.0, -6.0, 352.0, 235.0)
        );
        assert_eq!(content(processor, 448).height, 470.0);
    }

    #[test]
    fn impossible_numbers_are_refused() {
        for json in [
            r#"{"crop_pct": 0}"#,
            r#"{"crop_pct": -1}"#,
            r#"{"std": [0, 1, 1]}"#,
        ] {
            let config: TimmConfig = serde_json::from_str(json).unwrap();
            assert!(
                config.processor().unwrap().at(DEFAULT_SIZE).is_err(),
                "{json}"
            );
        }
    }
}
