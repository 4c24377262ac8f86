//! The ground: where objects stand on it, in metres, and how fast they move over it.

mod homography;
mod speed;
#[cfg(test)]
mod tests;

pub use homography::{Ground, GroundError};
pub use speed::GroundMotion;
pub(super) use speed::SpeedMeter;
