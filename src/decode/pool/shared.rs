//! One pool, as the cameras' threads and the governor's thread share it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;

use super::governor::{Demand, Governor, MAX_WAITING, Sample, TICK};
use super::leases::{Grant, LeaseTable, Usage};
use super::turns::{FinishTag, Turns};
use crate::decode::decoder::DecoderPipeline;
use crate::decode::thumbnail::Thumbnailer;
use crate::sync::lock;

const LOG_TARGET: &str = "sightd::decode";
const TICKS_PER_LOG_LINE: u64 = 4;

/// Cameras from NVDEC are taken in software while its threads are busy less than this share of the time.
const MAX_GUEST_UTILISATION: f64 = 0.7;
/// The pixels per second that one core is assumed to decode, until that is measured.
const DEFAULT_CORE_SPEED: f64 = 150e6;

pub(super) type Table = LeaseTable<DecoderPipeline, Sender<Grant<DecoderPipeline>>>;

/// A camera, as its pool's governor knows it.
pub struct Member {
    demand: Mutex<Demand>,
    may_idle: AtomicBool,
}

impl Member {
    pub fn set_demand(&self, demand: Demand) {
        *lock(&self.demand) = demand;
    }

    pub fn may_idle(&self) -> bool {
        self.may_idle.load(Ordering::Relaxed)
    }
}

/// What the turns since the latest tick have decoded.
#[derive(Default)]
struct Throughput {
    frames: u64,
    late_frames: u64,
    pixels: u64,
}

struct Control {
    governor: Governor,
    members: Vec<Weak<Member>>,
    /// What the pool can still take from the other kind in this tick: pixels per second for
    /// software, and cameras for NVDEC.
    guest_room: f64,
    ticked_at: Instant,
    ticks: u64,
}

pub struct Pool {
    /// The ordinal of the GPU whose NVDEC this is. `None` for software.
    gpu: Option<u32>,
    slots: usize,
    table: Mutex<Table>,
    turns: Mutex<(Turns<Sender<()>>, Throughput)>,
    control: Mutex<Control>,
    was_exhausted: AtomicBool,
    was_crowded: AtomicBool,
    pub thumbnailer: Thumbnailer,
}

impl Pool {
    /// It decodes at most `slots` frames at once.
    pub(super) fn new(gpu: Option<u32>, max_decoders: usize, slots: usize) -> Arc<Self> {
        // A catch-up also waits for the analysis, so it does not keep a slot busy.
        let max_catch_ups = 2 * slots + 2;
        Arc::new(Self {
            gpu,
            slots,
            table: Mutex::new(Table::new(max_decoders, max_catch_ups)),
            turns: Mutex::new((Turns::new(slots), Throughput::default())),
            control: Mutex::new(Control {
                governor: Governor::default(),
                members: Vec::new(),
                guest_room: 0.0,
                ticked_at: Instant::now(),
                ticks: 0,
            }),
            was_exhausted: AtomicBool::new(false),
            was_crowded: AtomicBool::new(false),
            thumbnailer: Thumbnailer::default(),
        })
    }

    pub fn gpu(&self) -> Option<u32> {
        self.gpu
    }

    /// The governor counts the camera until the result is dropped.
    pub fn join(&self) -> Arc<Member> {
        let member = Arc::new(Member {
            demand: Mutex::default(),
            may_idle: AtomicBool::new(self.is_short()),
        });
        lock(&self.control).members.push(Arc::downgrade(&member));
        member
    }

    /// Cameras that start together fill the queue sooner than the governor ticks.
    pub fn is_short(&self) -> bool {
        let is_crowded = self.usage().waiting > MAX_WAITING;
        self.was_crowded.fetch_or(is_crowded, Ordering::Relaxed);
        is_crowded || lock(&self.control).governor.is_short()
    }

    /// Whether a camera that has waited for its decoder may decode what it missed meanwhile.
    pub fn has_time_for_backlogs(&self) -> bool {
        lock(&self.table).shares_while_growing
    }

    /// Whether every decoder is lent, and no more can be created.
    pub fn is_exhausted(&self) -> bool {
        self.usage().spare == 0
    }

    /// Whether the pool takes a camera of this many pixels per second from the other kind.
    pub fn admits_guest(&self, load: f64) -> bool {
        let mut control = lock(&self.control);
        let has_room = control.guest_room > 0.0;
        if has_room && self.gpu.is_some() {
            control.guest_room -= 1.0;
            control.governor.note_return();
        } else if has_room {
            control.guest_room -= load;
        }
        has_room
    }

    pub fn has_room_for_guests(&self) -> bool {
        lock(&self.control).guest_room > 0.0
    }

    /// See [`Governor::add_deficit`]. Creating decoders delays every camera, but says nothing about
    /// their capacity, so a growing pool ignores this.
    pub fn add_deficit(&self, share: f64) -> bool {
        !self.usage().is_growing() && lock(&self.control).governor.add_deficit(share)
    }

    /// See [`Governor::note_departure`]. A growing pool ignores this too.
    pub fn note_departure(&self) {
        if !self.usage().is_growing() {
            lock(&self.control).governor.note_departure();
        }
    }

    /// Whether a stream that has reached a keyframe should let a waiter have its decoder.
    pub fn wants_decoder_back(&self, priority: u32) -> bool {
        let should_yield = lock(&self.table).should_yield(priority, Instant::now());
        let is_exhausted = should_yield && self.is_exhausted();
        self.was_exhausted.fetch_or(is_exhausted, Ordering::Relaxed);
        should_yield
    }

