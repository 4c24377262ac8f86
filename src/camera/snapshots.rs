//! Collects the requests for snapshots of a stream. A snapshot is made only while someone waits.

use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tracing::warn;

use super::encoded_snapshot::EncodedSnapshot;
use crate::analysis::{MAX_SNAPSHOTS_PER_FRAME, RawSnapshot, SnapshotRequest};
use crate::engine::PendingSnapshots;
use crate::sync::lock;
use crate::{message, ops};

/// While this many of a stream's frames are being rendered or encoded, requests wait for a later one.
const MAX_FRAMES_IN_PROGRESS: usize = 2;

/// One request for the next frame, and everyone who made it.
struct PendingRequest {
    request: SnapshotRequest,
    waiters: Vec<oneshot::Sender<Arc<EncodedSnapshot>>>,
}

#[derive(Clone)]
pub struct SnapshotService {
    pending: Arc<Mutex<Vec<PendingRequest>>>,
    permits: Arc<Semaphore>,
}

impl Default for SnapshotService {
    fn default() -> Self {
        Self {
            pending: Arc::default(),
            permits: Arc::new(Semaphore::new(MAX_FRAMES_IN_PROGRESS)),
        }
    }
}

impl SnapshotService {
    /// Asks for the next analysed frame, at once and not when first polled. There is none if the
    /// stream goes down first. Dropping the future cancels the request.
    pub fn next(
        &self,
        request: SnapshotRequest,
    ) -> impl Future<Output = Option<Arc<EncodedSnapshot>>> + Send + use<> {
        let (waiter, snapshot) = oneshot::channel();
        let mut pending = self.lock_pending();
        match pending.iter_mut().find(|other| other.request == request) {
            Some(same) => same.waiters.push(waiter),
            None => pending.push(PendingRequest {
                request,
                waiters: vec![waiter],
            }),
        }
        async { snapshot.await.ok() }
    }

    /// The requests that the next frame is to serve, if there are any.
    pub(super) fn take(&self) -> Option<RequestBatch> {
        let mut waiting = self.lock_pending();
        if waiting.is_empty() {
            return None;
        }
        let permit = self.permits.clone().try_acquire_owned().ok()?;
        let count = waiting.len().min(MAX_SNAPSHOTS_PER_FRAME);
        let pending = waiting.drain(..count).collect();
        Some(RequestBatch { pending, permit })
    }

    pub(super) fn has_requests(&self) -> bool {
        !self.lock_pending().is_empty()
    }

    /// Tells everyone who waits that no frame is coming.
    pub(super) fn cancel_all(&self) {
        self.lock_pending().clear();
    }

    fn lock_pending(&self) -> MutexGuard<'_, Vec<PendingRequest>> {
        let mut pending = lock(&self.pending);
        pending.retain_mut(|request| {
            request.waiters.retain(|waiter| !waiter.is_closed());
            !request.waiters.is_empty()
        });
        pending
    }
}

/// The requests that one frame serves.
pub(super) struct RequestBatch {
    pending: Vec<PendingRequest>,
    permit: OwnedSemaphorePermit,
}

impl RequestBatch {
    pub fn requests(&self) -> Vec<SnapshotRequest> {
        self.pending.iter().map(|pending| pending.request).collect()
    }

    /// In the background, waits for the snapshots, encodes them and sends them to their waiters.
    pub fn complete(self, snapshots: PendingSnapshots, frame: message::Frame) {
        tokio::spawn(async move {
            let snapshots = snapshots.wait().await;
            tokio::task::spawn_blocking(move || self.encode_and_send(snapshots, &frame));
        });
    }

    fn encode_and_send(self, snapshots: Vec<ops::Result<RawSnapshot>>, frame: &message::Frame) {
        for (pending, snapshot) in self.pending.into_iter().zip(snapshots) {
            match snapshot.map(|raw| EncodedSnapshot::encode(raw, frame.clone())) {
                Ok(Ok(encoded)) => {
                    let encoded = Arc::new(encoded);
                    for waiter in pending.waiters {
                        let _ = waiter.send(encoded.clone());
                    }
                }
                Ok(Err(error)) => warn!("cannot encode a snapshot: {error}"),
                Err(error) => warn!("cannot render a snapshot: {error}"),
            }
        }
        drop(self.permit);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn equal_requests_share_a_snapshot_and_abandoned_ones_get_none() {
        let (snapshots, small) = (SnapshotService::default(), SnapshotRequest::of_width(320));
        assert!(snapshots.take().is_none());
        let _waiting = [small, SnapshotRequest::FULL, small].map(|request| snapshots.next(request));
        drop(snapshots.next(SnapshotRequest::of_width(640)));
        assert_eq!(
            snapshots.take().unwrap().requests(),
            [small, SnapshotRequest::FULL]
        );
        assert!(snapshots.take().is_none());
    }

    #[test]
    fn requests_wait_while_the_encoders_are_busy() {
        let snapshots = SnapshotService::default();
        let widths = 0..=(MAX_FRAMES_IN_PROGRESS * MAX_SNAPSHOTS_PER_FRAME) as u32;
        let waiting = widths.map(|width| snapshots.next(SnapshotRequest::of_width(width)));
        let _waiting: Vec<_> = waiting.collect();
        let busy = [(); MAX_FRAMES_IN_PROGRESS].map(|()| snapshots.take().unwrap());
        assert!(snapshots.take().is_none());
        drop(busy);
        assert_eq!(snapshots.take().unwrap().requests().len(), 1);
    }

    #[test]
    fn an_outage_ends_the_wait() {
        let snapshots = SnapshotService::default();
        let waiting = snapshots.next(SnapshotRequest::FULL);
        snapshots.cancel_all();
        assert!(matches!(waiting.now_or_never(), Some(None)));
    }
}
