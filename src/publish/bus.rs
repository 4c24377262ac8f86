//! Hands each message to the bounded queue of everyone who wants it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use tokio::sync::mpsc;

use super::Filter;
use super::filter::FilterState;
use crate::message::{Kind, Message};
use crate::metrics::SinkCounters;
use crate::store::{CommitReceipt, EventRecord, EventStore};
use crate::sync::lock;

/// A message as it goes out: serialised once, and shared by all the queues.
#[derive(Debug)]
pub struct SerializedMessage {
    pub kind: Kind,
    pub stream: Arc<str>,
    pub json: String,
    /// An event's, for a sink to wait on.
    pub receipt: Option<CommitReceipt>,
}

#[derive(Clone, Default)]
pub struct Bus {
    subscribers: Arc<Mutex<Vec<Subscriber>>>,
    store: Option<EventStore>,
}

struct Subscriber {
    gate: FilterState,
    queue: Arc<MessageSender>,
}

/// The sending end of a queue that is bounded in bytes.
struct MessageSender {
    sender: mpsc::UnboundedSender<Arc<SerializedMessage>>,
    bytes: Arc<AtomicUsize>,
    capacity: usize,
    counters: SinkCounters,
}

impl MessageSender {
    /// Frames get half of the room, so that they can never crowd out an event.
    fn offer(&self, message: &Arc<SerializedMessage>) {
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
    pub fn new(store: EventStore) -> Self {
        Self {
            subscribers: Arc::default(),
            store: Some(store),
        }
    }

    /// Queues what passes `filter`, up to `capacity` bytes, for as long as the subscription lives.
    pub fn subscribe(
        &self,
        filter: Filter,
        capacity: usize,
        counters: SinkCounters,
    ) -> (Subscription, MessageReceiver) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let bytes = Arc::<AtomicUsize>::default();
        let queue = Arc::new(MessageSender {
            sender,
            bytes: bytes.clone(),
            capacity,
            counters,
        });
        self.subscribers().push(Subscriber {
            gate: FilterState::new(filter),
            queue: queue.clone(),
        });
        let bus = self.clone();
        (
            Subscription { bus, queue },
            MessageReceiver { receiver, bytes },
        )
    }

    /// Never waits: a queue that is full drops the message, and counts it.
    pub fn publish(&self, message: &Message) {
        let (kind, origin) = message.header();
        let takers = self.queues_for(kind, &origin.stream);
        let record = message.to_record();
        if takers.is_empty() && record.is_none() {
            return;
        }
        let published = Arc::new(SerializedMessage {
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
    pub fn publish_stored(&self, record: EventRecord, receipt: CommitReceipt) {
        let mut kinds = Kind::EVENTS.into_iter();
        let Some(kind) = kinds.find(|kind| kind.name() == &*record.kind) else {
            return;
        };
        let published = Arc::new(SerializedMessage {
            kind,
            stream: record.stream,
            json: record.json,
            receipt: Some(receipt),
        });
        for queue in self.queues_for(kind, &published.stream) {
            queue.offer(&published);
        }
    }

    fn queues_for(&self, kind: Kind, stream: &Arc<str>) -> Vec<Arc<MessageSender>> {
        let now = Instant::now();
        let mut queues = Vec::new();
        for subscriber in self.subscribers().iter_mut() {
            if subscriber.gate.admits(kind, stream, now) {
                queues.push(subscriber.queue.clone());
            }
        }
        queues
    }

    fn subscribers(&self) -> MutexGuard<'_, Vec<Subscriber>> {
        lock(&self.subscribers)
    }
}

/// A place on the bus. Once it is dropped, the inbox gives out what it still holds, and ends.
pub struct Subscription {
    bus: Bus,
    queue: Arc<MessageSender>,
}

impl Subscription {
    pub fn set_filter(&self, filter: Filter) {
        if let Some(subscriber) = self.bus.subscribers().iter_mut().find(|o| self.owns(o)) {
            subscriber.gate = FilterState::new(filter);
        }
    }

    fn owns(&self, subscriber: &Subscriber) -> bool {
        Arc::ptr_eq(&subscriber.queue, &self.queue)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.bus
            .subscribers()
            .retain(|subscriber| !self.owns(subscriber));
    }
}

/// The receiving end of a subscription.
pub struct MessageReceiver {
    receiver: mpsc::UnboundedReceiver<Arc<SerializedMessage>>,
    bytes: Arc<AtomicUsize>,
}

impl MessageReceiver {
    const BATCH: usize = 1024;

    /// Waits for messages, and takes those that are there. Nothing comes back only at the end.
    pub async fn next_batch(&mut self) -> Vec<Arc<SerializedMessage>> {
        let mut batch = Vec::new();
        self.receiver.recv_many(&mut batch, Self::BATCH).await;
        self.taken(batch)
    }

    /// Waits for one message. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<Arc<SerializedMessage>> {
        let message = self.receiver.recv().await?;
        self.bytes.fetch_sub(message.json.len(), Relaxed);
        Some(message)
    }

    /// [`Self::next_batch`] for a thread outside the runtime.
    pub fn blocking_next_batch(&mut self) -> Vec<Arc<SerializedMessage>> {
        let mut batch = Vec::new();
        self.receiver.blocking_recv_many(&mut batch, Self::BATCH);
        self.taken(batch)
    }

    /// Whether the subscription is over, even if messages are left.
    pub fn is_closed(&self) -> bool {
        self.receiver.is_closed()
    }

    fn taken(&self, batch: Vec<Arc<SerializedMessage>>) -> Vec<Arc<SerializedMessage>> {
        let len = batch.iter().map(|message| message.json.len()).sum();
        self.bytes.fetch_sub(len, Relaxed);
        batch
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::tests::{crossing, frame};
    use crate::metrics::Metrics;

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
