//! Hands each message to the bounded queue of everyone who wants it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use tokio::sync::mpsc;

use super::filter::Gate;
use super::{Filter, Kind, Message};
use crate::metrics::SinkCounters;
use crate::store::{Receipt, Record, Store};
use crate::sync::lock;

/// A message as it goes out: serialised once, and shared by all the queues.
#[derive(Debug)]
pub struct Published {
    pub kind: Kind,
    pub stream: Arc<str>,
    pub json: String,
    /// An event's, for a sink to wait on.
    pub receipt: Option<Receipt>,
}

#[derive(Clone, Default)]
pub struct Bus {
    outlets: Arc<Mutex<Vec<Outlet>>>,
    store: Option<Store>,
}

struct Outlet {
    gate: Gate,
    queue: Arc<Queue>,
}

/// The sending end of a queue that is bounded in bytes.
struct Queue {
    sender: mpsc::UnboundedSender<Arc<Published>>,
    bytes: Arc<AtomicUsize>,
    capacity: usize,
    counters: SinkCounters,
}

impl Queue {
    /// Frames get half of the room, so that they can never crowd out an event.
    fn offer(&self, message: &Arc<Published>) {
        let (room, dropped) = match message.kind {
            Kind::Frame => (self.capacity / 2, &self.counters.frames_dropped),
            _ => (self.capacity, &self.counters.events_dropped),
        };
        let len = message.json.len();
        let take = |bytes| (bytes < room).then_some(bytes + len);
        let fits = self.bytes.fetch_update(Relaxed, Relaxed, take).is_ok();
        if !fits || self.sender.send(message.clone()).is_err() {
            dropped.inc();
        }
    }
}

impl Bus {
    /// A bus that also hands every event to `store`.
    pub fn new(store: Store) -> Self {
        Self {
            outlets: Arc::default(),
            store: Some(store),
        }
    }

    /// Queues what passes `filter`, up to `capacity` bytes, for as long as the subscription lives.
    pub fn subscribe(
        &self,
        filter: Filter,
        capacity: usize,
        counters: SinkCounters,
    ) -> (Subscription, Inbox) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let bytes = Arc::<AtomicUsize>::default();
        let queue = Arc::new(Queue {
            sender,
            bytes: bytes.clone(),
            capacity,
            counters,
        });
        self.outlets().push(Outlet {
            gate: Gate::new(filter),
            queue: queue.clone(),
        });
        let bus = self.clone();
        (Subscription { bus, queue }, Inbox { receiver, bytes })
    }

    /// Never waits: a queue that is full drops the message, and counts it.
    pub fn publish(&self, message: &Message) {
        let (kind, origin) = message.header();
        let takers = self.queues_for(kind, &origin.stream);
        let record = message.to_record();
        if takers.is_empty() && record.is_none() {
            return;
        }
        let published = Arc::new(Published {
            kind,
            stream: origin.stream.clone(),
            json: (record.as_ref()).map_or_else(|| message.to_json(), |r| r.json.clone()),
            receipt: (self.store.as_ref().zip(record)).map(|(store, record)| store.submit(record)),
        });
        for queue in takers {
            queue.offer(&published);
        }
    }

    /// [`Self::publish`] for an event that the store has already.
    pub fn publish_stored(&self, record: Record, receipt: Receipt) {
        let mut kinds = Kind::EVENTS.into_iter();
        let Some(kind) = kinds.find(|kind| kind.name() == &*record.kind) else {
            return;
        };
        let published = Arc::new(Published {
            kind,
            stream: record.stream,
            json: record.json,
            receipt: Some(receipt),
        });
        for queue in self.queues_for(kind, &published.stream) {
            queue.offer(&published);
        }
    }

    fn queues_for(&self, kind: Kind, stream: &Arc<str>) -> Vec<Arc<Queue>> {
        let now = Instant::now();
        let mut queues = Vec::new();
        for outlet in self.outlets().iter_mut() {
            if outlet.gate.admits(kind, stream, now) {
                queues.push(outlet.queue.clone());
            }
        }
        queues
    }

    fn outlets(&self) -> MutexGuard<'_, Vec<Outlet>> {
        lock(&self.outlets)
    }
}

