//! One stream's totals for one period of time. They are stored as a Protocol Buffers message, so the
//! tags must not change.

use std::collections::BTreeMap;

/// The histogram of stays has this many bins for each doubling, so a bin's middle is off by at most 2.2%.
const BINS_PER_OCTAVE: f64 = 16.0;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Period {
    /// The time for which every rule was watched. Only a migration sets it, since it does not know
    /// which rules there were.
    #[prost(uint64, tag = "1")]
    pub watched_ms: u64,
    /// Sorted by [`Total::key`].
    #[prost(message, repeated, tag = "2")]
    pub totals: Vec<Total>,
}

/// Of one rule and one label. The total with the empty label has `peak` and `watched_ms`, which are
/// of the rule as a whole.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Total {
    #[prost(string, tag = "1")]
    pub rule: String,
    #[prost(bool, tag = "2")]
    pub is_zone: bool,
    #[prost(string, tag = "3")]
    pub label: String,
    #[prost(uint64, tag = "4")]
    pub inward: u64,
    #[prost(uint64, tag = "5")]
    pub outward: u64,
    #[prost(uint64, tag = "6")]
    pub peak: u64,
    #[prost(uint64, tag = "7")]
    pub watched_ms: u64,
    #[prost(uint64, tag = "8")]
    stay_ms: u64,
    /// The number of stays in each bin.
    #[prost(btree_map = "uint32, uint64", tag = "9")]
    stays: BTreeMap<u32, u64>,
}

impl Period {
    fn search(&self, key: (&str, bool, &str)) -> Result<usize, usize> {
        self.totals.binary_search_by(|total| total.key().cmp(&key))
    }

    pub fn get(&self, rule: &str, is_zone: bool, label: &str) -> Option<&Total> {
        let index = self.search((rule, is_zone, label)).ok()?;
        self.totals.get(index)
    }

    /// Adds the total if it is missing.
    pub fn total(&mut self, rule: &str, is_zone: bool, label: &str) -> &mut Total {
        let index = match self.search((rule, is_zone, label)) {
            Ok(index) => index,
            Err(index) => {
                let total = Total {
                    rule: rule.to_owned(),
                    is_zone,
                    label: label.to_owned(),
                    ..Total::default()
                };
                self.totals.insert(index, total);
                index
            }
        };
        &mut self.totals[index]
    }

    pub fn add(&mut self, other: &Self) {
        self.watched_ms += other.watched_ms;
        for more in &other.totals {
            let total = self.total(&more.rule, more.is_zone, &more.label);
            total.inward += more.inward;
            total.outward += more.outward;
            total.peak = total.peak.max(more.peak);
            total.watched_ms += more.watched_ms;
            total.stay_ms += more.stay_ms;
            for (&bin, &count) in &more.stays {
                *total.stays.entry(bin).or_default() += count;
            }
        }
    }
}

impl Total {
    fn key(&self) -> (&str, bool, &str) {
        (self.rule.as_str(), self.is_zone, self.label.as_str())
    }

    pub fn add_stay(&mut self, seconds: f64) {
        let milliseconds = (seconds * 1000.0).round().clamp(0.0, 1e12);
        let bin = (milliseconds.max(1.0).log2() * BINS_PER_OCTAVE).round() as u32;
        self.stay_ms += milliseconds as u64;
        *self.stays.entry(bin).or_default() += 1;
    }

    /// The mean and the 90th percentile, by nearest rank, in seconds. `None` without a stay.
    pub fn stay_statistics(&self) -> Option<(f64, f64)> {
        let count: u64 = self.stays.values().sum();
        let (rank, mut seen) = ((9 * count).div_ceil(10), 0);
        for (&bin, &in_bin) in &self.stays {
            seen += in_bin;
            if seen >= rank {
                let mean = self.stay_ms as f64 / count as f64;
                let percentile = (f64::from(bin) / BINS_PER_OCTAVE).exp2();
                return Some((mean.round() / 1000.0, percentile.round() / 1000.0));
            }
        }
        None
    }
}
