//! Calls from one node to another, as NATS requests. docs/internals/fleet-protocol.md has the rules.
//!
//! Calls have a connection of their own, so that neither a large reply nor a missing permission
//! disturbs the heartbeats.

mod client;
mod server;
mod wire;

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{bail, ensure};
use async_nats::{Client, Event};
use futures_util::stream::BoxStream;
use prost::bytes::Bytes;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

pub use self::wire::Head;
use super::failure::Failure;
use super::server_error::permission_violation;
use super::{FleetSettings, nats, records};

/// A node replies to each request within this time, if only to say that it is still working.
const MAX_HOLD: Duration = Duration::from_millis(500);
/// So a node that has not replied after this time is frozen or cut off.
const REQUEST_TIMEOUT: Duration = Duration::from_millis(2500);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// NATS logs each attempt that it denies.
const DENIED_RETRY_INTERVAL: Duration = Duration::from_secs(10);
/// The limit of requests that wait to be handled. The callers of any more time out.
const MAX_QUEUED_REQUESTS: usize = 4096;

pub struct Reply {
    pub head: Head,
    pub body: BoxStream<'static, Result<Bytes, Failure>>,
}

pub struct Rpc {
    settings: FleetSettings,
    connection: watch::Sender<Result<Client, Failure>>,
}

impl Rpc {
    pub(super) fn new(settings: FleetSettings) -> Self {
        let connecting = Failure::Nats("this node is connecting to NATS".into());
        Self {
            settings,
            connection: watch::Sender::new(Err(connecting)),
        }
    }

    /// Whether calls are sealed with the fleet's secret. If not, NATS and its users can read them.
    pub fn is_sealed(&self) -> bool {
        self.settings.secret.is_some()
    }

    /// A sentence for the operator, if this node's NATS user lacks the permissions for calls.
    pub fn warning(&self) -> Option<String> {
        match self.client() {
            Err(failure @ Failure::Permission(_)) => Some(format!(
                "other nodes' cameras, events and counts cannot be shown here, since {failure}"
            )),
            _ => None,
        }
    }

    /// Keeps the connection, which this node's own calls need too, and answers the other nodes.
    /// `handler` gets the name and the body of each call.
    pub async fn run<F>(&self, handler: impl Fn(String, Vec<u8>) -> F) -> Infallible
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        loop {
            let denied = CancellationToken::new();
            let served = denied.run_until_cancelled(self.serve(&handler, denied.clone()));
            let (failure, pause) = match served.await {
                Some(Err(error)) => (Failure::Nats(error.to_string()), RETRY_INTERVAL),
                None => (
                    Failure::Permission(self.subject(">")),
                    DENIED_RETRY_INTERVAL,
                ),
            };
            let is_new = self.warning().is_none();
            let _ = self.connection.send_replace(Err(failure));
            if is_new && let Some(warning) = self.warning() {
                warn!("{warning}");
            }
            sleep(pause).await;
        }
    }

    /// Cancels `denied` if NATS reports that a permission is missing.
    async fn serve<F>(
        &self,
        handler: &impl Fn(String, Vec<u8>) -> F,
        denied: CancellationToken,
    ) -> anyhow::Result<Infallible>
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        let options = nats::options(&self.settings)
            .custom_inbox_prefix(self.subject("reply"))
            .subscription_capacity(MAX_QUEUED_REQUESTS)
            .event_callback(move |event: Event| {
                if permission_violation(&event).is_some() {
                    denied.cancel();
                }
                async {}
            });
        let client = nats::connect(&self.settings, options).await?;
        let own = self.subject_of(&self.settings.node);
        let requests = client.subscribe(own.clone()).await?;
        // NATS acknowledges no subscription, so a request to this node itself tests the permissions.
        let probe = async {
            let reply = client::request(&client, own, Vec::new()).await;
            ensure!(reply.is_ok(), "NATS does not deliver this node's requests");
            if self.warning().is_some() {
                info!("NATS now lets this node reach the others");
            }
            let _ = self.connection.send_replace(Ok(client.clone()));
            std::future::pending().await
        };
        tokio::select! {
            failed = probe => failed,
            () = server::serve(self, &client, requests, handler) => {
                bail!("the connection to NATS is closed")
            }
        }
    }

    fn client(&self) -> Result<Client, Failure> {
        let client = self.connection.borrow().clone()?;
        match client.connection_state() {
            async_nats::connection::State::Connected => Ok(client),
            _ => Err(Failure::Nats("the connection to NATS is lost".into())),
        }
    }

    /// The first token keeps these subjects out of the JetStream stream of a NATS sink.
    fn subject(&self, rest: &str) -> String {
        format!("_SIGHTD.{}.{rest}", self.settings.bucket)
    }

    fn subject_of(&self, node: &str) -> String {
        self.subject(&records::node_key(node))
    }
}
