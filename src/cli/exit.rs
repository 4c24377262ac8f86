//! Exits the process without unloading libraries that other threads still use.
#![allow(unsafe_code)]

use std::io::Write;
use std::process::ExitCode;

use super::log_queue;
use crate::{engine, ingest};

/// A normal exit runs the destructors of CUDA, NVDEC and ONNX Runtime, which crashes any thread
/// that is still inside them. If such a thread remains, as after a GPU hang, this exits without
/// destructors.
pub fn with(code: u8) -> ExitCode {
    let is_idle = ingest::wait_for_teardowns() && engine::wait_for_workers();
    log_queue::flush();
    if is_idle {
        return code.into();
    }
    let _ = std::io::stdout().flush();
    // SAFETY: `_exit` has no preconditions, and all of sightd's output has been flushed.
    unsafe { libc::_exit(code.into()) }
}
