//! Leaves the process without pulling libraries from under the threads that still use them.
#![allow(unsafe_code)]

use std::io::Write;
use std::process::ExitCode;

use super::log_queue;
use crate::{engine, ingest};

/// An orderly exit runs the destructors of CUDA, NVDEC and ONNX Runtime, which crashes a thread that
/// is still inside one. If any is left, as after a GPU has hung, the process ends without them.
pub fn with(code: u8) -> ExitCode {
    let is_idle = ingest::wait_for_teardowns() && engine::wait_for_workers();
    log_queue::flush();
    if is_idle {
        return code.into();
    }
    let _ = std::io::stdout().flush();
    // SAFETY: `_exit` has no conditions, and all that sightd writes has been flushed.
    unsafe { libc::_exit(code.into()) }
}
