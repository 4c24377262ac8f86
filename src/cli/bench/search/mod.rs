//! `sightd bench search`: the time and the recall of searches, through the daemon's own store.

mod data;
mod report;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use jiff::Timestamp;
use rustix::fs::{Advice, fadvise};
use rustix::time::{ClockId, clock_gettime};
use uuid::Uuid;

use crate::frame::PictureSettings;
use crate::geometry::Rect;
use crate::infer::cosine;
use crate::message::Subject;
use crate::metrics::Metrics;
use crate::model::network::ModelSource;
use crate::search::{
    CameraId, Embedding, Filter, QUEUE_LENGTH, Query, Search, SearchModel, SearchSettings,
    StreamMasks, TrackView,
};
use crate::store::{EventStore, Retention, RetentionClock};
use data::{DIMENSIONS, Generator, LABELS, STREAMS};
use report::{Outcome, Report};

const MODEL: &str = "synthetic";
/// Recall is that of this many results.
const RESULTS: usize = 10;
/// About what a track takes in the store, besides its thumbnail.
const BYTES_PER_TRACK: u64 = 3000;
const EVERYTHING: Retention = Retention {
    age: Duration::from_secs(24 * 3600),
    bytes: u64::MAX,
};

#[derive(clap::Args)]
pub struct Args {
    /// How many tracks to store, at about 8 kB each
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1..=100_000_000))]
    tracks: u32,
    /// How many texts and how many examples to search for, with each filter
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=1000))]
    queries: u32,
    /// The size of each track's thumbnail
    #[arg(long, default_value_t = 5000)]
    thumbnail_bytes: u16,
    /// Where to make the temporary store, to measure that folder's disk
    #[arg(long, default_value_os_t = std::env::temp_dir())]
    folder: PathBuf,
}

/// A query's vector, and what an exact search finds with each filter: scores and tracks' indices,
/// from the best.
struct Probe {
    by: &'static str,
    vector: Vec<f32>,
    exact: Vec<Vec<(f32, u32)>>,
}

