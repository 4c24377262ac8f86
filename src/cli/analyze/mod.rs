//! `sightd analyze`: runs a camera's analysis over a video file, with the same output on every run.

mod coverage;
mod results;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use sha2::{Digest, Sha256};

use crate::analysis::settings::Pacing;
use crate::camera::{CameraProcessor, Timing, ViewModels, unless_failed};
use crate::daemon::{ClassifierSet, DetectorSet};
use crate::engine::{Analyser, BackendChoice, Device, Engine, Gpus};
use crate::ingest::{self, Connection, Decode, DisconnectReason, Feedback, Idle, ReadMode, Source};
use crate::model::network::ModelSource;
use crate::object::EndReason;
use crate::spec::{Config, SecretFiles, StreamConfig};
use results::Results;

#[derive(clap::Args)]
pub struct Args {
    /// The video file
    video: PathBuf,
    /// Take the detectors, classifiers, rules and all else but the URL from a stream of this config.
    /// Without one, or --detect, the motion detector runs
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Which stream of the config, if it has more than one
    #[arg(long, value_name = "NAME", requires = "config")]
    stream: Option<String>,
    /// Find these labels with a network, instead of motion: person,car
    #[arg(long, value_name = "LABELS", value_delimiter = ',')]
    detect: Vec<String>,
    /// The network for --detect: a name from `sightd models`, an ONNX file, a folder, or
    /// hf://owner/name [default: rf-detr-nano]
    #[arg(long)]
    model: Option<PathBuf>,
    /// Where to compute [default: the config's choice, or auto]
    #[arg(long)]
    backend: Option<BackendChoice>,
    /// How to write the results
    #[arg(long, default_value = "jsonl")]
    format: Format,
    /// Where to write the results, instead of standard output
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Also write the video, with boxes, ids and trails drawn on it
    #[arg(long, value_name = "OUT.mp4")]
    annotate: Option<PathBuf>,
    /// How much video time after its frame a cascade's or a network's result is applied, as it
    /// would be live. With 0, that is on the next frame, as on a GPU
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 0)]
    #[arg(value_parser = clap::value_parser!(u64).range(..=400))]
    lag: u64,
    /// With `always`, quiet stretches are skipped as by an idle camera
    #[arg(long, value_name = "WHEN", default_value = "never")]
    idle: Idle,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// The daemon's messages, one a line
    Jsonl,
    /// MOTChallenge text: frame,id,x,y,width,height,score
    Mot,
}

pub fn run(args: Args) -> Result<()> {
    check_outputs(&args)?;
    super::block_on(analyze(&args))
}

/// Refuses an output that is also an input, so that a typing error cannot overwrite a recording.
fn check_outputs(args: &Args) -> Result<()> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    for output in args.out.iter().chain(&args.annotate) {
        let is_input =
            |input: &PathBuf| identity(input).is_some_and(|i| Some(i) == identity(output));
        ensure!(
            !args.config.iter().chain([&args.video]).any(is_input),
            "{} is an input, and would be overwritten",
            output.display()
        );
    }
    ensure!(
        args.out.is_none() || args.out != args.annotate,
        "--out and --annotate name the same file"
    );
    Ok(())
}

async fn analyze(args: &Args) -> Result<()> {
    let (config, name) = settings(args)?;
    let stream = &config.streams[&name];
    // Checks the video before the models are loaded, which can take minutes.
    ingest::first_frame(&args.video)?;
    let engine = Engine::start(&config.compute, &prometheus::Registry::new())?;
    let pacing = Pacing::Lag(Duration::from_millis(args.lag));
    let (mut analyser, view_models) = open(&engine, &config, &name, pacing).await?;
    let connection = Connection::open(&stream.source, analyser.target(), ReadMode::Offline);
    connection.tell(Feedback::Settings {
        idle: args.idle,
        priority: 1,
    });
    // The connection knows the video's length only after the first frame.
    let first = connection.next().await?;

    let seed = seed(&name, &args.video);
    let mut processor = CameraProcessor::new(&name, stream, Timing::Recorded { seed }, 0);
    processor.set_view_models(stream, view_models, None);
    let mut results = Results::open(args, &stream.analysis.picture, connection.duration())?;
    let started = Instant::now();
    let mut next = Ok(first);
    let mut times = Vec::new();
    let ended = loop {
        let decoded = match next {
            Ok(decoded) => decoded,
            Err(DisconnectReason::Finished) => break Ok(()),
            Err(end @ DisconnectReason::BadFile { .. }) => {
                let coverage = coverage::describe(&times, connection.duration());
                break Err(anyhow!("{end}; {coverage}"));
            }
            Err(end) => break Err(anyhow::Error::from(end)),
        };
        let (frame, time) = (decoded.frame.clone(), decoded.time);
        if let Err(error) = unless_failed(&engine, processor.step(&mut analyser, decoded)).await {
            break Err(error.into());
        }
        results.frame(&mut processor, &frame, time)?;
        times.push(time);
        connection.tell(Feedback::Analysed(processor.activity()));
        next = connection.next().await;
    };
    // After damage or a failure, the results so far are still written, with every track ended.
    processor.reset(EndReason::Stopped);
    results.finish(&mut processor)?;
    ended?;
    analyser.check_runs()?;
    let (frames, tracks) = (processor.frames(), processor.last_track());
    let fps = (frames as f64 / started.elapsed().as_secs_f64()).round();
    tracing::info!(
        frames,
        idle_frames = connection.poll().idle,
        tracks,
        fps,
        device = engine.devices().next().map(Device::name),
        "analysed"
    );
    Ok(())
}

