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
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::clip::Clip;
use self::session::Shared;

/// An active clip and then a quiet one, which every camera repeats whether or not a client watches.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cycle {
    pub began: Timestamp,
    pub frames: usize,
}

/// The URL of a simulated camera that starts at frame `offset`. With different offsets, as with real
/// cameras, keyframes do not coincide, and a client has to wait for its first one.
pub fn camera_url(server: SocketAddr, offset: usize) -> String {
    format!("rtsp://{server}/{offset}")
}

/// Serves a clip over TCP until it is dropped.
pub struct ClipServer {
    address: SocketAddr,
    shared: Arc<Shared>,
}

impl ClipServer {
    /// Reads all of an H.264 or H.265 file into memory, and listens on a free port. Blocks.
    pub fn start(clip: &Path) -> Result<Self> {
        Self::serve(Clip::read(clip)?, None)
    }

    /// Serves two clips in turn, each for its length.
    pub fn start_cycle(active: (&Path, Duration), quiet: (&Path, Duration)) -> Result<Self> {
        let (first, second) = (Clip::read(active.0)?, Clip::read(quiet.0)?);
        let clip = Clip::concatenate([(&first, active.1), (&second, quiet.1)])?;
        let cycle = Cycle {
            began: Timestamp::now(),
            frames: clip.frames.len(),
        };
        Self::serve(clip, Some(cycle))
    }

    fn serve(clip: Clip, cycle: Option<Cycle>) -> Result<Self> {
        let shared = Arc::new(Shared {
            clip,
            cycle,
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

    #[cfg(feature = "internals")]
    pub fn url(&self, camera: usize) -> String {
        camera_url(self.address, camera)
    }

    pub fn cycle(&self) -> Option<Cycle> {
        self.shared.cycle
    }

    /// The longest time from one keyframe to the next.
    pub fn gop_length(&self) -> Duration {
        self.shared.clip.interval * self.shared.clip.gop_frames as u32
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
