//! One interface to rumqttc's two clients, for MQTT 5 and MQTT 3.1.1.
//!
//! Every session is clean, since the store knows what has to be sent again.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rumqttc::v5::mqttbytes::v5::{ConnectReturnCode, PubAck, PubAckReason};
use rumqttc::{NetworkOptions, Outgoing, TlsConfiguration, v5};
use tracing::info;

use crate::endpoint::Endpoint;
use crate::publish::remote::{MAX_IN_FLIGHT, Outcome, without_sources};

/// A broker publishes the last will after 1.5 times this without a packet (MQTT 3.1.1, section
/// 3.1.2.10).
pub const KEEP_ALIVE: Duration = Duration::from_secs(20);
const MAX_INCOMING_PACKET: usize = 64 << 10;
const MAX_OUTGOING_PACKET: usize = 16 << 20;

pub struct Options<'a> {
    pub endpoint: &'a Endpoint,
    pub client_id: &'a str,
    pub will_topic: Option<&'a str>,
    pub will: &'a str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    AtMostOnce,
    AtLeastOnce,
    /// At least once, and kept by the broker for later subscribers.
    Retained,
}

pub enum Client {
    V5(v5::AsyncClient),
    V3(rumqttc::AsyncClient),
}

pub enum EventLoop {
    V5(Box<v5::EventLoop>),
    V3(Box<rumqttc::EventLoop>),
}

pub struct Connection {
    pub client: Client,
    pub events: EventLoop,
    pub max_packet_size: usize,
}

pub enum Event {
    /// A publication went out with this packet id, which is 0 at QoS 0.
    Sent(u16),
    Acknowledged(u16, Outcome),
    Other,
}

/// Connects with MQTT 5, or with 3.1.1 if the broker does not have it.
pub async fn connect(options: &Options<'_>) -> Result<Connection> {
    match connect_v5(options).await {
        Ok(connection) => Ok(connection),
        // rumqttc cannot parse the CONNACK of a 3.1.1 broker, and some brokers only hang up.
        Err(
            v5::ConnectionError::MqttState(_)
            | v5::ConnectionError::ConnectionRefused(
                ConnectReturnCode::UnsupportedProtocolVersion
                | ConnectReturnCode::RefusedProtocolVersion,
            ),
        ) => {
            let connection = connect_v3(options).await?;
            info!("the broker has no MQTT 5; over MQTT 3.1.1 it cannot report a denied event");
            Ok(connection)
        }
        Err(error) => Err(without_sources(error)),
    }
}

async fn connect_v5(options: &Options<'_>) -> Result<Connection, v5::ConnectionError> {
    use v5::mqttbytes::QoS;
    use v5::mqttbytes::v5::{LastWill, Packet};

    let endpoint = options.endpoint;
    let mut settings = v5::MqttOptions::new(options.client_id, &endpoint.host, endpoint.port);
    settings
        .set_keep_alive(KEEP_ALIVE)
        .set_max_packet_size(Some(MAX_INCOMING_PACKET as u32))
        .set_outgoing_inflight_upper_limit(MAX_IN_FLIGHT as u16)
        .set_network_options(network_options())
        .set_transport(transport(endpoint));
    if let Some((username, password)) = credentials(endpoint) {
        settings.set_credentials(username, password);
    }
    if let Some(topic) = options.will_topic {
        settings.set_last_will(LastWill::new(
            topic,
            options.will,
            QoS::AtLeastOnce,
            true,
            None,
        ));
    }
    let (client, mut events) = v5::AsyncClient::new(settings, MAX_IN_FLIGHT);
    let broker_limit = match events.poll().await? {
        v5::Event::Incoming(Packet::ConnAck(ack)) => ack.properties.and_then(|p| p.max_packet_size),
        _ => None,
    };
    Ok(Connection {
        client: Client::V5(client),
        events: EventLoop::V5(Box::new(events)),
        max_packet_size: broker_limit.map_or(MAX_OUTGOING_PACKET, |limit| limit as usize),
    })
}

