//! Times an embedding model or a classifier, from crops of a frame on the device to their vectors
//! on the host.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use super::crops::OBJECT;
use super::frames::SampleFrames;
use crate::engine::EngineSettings;
use crate::geometry::Rect;
use crate::infer::{ImageModelFiles, ImageModelSettings, ImageTask, Purpose};
use crate::model::network::ModelSource;
use crate::ops::{Backend, DeviceFrame};

const MEASURE_TIME: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct ModelArgs {
    /// Also measure how many crops per second this embedding model takes, such as siglip2-base
    #[arg(long, value_name = "MODEL")]
    embedding_model: Option<PathBuf>,
    /// The same for this classifier
    #[arg(long, value_name = "MODEL")]
    classifier: Option<PathBuf>,
}

#[derive(Serialize)]
pub struct Throughput {
    model: String,
    provider: &'static str,
    batch: usize,
    crops_per_second: f64,
}

impl ModelArgs {
    pub fn time<B: Backend>(
        &self,
        queue: &mut B,
        samples: &SampleFrames,
    ) -> Result<Vec<Throughput>> {
        let wanted = [
            (ImageTask::Embed, &self.embedding_model),
            (ImageTask::Classify, &self.classifier),
        ];
        let mut results = Vec::new();
        for (task, model) in wanted {
            if let Some(model) = model {
                let settings =
                    ImageModelSettings::new(task, ModelSource::parse(model, Path::new("")));
                results.push(time(queue, &settings, samples)?);
            }
        }
        Ok(results)
    }
}

fn time<B: Backend>(
    queue: &mut B,
    settings: &ImageModelSettings,
    samples: &SampleFrames,
) -> Result<Throughput> {
    let cache = EngineSettings::default().cache_dir;
    let mut model =
        ImageModelFiles::open(settings)?.load(queue, cache.as_deref(), Purpose::Streams)?;
    let mut frame = DeviceFrame::default();
    queue.load(&samples.frame(0)?, &mut frame)?;
    let crop = frame.crop(Rect::covering(OBJECT))?;
    let images = vec![&*crop; model.max_batch()];
    // The first run compiles the kernel.
    model.run(queue, &images)?;
    let (start, mut crops) = (Instant::now(), 0);
    while start.elapsed() < MEASURE_TIME {
        crops += model.run(queue, &images)?.len();
    }
    Ok(Throughput {
        crops_per_second: crops as f64 / start.elapsed().as_secs_f64(),
        model: settings.to_string(),
        provider: model.provider(),
        batch: images.len(),
    })
}

impl fmt::Display for Throughput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: {:.1} crops per second, in batches of {} on the {} provider",
            self.model, self.crops_per_second, self.batch, self.provider
        )
    }
}
