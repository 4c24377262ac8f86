//! Assigns each stream to the GPU with the least load, unless the stream names one.
//!
//! Load is in pixels per second. A detector's run counts as the pixels that would keep a GPU as busy.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::detector::Detector;
use crate::geometry::Size;
use crate::infer::Cost;
use crate::sync::lock;

/// The video that is assumed of a stream until it is measured.
const DEFAULT_VIDEO: Video = Video {
    pixels: 1920.0 * 1080.0,
    fps: 25.0,
};

/// The video time over which a frame rate is measured.
const MEASUREMENT_WINDOW: Duration = Duration::from_secs(2);

/// A new stream may still move once, until this many measurements are in. By then, those that
/// started with it have been measured too.
const SETTLING_WINDOWS: u32 = 8;

/// A stream's load is scaled by the share of its frames that are decoded, averaged over about this
/// long. A camera that is idle at the moment is not free: it will wake.
const AWAKE_TIME_CONSTANT: Duration = Duration::from_secs(600);

/// A move costs a reconnect, so it must gain this share of the GPU's load.
const MIN_GAIN_TO_MOVE: f64 = 0.1;

#[derive(Clone, Copy)]
struct Video {
    pixels: f64,
    fps: f64,
}

/// The load that streams put on a GPU. In integers, so that removing a stream leaves no rounding
/// error.
#[derive(Clone, Copy, Default)]
struct Demand {
    streams: i64,
    /// The load of those whose video is known, and what it had been guessed to be.
    measured: i64,
    measured_guess: i64,
    /// The guess for the others.
    guess: i64,
}

impl Demand {
    fn add(&mut self, other: Self, times: i64) {
        self.streams += times * other.streams;
        self.measured += times * other.measured;
        self.measured_guess += times * other.measured_guess;
        self.guess += times * other.guess;
    }
}

struct LoadTable {
    /// By GPU.
    demands: Vec<Demand>,
    /// How often [`LoadBalancer::pin_all`] was called.
    pinnings: u64,
}

impl LoadTable {
    /// A guess is taken to be as far off as the others have proved to be, so that streams which are
    /// alike weigh the same, measured or not.
    fn load_estimator(&self) -> impl Fn(Demand) -> f64 + use<> {
        let mut all = Demand::default();
        for &demand in &self.demands {
            all.add(demand, 1);
        }
        let correction = match all.measured_guess {
            0 => 1.0,
            guessed => all.measured as f64 / guessed as f64,
        };
        move |demand| demand.measured as f64 + demand.guess as f64 * correction
    }

    fn least_loaded(&self, gpus: &[usize]) -> Option<usize> {
        let weigh = self.load_estimator();
        let load = |gpu_index: &usize| weigh(self.demands[*gpu_index]);
        gpus.iter()
            .copied()
            .min_by(|a, b| load(a).total_cmp(&load(b)))
    }
}

/// The load of each of an engine's GPUs, which it knows by their index. Cheap to clone.
#[derive(Clone)]
pub(super) struct LoadBalancer(Arc<Mutex<LoadTable>>);

impl LoadBalancer {
    pub fn new(gpus: usize) -> Self {
        Self(Arc::new(Mutex::new(LoadTable {
            demands: vec![Demand::default(); gpus],
            pinnings: 0,
        })))
    }

    pub fn streams(&self, gpu_index: usize) -> i64 {
        lock(&self.0).demands[gpu_index].streams
    }

    pub fn load(&self, gpu_index: usize) -> f64 {
        let table = lock(&self.0);
        table.load_estimator()(table.demands[gpu_index])
    }

