//! Crops for small objects. A frame that is much larger than a network's input loses them when it
//! is downscaled, so a run also looks at some parts of it at a finer scale, as SAHI does (Akyon,
//! Altinuc and Temizel, "Slicing Aided Hyper Inference", 2022). [`CropPlanner`] chooses the parts,
//! and then makes one list of their detections.
//!
//! A region's *scale* is how many pixels of the frame make one pixel of the network's input. An
//! object's *size* is the square root of its box's area. Nothing here reads a clock or a device.

mod change;
mod merge;
mod planner;
mod pyramid;
#[cfg(test)]
mod tests;
mod tiles;
mod tracks;

pub use merge::RegionDetection;
pub use planner::{CropPlan, CropPlanner, MAX_CROPS};
