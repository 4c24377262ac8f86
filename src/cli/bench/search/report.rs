//! What `sightd bench search` prints.

use std::fmt;

use serde::Serialize;

use super::STREAMS;

#[derive(Serialize)]
pub struct Report {
    pub tracks: u32,
    pub dimensions: usize,
    pub megabytes: f64,
    pub stored_per_second: f64,
    /// From opening the full store, which is not in the page cache, until it can be searched.
    pub start_up_seconds: f64,
    /// Of the whole process, after the searches.
    pub resident_megabytes: f64,
    pub searches: Vec<Outcome>,
}

#[derive(Serialize)]
pub struct Outcome {
    pub by: &'static str,
    pub filter: &'static str,
    /// Whether the same searches have just been made. If not, they read from the disk.
    pub is_cached: bool,
    /// `None` if no track passes the filter.
    pub recall_at_10: Option<f64>,
    pub median_ms: f64,
    pub slowest_ms: f64,
    /// The mean, over all threads.
    pub cpu_ms: f64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{} tracks of {STREAMS} streams, {} dimensions: {:.0} MB, stored at {:.0} a second",
            self.tracks, self.dimensions, self.megabytes, self.stored_per_second
        )?;
        writeln!(
            f,
            "start-up takes {:.1} s, and the process {:.0} MB of memory\n",
            self.start_up_seconds, self.resident_megabytes
        )?;
        writeln!(
            f,
            "by       filter            cached recall at 10  median ms  slowest ms  CPU ms"
        )?;
        for search in &self.searches {
            let recall = search
                .recall_at_10
                .map_or("-".into(), |recall| format!("{recall:.3}"));
            let cached = if search.is_cached { "yes" } else { "no" };
            writeln!(
                f,
                "{:<8} {:<17} {cached:<6} {recall:>12} {:>10.1} {:>11.1} {:>7.1}",
                search.by, search.filter, search.median_ms, search.slowest_ms, search.cpu_ms
            )?;
        }
        Ok(())
    }
}