    /// Chooses among `gpus`, if there are any. Each of `detectors` comes with the time between its
    /// runs.
    pub fn assign(
        &self,
        gpus: Vec<usize>,
        detectors: Vec<(Cost, Duration)>,
    ) -> Option<GpuAssignment> {
        let mut table = lock(&self.0);
        let (gpu_index, demand) = (table.least_loaded(&gpus)?, demand(&detectors, None));
        table.demands[gpu_index].add(demand, 1);
        Some(GpuAssignment {
            balancer: self.clone(),
            gpu_index,
            gpus,
            moved_after_oom: false,
            detectors,
            demand,
            latest: None,
            window: Default::default(),
            idle_frames: 0,
            awake_share: 1.0,
            settling: SETTLING_WINDOWS,
            pinnings: table.pinnings,
        })
    }

    /// Ends the settling of every stream that has a GPU.
    pub fn pin_all(&self) {
        lock(&self.0).pinnings += 1;
    }
}

fn demand(detectors: &[(Cost, Duration)], video: Option<Video>) -> Demand {
    let load = |Video { pixels, fps }| {
        let runs = |(cost, period): &(Cost, Duration)| {
            cost.of_run(pixels) * fps.min(period.as_secs_f64().recip())
        };
        (pixels * fps + detectors.iter().map(runs).sum::<f64>()) as i64
    };
    let (guess, one) = (
        load(DEFAULT_VIDEO),
        Demand {
            streams: 1,
            ..Demand::default()
        },
    );
    match video {
        Some(video) => Demand {
            measured: load(video),
            measured_guess: guess,
            ..one
        },
        None => Demand { guess, ..one },
    }
}

/// A stream's assignment to a GPU, whose load counts the stream until this is dropped.
pub struct GpuAssignment {
    balancer: LoadBalancer,
    gpu_index: usize,
    /// The GPUs that the stream may use.
    gpus: Vec<usize>,
    /// After that, the stream is not rebalanced: a GPU with little load may have no free memory.
    moved_after_oom: bool,
    detectors: Vec<(Cost, Duration)>,
    demand: Demand,
    /// The video time and the count of frames, at the latest frame.
    latest: Option<(Duration, u64)>,
    /// How much both have grown in the present measurement.
    window: (Duration, u64),
    /// The frames of the present measurement that were not decoded, because the stream was idle.
    idle_frames: u64,
    awake_share: f64,
    /// The measurements that are left in which it may move.
    settling: u32,
    pinnings: u64,
}

impl GpuAssignment {
    pub(super) fn gpu_index(&self) -> usize {
        self.gpu_index
    }

    /// Weighs the stream with these detectors' rates, from its next measurement on.
    pub fn set_detectors(&mut self, detectors: &[Detector]) {
        self.detectors = detectors.iter().map(Detector::cost_and_period).collect();
    }

    /// Counts frames that [`Self::measure`] is not told of, because the stream was idle.
    pub fn note_idle(&mut self, frames: u64) {
        self.idle_frames += frames;
    }

    /// Records a frame at video time `time`. `sent` counts it and all before it, the dropped
    /// ones too, or a GPU that cannot keep up would seem to have room.
    ///
    /// It returns whether the assignment has moved to another GPU, which the stream must follow.
    pub fn measure(&mut self, size: Size, time: Duration, sent: u64) -> bool {
        if let Some((then, before)) = self.latest.replace((time, sent))
            && time > then
        {
            self.window.0 += time - then;
            self.window.1 += sent.saturating_sub(before);
        }
        if self.window.0 < MEASUREMENT_WINDOW {
            return false;
        }
        let (elapsed, awake) = std::mem::take(&mut self.window);
        let frames = awake + std::mem::take(&mut self.idle_frames);
        if frames > 0 {
            let weight = elapsed.div_duration_f64(AWAKE_TIME_CONSTANT).min(1.0);
            self.awake_share += weight * (awake as f64 / frames as f64 - self.awake_share);
        }
        let video = Video {
            pixels: f64::from(size.width) * f64::from(size.height),
            fps: frames as f64 / elapsed.as_secs_f64(),
        };
        let mut demand = demand(&self.detectors, Some(video));
        demand.measured = (demand.measured as f64 * self.awake_share) as i64;
        self.set_demand(demand);
        let may_move = self.settling > 0 && self.pinnings == lock(&self.balancer.0).pinnings;
        let has_moved = may_move && self.rebalance();
        self.settling = if has_moved {
            0
        } else {
            self.settling.saturating_sub(1)
        };
        has_moved
    }

