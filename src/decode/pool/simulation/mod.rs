//! Runs the pool's rules and the idle policy for many cameras, against a model of a GPU's decoders.
//!
//! The model has the proportions of an H200 with 1080p cameras, at a third of the frame rate: it
//! decodes 178 cameras, a lone keyframe costs a tenth of a GOP, it allows 288 decoders, and it
//! creates 20 each second. The rules are told none of this.

mod tests;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::governor::{Demand, Governor, MAX_WAITING, Sample, TICK};
use super::leases::{Creation, Grant, LeaseTable, Purpose, Request};
use super::turns::{FinishTag, Turns};
use crate::decode::backlog::{Backlog, Lateness};
use crate::decode::idle::{Action, Activity, Conditions, FrameSummary, IdlePolicy};

/// Each camera sends one frame in each step.
const STEP: Duration = Duration::from_millis(100);
const SECOND: u64 = 10;
const GOP: u64 = 2 * SECOND;
const FRAMES_PER_STEP: i64 = 178;
const KEYFRAME_COST: i64 = 2;
const MAX_DECODERS: usize = 288;
const CREATIONS_PER_STEP: u32 = 2;
/// The analysis takes at most this many of one camera's frames in a step.
const MAX_SPEED: u32 = 5;
const MAX_CATCH_UP_WAIT: u64 = 20 * SECOND;
const MAX_CATCH_UPS: usize = 30;
const MAX_LAG: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Camera {
    /// The step of its first frame.
    start: u64,
    priority: u32,
    /// The steps during which an object moves, and during which the light changes.
    visit: Range<u64>,
    dawn: Range<u64>,
    policy: IdlePolicy,
    demand: Demand,
    may_idle: bool,
    /// Frames are numbered by their step.
    next: u64,
    unread: u64,
    check: Option<u64>,
    reference: Option<u64>,
    has_woken: bool,
    is_unseen: bool,
    is_skipping: bool,
    backlog: Option<Backlog>,
    lateness: Lateness,
    /// The id of its waiter, and the step at which it gives up its backlog.
    waiting: Option<(u64, u64)>,
    lease: Option<Purpose>,
    has_turn: bool,
    tag: FinishTag,
    speed: u32,
    last_motion: Option<u64>,
    up_at: Option<u64>,
    /// How many frames of the visit were decoded, and how many steps late the first was.
    seen: u64,
    delay: Option<u64>,
}

impl Camera {
    fn is_changing(&self, frame: u64) -> bool {
        self.visit.contains(&frame) || self.dawn.contains(&frame)
    }

    fn moved_within(&self, frames: u64) -> bool {
        self.last_motion.is_some_and(|at| at + frames >= self.next)
    }

    fn read_new_frame(&mut self, is_short: bool, now: Instant) -> Action {
        let summary = |bytes| FrameSummary {
            sequence: self.next,
            time: STEP * self.next as u32,
            bytes,
        };
        if !(self.next - self.start).is_multiple_of(GOP) {
            let frame = summary(if self.is_changing(self.next) {
                9000
            } else {
                500
            });
            return self.policy.on_frame(frame);
        }
        let is_moving = self.moved_within(3 * SECOND);
        let conditions = Conditions {
            may_idle: self.may_idle || (self.next == self.start && is_short),
            is_short,
            is_watched: false,
            activity: if is_moving {
                Activity::Moving
            } else {
                Activity::Empty
            },
            had_motion: self.moved_within(GOP + 3 * SECOND),
            is_unseen: self.is_unseen,
        };
        let action = self.policy.on_keyframe(summary(150_000), conditions);
        let since = self.demand.quiet_since.unwrap_or(now);
        self.demand = Demand {
            load: 1.0,
            priority: self.priority,
            is_idle: self.policy.is_idle(),
            has_informative_sizes: self.policy.has_informative_sizes(),
            quiet_since: self.policy.is_quiet().then_some(since),
        };
        action
    }

    fn follow(&mut self, action: Action) {
        match action {
            Action::Decode | Action::Hold => {}
            Action::Sleep { keyframe, .. } => {
                self.check = Some(keyframe);
                self.reference = None;
                self.backlog = None;
            }
            Action::Check(keyframe) => self.check = Some(keyframe),
            Action::Wake { from, .. } => {
                self.next = from;
                self.has_woken = true;
                self.is_unseen = true;
                self.is_skipping = false;
            }
        }
    }
}

struct Simulation {
    cameras: Vec<Camera>,
    table: LeaseTable<(), usize>,
    turns: Turns<usize>,
    /// The camera whose turn is running, and each camera's latest turn.
    running: Option<usize>,
    turn_ids: Vec<u64>,
    governor: Governor,
    sample: Sample,
    /// Since the latest tick.
    late_frames: u32,
    creating: Option<usize>,
    /// The cameras that may be able to go on.
    ready: VecDeque<usize>,
    step: u64,
    now: Instant,
    /// The decoders' work in each step.
    work: Vec<i64>,
}

