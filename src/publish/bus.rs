//! The message bus: copies each message into the bounded queue of every matching subscriber.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use tokio::sync::{mpsc, watch};

use super::Filter;
use super::filter::FilterState;
use super::pictures::PictureSource;
use crate::evidence::EvidenceStore;
use crate::message::{Body, Kind, Message};
use crate::metrics::{CameraStats, SinkCounters};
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

impl SerializedMessage {
    fn of_event(kind: Kind, record: EventRecord, receipt: Option<CommitReceipt>) -> Self {
        Self {
            kind,
            stream: record.stream,
            json: record.json,
            receipt,
        }
    }
}

/// The state of the cameras that run on this node.
#[derive(Default)]
pub struct CameraSamples {
    pub cameras: BTreeMap<Arc<str>, CameraStats>,
    pub is_in_fleet: bool,
}

#[derive(Clone, Default)]
pub struct Bus {
    subscribers: Arc<Mutex<Vec<Subscriber>>>,
    store: Option<EventStore>,
    pub(super) pictures: PictureSource,
    pub(super) cameras: watch::Sender<Arc<CameraSamples>>,
}

struct Subscriber {
    /// The name of a file sink.
    sink: Option<String>,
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
            store: Some(store),
            ..Self::default()
        }
    }

    /// Gives the sinks that retain values their next update.
    pub fn set_cameras(&self, samples: CameraSamples) {
        self.cameras.send_replace(Arc::new(samples));
    }

    /// Makes alerts wait for their pictures in `evidence_store`.
    pub fn with_pictures(mut self, evidence_store: EvidenceStore) -> Self {
        self.pictures = PictureSource::Stored(Box::new(evidence_store));
        self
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
            sink: None,
            filter: FilterState::new(filter),
            queue: queue.clone(),
        });
        let bus = self.clone();
        (
            Subscription { bus, queue },
            MessageReceiver { receiver, bytes },
        )
    }

    /// Never blocks: a full queue drops a message, and counts it.
    pub fn publish(&self, messages: &[Message]) {
        // An event and its alerts are stored together, so that no crash comes between them.
        for group in messages.chunk_by(|_, next| matches!(next.body, Body::Alert(_))) {
            let records: Vec<_> = group.iter().filter_map(event_record).collect();
            let receipts = match &self.store {
                Some(store) if !records.is_empty() => store.submit_together(records.clone()),
                _ => Vec::new(),
            };
            let (mut records, mut receipts) = (records.into_iter(), receipts.into_iter());
            for message in group {
                match message.id().and_then(|_| records.next()) {
                    Some(record) => self.publish_event(message, record, receipts.next()),
                    None => self.publish_frame(message),
                }
            }
        }
    }

    fn publish_frame(&self, frame: &Message) {
        let stream = &frame.header().1.stream;
        let queues = self.queues_for(Kind::Frame, stream, &[]);
        if !queues.is_empty() {
            let message = SerializedMessage {
                kind: Kind::Frame,
                stream: stream.clone(),
                json: frame.to_json(),
                receipt: None,
            };
            offer(&queues, message);
        }
    }

    fn publish_event(&self, event: &Message, record: EventRecord, receipt: Option<CommitReceipt>) {
        let Body::Alert(alert) = &event.body else {
            let kind = event.header().0;
            let queues = self.queues_for(kind, &record.stream, &[]);
            return offer(&queues, SerializedMessage::of_event(kind, record, receipt));
        };
        // The task holds the queues open, so a sink that is closing still gets the alert.
        let queues = self.queues_for(Kind::Alert, &record.stream, &alert.detail.to);
        let pictures = self.pictures.clone();
        tokio::spawn(async move {
            let record = pictures.complete(&record).await.record;
            offer(
                &queues,
                SerializedMessage::of_event(Kind::Alert, record, receipt),
            );
        });
    }

    /// [`Self::publish`] for an event that the store has already.
    pub(super) fn publish_stored(&self, record: EventRecord, receipt: CommitReceipt) {
        let mut kinds = Kind::EVENTS.into_iter();
        let Some(kind) = kinds.find(|kind| kind.name() == &*record.kind) else {
            return;
        };
        let queues = self.queues_for(kind, &record.stream, &[]);
        offer(
            &queues,
            SerializedMessage::of_event(kind, record, Some(receipt)),
        );
    }

    /// The queues whose filters accept a message, and those of the sinks that it is addressed `to`.
    fn queues_for(&self, kind: Kind, stream: &Arc<str>, to: &[String]) -> Vec<Arc<MessageSender>> {
        let now = Instant::now();
        let mut queues = Vec::new();
        for subscriber in self.subscribers().iter_mut() {
            let is_addressed = subscriber
                .sink
                .as_ref()
                .is_some_and(|sink| to.contains(sink));
            if is_addressed || subscriber.filter.accepts(kind, stream, now) {
                queues.push(subscriber.queue.clone());
            }
        }
        queues
    }

    fn subscribers(&self) -> MutexGuard<'_, Vec<Subscriber>> {
        lock(&self.subscribers)
    }
}

fn offer(queues: &[Arc<MessageSender>], message: SerializedMessage) {
    let message = Arc::new(message);
    for queue in queues {
        queue.offer(&message);
    }
}

/// An event as the store takes it. `None` for a frame message, which is not stored.
pub(super) fn event_record(message: &Message) -> Option<EventRecord> {
    let id = message.id()?;
    let (kind, origin) = message.header();
    Some(EventRecord {
        id,
        stream: origin.stream.clone(),
        kind: kind.name().into(),
        label: message.object().map(|object| object.subject.label.clone()),
        rule: message.line().or(message.zone()).cloned(),
        direction: message.direction().map(|direction| direction.name().into()),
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

    /// Makes it get the alerts that are addressed to `sink`, whatever its filter.
    pub(super) fn set_sink(&self, sink: &str) {
        if let Some(subscriber) = self.bus.subscribers().iter_mut().find(|o| self.owns(o)) {
            subscriber.sink = Some(sink.to_owned());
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
                bus.publish(std::slice::from_ref(&message));
                seen.extend(read.blocking_next_batch());
            }
        }
        assert_eq!(seen.len(), 200);

        let kept = stuck.blocking_next_batch();
        let events = kept.iter().filter(|m| m.kind != Kind::Frame).count() as u64;
        assert!(Arc::ptr_eq(&kept[0], &seen[0]), "serialised once");
        assert_eq!(slow.counters().frames_dropped.get(), 90);
        let room = (capacity / 2).div_ceil(crossing("a").to_json().len());
        assert_eq!(events, room as u64);
        assert_eq!(slow.counters().events_dropped.get(), 100 - events);

        bus.publish(&[frame("a")]);
        assert_eq!(slow.counters().frames_dropped.get(), 90, "room again");
    }

    #[test]
    fn an_inbox_outlives_its_subscription() {
        let (bus, metrics) = (Bus::default(), Metrics::new().unwrap());
        let counters = metrics.sink("log").counters();
        let (subscription, mut receiver) = bus.subscribe(Filter::default(), 1000, counters);
        bus.publish(&[frame("a")]);
        drop(subscription);
        bus.publish(&[frame("a")]);
        assert_eq!(receiver.blocking_next_batch().len(), 1);
        assert!(receiver.blocking_next_batch().is_empty());
    }
}