    /// Moves to the least loaded GPU if that is clearly better, and returns whether it did.
    pub fn rebalance(&mut self) -> bool {
        let balancer = self.balancer.clone();
        let mut table = lock(&balancer.0);
        let least_loaded = table.least_loaded(&self.gpus).unwrap_or(self.gpu_index);
        let [here, there, own] = [
            table.demands[self.gpu_index],
            table.demands[least_loaded],
            self.demand,
        ]
        .map(table.load_estimator());
        let is_better = !self.moved_after_oom && here - (there + own) > MIN_GAIN_TO_MOVE * here;
        if is_better {
            self.move_to(least_loaded, &mut table);
        }
        is_better
    }

    /// Moves to the next GPU, since this one is out of memory.
    pub fn move_after_oom(&mut self) {
        let mut around = self
            .gpus
            .iter()
            .cycle()
            .skip_while(|&&gpu_index| gpu_index != self.gpu_index);
        let (next, balancer) = (
            around.nth(1).copied().unwrap_or(self.gpu_index),
            self.balancer.clone(),
        );
        self.move_to(next, &mut lock(&balancer.0));
        self.moved_after_oom = true;
    }

    /// The next frame does not follow on from the last.
    pub fn interrupt(&mut self) {
        self.latest = None;
    }

    fn move_to(&mut self, gpu_index: usize, table: &mut LoadTable) {
        table.demands[self.gpu_index].add(self.demand, -1);
        table.demands[gpu_index].add(self.demand, 1);
        self.gpu_index = gpu_index;
    }

    fn set_demand(&mut self, demand: Demand) {
        let gpu_index = &mut lock(&self.balancer.0).demands[self.gpu_index];
        gpu_index.add(std::mem::replace(&mut self.demand, demand), -1);
        gpu_index.add(demand, 1);
    }
}

