//! MQTT 3.1.1. Every session is clean, since the store knows what has to be sent again.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use rumqttc::{
    AsyncClient, Event, EventLoop, LastWill, MqttOptions, Packet, QoS, TlsConfiguration, Transport,
};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::{Answer, Link, RemoteSettings};
use crate::ingest::Secret;
use crate::publish::Published;
use crate::store::Record;

/// A broker publishes the last will after one and a half of these without a packet.
const KEEP_ALIVE: Duration = Duration::from_secs(20);
const LARGEST_PACKET: usize = 16 << 20;
const ONLINE: &str = "online";
const OFFLINE: &str = "offline";

pub struct Mqtt {
    client: AsyncClient,
    prefix: String,
    status_topic: String,
    /// One for each acknowledgement, and then the error that ended the connection.
    answers: mpsc::UnboundedReceiver<Result<()>>,
    /// Dropping it closes the socket.
    _connection: JoinSet<()>,
}

impl Link for Mqtt {
    /// A broker keeps the order of one connection. Mosquitto's own window is this wide.
    const WINDOW: usize = 20;
    const CONNECTS: bool = true;

    async fn open(settings: &RemoteSettings, client: &str) -> Result<Self> {
        let (client, mut events) = AsyncClient::new(options(settings, client), Self::WINDOW);
        events.network_options.set_tcp_nodelay(true);
        let (sender, answers) = mpsc::unbounded_channel();
        let mut connection = JoinSet::new();
        connection.spawn(listen(events, sender));
        let mut link = Self {
            client,
            prefix: settings.prefix.clone(),
            status_topic: status_topic(settings),
            answers,
            _connection: connection,
        };
        link.announce(ONLINE).await?;
        Ok(link)
    }

    async fn send(&mut self, events: &[Record]) -> Result<Answer> {
        for event in events {
            let topic = self.topic(&event.stream, &event.kind);
            (self.publish(topic, QoS::AtLeastOnce, false, &event.json)).await?;
        }
        for _ in events {
            self.answer().await?;
        }
        Ok(Answer::Accepted)
    }

    async fn send_frame(&mut self, frame: &Published) -> Result<Answer> {
        let topic = self.topic(&frame.stream, frame.kind.name());
        (self.publish(topic, QoS::AtMostOnce, false, &frame.json)).await?;
        Ok(Answer::Accepted)
    }

    async fn broken(&mut self) -> Error {
        loop {
            if let Err(error) = self.answer().await {
                return error;
            }
        }
    }

    /// Where any step fails, the last will says the same.
    async fn close(mut self) {
        if self.announce(OFFLINE).await.is_ok() && self.client.disconnect().await.is_ok() {
            self.broken().await;
        }
    }
}

impl Mqtt {
    fn topic(&self, stream: &str, kind: &str) -> String {
        format!("{}/{stream}/{kind}", self.prefix)
    }

    async fn announce(&mut self, status: &str) -> Result<()> {
        let topic = self.status_topic.clone();
        self.publish(topic, QoS::AtLeastOnce, true, status).await?;
        self.answer().await
    }

    async fn publish(&mut self, topic: String, qos: QoS, retain: bool, text: &str) -> Result<()> {
        match self.client.publish(topic, qos, retain, text).await {
            Ok(()) => Ok(()),
            // Names hold no wildcard, so the connection has ended, and it knows why.
            Err(_) => Err(self.broken().await),
        }
    }

    async fn answer(&mut self) -> Result<()> {
        (self.answers.recv().await).unwrap_or_else(|| Err(anyhow!("the connection ended")))
    }
}

/// On one topic, a node that stops would say that the whole fleet is offline.
fn status_topic(RemoteSettings { prefix, node, .. }: &RemoteSettings) -> String {
    match node {
        Some(node) => format!("{prefix}/status/{node}"),
        None => format!("{prefix}/status"),
    }
}

fn options(settings: &RemoteSettings, client: &str) -> MqttOptions {
    let endpoint = &settings.endpoint;
    let will = status_topic(settings);
    let mut options = MqttOptions::new(client, &endpoint.host, endpoint.port);
    options
        .set_keep_alive(KEEP_ALIVE)
        .set_max_packet_size(1024, LARGEST_PACKET)
        .set_last_will(LastWill::new(will, OFFLINE, QoS::AtLeastOnce, true));
    if let Some(username) = &endpoint.username {
        let password = endpoint.password.as_ref().map(Secret::expose);
        options.set_credentials(username, password.unwrap_or_default());
    }
    if endpoint.tls {
        let tls = TlsConfiguration::Rustls(Arc::new(endpoint.tls_config()));
        options.set_transport(Transport::Tls(tls));
    }
    options
}

/// Stops at the first error, since polling on would connect again behind the courier's back.
async fn listen(mut events: EventLoop, answers: mpsc::UnboundedSender<Result<()>>) {
    loop {
        match events.poll().await {
            Ok(Event::Incoming(Packet::PubAck(_))) => drop(answers.send(Ok(()))),
            Ok(_) => {}
            Err(error) => return drop(answers.send(Err(anyhow!("{error}")))),
        }
    }
}