/// A place on the bus. Once it is dropped, the inbox gives out what it still holds, and ends.
pub struct Subscription {
    bus: Bus,
    queue: Arc<Queue>,
}

impl Subscription {
    pub fn set_filter(&self, filter: Filter) {
        if let Some(outlet) = self.bus.outlets().iter_mut().find(|o| self.owns(o)) {
            outlet.gate = Gate::new(filter);
        }
    }

    fn owns(&self, outlet: &Outlet) -> bool {
        Arc::ptr_eq(&outlet.queue, &self.queue)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.bus.outlets().retain(|outlet| !self.owns(outlet));
    }
}

/// The receiving end of a subscription.
pub struct Inbox {
    receiver: mpsc::UnboundedReceiver<Arc<Published>>,
    bytes: Arc<AtomicUsize>,
}

impl Inbox {
    const BATCH: usize = 1024;

    /// Waits for messages, and takes those that are there. Nothing comes back only at the end.
    pub async fn next_batch(&mut self) -> Vec<Arc<Published>> {
        let mut batch = Vec::new();
        self.receiver.recv_many(&mut batch, Self::BATCH).await;
        self.taken(batch)
    }

    /// Waits for one message. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<Arc<Published>> {
        let message = self.receiver.recv().await?;
        self.bytes.fetch_sub(message.json.len(), Relaxed);
        Some(message)
    }

    /// [`Self::next_batch`] for a thread outside the runtime.
    pub fn blocking_next_batch(&mut self) -> Vec<Arc<Published>> {
        let mut batch = Vec::new();
        self.receiver.blocking_recv_many(&mut batch, Self::BATCH);
        self.taken(batch)
    }

    /// Whether the subscription is over, even if messages are left.
    pub fn is_closed(&self) -> bool {
        self.receiver.is_closed()
    }

    fn taken(&self, batch: Vec<Arc<Published>>) -> Vec<Arc<Published>> {
        let len = batch.iter().map(|message| message.json.len()).sum();
        self.bytes.fetch_sub(len, Relaxed);
        batch
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::Metrics;
    use crate::publish::message::tests::{crossing, frame};

    #[test]
    fn a_full_queue_drops_frames_before_events_and_harms_no_other() {
        let (bus, metrics) = (Bus::default(), Metrics::new().unwrap());
        let (slow, quick) = (metrics.sink("slow"), metrics.sink("quick"));
        let capacity = 20 * frame("a").to_json().len();
        let (_slow, mut stuck) = bus.subscribe(Filter::default(), capacity, slow.counters());
        let (_quick, mut read) = bus.subscribe(Filter::default(), capacity, quick.counters());
        let mut seen = Vec::new();
        for message in [frame("a"), crossing("a")] {
            for _ in 0..100 {
                bus.publish(&message);
                seen.extend(read.blocking_next_batch());
            }
        }
        assert_eq!(seen.len(), 200);

        let kept = stuck.blocking_next_batch();
        let events = kept.iter().filter(|m| m.kind != Kind::Frame).count() as u64;
        assert!(Arc::ptr_eq(&kept[0], &seen[0]), "serialised once");
        assert_eq!(slow.counters().frames_dropped.get(), 90);
        assert!((10..20).contains(&events));
        assert_eq!(slow.counters().events_dropped.get(), 100 - events);

        bus.publish(&frame("a"));
        assert_eq!(slow.counters().frames_dropped.get(), 90, "room again");
    }

    #[test]
    fn an_inbox_outlives_its_subscription() {
        let (bus, metrics) = (Bus::default(), Metrics::new().unwrap());
        let counters = metrics.sink("log").counters();
        let (subscription, mut inbox) = bus.subscribe(Filter::default(), 1000, counters);
        bus.publish(&frame("a"));
        drop(subscription);
        bus.publish(&frame("a"));
        assert_eq!(inbox.blocking_next_batch().len(), 1);
        assert!(inbox.blocking_next_batch().is_empty());
    }
}