impl Drop for GpuAssignment {
    fn drop(&mut self) {
        self.set_demand(Demand::default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LARGE: (Size, u64) = (Size::new(3840, 2160), 30);
    const SMALL: (Size, u64) = (Size::new(640, 360), 30);

    /// Starts all the streams at once, as a daemon does.
    fn assign_with(
        balancer: &LoadBalancer,
        count: usize,
        detectors: &[(Cost, Duration)],
    ) -> Vec<GpuAssignment> {
        let gpus: Vec<_> = (0..lock(&balancer.0).demands.len()).collect();
        (0..count)
            .map(|_| balancer.assign(gpus.clone(), detectors.into()).unwrap())
            .collect()
    }

    fn assign(balancer: &LoadBalancer, count: usize) -> Vec<GpuAssignment> {
        assign_with(balancer, count, &[])
    }

    /// Plays a minute of each stream's video, and counts the moves.
    fn play(assignments: &mut [GpuAssignment], videos: &[(Size, u64)]) -> usize {
        let mut moves = 0;
        for second in 0..60 {
            for (assignment, (size, fps)) in assignments.iter_mut().zip(videos.iter().cycle()) {
                let time = Duration::from_secs(second);
                moves += usize::from(assignment.measure(*size, time, fps * second));
            }
        }
        moves
    }

    fn gpus(assignments: &[GpuAssignment]) -> Vec<usize> {
        assignments.iter().map(GpuAssignment::gpu_index).collect()
    }

    #[test]
    fn streams_that_are_alike_are_spread_evenly_and_stay() {
        let balancer = LoadBalancer::new(3);
        let mut assignments = assign(&balancer, 7);
        assert_eq!(play(&mut assignments, &[SMALL]), 0);
        assert_eq!(gpus(&assignments), [0, 1, 2, 0, 1, 2, 0]);
        assert_eq!(balancer.load(1), 2.0 * 640.0 * 360.0 * 30.0);
        drop(assignments);
        assert_eq!((balancer.streams(0), balancer.load(0)), (0, 0.0));
    }

    #[test]
    fn they_also_stay_if_one_gpu_is_measured_first() {
        let balancer = LoadBalancer::new(2);
        let cascade = (Cost::of_cascade(1.1), Duration::from_millis(200));
        let mut assignments = assign_with(&balancer, 4, &[cascade]);
        assignments.sort_by_key(GpuAssignment::gpu_index);
        assert_eq!(play(&mut assignments, &[(SMALL.0, 2)]), 0);
    }

    #[test]
    fn a_stream_without_memory_tries_every_gpu_and_stays_where_it_found_some() {
        let balancer = LoadBalancer::new(3);
        let _busy = [2, 2].map(|gpu_index| balancer.assign(vec![gpu_index], Vec::new()));
        let mut assignments = assign(&balancer, 1);
        for gpu_index in [1, 2, 0, 1, 2] {
            assignments[0].move_after_oom();
            assert_eq!(assignments[0].gpu_index(), gpu_index);
        }
        assert_eq!(play(&mut assignments, &[LARGE]), 0);
    }

    #[test]
    fn a_first_guess_that_proves_wrong_is_corrected() {
        for videos in [[LARGE, SMALL], [LARGE, (LARGE.0, 3)]] {
            let balancer = LoadBalancer::new(2);
            let mut assignments = assign(&balancer, 40);
            let moves = play(&mut assignments, &videos);
            let [a, b] = [0, 1].map(|gpu_index| balancer.load(gpu_index));
            assert!((a - b).abs() < 0.25 * a.max(b), "{a} against {b}");
            assert!(moves <= 10, "{moves} moves");
        }
    }

    #[test]
    fn an_idle_stream_weighs_less_only_in_the_long_run() {
        let balancer = LoadBalancer::new(1);
        let mut assignment = assign(&balancer, 1).remove(0);
        let mut shares = Vec::new();
        for keyframe in 0..200 {
            assignment.note_idle(if keyframe > 0 { 299 } else { 0 });
            assignment.measure(SMALL.0, Duration::from_secs(10 * keyframe), keyframe);
            shares.push(balancer.load(0) / (640.0 * 360.0 * 30.0));
        }
        assert!(shares[3] > 0.9 && shares[199] < 0.1, "{shares:?}");
    }

    #[test]
    fn detectors_count_by_their_cost_and_rate() {
        let balancer = LoadBalancer::new(2);
        let network = (Cost::of_network(100 << 20), Duration::from_millis(200));
        let _heavy = assign_with(&balancer, 1, &[network]);
        assert_eq!(gpus(&assign(&balancer, 5)), [1, 1, 1, 1, 0]);
    }

    #[test]
    fn a_named_a_pinned_and_a_settled_stream_stay() {
        let balancer = LoadBalancer::new(2);
        let mut named =
            [0, 0].map(|gpu_index| balancer.assign(vec![gpu_index], Vec::new()).unwrap());
        assert_eq!(play(&mut named, &[LARGE]), 0);
        named[0].move_after_oom();
        assert_eq!(gpus(&named), [0, 0]);
        drop(named);

        let mut pinned = assign(&balancer, 4);
        balancer.pin_all();
        assert_eq!(play(&mut pinned, &[LARGE, SMALL]), 0);
        drop(pinned);

        let mut settled = assign(&balancer, 4);
        play(&mut settled, &[SMALL]);
        assert_eq!(play(&mut settled, &[LARGE, SMALL]), 0);
        // Until it has to reconnect anyway.
        assert!(settled[0].rebalance());
    }
}
