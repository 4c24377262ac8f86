//! Real-time video analytics (object detection, tracking, counting) for RTSP cameras on NVIDIA
//! GPUs.
//!
//! docs/internals/architecture.md follows a frame through the modules. Imports point downward only.

pub mod analysis;
pub mod annotate;
pub mod backend;
pub mod backoff;
pub mod camera;
pub mod cli;
pub mod daemon;
pub mod decode;
pub mod endpoint;
pub mod engine;
pub mod evidence;
mod files;
pub mod fleet;
pub mod frame;
pub mod geometry;
pub mod health;
pub mod http;
pub mod infer;
pub mod ingest;
pub mod libraries;
pub mod log_throttle;
pub mod media;
pub mod message;
pub mod metrics;
pub mod model;
mod nats;
pub mod object;
pub mod ops;
pub mod publish;
pub mod rtsp_server;
pub mod rules;
pub mod secret;
pub mod source;
pub mod spec;
pub mod stage;
pub mod store;
mod sync;
pub mod text;
pub mod tls;
pub mod track;
mod url_text;
