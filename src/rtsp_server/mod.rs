//! An RTSP server on loopback that simulates hundreds of cameras, for benchmarks and tests.
//!
//! The clip is packetised once, so a client costs one copy and one `write` per frame. A
//! general-purpose server would run a pipeline per client, and leave no cores for what is being
//! measured.

mod clip;
mod session;

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use anyhow::{Context, Result};

use self::clip::Clip;
use self::session::Shared;

/// Serves a clip over TCP until it is dropped.
pub struct ClipServer {
    address: SocketAddr,
    shared: Arc<Shared>,
}

impl ClipServer {
    /// Reads all of an H.264 or H.265 file into memory, and listens on a free port. Blocks.
    pub fn start(clip: &Path) -> Result<Self> {
        let shared = Arc::new(Shared {
            clip: Clip::read(clip)?,
            frames_sent: AtomicU64::new(0),
            stopped: AtomicBool::new(false),
        });
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen on loopback")?;
        let address = listener.local_addr()?;
        let serving = shared.clone();
        thread::Builder::new()
            .name("clip-server".into())
            .spawn(move || accept(&listener, &serving))?;
        Ok(Self { address, shared })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL of a simulated camera. Camera `n` starts at the clip's frame `n`, so, as with real
    /// cameras, keyframes do not coincide, and a client has to wait for its first one.
    #[cfg(feature = "internals")]
    pub fn url(&self, camera: usize) -> String {
        format!("rtsp://{}/{camera}", self.address)
    }

    pub fn frames_per_second(&self) -> f64 {
        self.shared.clip.interval.as_secs_f64().recip()
    }

    /// The number of frames sent to all clients since the start.
    #[cfg(feature = "internals")]
    pub fn frames_sent(&self) -> u64 {
        self.shared.frames_sent.load(Ordering::Relaxed)
    }
}

impl Drop for ClipServer {
    fn drop(&mut self) {
        self.shared.stopped.store(true, Ordering::Relaxed);
        // Wakes the thread that is waiting for a client.
        let _ = TcpStream::connect(self.address);
    }
}

fn accept(listener: &TcpListener, shared: &Arc<Shared>) {
    for client in listener.incoming() {
        if shared.stopped.load(Ordering::Relaxed) {
            return;
        }
        let shared = shared.clone();
        let serving = client.and_then(|client| {
            thread::Builder::new().spawn(move || session::serve(&client, &shared))
        });
        if let Err(error) = serving {
            tracing::error!(%error, "the clip server takes no more clients");
            return;
        }
    }
}
