//! A target's appearance model: a running mean of its colour histograms.

use crate::object::Appearance;

/// The lowest weight of a new histogram. The mean is cumulative at first, and exponential from
/// there on.
const MIN_WEIGHT: f32 = 0.1;
/// A model of this many histograms counts half.
const HALF_CONFIDENCE_SAMPLES: f32 = 0.92;

#[derive(Clone, Debug)]
pub struct AppearanceModel {
    counts: [f32; 2 * Appearance::BINS],
    samples: f32,
}

impl AppearanceModel {
    pub fn new(appearance: &Appearance) -> Self {
        Self {
            counts: std::array::from_fn(|bin| appearance.0.as_flattened()[bin].into()),
            samples: 1.0,
        }
    }

    pub fn update(&mut self, appearance: &Appearance) {
        self.samples += 1.0;
        let weight = self.samples.recip().max(MIN_WEIGHT);
        for (mean, &count) in self.counts.iter_mut().zip(appearance.0.as_flattened()) {
            *mean += weight * (f32::from(count) - *mean);
        }
    }

    /// From 0 to 1. A model of few histograms may show only a part of its object.
    pub fn confidence(&self) -> f32 {
        self.samples / (self.samples + HALF_CONFIDENCE_SAMPLES)
    }

    /// The Bhattacharyya coefficient: 1 for the same colours, 0 for none in common.
    pub fn similarity(&self, appearance: &Appearance) -> f32 {
        let counts = appearance.0.as_flattened().iter();
        self.similarity_to_counts(counts.map(|&count| count.into()))
    }

    pub fn similarity_to_model(&self, other: &Self) -> f32 {
        self.similarity_to_counts(other.counts.into_iter())
    }

    fn similarity_to_counts(&self, counts: impl Iterator<Item = f32>) -> f32 {
        let bins = self.counts.iter().zip(counts);
        let common: f32 = bins.map(|(a, b)| (a * b).sqrt()).sum();
        common / (2 * Appearance::SAMPLES) as f32
    }
}
