//! Delivery to MQTT, NATS and webhooks: at least once, from each sink's cursor in the event store.
//!
//! [`worker`] runs a sink, [`scheduler`] decides what to send and when to retry, and each protocol
//! implements [`Transport`].

mod mqtt;
mod nats;
mod once;
mod payload;
mod queues;
mod scheduler;
mod status;
mod template;
#[cfg(test)]
mod tests;
mod values;
mod webhook;
mod worker;

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::SerializedMessage;
use super::pictures::ReadyAlert;
use crate::endpoint::Endpoint;
use crate::secret::Secret;
use crate::store::EventRecord;
pub(super) use once::send_once;
pub use payload::{Attach, LinkSettings, PayloadSettings, RenderError};
pub use template::Template;
pub use values::ValueSettings;
pub(super) use worker::SinkWorker;

/// The limit of events in flight for one sink. For a webhook, each takes a connection.
const MAX_IN_FLIGHT: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub struct RemoteSettings {
    /// Never empty. Only NATS has several: the servers of one cluster, with the same login.
    pub servers: Vec<Endpoint>,
    /// The prefix of a broker's topics or subjects, before the stream's name.
    pub prefix: String,
    /// In a fleet, this node's name.
    pub node: Option<String>,
    /// The key that a webhook's requests are signed with.
    pub secret: Option<Secret>,
    pub order: DeliveryOrder,
    /// The shape of a webhook's requests.
    pub payload: PayloadSettings,
    /// Whether an MQTT sink keeps the retained status topic.
    pub announces_status: bool,
    /// The retained values of an MQTT sink, if it has them.
    pub values: Option<ValueSettings>,
}

impl RemoteSettings {
    /// The default settings for a sink that delivers to `servers`.
    ///
    /// # Panics
    ///
    /// If `servers` is empty.
    pub fn new(servers: Vec<Endpoint>) -> Self {
        assert!(!servers.is_empty(), "a sink needs a server");
        Self {
            servers,
            prefix: "sightd".into(),
            node: None,
            secret: None,
            order: DeliveryOrder::Stream,
            payload: PayloadSettings::default(),
            announces_status: true,
            values: None,
        }
    }

    /// The first server, whose protocol, login and certificates hold for all.
    pub fn endpoint(&self) -> &Endpoint {
        &self.servers[0]
    }

    /// Identifies where the sink delivers, without its login. It is hashed because a path may hold
    /// a token. The store saves it, so its input must not change.
    pub(super) fn destination_digest(&self) -> String {
        let mut urls = Vec::new();
        for server in &self.servers {
            let path = server.path.expose().trim_start_matches('/');
            urls.push(format!("{server}/{path}"));
        }
        urls.sort();
        let destination = format!("{} {}", urls.join(" "), self.prefix);
        webhook::hex(&Sha256::digest(destination))
    }
}

/// The ordering guarantee of a sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeliveryOrder {
    /// Events of one stream keep their order. Each stream has one event in flight.
    Stream,
    /// All events keep their order. The sink has one event in flight.
    Total,
}

/// The result of sending one message.
enum Outcome {
    Accepted,
    /// The receiver blames the message. A misconfigured receiver does so for every message.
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

    fn send_alert(&self, alert: &ReadyAlert) -> impl Future<Output = Result<Outcome>> + Send {
        self.send(&alert.record)
    }

    fn send_frame(&self, frame: &SerializedMessage)
    -> impl Future<Output = Result<Outcome>> + Send;

    /// Publishes a value that the receiver keeps for later subscribers. Only MQTT can.
    fn retain(&self, _topic: &str, _payload: &str) -> impl Future<Output = Result<Outcome>> + Send {
        async { Ok(Outcome::Refused("it retains no values".into())) }
    }

    /// Waits until the connection fails, and returns the cause.
    fn failure(&self) -> impl Future<Output = anyhow::Error> + Send;

    fn close(self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// Drops an error's chain of sources. The MQTT and NATS clients repeat it in their own text.
fn without_sources(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!("{error}")
}
