//! Image files, read as OpenCV's `imread` and `cvtColor` read them.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use image::codecs::png::PngEncoder;
use image::{DynamicImage, ExtendedColorType, ImageDecoder, ImageEncoder, ImageReader};

use crate::cli::output;
use crate::frame::{FrameError, MAX_SIDE};
use crate::geometry::Size;
use crate::ops::morphology::IntegerPixel;
use crate::ops::{CommandQueue, Image};

pub struct ImageFile(DynamicImage);

/// A grey image at its file's bit depth.
pub enum GreyPixels {
    Eight(Vec<u8>),
    Sixteen(Vec<u16>),
}

impl ImageFile {
    /// Detects the format from the content, not the name, and applies the EXIF orientation.
    pub fn open(path: &Path) -> Result<Self> {
        let read = || {
            let mut decoder = ImageReader::open(path)?
                .with_guessed_format()?
                .into_decoder()?;
            let (width, height) = decoder.dimensions();
            let size = Size::new(width, height);
            ensure!(
                size.area() > 0 && width.max(height) <= MAX_SIDE,
                FrameError::Size(size)
            );
            let orientation = decoder.orientation()?;
            let mut image = DynamicImage::from_decoder(decoder)?;
            image.apply_orientation(orientation);
            Ok(Self(image))
        };
        // The image crate's messages already include their causes, so the error chain is dropped.
        read().map_err(|error| anyhow::anyhow!("cannot read the image {}: {error}", path.display()))
    }

    pub fn size(&self) -> Size {
        Size::new(self.0.width(), self.0.height())
    }

    fn is_16_bit(&self) -> bool {
        self.0.color().bytes_per_pixel() > self.0.color().channel_count()
    }

    /// Packed RGB, three bytes per pixel.
    pub fn rgb(&self) -> Vec<u8> {
        if self.is_16_bit() {
            self.0
                .to_rgb16()
                .iter()
                .map(|sample| (sample >> 8) as u8)
                .collect()
        } else {
            self.0.to_rgb8().into_raw()
        }
    }

    pub fn grey(&self) -> Vec<u8> {
        match &self.0 {
            DynamicImage::ImageLuma8(grey) => grey.to_vec(),
            _ => lumas(&self.rgb()).map(|luma| luma as u8).collect(),
        }
    }

    pub fn grey_at_own_depth(&self) -> GreyPixels {
        if self.is_16_bit() {
            GreyPixels::Sixteen(lumas(&self.0.to_rgb16()).map(|luma| luma as u16).collect())
        } else {
            GreyPixels::Eight(self.grey())
        }
    }

    /// One where a pixel is neither black nor fully transparent, else zero.
    pub fn mask(&self) -> Vec<u8> {
        let is_set = |&image::Rgba([red, green, blue, alpha]): &image::Rgba<u16>| {
            (red | green | blue) != 0 && alpha != 0
        };
        self.0
            .to_rgba16()
            .pixels()
            .map(is_set)
            .map(u8::from)
            .collect()
    }
}

/// BT.601 luma, with the 15-bit fixed-point weights that OpenCV uses.
fn lumas<T: Copy + Into<u32>>(rgb: &[T]) -> impl Iterator<Item = u32> {
    rgb.as_chunks().0.iter().map(|pixel| {
        let [red, green, blue] = pixel.map(T::into);
        (9798 * red + 19235 * green + 3735 * blue + (1 << 14)) >> 15
    })
}

pub fn write_png(path: &Path, size: Size, colour: ExtendedColorType, bytes: &[u8]) -> Result<()> {
    let mut out = output::open(Some(path))?;
    let mut write = || -> Result<()> {
        PngEncoder::new(&mut out).write_image(bytes, size.width, size.height, colour)?;
        Ok(out.flush()?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub fn write_grey<Q: CommandQueue, T: IntegerPixel>(
    path: &Path,
    queue: &mut Q,
    image: &Image<Q, T>,
) -> Result<()> {
    let colour = if size_of::<T>() == 1 {
        ExtendedColorType::L8
    } else {
        ExtendedColorType::L16
    };
    write_png(
        path,
        image.size(),
        colour,
        bytemuck::cast_slice(&image.download(queue)?),
    )
}
