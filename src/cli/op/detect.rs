//! `sightd op detect`: object detection with an ONNX network.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::image_file::ImageFile;
use super::{JsonOutput, cache_dir};
use crate::backend::onnx::Provider;
use crate::frame::Frame;
use crate::infer::{Input, ModelFiles, NetworkSettings, Purpose, Regions};
use crate::model::network::{
    ColourOrder, Layout, ModelOptions, ModelSource, NamedNormalization, Normalization, Precision,
    Resize,
};
use crate::ops::{Backend, DeviceFrame};

#[derive(clap::Args)]
pub struct Args {
    image: PathBuf,
    /// A name from `sightd models`, an ONNX file, a folder that holds one, or hf://owner/name
    /// [default: rf-detr-nano]
    #[arg(long)]
    model: Option<PathBuf>,
    /// The minimum score, between 0 and 1 [default: by the model's family]
    #[arg(long, value_name = "T", value_parser = score)]
    threshold: Option<f32>,
    /// Report only this label; may be given several times
    #[arg(long = "label", value_name = "LABEL")]
    labels: Vec<String>,
    /// Where ONNX Runtime runs the network [default: the best for the back end]
    #[arg(long)]
    provider: Option<Provider>,
    /// What the output's columns mean [default: recognised from the file]
    #[arg(long)]
    layout: Option<Layout>,
    /// The order of the input's planes [default: by the model's family]
    #[arg(long)]
    colour_order: Option<ColourOrder>,
    /// The range of the input's values [default: by the model's family]
    #[arg(long)]
    normalization: Option<NamedNormalization>,
    /// How the image is fitted to the input [default: by the model's family]
    #[arg(long)]
    resize: Option<Resize>,
    /// The precision to run in [default: fp16 for a built-in model on a GPU, else original]
    #[arg(long)]
    precision: Option<Precision>,
    #[command(flatten)]
    output: JsonOutput,
}

pub fn score(text: &str) -> Result<f32> {
    let score = text.parse()?;
    ensure!((0.0..=1.0).contains(&score), "it must be from 0 to 1");
    Ok(score)
}

impl Args {
    pub fn run<B: Backend>(self, queue: &mut B) -> Result<()> {
        let input = ImageFile::open(&self.image)?;
        let model = self
            .model
            .map(|model| ModelSource::parse(&model, Path::new("")));
        let settings = NetworkSettings {
            options: ModelOptions {
                layout: self.layout,
                colour_order: self.colour_order,
                normalization: self.normalization.map(Normalization::Named),
                resize: self.resize,
                input_size: None,
                precision: self.precision,
            },
            labels: self.labels,
            threshold: self.threshold,
            provider: self.provider,
            regions: Regions::Off,
            ..NetworkSettings::new(model.unwrap_or_default())
        };
        settings.check_built_in_labels()?;
        let files = ModelFiles::open(&settings.model_settings())?;
        let purpose = Purpose::SingleImage(input.size());
        let mut model = files.load(queue, cache_dir().as_deref(), purpose)?;
        let filter = &settings.filter(model.info())?;
        tracing::info!(provider = model.info().provider, "the network is loaded");

        let image = &mut DeviceFrame::default();
        queue.load(&Frame::from_rgb(input.size(), input.rgb())?, image)?;
        let mut found = model.detect(queue, &[Input { image, filter }])?.concat();
        found.retain(|detection| detection.score >= filter.threshold_of(&detection.label));
        self.output.write_detections(found)
    }
}
