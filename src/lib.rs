//! Real-time video analytics (object detection, tracking, counting) for RTSP cameras on NVIDIA
//! GPUs.
//!
//! docs/internals/architecture.md follows a frame through the modules. Imports point downward only.

mod alerts;
mod analysis;
mod annotate;
mod attributes;
mod backend;
mod backoff;
mod camera;
pub mod cli;
mod daemon;
mod decode;
mod endpoint;
mod engine;
mod evidence;
mod files;
mod fleet;
mod frame;
mod geometry;
mod health;
mod http;
mod infer;
mod ingest;
#[cfg(feature = "internals")]
pub mod internals;
mod libraries;
mod log_throttle;
mod media;
mod message;
mod metrics;
mod model;
mod multipart;
mod nats;
mod object;
mod onvif;
mod ops;
mod publish;
mod rtsp_server;
mod rules;
mod seal;
mod search;
mod secret;
mod source;
mod spec;
mod stage;
mod store;
mod sync;
mod text;
mod tls;
mod track;
mod url_text;
