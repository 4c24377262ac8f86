//! `sightd op`: runs one operator on image files, for tuning and for comparison.

mod cascade;
mod classify;
mod colour_wheel;
mod crops;
mod detect;
mod embed;
mod fast;
mod flow;
mod frame;
mod image_file;
mod median;
mod morphology;

use std::io::Write;
use std::path::PathBuf;

use clap::Subcommand;
use serde::Serialize;

use super::output;
use crate::backend::BackendChoice;
use crate::backend::cpu::Cpu;
use crate::backend::cuda::Priority;
use crate::engine::{Device, EngineSettings};
use crate::object::Detection;
use crate::ops::Backend;
use crate::ops::morphology::Operation;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    operator: Operator,
    /// Where to run
    #[arg(long, global = true, default_value = "auto")]
    backend: BackendChoice,
}

#[derive(Subcommand)]
enum Operator {
    /// Find objects with a Haar cascade, and print them as JSON
    Cascade(cascade::Args),
    /// Find objects with an ONNX network, and print them as JSON
    Detect(detect::Args),
    /// Classify an image or boxes in it, with an ONNX network or by prompts, and print JSON
    Classify(classify::Args),
    /// Print the embeddings of images, of boxes in them, or of texts as JSON
    Embed(embed::Args),
    /// Write a video's first frame in RGB, with the colour conversion that networks get
    Frame(frame::Args),
    /// Find FAST-9 corners, and print them as JSON
    Fast(fast::Args),
    /// Measure dense optical flow between two images
    Flow(flow::Args),
    /// Filter with a median that counts only valid pixels
    Median(median::Args),
    /// Give each pixel the greatest value under an element
    Dilate(morphology::Args),
    /// Give each pixel the least value under an element
    Erode(morphology::Args),
    /// Erode, then dilate
    Open(morphology::Args),
    /// Dilate, then erode
    Close(morphology::Args),
}

impl Operator {
    fn run(self, queue: &mut impl Backend) -> anyhow::Result<()> {
        match self {
            Self::Cascade(args) => args.run(queue),
            Self::Detect(args) => args.run(queue),
            Self::Classify(args) => args.run(queue),
            Self::Embed(args) => args.run(queue),
            Self::Frame(args) => args.run(queue),
            Self::Fast(args) => args.run(queue),
            Self::Flow(args) => args.run(queue),
            Self::Median(args) => args.run(queue),
            Self::Dilate(args) => args.run(queue, Operation::Dilate),
            Self::Erode(args) => args.run(queue, Operation::Erode),
            Self::Open(args) => args.run(queue, Operation::Open),
            Self::Close(args) => args.run(queue, Operation::Close),
        }
    }
}

pub fn run(Args { operator, backend }: Args) -> anyhow::Result<()> {
    match Device::choose(backend, cache_dir().as_deref())? {
        Device::Cpu => operator.run(&mut Cpu::default()),
        Device::Cuda { gpu, .. } => operator.run(&mut gpu.queue(Priority::High)?),
    }
}

fn cache_dir() -> Option<PathBuf> {
    EngineSettings::default().cache_dir
}

#[derive(clap::Args)]
struct JsonOutput {
    /// Write the JSON here instead of to standard output
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl JsonOutput {
    fn write(&self, value: &impl Serialize) -> anyhow::Result<()> {
        let mut out = output::open(self.out.as_deref())?;
        serde_json::to_writer(&mut out, value)?;
        writeln!(out)?;
        Ok(out.flush()?)
    }

    /// Writes the detections, highest score first.
    fn write_detections(&self, mut detections: Vec<Detection>) -> anyhow::Result<()> {
        #[derive(Serialize)]
        struct DetectionJson<'a> {
            label: &'a str,
            score: f32,
            r#box: [f32; 4],
        }
        detections.sort_by(|a, b| b.score.total_cmp(&a.score));
        let found = detections
            .iter()
            .map(|Detection { label, score, rect }| DetectionJson {
                label,
                score: *score,
                r#box: [rect.x, rect.y, rect.width, rect.height],
            });
        self.write(&found.collect::<Vec<_>>())
    }
}
