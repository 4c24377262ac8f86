//! A camera's task through stalls, disconnects, reloads and stops. No test sleeps.

#[path = "../../../tests/support/onnx.rs"]
#[allow(dead_code, reason = "the integration tests use the rest")]
mod onnx;
mod outages;
mod reloads;
mod rig;
mod stats;
mod stops;
