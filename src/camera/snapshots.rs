//! Pictures of a stream, made only for those who are waiting for one.

use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tracing::warn;

use super::EncodedSnapshot;
use crate::analysis::{MAX_SNAPSHOTS_PER_FRAME, RawSnapshot, SnapshotRequest};
use crate::message;
use crate::sync::lock;

/// While this many of a stream's frames are being encoded, requests wait for a later one.
const MAX_CONCURRENT_ENCODES: usize = 2;

/// Everyone who wants the same of the next frame.
struct PendingRequest {
    wish: SnapshotRequest,
    /// The picture is to show an event, so one from after a gap in the video will not do.
    is_evidence: bool,
    waiters: Vec<oneshot::Sender<Arc<EncodedSnapshot>>>,
}

#[derive(Clone)]
pub struct SnapshotService {
    pending: Arc<Mutex<Vec<PendingRequest>>>,
    encoders: Arc<Semaphore>,
}

impl Default for SnapshotService {
    fn default() -> Self {
        Self {
            pending: Arc::default(),
            encoders: Arc::new(Semaphore::new(MAX_CONCURRENT_ENCODES)),
        }
    }
}

impl SnapshotService {
    /// Asks for the next analysed frame, at once and not when first polled. There is none if the
    /// stream goes down first. Dropping the future takes the request back.
    pub fn next(
        &self,
        wish: SnapshotRequest,
    ) -> impl Future<Output = Option<Arc<EncodedSnapshot>>> + Send + use<> {
        self.request(wish, false)
    }

    /// As [`Self::next`], at full size. There is also none if a gap in the video comes first.
    pub(super) fn next_as_evidence(
        &self,
    ) -> impl Future<Output = Option<Arc<EncodedSnapshot>>> + Send + use<> {
        self.request(SnapshotRequest::FULL, true)
    }

    fn request(
        &self,
        wish: SnapshotRequest,
        is_evidence: bool,
    ) -> impl Future<Output = Option<Arc<EncodedSnapshot>>> + Send + use<> {
        let (waiter, snapshot) = oneshot::channel();
        let mut pending = self.lock_pending();
        let is_same = |request: &&mut PendingRequest| {
            request.wish == wish && request.is_evidence == is_evidence
        };
        match pending.iter_mut().find(is_same) {
            Some(request) => request.waiters.push(waiter),
            None => pending.push(PendingRequest {
                wish,
                is_evidence,
                waiters: vec![waiter],
            }),
        }
        async { snapshot.await.ok() }
    }

    /// The orders that the coming frame is to fill, if there are any.
    pub(super) fn take(&self) -> Option<RequestBatch> {
        let mut waiting = Some(self.lock_pending()).filter(|pending| !pending.is_empty())?;
        let encoder = self.encoders.clone().try_acquire_owned().ok()?;
        let count = waiting.len().min(MAX_SNAPSHOTS_PER_FRAME);
        let pending = waiting.drain(..count).collect();
        Some(RequestBatch { pending, encoder })
    }

    /// Tells everyone who waits that no frame is coming.
    pub(super) fn cancel_all(&self) {
        self.lock_pending().clear();
    }

    /// Tells those who wait for a picture of an event that the next frame would not show it.
    pub(super) fn cancel_evidence(&self) {
        self.lock_pending().retain(|request| !request.is_evidence);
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

pub(super) struct RequestBatch {
    pending: Vec<PendingRequest>,
    encoder: OwnedSemaphorePermit,
}

impl RequestBatch {
    pub fn wishes(&self) -> Vec<SnapshotRequest> {
        self.pending.iter().map(|request| request.wish).collect()
    }

    /// Encodes and hands out the stills, one for each wish, on a thread that may block.
    pub fn complete(self, stills: Vec<Option<RawSnapshot>>, frame: message::Frame) {
        tokio::task::spawn_blocking(move || {
            for (request, still) in self.pending.into_iter().zip(stills) {
                match still.map(|still| EncodedSnapshot::encode(still, frame.clone()).map(Arc::new))
                {
                    Some(Ok(snapshot)) => (request.waiters.into_iter())
                        .for_each(|waiter| drop(waiter.send(snapshot.clone()))),
                    Some(Err(error)) => warn!("cannot encode a picture: {error}"),
                    None => warn!("no room on the device for a picture"),
                }
            }
            drop(self.encoder);
        });
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn equal_wishes_share_a_picture_and_abandoned_ones_get_none() {
        let (snapshots, small) = (SnapshotService::default(), SnapshotRequest::of_width(320));
        assert!(snapshots.take().is_none());
        let _waiting = [small, SnapshotRequest::FULL, small].map(|wish| snapshots.next(wish));
        drop(snapshots.next(SnapshotRequest::of_width(640)));
        assert_eq!(
            snapshots.take().unwrap().wishes(),
            [small, SnapshotRequest::FULL]
        );
        assert!(snapshots.take().is_none());
    }

    #[test]
    fn requests_wait_while_the_encoders_are_busy() {
        let snapshots = SnapshotService::default();
        let widths = 0..=(MAX_CONCURRENT_ENCODES * MAX_SNAPSHOTS_PER_FRAME) as u32;
        let waiting = widths.map(|width| snapshots.next(SnapshotRequest::of_width(width)));
        let _waiting: Vec<_> = waiting.collect();
        let busy = [(); MAX_CONCURRENT_ENCODES].map(|()| snapshots.take().unwrap());
        assert!(snapshots.take().is_none());
        drop(busy);
        assert_eq!(snapshots.take().unwrap().wishes().len(), 1);
    }

    #[test]
    fn an_outage_ends_the_wait() {
        let snapshots = SnapshotService::default();
        let waiting = snapshots.next(SnapshotRequest::FULL);
        snapshots.cancel_all();
        assert!(matches!(waiting.now_or_never(), Some(None)));
    }
}