async fn connect_v3(options: &Options<'_>) -> Result<Connection> {
    use rumqttc::{AsyncClient, LastWill, MqttOptions, QoS};

    let endpoint = options.endpoint;
    let mut settings = MqttOptions::new(options.client_id, &endpoint.host, endpoint.port);
    settings
        .set_keep_alive(KEEP_ALIVE)
        .set_max_packet_size(MAX_INCOMING_PACKET, MAX_OUTGOING_PACKET)
        // The broker cannot state its limit. This is Mosquitto's default.
        .set_inflight(20)
        .set_transport(transport(endpoint));
    if let Some((username, password)) = credentials(endpoint) {
        settings.set_credentials(username, password);
    }
    if let Some(topic) = options.will_topic {
        settings.set_last_will(LastWill::new(topic, options.will, QoS::AtLeastOnce, true));
    }
    let (client, mut events) = AsyncClient::new(settings, MAX_IN_FLIGHT);
    events.network_options = network_options();
    events.poll().await.map_err(without_sources)?;
    Ok(Connection {
        client: Client::V3(client),
        events: EventLoop::V3(Box::new(events)),
        max_packet_size: MAX_OUTGOING_PACKET,
    })
}

fn credentials(endpoint: &Endpoint) -> Option<(&str, &str)> {
    let password = endpoint
        .password
        .as_ref()
        .map_or("", |secret| secret.expose());
    Some((endpoint.username.as_deref()?, password))
}

fn network_options() -> NetworkOptions {
    let mut options = NetworkOptions::new();
    options.set_tcp_nodelay(true);
    options
}

fn transport(endpoint: &Endpoint) -> rumqttc::Transport {
    if endpoint.tls {
        rumqttc::Transport::Tls(TlsConfiguration::Rustls(Arc::new(endpoint.tls_config())))
    } else {
        rumqttc::Transport::Tcp
    }
}

impl Client {
    /// Returns false if the connection has ended.
    pub async fn publish(&self, topic: &str, text: &str, delivery: Delivery) -> bool {
        let retain = delivery == Delivery::Retained;
        let (qos_v5, qos_v3) = match delivery {
            Delivery::AtMostOnce => (v5::mqttbytes::QoS::AtMostOnce, rumqttc::QoS::AtMostOnce),
            _ => (v5::mqttbytes::QoS::AtLeastOnce, rumqttc::QoS::AtLeastOnce),
        };
        let payload = text.to_owned();
        match self {
            Self::V5(client) => client.publish(topic, qos_v5, retain, payload).await.is_ok(),
            Self::V3(client) => client.publish(topic, qos_v3, retain, payload).await.is_ok(),
        }
    }

    /// Returns false if the connection has ended.
    pub async fn disconnect(&self) -> bool {
        match self {
            Self::V5(client) => client.disconnect().await.is_ok(),
            Self::V3(client) => client.disconnect().await.is_ok(),
        }
    }
}

impl EventLoop {
    /// Must not be called after an error, or rumqttc would connect again.
    pub async fn poll(&mut self) -> Result<Event> {
        Ok(match self {
            Self::V5(events) => match events.poll().await.map_err(without_sources)? {
                v5::Event::Outgoing(Outgoing::Publish(id)) => Event::Sent(id),
                v5::Event::Incoming(v5::Incoming::PubAck(ack)) => {
                    Event::Acknowledged(ack.pkid, outcome(&ack))
                }
                _ => Event::Other,
            },
            Self::V3(events) => match events.poll().await.map_err(without_sources)? {
                rumqttc::Event::Outgoing(Outgoing::Publish(id)) => Event::Sent(id),
                rumqttc::Event::Incoming(rumqttc::Packet::PubAck(ack)) => {
                    Event::Acknowledged(ack.pkid, Outcome::Accepted)
                }
                _ => Event::Other,
            },
        })
    }
}

/// Classifies the reason code of a PUBACK (MQTT 5, section 3.4.2.1).
fn outcome(ack: &PubAck) -> Outcome {
    let cause = || format!("it answers {:?}", ack.reason);
    match ack.reason {
        PubAckReason::Success | PubAckReason::NoMatchingSubscribers => Outcome::Accepted,
        PubAckReason::NotAuthorized
        | PubAckReason::TopicNameInvalid
        | PubAckReason::PayloadFormatInvalid
        | PubAckReason::ImplementationSpecificError => Outcome::Refused(cause()),
        PubAckReason::UnspecifiedError
        | PubAckReason::PacketIdentifierInUse
        | PubAckReason::QuotaExceeded => Outcome::Failed {
            cause: cause(),
            retry_after: None,
        },
    }
}
