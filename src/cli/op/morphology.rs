//! `sightd op dilate`, `erode`, `open` and `close`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::image_file::{GreyPixels, ImageFile, write_grey};
use crate::geometry::Size;
use crate::ops::morphology::{IntegerPixel, Job, Operation, StructuringElement};
use crate::ops::{Backend, Image};

#[derive(clap::Args)]
pub struct Args {
    image: PathBuf,
    /// The structuring element: the non-black pixels of an image of up to 63x63
    #[arg(long, value_name = "MASK.png")]
    element: PathBuf,
    /// The element's pixel that lies on the one being computed, from 0,0 [default: its centre]
    #[arg(long, value_name = "X,Y", value_parser = anchor, allow_hyphen_values = true)]
    anchor: Option<(u32, u32)>,
    /// The result, as a grey PNG of the image's depth
    #[arg(long, value_name = "PNG")]
    out: PathBuf,
}

fn anchor(text: &str) -> Result<(u32, u32)> {
    let parse = |(x, y): (&str, &str)| x.trim().parse().ok().zip(y.trim().parse().ok());
    text.split_once(',')
        .and_then(parse)
        .context("an anchor is a column and a row of the element, such as 0,2")
}

impl Args {
    pub fn run(self, queue: &mut impl Backend, operation: Operation) -> Result<()> {
        let input = ImageFile::open(&self.image)?;
        match input.grey_at_own_depth() {
            GreyPixels::Eight(pixels) => self.apply(queue, operation, input.size(), &pixels),
            GreyPixels::Sixteen(pixels) => self.apply(queue, operation, input.size(), &pixels),
        }
    }

    fn element(&self) -> Result<StructuringElement> {
        let image = ImageFile::open(&self.element)?;
        let (size, cells) = (image.size(), image.mask());
        let element =
            StructuringElement::from_fn(size, |x, y| cells[(y * size.width + x) as usize] != 0)?;
        Ok(match self.anchor {
            Some((x, y)) => element.anchored(x, y)?,
            None => element,
        })
    }

    fn apply(
        &self,
        queue: &mut impl Backend,
        operation: Operation,
        size: Size,
        pixels: &[impl IntegerPixel],
    ) -> Result<()> {
        let element = self.element()?;
        let source = Image::upload(queue, size, pixels)?;
        let (mut scratch, mut target) = (Image::zeroed(queue, size)?, Image::zeroed(queue, size)?);
        queue.morphology(
            operation,
            &element,
            [Job {
                source: &source,
                scratch: Some(&mut scratch),
                target: &mut target,
            }],
        )?;
        write_grey(&self.out, queue, &target)
    }
}