/// Returns a config with one stream, which reads the video, and the name of that stream.
fn settings(args: &Args) -> Result<(Config, String)> {
    let text = args.video.to_string_lossy();
    let is_path = matches!(Source::parse(&text, Path::new("")), Ok(Source::File(_)));
    ensure!(
        args.video.exists() || (is_path && !text.contains("://")),
        "analyze takes a file that exists; a camera goes in the config of `sightd run`"
    );
    let source = Source::File(args.video.clone());
    let (mut config, name, mut stream) = match &args.config {
        Some(path) => {
            let config = Config::load(path, SecretFiles::Skip)?;
            let (name, stream) = config.stream(args.stream.as_deref())?;
            let (name, stream) = (name.clone(), stream.clone());
            (config, name, stream)
        }
        None => {
            let name = args.video.file_stem().unwrap_or_default().to_string_lossy();
            (
                Config::default(),
                name.into(),
                StreamConfig::new(source.clone()),
            )
        }
    };
    stream.source.source = source;
    if args.annotate.is_some() {
        // The annotator draws in host memory.
        stream.source.decode = Decode::Software;
    }
    config.compute.gpus = match stream.analysis.gpu {
        Some(number) => Gpus::Listed(vec![number]),
        None => config.compute.gpus.first_only(),
    };
    config
        .classifiers
        .retain(|name, _| stream.classifiers.contains(name));
    config.search.model = None;
    config.streams = [(name.clone(), stream)].into();
    if !args.detect.is_empty() || args.model.is_some() {
        let labels: Vec<_> = args
            .detect
            .iter()
            .map(|label| label.trim().to_owned())
            .collect();
        let model = args
            .model
            .as_ref()
            .map(|model| ModelSource::parse(model, Path::new("")));
        config.override_detect(&name, &labels, model)?;
    }
    config.compute.backend = args.backend.unwrap_or(config.compute.backend);
    Ok((config, name))
}

async fn open(
    engine: &Engine,
    config: &Config,
    name: &str,
    pacing: Pacing,
) -> Result<(Analyser, ViewModels)> {
    let stream = &config.streams[name];
    let (mut detectors, none) = (DetectorSet::default(), DetectorSet::default());
    for detector in &stream.detectors {
        detectors.load(engine, config, detector, &none).await?;
    }
    let errors;
    (detectors.classifiers, errors) =
        ClassifierSet::load_all(engine, config, &none.classifiers).await;
    if let Some((_, error)) = errors.into_iter().next() {
        return Err(error.into());
    }
    detectors.check_labels(config, name)?;
    let view_models = detectors.classifiers.of(stream);
    let detectors: Vec<_> = detectors.of(stream).cloned().collect();
    let assignment = engine.assign_gpu(&stream.analysis, &detectors)?;
    let analyser = engine.open(&assignment, &stream.analysis, detectors, pacing);
    Ok((analyser.await?, view_models))
}

/// The seed of the event ids. It differs between recordings, so their events can share a table.
fn seed(stream: &str, video: &Path) -> u128 {
    let length = video.metadata().map_or(0, |file| file.len());
    let hash = Sha256::digest(format!("{stream}/{length}"));
    bytemuck::pod_read_unaligned(&hash[..16])
}