type Filters = [(&'static str, Filter)];

fn time_of(index: u32) -> Timestamp {
    Timestamp::UNIX_EPOCH + Duration::from_secs(index.into())
}

fn filters(tracks: u32) -> [(&'static str, Filter); 5] {
    let with = |streams: &[&str], labels: &[&str], since| Filter {
        streams: streams.iter().map(|&stream| stream.to_owned()).collect(),
        labels: labels.iter().map(|&label| label.to_owned()).collect(),
        since,
        until: None,
    };
    let latest_tenth = Some(time_of(tracks - tracks / 10));
    [
        ("none", Filter::default()),
        ("a label", with(&[], &LABELS[..1], None)),
        ("a stream", with(&["7"], &[], None)),
        ("the latest tenth", with(&[], &[], latest_tenth)),
        ("all three", with(&["7"], &LABELS[..1], latest_tenth)),
    ]
}

impl Args {
    pub async fn run(self) -> Result<Report> {
        let name = self.folder.display();
        let disk = rustix::fs::statvfs(&self.folder);
        let disk = disk.with_context(|| format!("cannot use the folder {name}"))?;
        let free = disk.f_bavail * disk.f_frsize;
        let needed = u64::from(self.tracks) * (BYTES_PER_TRACK + u64::from(self.thumbnail_bytes));
        ensure!(
            needed <= free,
            "the tracks need {} MB, and {name} has {} MB free; give another --folder or fewer --tracks",
            needed / 1_000_000,
            free / 1_000_000
        );
        // An interrupt would otherwise leave gigabytes behind.
        tokio::select! {
            report = self.run_in_temporary_folder() => report,
            _ = tokio::signal::ctrl_c() => bail!("interrupted"),
        }
    }

    async fn run_in_temporary_folder(&self) -> Result<Report> {
        let folder = tempfile::tempdir_in(&self.folder)?;
        let metrics = Metrics::new()?;
        let clock = EventStore::open(folder.path(), EVERYTHING, metrics.store.clone())?.clock();
        let (generator, filters) = (Generator::new(self.tracks), filters(self.tracks));
        let mut probes = self.probes(&generator, filters.len());

        let search = open(folder.path(), clock.clone(), &metrics).await?;
        let storing = self.fill(&search, &generator, &filters, &mut probes).await;
        ensure!(
            search.tracks() == u64::from(self.tracks),
            "{} did not take all the tracks",
            self.folder.display()
        );
        // It stays open, since closing it would release SQLite's locks.
        let file = File::open(search.path())?;
        drop(search);
        uncache(&file)?;

        let start = Instant::now();
        let search = open(folder.path(), clock, &metrics).await?;
        let start_up_seconds = start.elapsed().as_secs_f64();
        let mut searches = Vec::new();
        for probes in probes.chunk_by(|a, b| a.by == b.by) {
            for filter in 0..filters.len() {
                uncache(&file)?;
                for is_cached in [false, true] {
                    searches.push(measure(&search, probes, &filters, filter, is_cached).await?);
                }
            }
        }
        Ok(Report {
            tracks: self.tracks,
            dimensions: DIMENSIONS,
            megabytes: metrics.search.bytes.get() as f64 / 1e6,
            stored_per_second: f64::from(self.tracks) / storing.as_secs_f64(),
            start_up_seconds,
            resident_megabytes: resident_bytes(&metrics)? / 1e6,
            searches,
        })
    }

    /// The queries come from tracks that are not stored, of individuals that are.
    fn probes(&self, generator: &Generator, filters: usize) -> Vec<Probe> {
        let unseen = || (0..self.queries).map(|index| generator.track(self.tracks + index));
        let texts = unseen().map(|track| ("text", generator.text(&track)));
        let examples = unseen().map(|track| ("example", track.embedding));
        let probe = |(by, vector)| Probe {
            by,
            vector,
            exact: vec![Vec::new(); filters],
        };
        texts.chain(examples).map(probe).collect()
    }

    /// Stores the tracks, and finds each probe's exact results. Returns how long storing took.
    async fn fill(
        &self,
        search: &Search,
        generator: &Generator,
        filters: &Filters,
        probes: &mut [Probe],
    ) -> Duration {
        let bar = ProgressBar::new(self.tracks.into());
        let (mut views, mut storing) = (Vec::new(), Duration::ZERO);
        for index in 0..self.tracks {
            let view = self.view(generator, index);
            rank_exactly(&view, index, filters, probes);
            views.push(view);
            if views.len() == QUEUE_LENGTH || index + 1 == self.tracks {
                let start = Instant::now();
                views.drain(..).for_each(|view| search.submit(view));
                search.flush().await;
                storing += start.elapsed();
                bar.set_position(index.into());
            }
        }
        bar.finish_and_clear();
        storing
    }

    fn view(&self, generator: &Generator, index: u32) -> TrackView {
        let track = generator.track(index);
        TrackView {
            stream: track.stream.to_string().into(),
            camera: CameraId::default(),
            subject: Subject {
                track: index.into(),
                track_uuid: Uuid::now_v7(),
                label: LABELS[track.label].into(),
            },
            time: time_of(index),
            region: Rect::new(0.4, 0.4, 0.1, 0.2),
            picture: PictureSettings::default(),
            model: MODEL.to_owned().into(),
            embedding: track.embedding,
            thumbnail: vec![0xff; self.thumbnail_bytes.into()],
        }
    }
}

/// Drops `file` from the page cache, which on a busy server holds little of a store.
fn uncache(file: &File) -> Result<()> {
    file.sync_all()?;
    Ok(fadvise(file, 0, None, Advice::DontNeed)?)
}

/// Returns once the store can be searched.
async fn open(folder: &Path, clock: RetentionClock, metrics: &Metrics) -> Result<Search> {
    let search = Search::start(folder, clock, metrics.search.clone())?;
    // The text model is never loaded, since the queries are vectors.
    let model = SearchModel::new(MODEL.to_owned().into(), ModelSource::default_embedding());
    let settings = SearchSettings {
        retention: EVERYTHING,
        ..SearchSettings::default()
    };
    search.configure(Some(model), &settings, StreamMasks::default());
    search.flush().await;
    Ok(search)
}

fn rank_exactly(view: &TrackView, index: u32, filters: &Filters, probes: &mut [Probe]) {
    let passes = |(_, filter): &(_, Filter)| {
        filter.has_group(&view.stream, &view.subject.label)
            && filter.milliseconds().contains(&view.time.as_millisecond())
    };
    let passes: Vec<bool> = filters.iter().map(passes).collect();
    for probe in probes {
        let score = cosine(&probe.vector, &view.embedding);
        for (best, &passes) in probe.exact.iter_mut().zip(&passes) {
            if passes && best.get(RESULTS - 1).is_none_or(|last| score > last.0) {
                best.insert(
                    best.partition_point(|better| better.0 > score),
                    (score, index),
                );
                best.truncate(RESULTS);
            }
        }
    }
}

async fn measure(
    search: &Search,
    probes: &[Probe],
    filters: &Filters,
    filter: usize,
    is_cached: bool,
) -> Result<Outcome> {
    let (mut times, mut wanted, mut found) = (Vec::new(), 0, 0);
    let cpu_before = cpu_seconds();
    for probe in probes {
        let query = Query {
            embedding: Embedding {
                model: MODEL.to_owned(),
                vector: probe.vector.clone(),
            },
            filter: filters[filter].1.clone(),
            except: None,
            limit: RESULTS,
        };
        let start = Instant::now();
        let matches = search.nearest(query).await?;
        times.push(1e3 * start.elapsed().as_secs_f64());
        for &(_, index) in &probe.exact[filter] {
            wanted += 1;
            found += u32::from(matches.iter().any(|one| one.track == u64::from(index)));
        }
    }
    times.sort_by(f64::total_cmp);
    Ok(Outcome {
        by: probes[0].by,
        filter: filters[filter].0,
        is_cached,
        recall_at_10: (wanted > 0).then(|| f64::from(found) / f64::from(wanted)),
        median_ms: times[times.len() / 2],
        slowest_ms: times[times.len() - 1],
        cpu_ms: 1e3 * (cpu_seconds() - cpu_before) / times.len() as f64,
    })
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn resident_bytes(metrics: &Metrics) -> Result<f64> {
    let text = metrics.render()?;
    let mut lines = text.lines();
    let value = lines.find_map(|line| line.strip_prefix("process_resident_memory_bytes "));
    Ok(value.context("the process's memory is unknown")?.parse()?)
}
