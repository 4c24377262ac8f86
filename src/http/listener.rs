//! One listening port. Its connections are bounded in number and in the time that they may stay
//! silent, since they take descriptors from the same limit as the cameras do.

use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::serve::Listener;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tracing::debug;

use super::clients::{Client, Clients};
use crate::spec::Access;

/// Further clients wait in the kernel's queue, where they cost no descriptor.
const MAX_CONNECTIONS: usize = 512;
/// The timeout of a TLS handshake, and of each request's headers.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client may accept none of the data that is waiting for it.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// The size of each of a connection's buffers: hyper's two, and the unsent data in the kernel.
const BUFFER_BYTES: usize = 64 << 10;
/// How often a full port looks again for a connection to close.
const EVICTION_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Port {
    pub router: Router,
    /// Set for a port with TLS. Each new connection takes the current certificate from it.
    pub tls: Option<watch::Receiver<Access>>,
    pub closing: CancellationToken,
}

impl Port {
    /// Accepts connections until `closing` is cancelled, and then waits for the last response.
    pub async fn serve(self, mut listener: TcpListener) {
        let mut connections = JoinSet::new();
        let mut clients = Clients::default();
        loop {
            if clients.count() >= MAX_CONNECTIONS {
                clients.evict_one();
            }
            let has_room = connections.len() < MAX_CONNECTIONS;
            tokio::select! {
                () = self.closing.cancelled() => break,
                // Unlike tokio's own, this `accept` tries again after an error.
                (socket, peer) = Listener::accept(&mut listener), if has_room => {
                    let client = Client::new(peer.ip());
                    let task = connections.spawn(self.clone().set_up_connection(socket, client.clone()));
                    clients.insert(client, task);
                }
                Some(ended) = connections.join_next_with_id() => match ended {
                    Ok((task, result)) => {
                        clients.remove(task);
                        if let Err(error) = result {
                            debug!("a connection failed: {error:#}");
                        }
                    }
                    Err(error) => clients.remove(error.id()),
                },
                () = tokio::time::sleep(EVICTION_INTERVAL), if !has_room => {}
            }
        }
        drop(listener);
        while connections.join_next().await.is_some() {}
    }

    async fn set_up_connection(self, socket: TcpStream, client: Client) -> Result<()> {
        // Turns off Nagle's algorithm, which would delay the last segment of an image.
        socket.set_nodelay(true)?;
        // Otherwise the kernel buffers megabytes, and a slow reader's progress would wake no write.
        SockRef::from(&socket).set_tcp_notsent_lowat(BUFFER_BYTES as u32)?;
        let mut socket = TimeoutWriter::new(socket);
        socket.set_timeout(Some(WRITE_TIMEOUT));
        let socket = Box::pin(socket);
        let Some(access) = &self.tls else {
            return self.serve_http(socket, client).await;
        };
        let Some(config) = access.borrow().tls.clone() else {
            return Ok(());
        };
        let handshake = TlsAcceptor::from(config).accept(socket);
        let secured = tokio::time::timeout(READ_TIMEOUT, handshake).await??;
        self.serve_http(secured, client).await
    }

    async fn serve_http(
        self,
        socket: impl AsyncRead + AsyncWrite + Unpin,
        client: Client,
    ) -> Result<()> {
        let router = TowerToHyperService::new(self.router);
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(client.clone());
            router.call(request)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(READ_TIMEOUT)
            .max_buf_size(BUFFER_BYTES)
            .serve_connection(TokioIo::new(socket), service);
        let mut connection = pin!(connection);
        if let Some(ended) = self.closing.run_until_cancelled(&mut connection).await {
            return Ok(ended?);
        }
        connection.as_mut().graceful_shutdown();
        Ok(connection.await?)
    }
}
