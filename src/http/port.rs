//! One listening port. Its connections are bounded in number and in the time that they may stay
//! silent, since they take descriptors from the same limit as the cameras do.

use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tracing::debug;

use crate::config::Access;

/// Further clients wait in the kernel's queue, where they cost no descriptor.
const MOST_CONNECTIONS: usize = 512;
/// For a TLS handshake, and for each request's headers.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Port {
    pub router: Router,
    /// For a port with TLS: where each new connection finds the present certificate.
    pub tls: Option<watch::Receiver<Access>>,
    pub closing: CancellationToken,
}

impl Port {
    /// Returns once it is closing and the last answer has been sent.
    pub async fn serve(self, mut listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            let has_room = connections.len() < MOST_CONNECTIONS;
            tokio::select! {
                () = self.closing.cancelled() => break,
                // Unlike tokio's own, this `accept` tries again after an error.
                (socket, _) = Listener::accept(&mut listener), if has_room => {
                    connections.spawn(self.clone().greet(socket));
                }
                Some(ended) = connections.join_next() => {
                    if let Ok(Err(error)) = ended {
                        debug!("a connection failed: {error:#}");
                    }
                }
            }
        }
        drop(listener);
        while connections.join_next().await.is_some() {}
    }

    async fn greet(self, socket: TcpStream) -> Result<()> {
        // A picture's last packet should not wait for the one before it to be acknowledged.
        socket.set_nodelay(true)?;
        let Some(access) = &self.tls else {
            return self.converse(socket).await;
        };
        let Some(config) = access.borrow().tls.clone() else {
            return Ok(());
        };
        let handshake = TlsAcceptor::from(config).accept(socket);
        let secured = tokio::time::timeout(PATIENCE, handshake).await??;
        self.converse(secured).await
    }

    async fn converse(self, socket: impl AsyncRead + AsyncWrite + Unpin) -> Result<()> {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(PATIENCE)
            .serve_connection(TokioIo::new(socket), TowerToHyperService::new(self.router));
        let mut connection = pin!(connection);
        if let Some(ended) = self.closing.run_until_cancelled(&mut connection).await {
            return Ok(ended?);
        }
        connection.as_mut().graceful_shutdown();
        Ok(connection.await?)
    }
}
