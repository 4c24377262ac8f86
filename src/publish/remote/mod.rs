//! The sinks that reach over a network, each from its own place in the event store.

mod backoff;
mod mqtt;
mod nats;
mod queues;
mod scheduler;
mod status;
mod webhook;
mod worker;

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::SerializedMessage;
use crate::endpoint::Endpoint;
use crate::secret::Secret;
use crate::store::EventRecord;
pub(super) use worker::SinkWorker;

/// The most events that one sink has in flight. Each takes a connection to a webhook.
const MAX_IN_FLIGHT: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub struct RemoteSettings {
    pub endpoint: Endpoint,
    /// The other servers of a NATS cluster, any of which will do.
    pub peers: Vec<Endpoint>,
    /// What comes before the stream's name in a broker's topic or subject.
    pub prefix: String,
    /// In a fleet, this node's name.
    pub node: Option<String>,
    /// The key that a webhook's requests are signed with.
    pub secret: Option<Secret>,
    pub order: DeliveryOrder,
}

impl RemoteSettings {
    /// The default settings for a sink at `endpoint`.
    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            peers: Vec::new(),
            prefix: "sightd".into(),
            node: None,
            secret: None,
            order: DeliveryOrder::Stream,
        }
    }

    /// Identifies where the sink delivers, without its login. A digest, since a path may hold a token.
    pub fn destination_digest(&self) -> String {
        let mut urls = Vec::new();
        for server in self.peers.iter().chain([&self.endpoint]) {
            let path = server.path.expose().trim_start_matches('/');
            urls.push(format!("{server}/{path}"));
        }
        urls.sort();
        let destination = format!("{} {}", urls.join(" "), self.prefix);
        webhook::hex(&Sha256::digest(destination))
    }
}

/// Which events keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeliveryOrder {
    /// Those of one stream. Each stream has one event in flight.
    Stream,
    /// All of them. The sink has one event in flight.
    Total,
}

/// The result of sending one message.
enum Outcome {
    Accepted,
    /// The receiver says that the message is at fault. A misconfigured one says so of every message.
    Refused(String),
    /// The message is not at fault, and must be sent again.
    Failed {
        cause: String,
        retry_after: Option<Duration>,
    },
}

/// A connection to a receiver. After an error it is dropped, and a new one is opened.
trait Transport: Sized + Send + Sync {
    /// Whether all messages share one connection, so that opening it shows that the receiver is up.
    const HAS_SESSION: bool;

    fn open(
        settings: &RemoteSettings,
        client_id: &str,
    ) -> impl Future<Output = Result<Self>> + Send;

    /// Waits for the receiver's answer. Up to [`MAX_IN_FLIGHT`] calls run at once.
    fn send(&self, event: &EventRecord) -> impl Future<Output = Result<Outcome>> + Send;

    fn send_frame(&self, frame: &SerializedMessage)
    -> impl Future<Output = Result<Outcome>> + Send;

    /// Waits until the connection fails, and returns the cause.
    fn failure(&self) -> impl Future<Output = anyhow::Error> + Send;

    fn close(self) -> impl Future<Output = ()> + Send {
        async {}
    }
}
