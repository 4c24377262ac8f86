//! The sinks that reach over a network, each from its own place in the event store.

mod courier;
mod endpoint;
mod mqtt;
mod nats;
mod webhook;

use anyhow::Result;

use super::Published;
use crate::ingest::Secret;
use crate::store::Record;
pub(super) use courier::Courier;
pub use endpoint::{Endpoint, EndpointError, Protocol};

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
}

/// What a receiver made of the events that it was sent.
enum Answer {
    Accepted,
    /// Sending them again would not help, and this is why.
    Refused(String),
}

/// One attempt to deliver. After any error it is dropped, and never repaired.
trait Link: Sized + Send {
    /// How many events may be on their way at once without any risk to their order.
    const WINDOW: usize;
    /// Whether [`Self::open`] shows that the receiver is there.
    const CONNECTS: bool;

    /// `client` is unique to this sink of this daemon, and outlasts a restart.
    fn open(settings: &RemoteSettings, client: &str) -> impl Future<Output = Result<Self>> + Send;

    /// Returns once the receiver has answered for every one.
    fn send(&mut self, events: &[Record]) -> impl Future<Output = Result<Answer>> + Send;

    fn send_frame(&mut self, frame: &Published) -> impl Future<Output = Result<Answer>> + Send;

    /// Waits for an idle link to fail. Cancelling it loses nothing.
    fn broken(&mut self) -> impl Future<Output = anyhow::Error> + Send;

    fn close(self) -> impl Future<Output = ()> + Send {
        async {}
    }
}
