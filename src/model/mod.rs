//! The files that detectors are made from.

pub mod cascade;
pub mod network;
