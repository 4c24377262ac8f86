//! The outputs of `analyze`: the results, the annotated video and the progress bar.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};

use super::{Args, Format};
use crate::annotate::{Annotation, Annotator};
use crate::camera::CameraProcessor;
use crate::cli::{output, track};
use crate::frame::{Frame, PictureSettings};
use crate::geometry::Vec2;
use crate::track::Track;

const CANNOT_WRITE: &str = "cannot write the results";

pub struct Results {
    format: Format,
    out: Box<dyn Write>,
    annotation: Option<(Annotator, Trails)>,
    progress: ProgressBar,
}

impl Results {
    pub fn open(args: &Args, picture: &PictureSettings, length: Option<Duration>) -> Result<Self> {
        let annotator = args
            .annotate
            .as_deref()
            .map(|path| Annotator::create(path, picture.clone()))
            .transpose()?;
        // Results written to the same terminal would garble the progress bar.
        let shares_terminal = args.out.is_none() && std::io::stdout().is_terminal();
        let progress = if shares_terminal {
            ProgressBar::hidden()
        } else {
            progress_bar(length)?
        };
        Ok(Self {
            format: args.format,
            out: Box::new(output::open(args.out.as_deref())?),
            annotation: annotator.map(|annotator| (annotator, Trails::default())),
            progress,
        })
    }

    pub fn frame(
        &mut self,
        processor: &mut CameraProcessor,
        frame: &Frame,
        time: Duration,
    ) -> Result<()> {
        self.write(processor).context(CANNOT_WRITE)?;
        if let Some((annotator, trails)) = &mut self.annotation {
            let tracks = processor.tracks().iter();
            let tracks: Vec<_> = tracks.map(|track| with_classes(track, processor)).collect();
            annotator.write(frame, time, &trails.annotations(time, &tracks))?;
        }
        self.progress.set_position(time.as_millis() as u64);
        Ok(())
    }

    fn write(&mut self, processor: &mut CameraProcessor) -> std::io::Result<()> {
        if self.format == Format::Mot {
            for track in processor.tracks() {
                track::write_mot(&mut self.out, processor.frame_number() + 1, track)?;
            }
        }
        let mut messages = processor
            .take_messages()
            .filter(|_| self.format == Format::Jsonl);
        messages.try_for_each(|message| writeln!(self.out, "{}", message.to_json()))
    }

    pub fn finish(mut self, processor: &mut CameraProcessor) -> Result<()> {
        self.progress.finish_and_clear();
        let written = self.write(processor).and_then(|()| self.out.flush());
        written.context(CANNOT_WRITE)?;
        if let Some((annotator, _)) = self.annotation {
            annotator.finish()?;
        }
        Ok(())
    }
}

/// `track`, with the classes of its attributes after its label.
fn with_classes(track: &Track, processor: &CameraProcessor) -> Track {
    let attributes = processor.attributes(track);
    let mut words = vec![&*track.label];
    words.extend(attributes.iter().map(|(_, class)| class));
    Track {
        label: words.join(" ").into(),
        ..track.clone()
    }
}

/// The bar's positions are milliseconds of video.
fn progress_bar(length: Option<Duration>) -> Result<ProgressBar> {
    let (bar, template) = match length {
        Some(length) => (
            ProgressBar::new(length.as_millis() as u64),
            "{wide_bar} {percent:>3}%  {eta} left",
        ),
        None => (
            ProgressBar::no_length(),
            "{spinner} analysing for {elapsed}",
        ),
    };
    Ok(bar.with_style(ProgressStyle::with_template(template)?))
}

/// Each track's recent times and positions, by track id.
#[derive(Default)]
struct Trails(BTreeMap<u64, (Vec<Duration>, Vec<Vec2>)>);

impl Trails {
    const LENGTH: Duration = Duration::from_secs(3);

    fn annotations<'a>(&'a mut self, time: Duration, tracks: &'a [Track]) -> Vec<Annotation<'a>> {
        for track in tracks {
            let (times, points) = self.0.entry(track.id).or_default();
            times.push(time);
            points.push(track.rect.centre());
        }
        self.0.retain(|_, (times, points)| {
            let old = times.partition_point(|&then| then + Self::LENGTH < time);
            times.drain(..old);
            points.drain(..old);
            !times.is_empty()
        });
        let annotation = |track: &'a Track| Annotation {
            id: track.id,
            label: &track.label,
            rect: track.rect,
            trail: &self.0[&track.id].1,
        };
        tracks.iter().map(annotation).collect()
    }
}
