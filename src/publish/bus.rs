//! The message bus: copies each message into the bounded queue of every matching subscriber.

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

/// A message that is serialised once, and shared by all queues.
#[derive(Debug)]
pub struct SerializedMessage {
    pub kind: Kind,
    pub stream: Arc<str>,
    pub json: String,
    /// Set for an event, so that a file sink can wait until the store has committed it.
    pub receipt: Option<CommitReceipt>,
}

#[derive(Clone, Default)]
pub struct Bus {
    subscribers: Arc<Mutex<Vec<Subscriber>>>,
    store: Option<EventStore>,
}

struct Subscriber {
    filter: FilterState,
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
    /// Queues `message`, or drops and counts it. Frame messages may fill only half of the capacity,
    /// so that they never crowd out an event.
    fn offer(&self, message: &Arc<SerializedMessage>) {
        let (limit, dropped) = match message.kind {
            Kind::Frame => (self.capacity / 2, &self.counters.frames_dropped),
            _ => (self.capacity, &self.counters.events_dropped),
        };
        let len = message.json.len();
        let reserve = |bytes| (bytes < limit).then_some(bytes + len);
        let fits = self.bytes.fetch_update(Relaxed, Relaxed, reserve).is_ok();
        if !fits || self.sender.send(message.clone()).is_err() {
            dropped.inc();
        }
    }
}

impl Bus {
    /// A bus that also submits every event to `store`.
    pub fn new(store: EventStore) -> Self {
        Self {
            subscribers: Arc::default(),
            store: Some(store),
        }
    }

    /// Queues the messages that pass `filter`, up to `capacity` bytes, until the subscription is
    /// dropped.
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
            filter: FilterState::new(filter),
            queue: queue.clone(),
        });
        let bus = self.clone();
        (
            Subscription { bus, queue },
            MessageReceiver { receiver, bytes },
        )
    }

    /// Never blocks: a full queue drops the message, and counts it.
    pub fn publish(&self, message: &Message) {
        let (kind, origin) = message.header();
        let queues = self.queues_for(kind, &origin.stream);
        let record = event_record(message);
        if queues.is_empty() && record.is_none() {
            return;
        }
        let json = match &record {
            Some(record) => record.json.clone(),
            None => message.to_json(),
        };
        let receipt = match (&self.store, record) {
            (Some(store), Some(record)) => Some(store.submit(record)),
            _ => None,
        };
        let published = Arc::new(SerializedMessage {
            kind,
            stream: origin.stream.clone(),
            json,
            receipt,
        });
        for queue in queues {
            queue.offer(&published);
        }
    }

    /// [`Self::publish`] for an event that the store has already.
    pub(super) fn publish_stored(&self, record: EventRecord, receipt: CommitReceipt) {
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
            if subscriber.filter.accepts(kind, stream, now) {
                queues.push(subscriber.queue.clone());
            }
        }
        queues
    }

    fn subscribers(&self) -> MutexGuard<'_, Vec<Subscriber>> {
        lock(&self.subscribers)
    }
}

/// An event as the store takes it. `None` for a frame message, which is not stored.
fn event_record(message: &Message) -> Option<EventRecord> {
    let (id, subject) = message.event()?;
    let (kind, origin) = message.header();
    Some(EventRecord {
        id,
        stream: origin.stream.clone(),
        kind: kind.name().into(),
        label: subject.map(|subject| subject.label.clone()),
        time: origin.time,
        json: message.to_json(),
    })
}

/// Dropping it unsubscribes. The receiver then yields the messages that are still queued, and ends.
pub struct Subscription {
    bus: Bus,
    queue: Arc<MessageSender>,
}

impl Subscription {
    pub(super) fn set_filter(&self, filter: Filter) {
        if let Some(subscriber) = self.bus.subscribers().iter_mut().find(|o| self.owns(o)) {
            subscriber.filter = FilterState::new(filter);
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
    const MAX_BATCH: usize = 1024;

    /// Waits for one message. Cancel safe.
    pub async fn next(&mut self) -> Option<Arc<SerializedMessage>> {
        let message = self.receiver.recv().await?;
        self.bytes.fetch_sub(message.json.len(), Relaxed);
        Some(message)
    }

    /// Waits for at least one message, on a thread outside the runtime. An empty batch means that
    /// the subscription has ended.
    pub(super) fn blocking_next_batch(&mut self) -> Vec<Arc<SerializedMessage>> {
        let mut batch = Vec::new();
        self.receiver
            .blocking_recv_many(&mut batch, Self::MAX_BATCH);
        let len = batch.iter().map(|message| message.json.len()).sum();
        self.bytes.fetch_sub(len, Relaxed);
        batch
    }

    /// Whether the subscription has ended, even if messages are still queued.
    pub(super) fn is_closed(&self) -> bool {
        self.receiver.is_closed()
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
        let (subscription, mut receiver) = bus.subscribe(Filter::default(), 1000, counters);
        bus.publish(&frame("a"));
        drop(subscription);
        bus.publish(&frame("a"));
        assert_eq!(receiver.blocking_next_batch().len(), 1);
        assert!(receiver.blocking_next_batch().is_empty());
    }
}
