//! What `sightd op classify` and `sightd op embed` share: a model's run on images or on boxes in one.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::cache_dir;
use super::image_file::ImageFile;
use crate::backend::onnx::Provider;
use crate::frame::Frame;
use crate::geometry::Rect;
use crate::infer::{ImageModelFiles, ImageModelSettings, ImageTask, Purpose};
use crate::model::network::{ModelSource, Precision};
use crate::ops::{Backend, DeviceFrame};

#[derive(clap::Args)]
pub struct CropArgs {
    #[arg(value_name = "IMAGE")]
    pub images: Vec<PathBuf>,
    /// Look at this box of each image instead of the whole, in pixels; may be given several times
    #[arg(long = "box", value_name = "X,Y,W,H", value_parser = rect, allow_hyphen_values = true)]
    boxes: Vec<Rect>,
    /// A name from `sightd models`, an ONNX file, a folder, or hf://owner/name [default: siglip2-base]
    #[arg(long)]
    pub model: Option<PathBuf>,
    /// Where ONNX Runtime runs the network [default: the best for the back end]
    #[arg(long)]
    provider: Option<Provider>,
    /// The precision to run in [default: fp16 for a built-in model on a GPU, else original]
    #[arg(long)]
    precision: Option<Precision>,
}

/// What the model was shown.
#[derive(Serialize)]
pub struct Subject {
    image: String,
    r#box: [f32; 4],
}

fn rect(text: &str) -> Result<Rect> {
    const EXPECTED: &str = "expected four numbers: left, top, width and height";
    let numbers = text.split(',').map(|number| number.trim().parse());
    let numbers: Vec<f32> = numbers.collect::<Result<_, _>>().ok().context(EXPECTED)?;
    let [x, y, width, height] = numbers.try_into().ok().context(EXPECTED)?;
    ensure!(width > 0.0 && height > 0.0, "the box is empty");
    Ok(Rect::new(x, y, width, height))
}

impl CropArgs {
    pub fn settings(&self, task: ImageTask) -> ImageModelSettings {
        let source = match &self.model {
            Some(model) => ModelSource::parse(model, Path::new("")),
            None => ModelSource::default_embedding(),
        };
        let mut settings = ImageModelSettings::new(task, source);
        settings.provider = self.provider;
        settings.options.precision = self.precision;
        settings
    }

    /// The model's vector for each box of each image.
    pub fn run<B: Backend>(
        &self,
        queue: &mut B,
        files: ImageModelFiles,
    ) -> Result<Vec<(Subject, Vec<f32>)>> {
        let Some(first) = self.images.first() else {
            return Ok(Vec::new());
        };
        let size = ImageFile::open(first)?.size();
        let purpose = match self.boxes.len() {
            0 | 1 => Purpose::SingleImage(size),
            _ => Purpose::Streams,
        };
        let mut model = files.load(queue, cache_dir().as_deref(), purpose)?;
        tracing::info!(provider = model.provider(), "the network is loaded");

        let (mut results, mut frame) = (Vec::new(), DeviceFrame::default());
        for path in &self.images {
            let image = ImageFile::open(path)?;
            queue.load(&Frame::from_rgb(image.size(), image.rgb())?, &mut frame)?;
            let whole = [Rect::covering(image.size())];
            let boxes = if self.boxes.is_empty() {
                &whole[..]
            } else {
                &self.boxes
            };
            for batch in boxes.chunks(model.max_batch()) {
                let crops = batch.iter().map(|&rect| frame.crop(rect));
                let crops = crops.collect::<Result<Vec<_>, _>>()?;
                let images: Vec<_> = crops.iter().map(|crop| &**crop).collect();
                for (crop, vector) in crops.iter().zip(model.run(queue, &images)?) {
                    let rect = crop.rect();
                    let subject = Subject {
                        image: path.display().to_string(),
                        r#box: [rect.x, rect.y, rect.width, rect.height],
                    };
                    results.push((subject, vector));
                }
            }
        }
        Ok(results)
    }
}
