//! When a network may capture CUDA graphs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// ONNX Runtime captures in CUDA's global mode, which any other thread's allocation or free breaks.
///
/// The memory of a stream or a detector is freed some time after its handle is dropped, by the
/// lanes and by GStreamer's threads. So the window closes for good once a stream has been opened or
/// a detector unloaded.
#[derive(Clone, Default)]
pub(super) struct CaptureWindow {
    is_closed: Arc<AtomicBool>,
}

impl CaptureWindow {
    pub fn is_open(&self) -> bool {
        !self.is_closed.load(Ordering::SeqCst)
    }

    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
    }
}
