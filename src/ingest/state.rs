//! What a connection's reader and its thread share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::decode::DecoderChannel;
use crate::source::{ConnectionPhase, DisconnectReason, GopRing, SourceOutput};

pub(super) struct ConnectionState {
    pub source: Arc<SourceOutput>,
    pub decoder: Arc<DecoderChannel>,
    closed_at: OnceLock<Instant>,
    /// The pipelines may still create threads and descriptors. Admission reserves room for them.
    is_starting: AtomicBool,
}

impl ConnectionState {
    pub fn new(ring: GopRing) -> Self {
        Self {
            source: Arc::new(SourceOutput::new(ring)),
            decoder: Arc::default(),
            closed_at: OnceLock::new(),
            is_starting: AtomicBool::new(true),
        }
    }

    /// Ends the connection, and wakes its thread. The reader gets the first `reason` that is given.
    pub fn close(&self, reason: DisconnectReason) {
        self.closed_at.get_or_init(Instant::now);
        self.decoder.close(reason);
        self.source.end(DisconnectReason::Closed);
    }

    pub fn closed_at(&self) -> Option<Instant> {
        self.closed_at.get().copied()
    }

    pub fn phase(&self) -> ConnectionPhase {
        match (self.decoder.status().phase, self.source.last_packet()) {
            (Some(phase), _) => phase,
            (None, Some(_)) => ConnectionPhase::WaitingForParameterSets,
            (None, None) => ConnectionPhase::Connecting,
        }
    }

    pub fn is_starting(&self) -> bool {
        self.is_starting.load(Ordering::Relaxed)
    }

    pub fn set_starting(&self, is_starting: bool) {
        self.is_starting.store(is_starting, Ordering::Relaxed);
    }

    pub fn had_frames(&self) -> bool {
        self.decoder.status().decoder.is_some()
    }
}
