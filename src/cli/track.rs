//! `sightd track`: the tracker alone, with MOTChallenge text in and out.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::output;
use crate::frame::MAX_SIDE;
use crate::geometry::{Rect, Size, Vec2};
use crate::object::{
    Detection, DetectorKind, DetectorRun, Label, MAX_OBJECTS, Measurement, Observations,
};
use crate::track::{Track, Tracker};

const MAX_BYTES: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct Args {
    /// Detections as MOTChallenge text: frame,id,x,y,width,height,score
    detections: PathBuf,
    /// The video's frames per second
    #[arg(long, value_name = "N", value_parser = frame_rate)]
    fps: f64,
    /// The lowest score that starts a track; lower-scoring detections only continue one
    #[arg(
        long,
        value_name = "T",
        default_value_t = 0.4,
        allow_negative_numbers = true
    )]
    threshold: f32,
    /// Where to write the tracks, instead of standard output
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

fn frame_rate(text: &str) -> Result<f64> {
    let fps = text.parse()?;
    ensure!(
        (0.01..=1000.0).contains(&fps),
        "it must be from 0.01 to 1000"
    );
    Ok(fps)
}

pub fn run(args: Args) -> Result<()> {
    let text = crate::text::read_argument(&args.detections, MAX_BYTES)?;
    let mut frames =
        parse(&text).with_context(|| format!("cannot read {}", args.detections.display()))?;
    let mut out = output::open(args.out.as_deref())?;
    let (mut tracker, mut frame) = (Tracker::default(), 0);
    let (mut steps, mut spent, mut tracks) = (0, Duration::ZERO, 0);
    while let Some(&next) = frames.keys().next() {
        // Frames without detections are skipped while there is nothing to track.
        frame = if tracker.boxes().is_empty() {
            next
        } else {
            frame + 1
        };
        let observations = observe(frames.remove(&frame).unwrap_or_default(), args.threshold);
        let start = Instant::now();
        let changes = tracker.step(
            Duration::from_secs_f64(f64::from(frame) / args.fps),
            &observations,
        );
        spent += start.elapsed();
        steps += 1;
        tracks += changes.started.len();
        for track in tracker.tracks() {
            write_mot(&mut out, frame.into(), track)?;
        }
    }
    out.flush()?;
    if tracks == 0 && steps > 0 {
        tracing::warn!("no detection scored enough to start a track; see --threshold");
    }
    tracing::info!(tracks, frames = steps, each = ?spent / steps.max(1), "tracked");
    Ok(())
}

/// Writes a line of MOTChallenge text, whose frames count from 1.
pub(super) fn write_mot(out: &mut impl Write, frame: u64, track: &Track) -> std::io::Result<()> {
    let Track {
        id, score, rect, ..
    } = track;
    let Rect {
        x,
        y,
        width,
        height,
    } = rect;
    writeln!(
        out,
        "{frame},{id},{x:.2},{y:.2},{width:.2},{height:.2},{score:.3},-1,-1,-1"
    )
}

fn observe(mut detections: Vec<Detection>, threshold: f32) -> Observations {
    detections.sort_by(|a, b| b.score.total_cmp(&a.score));
    // The file does not give the size of its frames.
    let region = Rect::covering(Size::new(MAX_SIDE, MAX_SIDE));
    let measurement = |detection| Measurement {
        detection,
        region,
        carried: Vec2::ZERO,
        motion: None,
        appearance: None,
    };
    let run = DetectorRun {
        detector: 0,
        kind: DetectorKind::Network,
        threshold,
        label_thresholds: Default::default(),
        age: Duration::ZERO,
        regions: vec![region],
        measurements: detections.into_iter().map(measurement).collect(),
    };
    Observations {
        runs: vec![run],
        ..Observations::default()
    }
}

fn parse(text: &str) -> Result<BTreeMap<u32, Vec<Detection>>> {
    let label: Label = "object".into();
    let mut frames: BTreeMap<u32, Vec<Detection>> = BTreeMap::new();
    for (index, line) in text.lines().enumerate() {
        let line = line.trim();
        if line.is_empty() || (index == 0 && line.to_lowercase().starts_with("frame")) {
            continue;
        }
        let (frame, rect, score) =
            parse_line(line).with_context(|| format!("line {}", index + 1))?;
        let detections = frames.entry(frame).or_default();
        ensure!(
            detections.len() < MAX_OBJECTS,
            "frame {frame} has more than the limit of {MAX_OBJECTS} detections"
        );
        detections.push(Detection {
            label: label.clone(),
            score,
            rect,
        });
    }
    Ok(frames)
}

fn parse_line(line: &str) -> Result<(u32, Rect, f32)> {
    const EXPECTED: &str = "expected frame,id,x,y,width,height,score";
    let number = |field: &str| {
        let number = field
            .trim()
            .parse()
            .ok()
            .filter(|number: &f64| number.abs() < 4e9);
        number.with_context(|| format!("{EXPECTED}, and {field:.40} is not a number"))
    };
    let numbers = line
        .split(',')
        .take(7)
        .map(number)
        .collect::<Result<Vec<_>>>()?;
    let [frame, _, x, y, width, height, score] = numbers[..] else {
        bail!("{EXPECTED}, and found {} values", numbers.len());
    };
    ensure!(
        frame >= 0.0 && frame.fract() == 0.0,
        "{frame} is not the number of a frame"
    );
    ensure!(
        width >= 0.0 && height >= 0.0,
        "a box cannot be {width} by {height}"
    );
    Ok((
        frame as u32,
        Rect::new(x as f32, y as f32, width as f32, height as f32),
        score as f32,
    ))
}
