//! `sightd bench events`: the event store's write rate and search times.

use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use super::counts;
use crate::message::Kind;
use crate::metrics::Metrics;
use crate::store::{EventQuery, EventRecord, EventStore, Retention};

const STREAMS: u32 = 200;
const LABELS: [&str; 3] = ["person", "car", "bicycle"];
/// The size of a typical event.
const JSON_BYTES: usize = 230;
const RUNS: usize = 9;

#[derive(clap::Args)]
pub struct Args {
    /// How many events to store, at about 300 bytes each
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    /// Where to make the temporary store, to measure that folder's disk
    #[arg(long, default_value_os_t = std::env::temp_dir())]
    folder: PathBuf,
    /// Also store a year of counts for every stream, which takes over a gigabyte, and time a query
    #[arg(long)]
    counts: bool,
}

#[derive(Serialize)]
pub struct Report {
    events: u32,
    megabytes: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    counts_megabytes: Option<f64>,
    stored_a_second: f64,
    searches: Vec<Search>,
}

#[derive(Serialize)]
struct Search {
    by: &'static str,
    found: usize,
    median_ms: f64,
    slowest_ms: f64,
}

impl Args {
    pub async fn run(self) -> Result<Report> {
        let folder = tempfile::tempdir_in(&self.folder)?;
        let metrics = Metrics::new()?.store;
        let everything = Retention {
            age: Duration::from_secs(24 * 3600),
            bytes: u64::MAX,
        };
        let store = EventStore::open(folder.path(), everything, metrics.clone())?;
        let start = Instant::now();
        fill(&store, self.count).await;
        let stored_a_second = f64::from(self.count) / start.elapsed().as_secs_f64();
        let location = self.folder.display();
        ensure!(
            metrics.unstored.get() == 0,
            "{location} did not take all the events"
        );
        let mut searches = Vec::new();
        for (by, query) in queries(self.count / 2) {
            searches.push(search(&store, by, query).await?);
        }
        let megabytes = metrics.bytes.get() as f64 / 1e6;
        let mut counts_megabytes = None;
        if self.counts {
            counts::fill(&store, STREAMS).await;
            let run = async || counts::time_a_year(&store).await;
            searches.push(repeat("a year of counts", run).await?);
            counts_megabytes = Some(metrics.counts_bytes.get() as f64 / 1e6);
        }
        Ok(Report {
            events: self.count,
            megabytes,
            counts_megabytes,
            stored_a_second,
            searches,
        })
    }
}

fn time_of(index: u32) -> Timestamp {
    Timestamp::UNIX_EPOCH + Duration::from_secs(index.into())
}

/// A track has five events.
fn track_of(index: u32) -> Uuid {
    Uuid::from_u128((index / 5).into())
}

async fn fill(store: &EventStore, count: u32) {
    const FLUSH_EVERY: u32 = 10_000;
    let (mut random, bar) = (fastrand::Rng::with_seed(1), ProgressBar::new(count.into()));
    for index in 0..count {
        let json = format!(r#"{{"track_uuid":"{}"}}"#, track_of(index));
        store.submit(EventRecord {
            id: Uuid::now_v7(),
            stream: random.u32(..STREAMS).to_string().into(),
            // The first six kinds are the events about objects.
            kind: Kind::EVENTS[random.usize(..6)].name().into(),
            label: Some(LABELS[random.usize(..LABELS.len())].into()),
            rule: None,
            direction: None,
            time: time_of(index),
            json: format!("{json:JSON_BYTES$}"),
        });
        if index % FLUSH_EVERY == 0 {
            store.flush().await;
            bar.set_position(index.into());
        }
    }
    store.flush().await;
    bar.finish_and_clear();
}

fn queries(middle: u32) -> [(&'static str, EventQuery); 8] {
    let (middle, track) = (time_of(middle), Some(track_of(middle)));
    let with = |stream: Option<&str>, kind: Option<Kind>, label: Option<&str>, until| EventQuery {
        stream: stream.map(str::to_owned),
        types: Vec::from_iter(kind.map(|kind| kind.name().to_owned())),
        label: label.map(str::to_owned),
        until,
        ..EventQuery::default()
    };
    let (stream, kind, label) = (Some("7"), Some(Kind::ZoneDwell), Some(LABELS[0]));
    [
        ("nothing", EventQuery::default()),
        ("stream", with(stream, None, None, None)),
        ("type", with(None, kind, None, None)),
        ("label", with(None, None, label, None)),
        ("time", with(None, None, None, Some(middle))),
        ("all four", with(stream, kind, label, Some(middle))),
        (
            "track",
            EventQuery {
                track,
                ..EventQuery::default()
            },
        ),
        ("a label never seen", with(None, None, Some("cat"), None)),
    ]
}

async fn search(store: &EventStore, by: &'static str, query: EventQuery) -> Result<Search> {
    let run = async || -> Result<(usize, f64)> {
        let start = Instant::now();
        let found = store.query(query.clone()).await?.events.len();
        Ok((found, 1e3 * start.elapsed().as_secs_f64()))
    };
    repeat(by, run).await
}

/// `run` returns how much it found, and in how many milliseconds.
async fn repeat(by: &'static str, run: impl AsyncFn() -> Result<(usize, f64)>) -> Result<Search> {
    let (mut times, mut found) = (Vec::new(), 0);
    for _ in 0..RUNS {
        let (count, milliseconds) = run().await?;
        found = count;
        times.push(milliseconds);
    }
    times.sort_by(f64::total_cmp);
    Ok(Search {
        by,
        found,
        median_ms: times[RUNS / 2],
        slowest_ms: times[RUNS - 1],
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{} events of {STREAMS} streams: {:.0} MB, stored at {:.0} a second\n",
            self.events, self.megabytes, self.stored_a_second
        )?;
        if let Some(megabytes) = self.counts_megabytes {
            writeln!(f, "a year of their counts: {megabytes:.0} MB\n")?;
        }
        writeln!(f, "a page, chosen by   events  median ms  slowest ms")?;
        for Search {
            by,
            found,
            median_ms,
            slowest_ms,
        } in &self.searches
        {
            writeln!(
                f,
                "{by:<19} {found:>6} {median_ms:>10.1} {slowest_ms:>11.1}"
            )?;
        }
        Ok(())
    }
}
