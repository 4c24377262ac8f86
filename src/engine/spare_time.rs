//! How much of a device's time, and of the host's, is free for crops.
//!
//! Each of the two has a token bucket that fills at [`MAX_LOAD`] seconds per second, and that all
//! work drains. Frames and whole-frame runs never ask, so they may overdraw it. The crops that a
//! run gets are in proportion to the emptier bucket's level. That level therefore settles where
//! the load is `MAX_LOAD`, with equal shares for the streams that want more; and it stays below
//! zero, which allows no crop, if the other work alone exceeds `MAX_LOAD`.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::ops::stage::Stage;
use crate::sync::lock;

/// Crops raise the load to this at most. Queueing delays grow quickly above it.
const MAX_LOAD: f32 = 0.6;
/// In seconds of work. It bounds the burst when many streams want crops at once.
const CAPACITY: f32 = 0.2;
/// In seconds of work. It bounds how long crops stay off once an overload has ended.
const MAX_DEBT: f32 = 1.0;
/// Reading the process's CPU time visits each of its threads, so it is done no more often.
const HOST_INTERVAL: Duration = Duration::from_millis(100);

struct Bucket {
    /// In seconds of work.
    balance: f32,
    updated: Instant,
}

impl Bucket {
    fn new(now: Instant) -> Self {
        Self {
            balance: 0.0,
            updated: now,
        }
    }

    /// Accounts for the time up to `now`, in which there was `work`.
    fn update(&mut self, now: Instant, work: Duration) {
        let earned = MAX_LOAD * now.duration_since(self.updated).as_secs_f32();
        self.balance = (self.balance + earned - work.as_secs_f32()).clamp(-MAX_DEBT, CAPACITY);
        self.updated = self.updated.max(now);
    }

    /// From 0 to 1.
    fn level(&self) -> f32 {
        self.balance.max(0.0) / CAPACITY
    }
}

/// The control loop, without a clock of its own.
struct Buckets {
    device: Bucket,
    host: Bucket,
    /// The latest reading of the process's CPU time, per core.
    host_time: Duration,
}

impl Buckets {
    fn new(now: Instant, host_time: Duration) -> Self {
        Self {
            device: Bucket::new(now),
            host: Bucket::new(now),
            host_time,
        }
    }

    fn level(&mut self, now: Instant, read_host_time: impl FnOnce() -> Duration) -> f32 {
        self.device.update(now, Duration::ZERO);
        if now >= self.host.updated + HOST_INTERVAL {
            let host_time = read_host_time();
            self.host
                .update(now, host_time.saturating_sub(self.host_time));
            self.host_time = host_time;
        }
        self.device.level().min(self.host.level())
    }
}

/// Shared by the workers of one device.
#[derive(Clone)]
pub(super) struct SpareTime {
    buckets: Arc<Mutex<Buckets>>,
    cores: u32,
}

impl SpareTime {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        let buckets = Buckets::new(Instant::now(), process_time() / cores);
        Self {
            buckets: Arc::new(Mutex::new(buckets)),
            cores,
        }
    }

    /// Starts with full buckets, and has so many cores that the host is never busy.
    #[cfg(test)]
    pub fn plenty() -> Self {
        let mut buckets = Buckets::new(Instant::now(), Duration::ZERO);
        buckets.device.balance = CAPACITY;
        buckets.host.balance = CAPACITY;
        Self {
            buckets: Arc::new(Mutex::new(buckets)),
            cores: u32::MAX,
        }
    }

    /// Accounts for a batch that has just ended, and returns the device's time for it.
    pub fn spend(&self, timings: &[(Stage, Duration)]) -> Duration {
        let work = timings.iter().map(|(_, time)| *time).sum();
        lock(&self.buckets).device.update(Instant::now(), work);
        work
    }

    /// The fraction of its budget of crops that a run may use now.
    pub fn level(&self) -> f32 {
        lock(&self.buckets).level(Instant::now(), || process_time() / self.cores)
    }
}

