//! The events whose files are being made, so that a reader can wait for them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::sync::lock;

/// How long after an event anyone waits for its pictures.
const MAX_WAIT: Duration = Duration::from_secs(4);

#[derive(Clone, Default)]
pub(super) struct ExpectedFiles(Arc<Mutex<HashMap<Uuid, (CancellationToken, Instant)>>>);

/// Dropping it says that the files of its events are whole, or will never come.
pub(super) struct Expectation {
    expected: ExpectedFiles,
    events: Vec<Uuid>,
    settled: CancellationToken,
}

impl ExpectedFiles {
    pub fn add(&self, events: Vec<Uuid>) -> Expectation {
        let (settled, deadline) = (CancellationToken::new(), Instant::now() + MAX_WAIT);
        let entries = events.iter().map(|&id| (id, (settled.clone(), deadline)));
        lock(&self.0).extend(entries);
        Expectation {
            expected: self.clone(),
            events,
            settled,
        }
    }

    pub fn contains(&self, event: Uuid) -> bool {
        lock(&self.0).contains_key(&event)
    }

    pub async fn wait_for(&self, event: Uuid) {
        let entry = lock(&self.0).get(&event).cloned();
        if let Some((settled, deadline)) = entry {
            let _ = timeout_at(deadline, settled.cancelled()).await;
        }
    }

    pub async fn wait_for_all(&self) {
        let events: Vec<_> = lock(&self.0).keys().copied().collect();
        for event in events {
            self.wait_for(event).await;
        }
    }
}

impl Drop for Expectation {
    fn drop(&mut self) {
        let mut expected = lock(&self.expected.0);
        for event in &self.events {
            expected.remove(event);
        }
        self.settled.cancel();
    }
}
