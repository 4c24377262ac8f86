//! The files that detectors are made from.

pub mod network;
