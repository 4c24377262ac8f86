//! Where a source reports: its frames, its progress, and why it ended.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::disconnect::DisconnectReason;
use super::encoded::EncodedFrame;
use super::gop_ring::GopRing;
use crate::sync::lock;

/// A source's threads write it, and its connection reads it.
#[derive(Default)]
pub struct SourceOutput {
    ring: GopRing,
    end_reason: Mutex<Option<DisconnectReason>>,
    last_packet: Mutex<Option<Instant>>,
    is_blocked: AtomicBool,
    lost_packets: AtomicU64,
    duration: Mutex<Option<Duration>>,
}

impl SourceOutput {
    pub fn new(ring: GopRing) -> Self {
        Self {
            ring,
            ..Self::default()
        }
    }

    pub fn ring(&self) -> &GopRing {
        &self.ring
    }

    /// Adds a frame to the ring, which takes it as arriving now. Blocks only for a reader that must
    /// miss nothing. Returns false once the stream has ended.
    pub(super) fn push(&self, mut frame: EncodedFrame) -> bool {
        self.is_blocked.store(true, Ordering::SeqCst);
        self.ring.wait_for_readers();
        frame.info.arrived = Instant::now();
        if let Some(last_packet) = &mut *lock(&self.last_packet) {
            *last_packet = frame.info.arrived;
        }
        self.is_blocked.store(false, Ordering::SeqCst);
        self.ring.push(frame)
    }

    /// Ends the stream. The first reason is kept, since later ones are usually its consequences.
    pub fn end(&self, reason: DisconnectReason) {
        lock(&self.end_reason).get_or_insert(reason);
        self.ring.set_ended(true);
    }

    /// Why the stream ended, or `None` while it runs.
    pub fn end_reason(&self) -> Option<DisconnectReason> {
        lock(&self.end_reason).clone()
    }

    /// Undoes [`Self::end`], for a file that is read again. The previous source must be stopped.
    pub fn reopen(&self) {
        *lock(&self.end_reason) = None;
        self.ring.set_ended(false);
    }

    pub(super) fn note_packet(&self, now: Instant) {
        *lock(&self.last_packet) = Some(now);
    }

    /// When the latest packet of the video arrived. A camera that waits for a reader is not silent.
    pub fn last_packet(&self) -> Option<Instant> {
        let is_blocked = self.is_blocked.load(Ordering::SeqCst);
        lock(&self.last_packet).map(|at| if is_blocked { Instant::now() } else { at })
    }

    pub(super) fn count_lost_packets(&self, count: u64) {
        self.lost_packets.fetch_add(count, Ordering::Relaxed);
    }

    /// The RTP packets that were lost since the last call.
    pub fn take_lost_packets(&self) -> u64 {
        self.lost_packets.swap(0, Ordering::Relaxed)
    }

    pub(super) fn set_duration(&self, duration: Option<Duration>) {
        *lock(&self.duration) = duration;
    }

    /// The length of a file that states one.
    pub fn duration(&self) -> Option<Duration> {
        *lock(&self.duration)
    }
}
