//! One stream's totals for one period of time.
//!
//! A period is stored as a varint with its `watched_ms`, and then each [`Total`] as a length-delimited
//! Protocol Buffers message, whose tags must not change. A query can so sum them without allocating.

use std::collections::BTreeMap;

use prost::Message;

/// The histogram of stays has this many bins for each doubling, so a bin's middle is off by at most 2.2%.
const BINS_PER_OCTAVE: f64 = 16.0;

#[derive(Clone, Default)]
pub struct Period {
    /// The time for which every rule was watched. Only a migration sets it, since it does not know
    /// which rules there were.
    pub watched_ms: u64,
    /// Sorted by [`Total::key`].
    pub totals: Vec<Total>,
    /// The part of `totals` that is of the tracks with each set of attributes, by its JSON.
    classified: BTreeMap<String, Period>,
}

/// Of one rule and one label. The total with the empty label has `peak` and `watched_ms`, which are
/// of the rule as a whole.
#[derive(Clone, PartialEq, Message)]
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
    /// The bins of the histogram that have a stay, in order, and how many each has.
    #[prost(uint32, repeated, tag = "9")]
    bins: Vec<u32>,
    #[prost(uint64, repeated, tag = "10")]
    stays: Vec<u64>,
    /// Only while it is encoded: its key in [`Period::classified`].
    #[prost(string, tag = "11")]
    attributes: String,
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
            self.add_total(more);
        }
        for (attributes, more) in &other.classified {
            self.with_attributes(attributes).add(more);
        }
    }

    /// The part that is of the tracks with `attributes`, which is JSON. It is added if it is missing.
    pub(super) fn with_attributes(&mut self, attributes: &str) -> &mut Self {
        self.classified.entry(attributes.to_owned()).or_default()
    }

    /// Takes back what the parts of `other` have added to those of this period.
    pub(super) fn subtract_classified(&mut self, other: &Self) {
        for (attributes, less) in &other.classified {
            let part = self.with_attributes(attributes);
            for less in &less.totals {
                part.total(&less.rule, less.is_zone, &less.label)
                    .subtract(less);
            }
            part.totals.retain(|total| total.inward + total.outward > 0);
        }
        self.classified.retain(|_, part| !part.totals.is_empty());
    }

    /// Drops its parts. With `is_wanted`, its totals become the sum of the parts that this accepts.
    pub(super) fn select(&mut self, is_wanted: Option<impl Fn(&str) -> bool>) {
        let parts = std::mem::take(&mut self.classified);
        let Some(is_wanted) = is_wanted else {
            return;
        };
        // A label whose tracks have other attributes keeps its row, with zeros.
        for total in &mut self.totals {
            total.subtract(&total.clone());
        }
        for (_, part) in parts.iter().filter(|(attributes, _)| is_wanted(attributes)) {
            self.add(part);
        }
    }

    fn add_total(&mut self, more: &Total) {
        let total = self.total(&more.rule, more.is_zone, &more.label);
        total.inward += more.inward;
        total.outward += more.outward;
        total.peak = total.peak.max(more.peak);
        total.watched_ms += more.watched_ms;
        total.stay_ms += more.stay_ms;
        for (&bin, &count) in more.bins.iter().zip(&more.stays) {
            total.add_to_bin(bin, count);
        }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        // A vector grows, so neither call can run out of room.
        let _ = prost::encode_length_delimiter(self.watched_ms as usize, &mut bytes);
        for total in &self.totals {
            let _ = total.encode_length_delimited(&mut bytes);
        }
        for (attributes, part) in &self.classified {
            for total in &part.totals {
                let total = Total {
                    attributes: attributes.clone(),
                    ..total.clone()
                };
                let _ = total.encode_length_delimited(&mut bytes);
            }
        }
        bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> Self {
        let mut period = Self::default();
        period.add_encoded(bytes, &mut Total::default());
        period
    }

    /// Adds an encoded period, as far as damage has left it readable, and returns the longest time
    /// for which one of its rules was watched. `scratch` lends its buffers.
    pub(super) fn add_encoded(&mut self, mut bytes: &[u8], scratch: &mut Total) -> u64 {
        let of_all = prost::decode_length_delimiter(&mut bytes).unwrap_or(0) as u64;
        self.watched_ms += of_all;
        let mut longest = 0;
        while !bytes.is_empty() {
            scratch.clear();
            if scratch.merge_length_delimited(&mut bytes).is_err() || scratch.rule.is_empty() {
                break;
            }
            match scratch.attributes.as_str() {
                "" => self.add_total(scratch),
                attributes => self.with_attributes(attributes).add_total(scratch),
            }
            longest = scratch.watched_ms.max(longest);
        }
        of_all + longest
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
        self.add_to_bin(bin, 1);
    }

    /// Takes back the crossings, entries, exits and stays of `less`.
    fn subtract(&mut self, less: &Self) {
        self.inward = self.inward.saturating_sub(less.inward);
        self.outward = self.outward.saturating_sub(less.outward);
        self.stay_ms = self.stay_ms.saturating_sub(less.stay_ms);
        for (bin, &count) in less.bins.iter().zip(&less.stays) {
            let Ok(index) = self.bins.binary_search(bin) else {
                continue;
            };
            if self.stays[index] > count {
                self.stays[index] -= count;
            } else {
                self.bins.remove(index);
                self.stays.remove(index);
            }
        }
    }

    fn add_to_bin(&mut self, bin: u32, count: u64) {
        match self.bins.binary_search(&bin) {
            Ok(index) => self.stays[index] += count,
            Err(index) => {
                self.bins.insert(index, bin);
                self.stays.insert(index, count);
            }
        }
    }

    /// The mean and the 90th percentile, by nearest rank, in seconds. `None` without a stay.
    pub fn stay_statistics(&self) -> Option<(f64, f64)> {
        let count: u64 = self.stays.iter().sum();
        let (rank, mut seen) = ((9 * count).div_ceil(10), 0);
        for (&bin, &in_bin) in self.bins.iter().zip(&self.stays) {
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