    /// Calls `decode` once it is the turn of the stream with this `tag`.
    pub fn in_turn<T>(
        &self,
        tag: &mut FinishTag,
        (pixels, weight): (u64, u32),
        is_late: bool,
        decode: impl FnOnce() -> T,
    ) -> T {
        let mut started = None;
        let wait = || {
            let (sender, receiver) = crossbeam_channel::bounded(1);
            started = Some(receiver);
            sender
        };
        let id = {
            let (turns, throughput) = &mut *lock(&self.turns);
            throughput.frames += 1;
            throughput.late_frames += u64::from(is_late);
            throughput.pixels += pixels;
            turns.begin(tag, (pixels, weight), Instant::now(), wait)
        };
        if let Some(started) = started {
            // The sender is dropped only after it has sent.
            let _ = started.recv();
        }
        let result = decode();
        self.change_turns(|turns, now| turns.end(id, now));
        result
    }

    pub(super) fn usage(&self) -> Usage {
        lock(&self.table).usage()
    }

    /// Applies `change`, and then serves the waiters that can be served.
    pub(super) fn change_table<T>(&self, change: impl FnOnce(&mut Table, Instant) -> T) -> T {
        let mut table = lock(&self.table);
        let now = Instant::now();
        let result = change(&mut table, now);
        for (waiter, grant) in table.assign(now) {
            // A waiter leaves the table before it drops its receiver.
            let _ = waiter.send(grant);
        }
        result
    }

    fn change_turns(&self, change: impl FnOnce(&mut Turns<Sender<()>>, Instant)) {
        let (turns, _) = &mut *lock(&self.turns);
        let now = Instant::now();
        change(turns, now);
        while let Some(waiter) = turns.next(now) {
            let _ = waiter.send(());
        }
    }

    /// Runs the governor. `measured` is the utilisation of a GPU's decoders.
    pub(super) fn tick(&self, measured: Option<f64>) {
        self.change_turns(Turns::expire);
        let (busy, throughput) = {
            let (turns, throughput) = &mut *lock(&self.turns);
            (turns.take_busy(), std::mem::take(throughput))
        };
        let usage = self.usage();
        let mut control = lock(&self.control);
        let elapsed = std::mem::replace(&mut control.ticked_at, Instant::now()).elapsed();
        let busy_share = busy.div_duration_f64(elapsed.max(TICK)) / self.slots as f64;
        let sample = Sample {
            usage,
            utilisation: measured.or(self.gpu.is_none().then_some(busy_share.min(1.0))),
            late_share: throughput.late_frames as f64 / throughput.frames.max(1) as f64,
            was_exhausted: self.was_exhausted.swap(false, Ordering::Relaxed),
            was_crowded: self.was_crowded.swap(false, Ordering::Relaxed),
        };
        let demands = control.govern(sample);
        control.guest_room = match self.gpu {
            Some(_) => control.governor.returns().min(usage.spare) as f64,
            None if usage.spare > 0 => self.software_room(busy, busy_share, throughput.pixels),
            None => 0.0,
        };
        control.ticks += 1;
        if control.ticks.is_multiple_of(TICKS_PER_LOG_LINE) && usage.lent + demands.len() > 0 {
            tracing::debug!(
                target: LOG_TARGET,
                gpu = self.gpu,
                cameras = demands.len(),
                idle = demands.iter().filter(|camera| camera.is_idle).count(),
                quiet = demands.iter().filter(|camera| camera.quiet_since.is_some()).count(),
                informative = demands.iter().filter(|camera| camera.has_informative_sizes).count(),
                fps = (throughput.frames as f64 / elapsed.as_secs_f64()).round(),
                busy_slots = (busy_share * self.slots as f64).round(),
                lent = usage.lent,
                free = usage.free,
                waiting = usage.waiting,
                utilisation = sample.utilisation,
                late_share = sample.late_share,
                short = control.governor.is_short(),
                busy_growing = control.governor.is_busy_growing(),
                "pool"
            );
        }
        // Software decoders are created at once, however busy the others are.
        let shares = self.gpu.is_none() || !control.governor.is_busy_growing();
        drop(control);
        lock(&self.table).shares_while_growing = shares;
        if let Some(unused) = self.change_table(Table::take_unused) {
            // Destroying it can hang with the GPU. Without a thread, it is destroyed here.
            let thread = std::thread::Builder::new().name("decoders".into());
            let _ = thread.spawn(move || drop(unused));
        }
    }

    /// The pixels per second that software may take on in the next tick. That is a part of what is
    /// left, since new load takes several ticks to show.
    fn software_room(&self, busy: Duration, busy_share: f64, pixels: u64) -> f64 {
        let core_speed = if busy > TICK / 10 {
            pixels as f64 / busy.as_secs_f64()
        } else {
            DEFAULT_CORE_SPEED
        };
        (MAX_GUEST_UTILISATION - busy_share) * self.slots as f64 * core_speed / 4.0
    }
}

impl Control {
    /// Tells each member whether it may idle, and returns their demands.
    fn govern(&mut self, sample: Sample) -> Vec<Demand> {
        self.members.retain(|member| member.strong_count() > 0);
        let members: Vec<_> = self.members.iter().filter_map(Weak::upgrade).collect();
        let demands: Vec<_> = members.iter().map(|member| *lock(&member.demand)).collect();
        let was_short = self.governor.is_short();
        for (member, may_idle) in members.iter().zip(self.governor.step(sample, &demands)) {
            member.may_idle.store(may_idle, Ordering::Relaxed);
        }
        match (was_short, self.governor.is_short()) {
            (false, true) => {
                tracing::info!(target: LOG_TARGET, "the decoders are short, so quiet cameras idle");
            }
            (true, false) => {
                tracing::info!(target: LOG_TARGET, "the decoders have room for every camera again");
            }
            _ => {}
        }
        demands
    }
}
