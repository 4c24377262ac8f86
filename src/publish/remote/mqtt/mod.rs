//! The MQTT sink: its topics, its status message, and the matching of acknowledgements.

mod client;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Error, Result, anyhow};
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tracing::{Instrument, warn};

use super::{Outcome, RemoteSettings, Transport};
use crate::publish::SerializedMessage;
use crate::store::EventRecord;
use client::{Client, Delivery, Event, EventLoop, KEEP_ALIVE, Options};

const ONLINE: &str = "online";
const OFFLINE: &str = "offline";
/// The maximum size of a PUBLISH packet without its topic and payload.
const PACKET_OVERHEAD: usize = 10;

type Waiter = oneshot::Sender<Outcome>;

pub struct Mqtt {
    session: Arc<Session>,
    prefix: String,
    second_announcement: JoinSet<()>,
    /// Dropping it closes the socket.
    _event_loop: JoinSet<()>,
}

struct Session {
    client: Client,
    max_packet_size: usize,
    status_topic: Option<String>,
    /// A waiter for each QoS 1 publication that has no packet id yet. The lock keeps the waiters in
    /// the order of the publications.
    waiters: Mutex<mpsc::UnboundedSender<Waiter>>,
    /// Why the connection ended, once it has.
    error: watch::Receiver<Option<String>>,
}

impl Transport for Mqtt {
    const HAS_SESSION: bool = true;

    async fn open(settings: &RemoteSettings, client_id: &str) -> Result<Self> {
        let status_topic = settings.announces_status.then(|| status_topic(settings));
        let options = Options {
            endpoint: settings.endpoint(),
            client_id,
            will_topic: status_topic.as_deref(),
            will: OFFLINE,
        };
        let connection = client::connect(&options).await?;
        let (waiters, new_waiters) = mpsc::unbounded_channel();
        let (report_error, error) = watch::channel(None);
        let mut event_loop = JoinSet::new();
        event_loop.spawn(async move {
            let error = dispatch_acknowledgements(connection.events, new_waiters).await;
            report_error.send_replace(Some(error.to_string()));
        });
        let session = Arc::new(Session {
            client: connection.client,
            max_packet_size: connection.max_packet_size,
            status_topic,
            waiters: Mutex::new(waiters),
            error,
        });
        session.announce(ONLINE).await?;
        let mut second_announcement = JoinSet::new();
        second_announcement.spawn(announce_again(session.clone()).in_current_span());
        Ok(Self {
            session,
            prefix: settings.prefix.clone(),
            second_announcement,
            _event_loop: event_loop,
        })
    }

    async fn send(&self, event: &EventRecord) -> Result<Outcome> {
        let topic = self.topic(&event.stream, &event.kind);
        self.session
            .publish(&topic, &event.json, Delivery::AtLeastOnce)
            .await
    }

    async fn send_frame(&self, frame: &SerializedMessage) -> Result<Outcome> {
        let topic = self.topic(&frame.stream, frame.kind.name());
        self.session
            .publish(&topic, &frame.json, Delivery::AtMostOnce)
            .await
    }

    async fn retain(&self, topic: &str, payload: &str) -> Result<Outcome> {
        self.session
            .publish(topic, payload, Delivery::Retained)
            .await
    }

    async fn failure(&self) -> Error {
        self.session.failure().await
    }

    /// Publishes `offline` and disconnects. If that fails, the last will has the same text.
    async fn close(mut self) {
        self.second_announcement.shutdown().await;
        if self.session.announce(OFFLINE).await.is_ok() && self.session.client.disconnect().await {
            self.session.failure().await;
        }
    }
}

impl Mqtt {
    fn topic(&self, stream: &str, kind: &str) -> String {
        format!("{}/{stream}/{kind}", self.prefix)
    }
}

impl Session {
    /// Publishes the retained status. A refusal is only logged, so that a user who may publish
    /// events but not the status still delivers.
    async fn announce(&self, status: &str) -> Result<()> {
        let Some(topic) = &self.status_topic else {
            return Ok(());
        };
        if let Outcome::Refused(cause) | Outcome::Failed { cause, .. } =
            self.publish(topic, status, Delivery::Retained).await?
        {
            warn!("the broker did not take the status on {topic}: {cause}");
        }
        Ok(())
    }

    async fn publish(&self, topic: &str, text: &str, delivery: Delivery) -> Result<Outcome> {
        let limit = self.max_packet_size;
        if topic.len() + text.len() + PACKET_OVERHEAD > limit {
            let cause = format!("it takes no packet of over {limit} bytes");
            return Ok(Outcome::Refused(cause));
        }
        let outcome = if delivery == Delivery::AtMostOnce {
            let is_queued = self.client.publish(topic, text, delivery).await;
            is_queued.then_some(Outcome::Accepted)
        } else {
            let (waiter, acknowledgement) = oneshot::channel();
            let waiters = self.waiters.lock().await;
            if waiters.send(waiter).is_ok() {
                self.client.publish(topic, text, delivery).await;
            }
            drop(waiters);
            // The end of the connection drops every waiter.
            acknowledgement.await.ok()
        };
        match outcome {
            Some(outcome) => Ok(outcome),
            None => Err(self.failure().await),
        }
    }

    async fn failure(&self) -> Error {
        let mut error = self.error.clone();
        let cause = error
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|cause| cause.clone());
        anyhow!(cause.unwrap_or_else(|| "the connection ended".into()))
    }
}

/// After a power cut the broker publishes the previous process's last will only when that session
/// times out, which can be after this process has said that it is online.
async fn announce_again(session: Arc<Session>) {
    tokio::time::sleep(2 * KEEP_ALIVE).await;
    // The sink's task reports a failed connection.
    let _ = session.announce(ONLINE).await;
}

/// Each node of a fleet has its own topic, or one that stops would mark the whole fleet offline.
pub(super) fn status_topic(RemoteSettings { prefix, node, .. }: &RemoteSettings) -> String {
    match node {
        Some(node) => format!("{prefix}/status/{node}"),
        None => format!("{prefix}/status"),
    }
}

/// Polls the connection until it fails, and passes each PUBACK to its waiter.
async fn dispatch_acknowledgements(
    mut events: EventLoop,
    mut new_waiters: mpsc::UnboundedReceiver<Waiter>,
) -> Error {
    let mut by_packet_id = HashMap::new();
    loop {
        match events.poll().await {
            Ok(Event::Sent(0) | Event::Other) => {}
            Ok(Event::Sent(id)) => {
                if let Ok(waiter) = new_waiters.try_recv() {
                    by_packet_id.insert(id, waiter);
                }
            }
            Ok(Event::Acknowledged(id, outcome)) => {
                if let Some(waiter) = by_packet_id.remove(&id) {
                    let _ = waiter.send(outcome);
                }
            }
            Err(error) => return error,
        }
    }
}
