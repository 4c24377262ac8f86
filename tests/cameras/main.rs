//! Cameras and files, healthy and faulty, read through `sightd::ingest`. Every server is on loopback.

#[path = "../support/mod.rs"]
mod support;

mod annotate;
mod backlog;
mod clips;
mod connection;
mod credentials;
mod decoders;
mod files;
mod gpu;
mod http;
mod mock;
mod nvdec_stand_in;
mod onvif;
mod pictures;
mod pinned;
mod pinned_frames;
mod pool;
mod quirks;
mod reading;
mod refresh;
mod resources;
mod teardown;
mod time;
mod version;
