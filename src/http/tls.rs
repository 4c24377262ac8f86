//! TLS around a listener. Handshakes run side by side, so a silent client holds up no other.

use std::io;
use std::time::Duration;

use axum::serve::Listener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tracing::debug;

use crate::config::Access;

const PATIENCE: Duration = Duration::from_secs(10);
const MOST_HANDSHAKES: usize = 512;

type Connection<L> = (TlsStream<<L as Listener>::Io>, <L as Listener>::Addr);

pub struct Secured<L: Listener> {
    listener: L,
    access: watch::Receiver<Access>,
    handshakes: JoinSet<io::Result<Connection<L>>>,
}

impl<L: Listener> Secured<L> {
    pub fn new(listener: L, access: watch::Receiver<Access>) -> Self {
        Self {
            listener,
            access,
            handshakes: JoinSet::new(),
        }
    }

    fn greet(&mut self, socket: L::Io, address: L::Addr) {
        if let Some(config) = self.access.borrow().tls.clone() {
            let handshake =
                tokio::time::timeout(PATIENCE, TlsAcceptor::from(config).accept(socket));
            (self.handshakes).spawn(async { Ok((handshake.await??, address)) });
        }
    }
}

impl<L: Listener> Listener for Secured<L> {
    type Io = TlsStream<L::Io>;
    type Addr = L::Addr;

    async fn accept(&mut self) -> Connection<L> {
        loop {
            let has_room = self.handshakes.len() < MOST_HANDSHAKES;
            tokio::select! {
                (socket, address) = self.listener.accept(), if has_room => self.greet(socket, address),
                Some(ended) = self.handshakes.join_next() => match ended.unwrap_or_else(|e| Err(e.into())) {
                    Ok(connection) => return connection,
                    Err(error) => debug!("a TLS handshake failed: {error}"),
                },
            }
        }
    }

    fn local_addr(&self) -> io::Result<L::Addr> {
        self.listener.local_addr()
    }
}
