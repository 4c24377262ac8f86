//! `sightd op median`: the masked median filter.

use std::path::PathBuf;

use anyhow::Result;

use super::image_file::{GreyPixels, ImageFile, write_grey};
use crate::geometry::Size;
use crate::ops::median::{Job, Replace, Window};
use crate::ops::morphology::IntegerPixel;
use crate::ops::{Backend, Image};

#[derive(clap::Args)]
pub struct Args {
    image: PathBuf,
    /// The window's side: odd, from 3 to 15
    #[arg(long, value_name = "K", value_parser = window)]
    size: Window,
    /// An image of the same size, black where a pixel is invalid
    #[arg(long, value_name = "VALID.png")]
    mask: Option<PathBuf>,
    /// Change only the invalid pixels
    #[arg(long)]
    holes_only: bool,
    /// The result, as a grey PNG of the image's depth
    #[arg(long, value_name = "PNG")]
    out: PathBuf,
}

fn window(side: &str) -> Result<Window> {
    Ok(Window::new(side.parse()?)?)
}

impl Args {
    pub fn run(self, queue: &mut impl Backend) -> Result<()> {
        let input = ImageFile::open(&self.image)?;
        match input.grey_at_own_depth() {
            GreyPixels::Eight(pixels) => self.filter(queue, input.size(), &pixels),
            GreyPixels::Sixteen(pixels) => self.filter(queue, input.size(), &pixels),
        }
    }

    fn filter(
        &self,
        queue: &mut impl Backend,
        size: Size,
        pixels: &[impl IntegerPixel],
    ) -> Result<()> {
        let mask = self.mask.as_deref().map(ImageFile::open).transpose()?;
        let valid = mask
            .map(|mask| Image::upload(queue, mask.size(), &mask.mask()))
            .transpose()?;
        let (source, mut target) = (
            Image::upload(queue, size, pixels)?,
            Image::zeroed(queue, size)?,
        );
        let replace = if self.holes_only {
            Replace::Holes
        } else {
            Replace::All
        };
        queue.median(
            self.size,
            replace,
            [Job {
                source: &source,
                valid: valid.as_ref(),
                target: &mut target,
            }],
        )?;
        write_grey(&self.out, queue, &target)
    }
}
