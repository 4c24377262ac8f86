//! `sightd op cascade`: Haar cascade detection.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::JsonOutput;
use super::image_file::ImageFile;
use crate::infer::CascadeSettings;
use crate::ops::cascade::{Job, MAX_HITS, Params};
use crate::ops::{Backend, Image, List};

#[derive(clap::Args)]
pub struct Args {
    image: PathBuf,
    /// A Haar cascade in OpenCV's XML
    #[arg(long, value_name = "XML")]
    model: PathBuf,
    /// The ratio between consecutive window sizes, from 1.01
    #[arg(long, value_name = "FACTOR", default_value_t = Params::DEFAULT.scale_factor)]
    scale_factor: f64,
    /// An object needs more hits than this; 0 lists the hits themselves
    #[arg(long, value_name = "N", default_value_t = Params::DEFAULT.min_neighbors)]
    min_neighbors: u32,
    /// The minimum width and height of an object, in pixels
    #[arg(long, value_name = "N")]
    min_size: Option<u32>,
    /// The maximum width and height of an object, in pixels
    #[arg(long, value_name = "N")]
    max_size: Option<u32>,
    /// Keep only the biggest object, and stop once it is known
    #[arg(long)]
    largest: bool,
    /// The label of the objects
    #[arg(long, default_value = CascadeSettings::DEFAULT_LABEL)]
    label: String,
    #[command(flatten)]
    output: JsonOutput,
}

impl Args {
    pub fn run<B: Backend>(self, queue: &mut B) -> Result<()> {
        let Self {
            scale_factor,
            min_neighbors,
            min_size,
            max_size,
            largest,
            ..
        } = self;
        let params = Params {
            scale_factor,
            min_neighbors,
            min_size,
            max_size,
            largest,
        };
        let settings = CascadeSettings {
            model: self.model,
            label: self.label.into(),
            params,
        };
        let classifier = queue.load_cascade(&settings.open()?)?;
        let input = ImageFile::open(&self.image)?;
        let image = Image::upload(queue, input.size(), &input.grey())?;

        let (mut scratch, mut objects) =
            (Default::default(), List::with_capacity(queue, MAX_HITS)?);
        queue.cascade(
            &classifier,
            &params,
            [Job {
                image: &image,
                scratch: &mut scratch,
                objects: &mut objects,
            }],
        )?;
        let readback = objects.read(queue)?;
        queue.wait()?;
        ensure!(
            readback.overflow(queue) == 0,
            "more than {MAX_HITS} windows passed the cascade; raise --min-size or --scale-factor"
        );
        let objects = readback.items(queue).iter();
        self.output
            .write_detections(objects.map(|object| settings.detection(object)).collect())
    }
}
