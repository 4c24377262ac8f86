//! Cameras and files, sound and faulty, read through `sightd::ingest`. Every server is on loopback.

#[path = "../support/mod.rs"]
mod support;

mod annotate;
mod clips;
mod connection;
mod credentials;
mod files;
mod gpu;
mod pictures;
mod proxy;
mod reading;
mod resources;
mod time;
