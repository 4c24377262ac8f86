//! `sightd op frame`: a video's first frame, in RGB.

use std::path::PathBuf;

use anyhow::Result;
use image::ExtendedColorType;

use super::image_file::write_png;
use crate::frame::PictureSettings;
use crate::ops::letterbox::Params;
use crate::ops::tensor::{Scalar, Tensor};
use crate::ops::warp::Warper;
use crate::ops::{Backend, DeviceFrame};

#[derive(clap::Args)]
pub struct Args {
    video: PathBuf,
    /// Where to write the image
    #[arg(long, value_name = "PNG")]
    out: PathBuf,
}

impl Args {
    pub fn run<B: Backend>(self, queue: &mut B) -> Result<()> {
        let frame = crate::ingest::first_frame(&self.video)?;
        let (mut scratch, mut picture) = (DeviceFrame::default(), DeviceFrame::default());
        Warper::new(PictureSettings::default()).load(queue, &frame, &mut scratch, &mut picture)?;
        let size = picture.format()?.size;
        let mut planes = Tensor::zeroed(
            queue,
            Scalar::F32,
            &[1, 3, size.height as usize, size.width as usize],
        )?;
        queue.letterbox(&Params::RGB, &[&picture], &mut planes)?;
        let planes = planes.download(queue)?;
        let colours = |pixel| {
            planes[pixel..]
                .iter()
                .step_by(size.area())
                .map(|colour| colour.round() as u8)
        };
        let rgb: Vec<u8> = (0..size.area()).flat_map(colours).collect();
        write_png(&self.out, size, ExtendedColorType::Rgb8, &rgb)
    }
}