impl Simulation {
    /// The cameras connect during the first four seconds.
    fn run(
        count: usize,
        seconds: u64,
        setup: impl Fn(usize, &mut Camera, &mut fastrand::Rng),
    ) -> Self {
        let mut random = fastrand::Rng::with_seed(7);
        let camera = |index| {
            let start = random.u64(..4 * SECOND);
            let mut camera = Camera {
                start,
                next: start,
                unread: start,
                priority: 1,
                ..Camera::default()
            };
            setup(index, &mut camera, &mut random);
            camera
        };
        let mut simulation = Self {
            cameras: (0..count).map(camera).collect(),
            table: LeaseTable::new(usize::MAX, MAX_CATCH_UPS),
            turns: Turns::new(1),
            running: None,
            turn_ids: vec![0; count],
            governor: Governor::default(),
            sample: Sample::default(),
            late_frames: 0,
            creating: None,
            ready: VecDeque::new(),
            step: 0,
            now: Instant::now(),
            work: Vec::new(),
        };
        while simulation.step < seconds * SECOND {
            simulation.run_step();
        }
        simulation
    }

    fn run_step(&mut self) {
        for _ in 0..CREATIONS_PER_STEP {
            self.finish_creation();
        }
        for (index, camera) in self.cameras.iter_mut().enumerate() {
            camera.speed = 0;
            let may_give_up = camera.has_woken && self.creating != Some(index);
            if let Some((id, _)) = camera
                .waiting
                .take_if(|(_, until)| may_give_up && *until < self.step)
            {
                self.table.remove_waiter(id);
                camera.lease = None;
                camera.has_woken = false;
                camera.is_skipping = true;
            }
        }
        self.ready.extend(0..self.cameras.len());
        let mut work = 0;
        loop {
            while let Some(index) = self.ready.pop_front() {
                self.advance(index);
            }
            match self.running {
                Some(index) if work < FRAMES_PER_STEP => work += self.decode(index),
                _ => break,
            }
        }
        self.work.push(work);
        self.step += 1;
        self.now += STEP;
        if self
            .step
            .is_multiple_of(TICK.div_duration_f32(STEP).round() as u64)
        {
            self.tick();
        }
    }

    fn tick(&mut self) {
        let work: i64 = self.work.iter().rev().take(5).sum();
        let mut sample = std::mem::take(&mut self.sample);
        sample.usage = self.table.usage();
        sample.utilisation = Some(work as f64 / (5 * FRAMES_PER_STEP) as f64);
        sample.late_share = f64::from(std::mem::take(&mut self.late_frames)) / work.max(1) as f64;
        let demands: Vec<_> = self.cameras.iter().map(|camera| camera.demand).collect();
        let allowed = self.governor.step(sample, &demands);
        for (camera, may_idle) in self.cameras.iter_mut().zip(allowed) {
            camera.may_idle = may_idle;
        }
    }

    /// Takes a camera as far as it gets without decoding.
    fn advance(&mut self, index: usize) {
        loop {
            let camera = &mut self.cameras[index];
            if camera.waiting.is_some() || camera.has_turn || camera.speed >= MAX_SPEED {
                return;
            }
            if camera.check.is_some() {
                return self.ask(index, Purpose::Keyframe);
            }
            if camera.next > self.step {
                camera.backlog = None;
                return self.end_catch_up(index);
            }
            let newest = self.step - (self.step - camera.start) % GOP;
            let is_lagging = camera.lease.is_some()
                && camera.backlog.is_none()
                && camera.lateness.has_lasted(self.now);
            if is_lagging && newest > camera.next {
                camera.next = newest;
                camera.unread = camera.unread.max(newest);
                camera.lateness = Lateness::default();
            }
            if camera.next == camera.unread && !self.admits_new_frame(index) {
                continue;
            }
            let lag = self.lag(index);
            let camera = &mut self.cameras[index];
            let is_keyframe = (camera.next - camera.start).is_multiple_of(GOP);
            camera.is_skipping &= !(is_keyframe && lag <= MAX_LAG / 4);
            camera.is_skipping |= lag > MAX_LAG;
            if camera.is_skipping {
                camera.next += 1;
                camera.backlog = None;
                self.give_back(index);
                continue;
            }
            let purpose = if camera.has_woken {
                Purpose::CatchUp
            } else {
                Purpose::Stream
            };
            self.late_frames += u32::from(lag > MAX_LAG / 4 && camera.backlog.is_none());
            return self.ask(index, purpose);
        }
    }

    fn admits_new_frame(&mut self, index: usize) -> bool {
        let is_crowded = self.table.usage().waiting > MAX_WAITING;
        self.sample.was_crowded |= is_crowded;
        let camera = &mut self.cameras[index];
        camera.unread += 1;
        let action = camera.read_new_frame(is_crowded || self.governor.is_short(), self.now);
        let must_yield = (camera.next - camera.start).is_multiple_of(GOP)
            && camera.lease == Some(Purpose::Stream)
            && self.table.should_yield(camera.priority, self.now);
        self.sample.was_exhausted |= must_yield && self.table.usage().spare == 0;
        camera.next += u64::from(action != Action::Decode);
        camera.follow(action);
        if must_yield || action != Action::Decode {
            self.give_back(index);
        }
        action == Action::Decode
    }

