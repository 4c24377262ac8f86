use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::image_file::ImageFile;
use super::{JsonOutput, cache_dir};
use crate::analysis::Detect;
use crate::analysis::network::{NetworkDetector, NetworkSettings, Purpose};
use crate::backend::onnx::Provider;
use crate::frame::Frame;
use crate::model::network::ModelSource;
use crate::ops::{Backend, DeviceFrame};

#[derive(clap::Args)]
pub struct Args {
    image: PathBuf,
    /// An ONNX file, a folder that holds one, or hf://owner/name
    #[arg(long)]
    model: PathBuf,
    /// The least score, between 0 and 1 [default: what suits the model's family]
    #[arg(long, value_name = "T", value_parser = score)]
    threshold: Option<f32>,
    /// Report only this label; may be given several times
    #[arg(long = "label", value_name = "LABEL")]
    labels: Vec<String>,
    /// Where ONNX Runtime runs the network [default: the best for the back end]
    #[arg(long)]
    provider: Option<Provider>,
    #[command(flatten)]
    output: JsonOutput,
}

fn score(text: &str) -> Result<f32> {
    let score = text.parse()?;
    ensure!((0.0..=1.0).contains(&score), "it must be from 0 to 1");
    Ok(score)
}

impl Args {
    pub fn run<B: Backend>(self, queue: &mut B) -> Result<()> {
        let input = ImageFile::open(&self.image)?;
        let settings = NetworkSettings {
            model: ModelSource::parse(&self.model, Path::new("")),
            labels: self.labels,
            threshold: self.threshold,
            provider: self.provider,
        };
        let (cache, purpose) = (cache_dir(), Purpose::SingleImage(input.size()));
        let mut detector = NetworkDetector::load(
            queue,
            settings.open()?,
            &settings,
            cache.as_deref(),
            purpose,
        )?;
        tracing::info!(
            provider = detector.provider().name(),
            "the network is loaded"
        );

        let mut picture = DeviceFrame::default();
        queue.load(&Frame::from_rgb(input.size(), input.rgb())?, &mut picture)?;
        let mut found = detector.detect(queue, &[&picture])?.concat();
        found.retain(|detection| detection.score >= detector.threshold());
        self.output.write_detections(found)
    }
}
