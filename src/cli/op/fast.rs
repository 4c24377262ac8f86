//! `sightd op fast`: FAST-9 corners.

use std::path::PathBuf;

use super::JsonOutput;
use super::image_file::ImageFile;
use crate::ops::fast::{CELL, Job, Params, Scratch};
use crate::ops::{Backend, Image, List};

#[derive(clap::Args)]
pub struct Args {
    image: PathBuf,
    /// By how many grey levels a corner must differ from the arc around it, from 0 to 255
    #[arg(long, value_name = "T")]
    threshold: u8,
    /// Also keep corners that touch a stronger one
    #[arg(long)]
    no_suppression: bool,
    #[command(flatten)]
    output: JsonOutput,
}

impl Args {
    pub fn run(self, queue: &mut impl Backend) -> anyhow::Result<()> {
        let input = ImageFile::open(&self.image)?;
        let image = Image::upload(queue, input.size(), &input.grey())?;
        let params = Params {
            threshold: self.threshold,
            suppress: !self.no_suppression,
        };
        let capacity = input.size().div_ceil(CELL).area() * params.per_cell();
        let mut scratch = Scratch::new(queue, input.size(), params, capacity)?;
        let mut corners = List::with_capacity(queue, capacity)?;
        queue.fast([Job {
            image: &image,
            params,
            scratch: &mut scratch,
            corners: &mut corners,
        }])?;

        let mut corners = corners.download(queue)?;
        corners.sort_unstable_by_key(|corner| (corner.y, corner.x));
        self.output.write(&corners)
    }
}
