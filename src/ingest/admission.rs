//! Admission control: starts a stream's connection only if it fits the limits on descriptors and threads.
//!
//! GLib aborts the process when it cannot create either. Pipelines that play, or that are stuck in
//! teardown, are in the measured use. Those that are still starting are counted at their full cost.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::limits::{Headroom, PipelineCost};
use super::state::ConnectionState;
use crate::source::DisconnectReason;
use crate::sync::lock;

/// The most connections that one stream may have, including those that are still in teardown.
const MAX_PIPELINES: usize = 2;
/// How long a stream that had frames keeps its room for reconnecting. A camera reboots in less.
const RESERVATION_TIME: Duration = Duration::from_secs(120);
const SAMPLE_LIFETIME: Duration = Duration::from_secs(1);

static ADMISSIONS: Mutex<Admissions> = Mutex::new(Admissions {
    pipelines: Vec::new(),
    reservations: Vec::new(),
    measurement: None,
});

/// Identifies one stream across its connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamId(u64);

impl StreamId {
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// Gives up the room of a stream that will not connect again.
    pub fn release(self) {
        let mut admissions = lock(&ADMISSIONS);
        admissions.reservations.retain(|kept| kept.stream != self);
        for pipeline in &mut admissions.pipelines {
            pipeline.stream.take_if(|stream| *stream == self);
        }
    }
}

struct Admissions {
    pipelines: Vec<Admitted>,
    reservations: Vec<Reservation>,
    measurement: Option<HeadroomSample>,
}

struct Admitted {
    stream: Option<StreamId>,
    cost: PipelineCost,
    connection: Arc<ConnectionState>,
}

struct Reservation {
    stream: StreamId,
    cost: PipelineCost,
    until: Instant,
}

/// Measuring reads much of /proc, so one measurement serves a burst of attempts.
struct HeadroomSample {
    at: Instant,
    headroom: Vec<Headroom>,
    /// No admission has been deducted from it.
    is_exact: bool,
}

/// Held until a pipeline's teardown has finished.
pub(super) struct Permit(Arc<ConnectionState>);

pub(super) fn admit(
    stream: StreamId,
    cost: PipelineCost,
    connection: &Arc<ConnectionState>,
) -> Result<Permit, DisconnectReason> {
    let mut admissions = lock(&ADMISSIONS);
    let pipelines = admissions.pipelines.iter();
    let earlier = pipelines.filter(|p| p.stream == Some(stream)).count();
    if earlier >= MAX_PIPELINES {
        return Err(DisconnectReason::StuckInTeardown(earlier));
    }
    let now = Instant::now();
    admissions.reservations.retain(|kept| kept.until > now);
    let is_reserved = admissions.reservations.iter().any(|kept| {
        kept.stream == stream
            && kept.cost.descriptors >= cost.descriptors
            && kept.cost.threads >= cost.threads
    });
    if !is_reserved {
        // A reservation that is too small, after a change of transport, must not count against its own stream.
        admissions.reservations.retain(|kept| kept.stream != stream);
    }
    if !is_reserved || earlier > 0 {
        admissions.take_room(cost)?;
    }
    admissions.pipelines.push(Admitted {
        stream: Some(stream),
        cost,
        connection: connection.clone(),
    });
    Ok(Permit(connection.clone()))
}

/// For a connection that turns out to need more than it was admitted with.
pub(super) fn admit_more(cost: PipelineCost) -> Result<(), DisconnectReason> {
    lock(&ADMISSIONS).take_room(cost)
}

impl Admissions {
    fn take_room(&mut self, cost: PipelineCost) -> Result<(), DisconnectReason> {
        let is_usable = |earlier: &HeadroomSample| {
            let fits = earlier.headroom.iter().all(|room| room.fits(cost));
            earlier.at.elapsed() < SAMPLE_LIFETIME && (fits || earlier.is_exact)
        };
        let earlier = self.measurement.take().filter(is_usable);
        let measurement = earlier.unwrap_or_else(|| self.measure());
        let measurement = self.measurement.insert(measurement);
        if let Some(short) = measurement.headroom.iter().find(|room| !room.fits(cost)) {
            return Err(DisconnectReason::NoRoom(short.limit));
        }
        for room in &mut measurement.headroom {
            room.take(cost);
        }
        measurement.is_exact = false;
        Ok(())
    }

    fn measure(&self) -> HeadroomSample {
        let has_pipeline = |stream| self.pipelines.iter().any(|p| p.stream == Some(stream));
        let starting = self.pipelines.iter().filter(|p| p.connection.is_starting());
        let reconnecting = self.reservations.iter().filter(|r| !has_pipeline(r.stream));
        let reserved = starting
            .map(|p| p.cost)
            .chain(reconnecting.map(|r| r.cost))
            .sum();
        let mut headroom = Headroom::measure();
        for room in &mut headroom {
            room.take(reserved);
        }
        HeadroomSample {
            at: Instant::now(),
            headroom,
            is_exact: true,
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let had_frames = self.0.had_frames();
        let mut admissions = lock(&ADMISSIONS);
        let is_this = |pipeline: &mut Admitted| Arc::ptr_eq(&pipeline.connection, &self.0);
        let ended = admissions.pipelines.extract_if(.., is_this).next();
        if let Some(Admitted {
            stream: Some(stream),
            cost,
            ..
        }) = ended
            && had_frames
        {
            admissions.reservations.retain(|kept| kept.stream != stream);
            admissions.reservations.push(Reservation {
                stream,
                cost,
                until: Instant::now() + RESERVATION_TIME,
            });
        }
    }
}
