//! Carries new settings from a reload to a camera's task.

use std::sync::Mutex;

use tokio::sync::Notify;

use super::CameraSpec;
use crate::spec::StreamChange;
use crate::sync::lock;

pub struct Update {
    pub spec: CameraSpec,
    /// What `spec` needs, compared with the settings that the task last received.
    pub change: StreamChange,
}

/// Holds at most one update. A later one replaces its settings, and keeps the larger change.
#[derive(Default)]
pub struct UpdateSlot {
    pending: Mutex<Option<Update>>,
    notify: Notify,
}

impl UpdateSlot {
    pub fn send(&self, spec: CameraSpec, change: StreamChange) {
        let mut pending = lock(&self.pending);
        let change = match pending.take() {
            Some(earlier) => change.max(earlier.change),
            None => change,
        };
        *pending = Some(Update { spec, change });
        self.notify.notify_one();
    }

    /// Cancel-safe.
    pub async fn receive(&self) -> Update {
        loop {
            self.notify.notified().await;
            if let Some(update) = lock(&self.pending).take() {
                return update;
            }
        }
    }
}
