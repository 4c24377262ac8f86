//! What the property tests share.

use proptest::test_runner::{Config, RngSeed};
use sightd::internals::geometry::Size;

/// The same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// The index of the pixel nearest to pixel `index` moved by `(dx, dy)`.
pub fn nearest(size: Size, index: usize, dx: i32, dy: i32) -> usize {
    let (width, height, index) = (size.width as i32, size.height as i32, index as i32);
    let x = (index % width + dx).clamp(0, width - 1);
    let y = (index / width + dy).clamp(0, height - 1);
    (y * width + x) as usize
}
