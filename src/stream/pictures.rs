//! Pictures of a stream, made only for those who are waiting for one.

use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tracing::warn;

use super::Shot;
use crate::analysis::{MAX_WISHES, Still, Wish};
use crate::publish::message;
use crate::sync::lock;

/// While this many of a stream's frames are being encoded, requests wait for a later one.
const MOST_ENCODING: usize = 2;

/// Everyone who wants the same of the next frame.
struct Order {
    wish: Wish,
    /// The picture is to show an event, so one from after a gap in the video will not do.
    is_evidence: bool,
    watchers: Vec<oneshot::Sender<Arc<Shot>>>,
}

#[derive(Clone)]
pub struct Pictures {
    orders: Arc<Mutex<Vec<Order>>>,
    encoders: Arc<Semaphore>,
}

impl Default for Pictures {
    fn default() -> Self {
        Self {
            orders: Arc::default(),
            encoders: Arc::new(Semaphore::new(MOST_ENCODING)),
        }
    }
}

impl Pictures {
    /// Asks for the next analysed frame, at once and not when first polled. There is none if the
    /// stream goes down first. Dropping the future takes the request back.
    pub fn next(&self, wish: Wish) -> impl Future<Output = Option<Arc<Shot>>> + Send + use<> {
        self.request(wish, false)
    }

    /// As [`Self::next`], at full size. There is also none if a gap in the video comes first.
    pub(super) fn next_as_evidence(
        &self,
    ) -> impl Future<Output = Option<Arc<Shot>>> + Send + use<> {
        self.request(Wish::FULL, true)
    }

    fn request(
        &self,
        wish: Wish,
        is_evidence: bool,
    ) -> impl Future<Output = Option<Arc<Shot>>> + Send + use<> {
        let (watcher, shot) = oneshot::channel();
        let mut orders = self.open_orders();
        let is_same = |order: &&mut Order| order.wish == wish && order.is_evidence == is_evidence;
        match orders.iter_mut().find(is_same) {
            Some(order) => order.watchers.push(watcher),
            None => orders.push(Order {
                wish,
                is_evidence,
                watchers: vec![watcher],
            }),
        }
        async { shot.await.ok() }
    }

    /// The orders that the coming frame is to fill, if there are any.
    pub(super) fn take(&self) -> Option<Orders> {
        let mut waiting = Some(self.open_orders()).filter(|orders| !orders.is_empty())?;
        let encoder = self.encoders.clone().try_acquire_owned().ok()?;
        let count = waiting.len().min(MAX_WISHES);
        let orders = waiting.drain(..count).collect();
        Some(Orders { orders, encoder })
    }

    /// Tells everyone who waits that no frame is coming.
    pub(super) fn refuse(&self) {
        self.open_orders().clear();
    }

    /// Tells those who wait for a picture of an event that the next frame would not show it.
    pub(super) fn refuse_evidence(&self) {
        self.open_orders().retain(|order| !order.is_evidence);
    }

    fn open_orders(&self) -> MutexGuard<'_, Vec<Order>> {
        let mut orders = lock(&self.orders);
        orders.retain_mut(|order| {
            order.watchers.retain(|watcher| !watcher.is_closed());
            !order.watchers.is_empty()
        });
        orders
    }
}

pub(super) struct Orders {
    orders: Vec<Order>,
    encoder: OwnedSemaphorePermit,
}

impl Orders {
    pub fn wishes(&self) -> Vec<Wish> {
        self.orders.iter().map(|order| order.wish).collect()
    }

    /// Encodes and hands out the stills, one for each wish, on a thread that may block.
    pub fn fill(self, stills: Vec<Option<Still>>, frame: message::Frame) {
        tokio::task::spawn_blocking(move || {
            for (order, still) in self.orders.into_iter().zip(stills) {
                match still.map(|still| Shot::encode(still, frame.clone()).map(Arc::new)) {
                    Some(Ok(shot)) => (order.watchers.into_iter())
                        .for_each(|watcher| drop(watcher.send(shot.clone()))),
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
        let (pictures, small) = (Pictures::default(), Wish::of_width(320));
        assert!(pictures.take().is_none());
        let _waiting = [small, Wish::FULL, small].map(|wish| pictures.next(wish));
        drop(pictures.next(Wish::of_width(640)));
        assert_eq!(pictures.take().unwrap().wishes(), [small, Wish::FULL]);
        assert!(pictures.take().is_none());
    }

    #[test]
    fn requests_wait_while_the_encoders_are_busy() {
        let pictures = Pictures::default();
        let widths = 0..=(MOST_ENCODING * MAX_WISHES) as u32;
        let waiting = widths.map(|width| pictures.next(Wish::of_width(width)));
        let _waiting: Vec<_> = waiting.collect();
        let busy = [(); MOST_ENCODING].map(|()| pictures.take().unwrap());
        assert!(pictures.take().is_none());
        drop(busy);
        assert_eq!(pictures.take().unwrap().wishes().len(), 1);
    }

    #[test]
    fn an_outage_ends_the_wait() {
        let pictures = Pictures::default();
        let waiting = pictures.next(Wish::FULL);
        pictures.refuse();
        assert!(matches!(waiting.now_or_never(), Some(None)));
    }
}
