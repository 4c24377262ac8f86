//! NATS JetStream, which drops a repeated event by its id.

use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use async_nats::Client;
use async_nats::connection::State;
use async_nats::jetstream::context::{GetStreamByNameErrorKind, PublishErrorKind};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, stream};
use tracing::info;

use super::{Answer, Link, RemoteSettings};
use crate::nats::{create, find_before_turn};
use crate::publish::{Kind, Published};
use crate::store::Record;

/// Of a stream that sightd makes: how long it keeps an event, and how long it knows a repeat.
const KEPT: Duration = Duration::from_secs(7 * 24 * 3600);
const REPEATS: Duration = Duration::from_secs(10 * 60);
const LOOK: Duration = Duration::from_millis(500);

pub struct Nats {
    client: Client,
    jetstream: jetstream::Context,
    prefix: String,
}

impl Link for Nats {
    /// Of several at once, the server may lose or refuse one and keep the next.
    const WINDOW: usize = 1;
    const CONNECTS: bool = true;

    async fn open(settings: &RemoteSettings, client: &str) -> Result<Self> {
        let servers = std::iter::once(&settings.endpoint).chain(&settings.peers);
        let urls: Vec<_> = servers.map(ToString::to_string).collect();
        // Left to reconnect for ever, the client would outlive this link. Each server tried counts as one.
        let options = settings.endpoint.nats_options().name(client);
        let connected = options.max_reconnects(urls.len()).connect(urls).await;
        let client = connected.map_err(plain)?;
        let link = Self {
            jetstream: jetstream::new(client.clone()),
            client,
            prefix: settings.prefix.clone(),
        };
        link.provide_stream().await?;
        Ok(link)
    }

    async fn send(&mut self, events: &[Record]) -> Result<Answer> {
        for event in events {
            let message = PublishMessage::build()
                .message_id(event.id.to_string())
                .payload(event.json.clone().into());
            let subject = self.subject(&event.stream, &event.kind);
            match self.jetstream.send_publish(subject, message).await {
                Err(error) if error.kind() == PublishErrorKind::MaxPayloadExceeded => {
                    return Ok(Answer::Refused(error.to_string()));
                }
                sent => sent.map_err(plain)?.await.map_err(plain)?,
            };
        }
        Ok(Answer::Accepted)
    }

    async fn send_frame(&mut self, frame: &Published) -> Result<Answer> {
        let subject = self.subject(&frame.stream, frame.kind.name());
        let sent = self
            .client
            .publish(subject, frame.json.clone().into())
            .await;
        Ok(sent.map_or_else(
            |why| Answer::Refused(why.to_string()),
            |()| Answer::Accepted,
        ))
    }

    async fn broken(&mut self) -> Error {
        while self.client.connection_state() == State::Connected {
            tokio::time::sleep(LOOK).await;
        }
        anyhow!("the connection ended")
    }
}

impl Nats {
    fn subject(&self, stream: &str, kind: &str) -> String {
        format!("{}.{stream}.{kind}", self.prefix)
    }

    /// Makes a stream for the events unless there is one. A user who may publish but not ask gets
    /// no answer, and finds out by publishing.
    async fn provide_stream(&self) -> Result<()> {
        let find = || async {
            let found = self.jetstream.stream_by_subject(self.subject("*", "*"));
            let is_missing =
                (found.await).is_err_and(|why| why.kind() == GetStreamByNameErrorKind::NotFound);
            anyhow::Ok((!is_missing).then_some(()))
        };
        if find_before_turn(find).await?.is_none() {
            let name = self.prefix.replace('.', "_").to_uppercase();
            let config = stream::Config {
                name: name.clone(),
                subjects: (Kind::EVENTS.map(|kind| self.subject("*", kind.name()))).into(),
                max_age: KEPT,
                duplicate_window: REPEATS,
                ..stream::Config::default()
            };
            // Whatever stands against three replicas, one is better than no delivery.
            let replicas = (create(&self.jetstream, config, |_| true).await)
                .map_err(|error| anyhow!("cannot make the JetStream stream {name}: {error}"))?;
            info!(replicas, "made the JetStream stream {name}");
        }
        Ok(())
    }
}

/// The client's errors hold their causes in their own text.
fn plain(error: impl std::fmt::Display) -> Error {
    anyhow!("{error}")
}
