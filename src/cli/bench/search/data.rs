//! Synthetic embeddings with the traits that make real ones hard to search.
//!
//! All images share one direction, and so do those of a label, of a camera and of an individual.
//! Variance falls off over the dimensions by a power law. A few individuals are seen thousands of
//! times, as a parked car is. A text lies far from every image, so its scores are close together.

use fastrand::Rng;

use crate::infer::unit_length;

pub const DIMENSIONS: usize = 768;
pub const STREAMS: u32 = 200;
pub const LABELS: [&str; 3] = ["person", "car", "bicycle"];

/// The seeds of each kind of direction start here.
const COMMON: u64 = 0;
const TEXT: u64 = 1;
const LABEL: u64 = 1 << 32;
const STREAM: u64 = 2 << 32;
const INDIVIDUAL: u64 = 3 << 32;
const VIEW: u64 = 4 << 32;
const WORDING: u64 = 5 << 32;

pub struct Track {
    pub stream: u32,
    pub label: usize,
    individual: u32,
    pub embedding: Vec<f32>,
}

pub struct Generator {
    individuals: u32,
    /// The standard deviation of each dimension, as a vector of length 1.
    spectrum: Vec<f32>,
    common: Vec<f32>,
    labels: Vec<Vec<f32>>,
    streams: Vec<Vec<f32>>,
}

fn mix(parts: &[(f32, &[f32])]) -> Vec<f32> {
    let mut sum = vec![0.0; DIMENSIONS];
    for (weight, part) in parts {
        for (sum, value) in sum.iter_mut().zip(*part) {
            *sum += weight * value;
        }
    }
    unit_length(sum).expect("a sum of random directions is not zero")
}

/// A random vector whose expected length is that of `spectrum`.
fn direction(spectrum: &[f32], seed: u64) -> Vec<f32> {
    let mut random = Rng::with_seed(Rng::with_seed(seed).u64(..));
    let unit_variance = 12f32.sqrt();
    let draw = |deviation: &f32| deviation * unit_variance * (random.f32() - 0.5);
    spectrum.iter().map(draw).collect()
}

impl Generator {
    pub fn new(tracks: u32) -> Self {
        let power_law = (0..DIMENSIONS).map(|rank| (rank as f32 + 10.0).powf(-0.5));
        let spectrum = mix(&[(1.0, &Vec::from_iter(power_law))]);
        let directions = |first: u64, count: u64| {
            Vec::from_iter((0..count).map(|index| direction(&spectrum, first + index)))
        };
        Self {
            individuals: (tracks / 10).max(1),
            common: direction(&spectrum, COMMON),
            labels: directions(LABEL, LABELS.len() as u64),
            streams: directions(STREAM, STREAMS.into()),
            spectrum,
        }
    }

    fn individual(&self, individual: u32) -> Vec<f32> {
        direction(&self.spectrum, INDIVIDUAL + u64::from(individual))
    }

    /// The same for the same `index`. Two tracks have a cosine of about 0.7. With one label on one
    /// camera it is about 0.9, as with SigLIP 2 on a real one, and for one individual 0.96.
    pub fn track(&self, index: u32) -> Track {
        let mut random = Rng::with_seed(Rng::with_seed(index.into()).u64(..));
        let individual = (f64::from(self.individuals) * random.f64().powi(2)) as u32;
        let mut traits = Rng::with_seed(INDIVIDUAL + u64::from(individual));
        let label = [0, 0, 0, 0, 0, 0, 1, 1, 1, 2][traits.usize(..10)];
        let is_at_home = random.f32() < 0.8;
        let stream = if is_at_home { traits } else { random }.u32(..STREAMS);
        let view = direction(&self.spectrum, VIEW + u64::from(index));
        Track {
            stream,
            label,
            individual,
            embedding: mix(&[
                (0.8, &self.common),
                (0.35, &self.labels[label]),
                (0.37, &self.streams[stream as usize]),
                (0.25, &self.individual(individual)),
                (0.2, &view),
            ]),
        }
    }

    /// A text that describes `track`, with which it has a cosine of about 0.1.
    pub fn text(&self, track: &Track) -> Vec<f32> {
        let flat = [(DIMENSIONS as f32).powf(-0.5); DIMENSIONS];
        mix(&[
            (0.8, &direction(&flat, TEXT)),
            (
                0.55,
                &direction(&flat, WORDING + u64::from(track.individual)),
            ),
            (0.1, &self.labels[track.label]),
            (0.15, &self.individual(track.individual)),
        ])
    }
}