    fn lag(&mut self, index: usize) -> Duration {
        let camera = &mut self.cameras[index];
        let lag = STEP * (self.step - camera.next) as u32;
        camera.lateness.note(lag, self.now);
        match camera.backlog.as_mut().map(|b| b.excess(lag, self.now)) {
            _ if camera.has_woken => Duration::ZERO,
            Some(Some(excess)) => excess,
            _ => {
                camera.backlog = None;
                self.end_catch_up(index);
                lag
            }
        }
    }

    /// Queues for a decoder, or with one, for a turn.
    fn ask(&mut self, index: usize, purpose: Purpose) {
        let camera = &mut self.cameras[index];
        let priority = camera.priority;
        if camera.lease.is_none() {
            camera.lease = Some(purpose);
            let request = Request {
                format: 0,
                purpose,
                priority,
            };
            let id = self.table.add_waiter(request, index, self.now);
            camera.waiting = Some((id, self.step + MAX_CATCH_UP_WAIT));
            return self.assign();
        }
        camera.has_turn = true;
        let is_urgent = camera.moved_within(3 * SECOND) || camera.lease != Some(Purpose::Stream);
        let work = (10_000, priority * if is_urgent { 4 } else { 1 });
        self.turn_ids[index] = self.turns.begin(&mut camera.tag, work, self.now, || index);
        self.running.get_or_insert(index);
    }

    fn assign(&mut self) {
        for (index, grant) in self.table.assign(self.now) {
            match grant {
                Grant::Reuse(()) => self.start_lease(index),
                Grant::Create(_) => self.creating = Some(index),
            }
        }
    }

    fn finish_creation(&mut self) {
        if let Some(index) = self.creating.take() {
            let usage = self.table.usage();
            if usage.lent + usage.free <= MAX_DECODERS {
                self.table
                    .end_creation(Creation::Done { format: 0 }, self.now);
                self.start_lease(index);
            } else {
                self.table
                    .end_creation(Creation::Refused { format: 0 }, self.now);
                self.end_catch_up(index);
                self.table.give_back(None, self.now);
                self.cameras[index].lease = None;
                self.cameras[index].waiting = None;
            }
        }
        self.assign();
    }

    fn start_lease(&mut self, index: usize) {
        let camera = &mut self.cameras[index];
        let lag = STEP * self.step.saturating_sub(camera.next) as u32;
        camera.waiting = None;
        if std::mem::take(&mut camera.has_woken) {
            camera.backlog = Some(Backlog::after_wake(lag, self.now));
        } else if camera.check.is_none() {
            camera.backlog = Some(Backlog::after_wait(camera.backlog, lag, self.now));
        }
        self.ready.push_back(index);
    }

    fn end_catch_up(&mut self, index: usize) {
        let camera = &mut self.cameras[index];
        if camera.lease == Some(Purpose::CatchUp) {
            camera.lease = Some(Purpose::Stream);
            self.table.end_catch_up(camera.priority);
        }
    }

    fn give_back(&mut self, index: usize) {
        self.end_catch_up(index);
        if self.cameras[index].lease.take().is_some() {
            self.table.give_back(Some(((), 0)), self.now);
            self.assign();
        }
    }

    /// Ends the running turn, and returns its cost.
    fn decode(&mut self, index: usize) -> i64 {
        self.turns.end(self.turn_ids[index], self.now);
        self.running = self.turns.next(self.now);
        self.ready.push_back(index);
        let camera = &mut self.cameras[index];
        camera.has_turn = false;
        camera.speed += 1;
        camera.up_at.get_or_insert(self.step);
        if let Some(keyframe) = camera.check.take() {
            let differs = |reference| camera.is_changing(reference) || camera.is_changing(keyframe);
            let has_changed = camera.reference.is_some_and(differs);
            if !has_changed {
                camera.reference = Some(keyframe);
            }
            let action = camera.policy.on_check(has_changed);
            camera.follow(action);
            self.give_back(index);
            return KEYFRAME_COST;
        }
        camera.is_unseen = false;
        if camera.visit.contains(&camera.next) {
            camera.last_motion = Some(camera.next);
            camera.seen += 1;
            camera.delay.get_or_insert(self.step - camera.next);
        }
        camera.next += 1;
        1
    }

    /// The share of the visits' frames that were decoded, for the cameras that are `chosen`.
    fn recall(&self, chosen: impl Fn(&Camera) -> bool) -> f64 {
        let (mut seen, mut all) = (0, 0);
        for camera in self.cameras.iter().filter(|camera| chosen(camera)) {
            seen += camera.seen;
            let end = camera.visit.end.min(self.step);
            all += end.saturating_sub(camera.visit.start.max(camera.start));
        }
        seen as f64 / all as f64
    }

    fn utilisation_from(&self, second: u64) -> f64 {
        let work = &self.work[(second * SECOND) as usize..];
        work.iter().sum::<i64>() as f64 / (work.len() as i64 * FRAMES_PER_STEP) as f64
    }

    fn idle_cameras(&self) -> usize {
        self.cameras.iter().filter(|c| c.policy.is_idle()).count()
    }
}
