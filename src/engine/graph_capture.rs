//! Decides when a network may capture CUDA graphs.
//!
//! ONNX Runtime captures in CUDA's global mode, in which an allocation, a free or a wait on any
//! other thread breaks the capture.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{OwnedRwLockReadGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};

/// The memory of a stream or a model is freed some time after its handle is dropped, by the workers
/// and by GStreamer's threads. So the window closes for good once a stream has been opened or a
/// model unloaded.
#[derive(Clone, Default)]
pub(super) struct CaptureWindow {
    is_closed: Arc<AtomicBool>,
    /// Held for writing during a capture.
    capture: Arc<RwLock<()>>,
}

impl CaptureWindow {
    /// Allows a capture for as long as the guard lives. `None` if capturing is not safe now.
    pub fn try_begin_capture(&self) -> Option<RwLockWriteGuard<'_, ()>> {
        let guard = self.capture.try_write().ok()?;
        (!self.is_closed.load(Ordering::SeqCst)).then_some(guard)
    }

    /// Waits for a capture in progress to end, and prevents another while the guard lives.
    pub async fn prevent_capture(&self) -> OwnedRwLockReadGuard<()> {
        self.capture.clone().read_owned().await
    }

    /// As [`Self::prevent_capture`], for a thread outside the async runtime.
    pub fn prevent_capture_blocking(&self) -> RwLockReadGuard<'_, ()> {
        self.capture.blocking_read()
    }

    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
    }
}