fn process_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    Duration::try_from(time).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::infer::MAX_CROPS;

    /// A server, in fractions of the device's and the host's time.
    #[derive(Clone, Copy)]
    struct Server {
        runs_per_second: u32,
        /// Without crops.
        device_load: f32,
        host_load: f32,
        /// In seconds.
        device_per_crop: f32,
        host_per_crop: f32,
    }

    /// 178 cameras and a small network on a large GPU.
    const GPU: Server = Server {
        runs_per_second: 890,
        device_load: 0.4,
        host_load: 0.5,
        device_per_crop: 0.000_11,
        host_per_crop: 0.000_002,
    };

    struct Simulation {
        buckets: Buckets,
        now: Instant,
        host_time: Duration,
    }

    impl Simulation {
        fn new() -> Self {
            let now = Instant::now();
            Self {
                buckets: Buckets::new(now, Duration::ZERO),
                now,
                host_time: Duration::ZERO,
            }
        }

        /// The crops that each run gets, if all want their whole budget.
        fn run(&mut self, server: Server, seconds: u32) -> Vec<f32> {
            let interval = Duration::from_secs(1) / server.runs_per_second;
            let mut allowed = Vec::new();
            for _ in 0..seconds * server.runs_per_second {
                let crops = MAX_CROPS as f32 * self.buckets.level(self.now, || self.host_time);
                let work = |load, per_crop: f32| {
                    interval.mul_f32(load) + Duration::from_secs_f32(crops * per_crop)
                };
                self.now += interval;
                self.host_time += work(server.host_load, server.host_per_crop);
                let on_device = work(server.device_load, server.device_per_crop);
                self.buckets.device.update(self.now, on_device);
                allowed.push(crops);
            }
            allowed
        }
    }

    fn settled(server: Server) -> Vec<f32> {
        let mut simulation = Simulation::new();
        simulation.run(server, 10);
        simulation.run(server, 5)
    }

    #[test]
    fn crops_fill_the_device_to_the_limit_in_equal_shares() {
        for crops in settled(GPU) {
            let load = GPU.device_load + 890.0 * crops * GPU.device_per_crop;
            assert!((load - MAX_LOAD).abs() < 0.01, "{load}");
        }
    }

    #[test]
    fn a_few_cameras_get_their_whole_budget() {
        let few = Server {
            runs_per_second: 20,
            device_load: 0.05,
            host_load: 0.02,
            ..GPU
        };
        assert!(settled(few).iter().all(|&crops| crops == MAX_CROPS as f32));
    }

    #[test]
    fn a_busy_device_or_a_busy_host_gets_no_crop_at_any_time() {
        for (device_load, host_load) in [(0.79, 0.3), (0.1, 0.65), (3.0, 1.0)] {
            let server = Server {
                device_load,
                host_load,
                ..GPU
            };
            let allowed = Simulation::new().run(server, 10);
            assert!(allowed.iter().all(|&crops| crops == 0.0));
        }
    }

    #[test]
    fn on_two_cores_the_decoders_time_counts_too() {
        let server = Server {
            runs_per_second: 10,
            device_load: 0.3,
            host_load: 0.5,
            device_per_crop: 0.015,
            host_per_crop: 0.015,
        };
        let crops_per_second = settled(server).iter().sum::<f32>() / 5.0;
        let load = server.host_load + crops_per_second * server.host_per_crop;
        assert!((load - MAX_LOAD).abs() < 0.01, "{load}");
    }

    #[test]
    fn crops_stop_within_a_second_of_an_overload_and_return_after_it() {
        let mut simulation = Simulation::new();
        simulation.run(GPU, 10);
        let overloaded = Server {
            device_load: 0.9,
            ..GPU
        };
        simulation.run(overloaded, 1);
        let during = simulation.run(overloaded, 60);
        assert!(during.iter().all(|&crops| crops == 0.0));
        simulation.run(GPU, 6);
        assert!(simulation.run(GPU, 1).iter().all(|&crops| crops > 1.0));
    }
}
