//! Encodes a snapshot and its layers as JPEG and PNG.

use std::f32::consts::TAU;

use anyhow::Result;
use half::slice::HalfFloatSliceExt;
use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder, RgbImage};
use jpeg_encoder::{ChromaSubsamplingMethod, ColorType};

use crate::analysis::{RawSnapshot, SnapshotLayer};
use crate::geometry::{Size, Vec2};
use crate::message;

const JPEG_QUALITY: u8 = 82;
/// Search keeps a thumbnail of every track.
const THUMBNAIL_QUALITY: u8 = 75;

/// The speed, in image widths per second, at which flow has its full colour.
const FULL_COLOUR_SPEED: f32 = 0.06;

/// One analysed frame, with the layers that were requested.
pub struct EncodedSnapshot {
    pub frame: message::Frame,
    pub jpeg: Vec<u8>,
    /// A JPEG in which hue is direction, and brightness speed.
    pub flow: Option<Vec<u8>>,
    /// A PNG that is white where something moves.
    pub mask: Option<Vec<u8>>,
    /// In the camera's own pixels.
    pub corners: Option<Vec<[u32; 2]>>,
}

impl EncodedSnapshot {
    /// This takes milliseconds of CPU.
    pub(super) fn encode(raw: RawSnapshot, frame: message::Frame) -> Result<Self> {
        let flow = raw.flow.as_ref().map(|SnapshotLayer { size, values }| {
            let colours = values.iter().map(|&vector| colour(raw.velocity(vector)));
            jpeg(
                *size,
                colours.collect::<Vec<_>>().as_flattened(),
                JPEG_QUALITY,
            )
        });
        Ok(Self {
            frame,
            jpeg: encode_jpeg(&to_image(&raw))?,
            flow: flow.transpose()?,
            mask: raw.mask.as_ref().map(png).transpose()?,
            corners: raw.corners,
        })
    }
}

pub(super) fn to_image(raw: &RawSnapshot) -> RgbImage {
    let (width, area) = (raw.size.width as usize, raw.size.area());
    let mut image = RgbImage::new(raw.size.width, raw.size.height);
    // A row at a time, so that the floats stay in the cache.
    let mut values = vec![0.0; width];
    for (y, row) in image.as_chunks_mut::<3>().0.chunks_mut(width).enumerate() {
        for plane in 0..3 {
            raw.planes[plane * area + y * width..][..width].convert_to_f32_slice(&mut values);
            for (pixel, value) in row.iter_mut().zip(&values) {
                pixel[plane] = (value + 0.5) as u8;
            }
        }
    }
    image
}

pub(super) fn encode_jpeg(image: &RgbImage) -> Result<Vec<u8>> {
    jpeg(
        Size::new(image.width(), image.height()),
        image,
        JPEG_QUALITY,
    )
}

pub(super) fn encode_thumbnail(image: &RgbImage) -> Result<Vec<u8>> {
    jpeg(
        Size::new(image.width(), image.height()),
        image,
        THUMBNAIL_QUALITY,
    )
}

/// Rightward is red, and the hue turns clockwise through green and blue.
fn colour(velocity: Vec2) -> [u8; 3] {
    let (angle, speed) = (velocity.y.atan2(velocity.x), velocity.length());
    let brightness = 255.0 * (speed / FULL_COLOUR_SPEED).min(1.0);
    [0.0, TAU / 3.0, -TAU / 3.0]
        .map(|primary| (((angle - primary).cos() + 0.5).clamp(0.0, 1.0) * brightness) as u8)
}

fn jpeg(Size { width, height }: Size, rgb: &[u8], quality: u8) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    let mut encoder = jpeg_encoder::Encoder::new(&mut file, quality);
    encoder.set_chroma_subsampling_method(ChromaSubsamplingMethod::Average);
    encoder.encode(rgb, width.try_into()?, height.try_into()?, ColorType::Rgb)?;
    Ok(file)
}

fn png(SnapshotLayer { size, values }: &SnapshotLayer<u8>) -> Result<Vec<u8>> {
    let grey: Vec<_> = values.iter().map(|value| value.min(&1) * 255).collect();
    let mut file = Vec::new();
    let encoder = PngEncoder::new(&mut file);
    encoder.write_image(&grey, size.width, size.height, ExtendedColorType::L8)?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flow_is_black_without_motion_and_coloured_by_direction() {
        assert_eq!(colour(Vec2::ZERO), [0, 0, 0]);
        assert_eq!(colour(Vec2::new(1.0, 0.0)), [255, 0, 0]);
        assert_eq!(colour(Vec2::new(FULL_COLOUR_SPEED / 2.0, 0.0)), [127, 0, 0]);
        assert!(matches!(
            colour(Vec2::new(-1.0, 0.0)),
            [0, 254 | 255, 254 | 255]
        ));
    }
}
