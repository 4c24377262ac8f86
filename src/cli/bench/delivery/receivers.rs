//! The receivers of `sightd bench delivery`, each behind a simulated round trip.

use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::{self, consumer::pull::OrderedConfig};
use axum::{Json, Router, routing::post};
use futures_util::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Payload, STALL_TIMEOUT};
use crate::endpoint::{Endpoint, Protocol};
use crate::publish::RemoteSettings;
use crate::sync::lock;

/// An HTTP server on loopback that answers each request after the round trip.
pub struct WebhookReceiver {
    pub settings: RemoteSettings,
    received: Arc<Mutex<Vec<u32>>>,
    _server: JoinSet<io::Result<()>>,
}

impl WebhookReceiver {
    pub async fn start(round_trip: Duration) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let received = Arc::<Mutex<Vec<u32>>>::default();
        let indices = received.clone();
        let handler = move |Json(payload): Json<Payload>| {
            lock(&indices).push(payload.index);
            sleep(round_trip)
        };
        let mut server = JoinSet::new();
        server.spawn(axum::serve(listener, Router::new().route("/", post(handler))).into_future());
        Ok(Self {
            settings: RemoteSettings::new(vec![Endpoint::parse(Protocol::Webhook, &url)?]),
            received,
            _server: server,
        })
    }

    pub fn received(&self) -> Vec<u32> {
        lock(&self.received).clone()
    }
}

/// A real NATS server, which the sink reaches through a proxy that delays the server's side.
pub struct NatsReceiver {
    pub settings: RemoteSettings,
    jetstream: jetstream::Context,
    _proxy: JoinSet<()>,
}

impl NatsReceiver {
    pub async fn start(url: &str, round_trip: Duration) -> Result<Self> {
        let server = Endpoint::parse(Protocol::Nats, url)?;
        ensure!(!server.tls, "--nats takes a nats:// URL, without TLS");
        let connected = server.nats_options().connect(server.to_string()).await;
        let client = connected.with_context(|| format!("cannot reach {server}"))?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let proxy_url = format!("nats://{}", listener.local_addr()?);
        let settings = RemoteSettings {
            // The sink names its stream after the prefix, in capitals.
            prefix: format!("SIGHTD-BENCH-{:08X}", fastrand::u32(..)),
            ..RemoteSettings::new(vec![
                server.at(&Endpoint::parse(Protocol::Nats, &proxy_url)?),
            ])
        };
        let address = server.to_string().replace("nats://", "");
        let mut proxy = JoinSet::new();
        proxy.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                // The sink reports a broken connection, and opens another.
                let _ = relay(socket, &address, round_trip).await;
            }
        });
        Ok(Self {
            settings,
            jetstream: jetstream::new(client),
            _proxy: proxy,
        })
    }

    /// The indices of the events that the server has stored, in its order.
    pub async fn read_and_delete_stream(&self) -> Result<Vec<u32>> {
        let name = &self.settings.prefix;
        let received = self.read_stream(name).await;
        let deleted = self.jetstream.delete_stream(name).await;
        deleted.with_context(|| format!("cannot delete the JetStream stream {name}"))?;
        received
    }

    async fn read_stream(&self, name: &str) -> Result<Vec<u32>> {
        let stream = self.jetstream.get_stream(name).await?;
        let consumer = stream.create_consumer(OrderedConfig::default()).await?;
        let mut messages = consumer.messages().await?;
        let mut received = Vec::new();
        for _ in 0..stream.cached_info().state.messages {
            let next = timeout(STALL_TIMEOUT, messages.next()).await?;
            let message = next.context("the JetStream stream ended early")??;
            received.push(serde_json::from_slice::<Payload>(&message.payload)?.index);
        }
        Ok(received)
    }
}

/// Relays one connection until either side closes it.
async fn relay(mut client: TcpStream, address: &str, round_trip: Duration) -> io::Result<()> {
    let mut server = TcpStream::connect(address).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut from_client, to_client) = client.split();
    let (from_server, mut to_server) = server.split();
    tokio::select! {
        copied = tokio::io::copy(&mut from_client, &mut to_server) => copied.map(|_| ()),
        copied = copy_delayed(from_server, to_client, round_trip) => copied,
    }
}

/// Delays every byte by `delay`, without limiting the throughput.
async fn copy_delayed(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    delay: Duration,
) -> io::Result<()> {
    let (sender, mut chunks) = mpsc::channel::<(Instant, Vec<u8>)>(4096);
    let read = async move {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let len = from.read(&mut buffer).await?;
            let chunk = (Instant::now() + delay, buffer[..len].to_vec());
            if len == 0 || sender.send(chunk).await.is_err() {
                return io::Result::Ok(());
            }
        }
    };
    let write = async move {
        while let Some((due, bytes)) = chunks.recv().await {
            sleep_until(due).await;
            to.write_all(&bytes).await?;
        }
        io::Result::Ok(())
    };
    tokio::try_join!(read, write)?;
    Ok(())
}
