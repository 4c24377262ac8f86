//! Soak tests, for leaks and for the cost of many streams. These are the short forms;
//! tests/soak.sh runs the long ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use gstreamer as gst;
use gstreamer_rtsp_server::prelude::*;

use crate::relay::{ClosedPort, MutePort, Relay};
use crate::rig::{Daemon, WHOLE_FRAME, Workspace, stream};
use crate::support::camera::{Camera, H264};
use crate::support::{short_or_long, wait_until};

const FPS: u32 = 5;
const COMMON: &str = "[sinks.log]\nkind = 'jsonl'\npath = 'log.jsonl'\nmax_fps = 1\n";

fn small_video(fps: u32) -> String {
    format!(
        "videotestsrc name=source is-live=true pattern=ball \
         ! video/x-raw,format=I420,width=64,height=48,framerate={fps}/1 ! {H264}"
    )
}

fn small_camera() -> Camera {
    Camera::launch(&small_video(FPS))
}

/// The clock of a camera whose frames a test counts out, so that a busy machine delays them and
/// does not bunch them up.
#[derive(Default)]
struct FrameClock {
    /// Until this is set the camera runs freely, which lets clients connect.
    is_stepped: AtomicBool,
    ticks: AtomicU32,
}

impl FrameClock {
    /// A camera that sends each client one frame a tick.
    fn camera(self: &Arc<Self>) -> Camera {
        let clock = self.clone();
        Camera::launch_with(&small_video(25), move |_, factory| {
            factory.connect_media_configure(move |_, media| {
                let bin = media.element().downcast::<gst::Bin>().unwrap();
                let pad = bin.by_name("source").unwrap().static_pad("src").unwrap();
                let (clock, sent) = (clock.clone(), AtomicU32::new(0));
                pad.add_probe(gst::PadProbeType::BUFFER, move |_, _| {
                    let ticks = clock.ticks.load(Ordering::Relaxed);
                    let is_due = sent.swap(ticks, Ordering::Relaxed) < ticks;
                    if is_due || !clock.is_stepped.load(Ordering::Relaxed) {
                        gst::PadProbeReturn::Ok
                    } else {
                        gst::PadProbeReturn::Drop
                    }
                });
            });
        })
    }

    fn tick(&self) {
        self.is_stepped.store(true, Ordering::Relaxed);
        self.ticks.fetch_add(1, Ordering::Relaxed);
    }
}

fn streams(prefix: &str, count: usize, url: &str) -> String {
    let one = |index| stream(&format!("{prefix}{index}"), url);
    (0..count).map(one).collect()
}

fn wait_until_up(daemon: &Daemon, prefix: &str, count: usize) {
    wait_until("the streams to be up", || {
        daemon.metric("sightd_stream_up", prefix) == count as f64
    });
}

/// Resident memory, in MiB.
#[derive(Clone, Copy)]
struct ResidentMemory {
    all: f64,
    /// Without the pages of programs and libraries, which the system drops as it likes. That could
    /// hide growth.
    own: f64,
}

impl ResidentMemory {
    fn of(daemon: &Daemon) -> Self {
        let path = format!("/proc/{}/status", daemon.pid().as_raw_nonzero());
        let status = std::fs::read_to_string(path).unwrap();
        let [all, own] = ["VmRSS:", "RssAnon:"].map(|name| {
            let mut words = status.split_whitespace().skip_while(|word| *word != name);
            words.nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
        });
        Self { all, own }
    }
}

/// The resources that must return to their earlier level.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Resources {
    descriptors: usize,
    threads: usize,
    series: usize,
    pinned_bytes: u64,
    device_bytes: u64,
}

impl Resources {
    /// Once the pipelines have stopped and, in the long form, the pools of threads have emptied.
    fn when_idle(daemon: &Daemon) -> Self {
        let pid = daemon.pid().as_raw_nonzero();
        let count = |folder| {
            std::fs::read_dir(format!("/proc/{pid}/{folder}"))
                .unwrap()
                .count()
        };
        let counts = || (count("fd"), count("task"));
        let (mut resources, mut since) = (counts(), Instant::now());
        wait_until("the daemon to be idle", || {
            if counts() != resources {
                (resources, since) = (counts(), Instant::now());
            }
            since.elapsed().as_secs() >= short_or_long(3, 20)
        });
        let scrape = daemon.get("/metrics");
        Self {
            descriptors: resources.0,
            threads: resources.1,
            series: scrape.lines().filter(|line| !line.starts_with('#')).count(),
            pinned_bytes: daemon.metric("sightd_pinned_memory_bytes", "") as u64,
            device_bytes: daemon.metric("sightd_device_memory_bytes", "") as u64,
        }
    }
}

/// In one cycle, a stream is added, loses its camera, connects again and is removed, while another
/// is added, fails to connect and is removed. The cycles of a round run side by side.
fn churn(backend: &'static str, rounds: usize, cycles: usize) {
    let (camera, closed) = (small_camera(), ClosedPort::new());
    let relay = Relay::to(camera.port());
    let idle = format!("{COMMON}[defaults.zones.all]\n{WHOLE_FRAME}\n");
    let mut daemon = Workspace::new(backend).start(&idle);
    let began = Instant::now();
    let round = |round: usize| {
        let healthy = streams(&format!("healthy{round}-"), cycles, &relay.url());
        let unreachable = streams(&format!("unreachable{round}-"), cycles, &closed.url());
        assert!(daemon.reload(&format!("{idle}{healthy}{unreachable}")));
        wait_until_up(&daemon, "healthy", cycles);
        if round == 0 {
            println!("decoded by {}", daemon.status("healthy0-0")["decoder"]);
        }
        relay.cut();
        wait_until("each stream to have failed", || {
            daemon.series("sightd_stream_failures_total", "").len() >= 2 * cycles
        });
        wait_until_up(&daemon, "healthy", cycles);
        assert!(daemon.reload(&idle));
        relay.cut();
        if round % 10 == 9 {
            let (seconds, own) = (began.elapsed().as_secs(), ResidentMemory::of(&daemon).own);
            println!("round {} at {seconds} s: {own:.1} MiB anonymous", round + 1);
        }
    };

    // Plugins, pools and the allocator's arenas grow to their working size first.
    let warm_up = short_or_long(1, 10);
    (0..warm_up).for_each(round);
    let before = (Resources::when_idle(&daemon), ResidentMemory::of(&daemon));
    (warm_up..warm_up + rounds).for_each(round);
    let resources = Resources::when_idle(&daemon);
    // Freed memory goes back to the system at the heap's next trim. Leaked memory never does.
    wait_until("resident memory to be within 5% of what it was", || {
        ResidentMemory::of(&daemon).own - before.1.own <= 0.05 * before.1.all
    });
    let after = (resources, ResidentMemory::of(&daemon));
    println!("{backend}, {} cycles", rounds * cycles);
    for (when, (resources, ResidentMemory { all, own })) in [("before", before), ("after", after)] {
        println!("  {when}: {resources:?}, {all:.1} MiB resident, {own:.1} of it anonymous");
    }
    // The short form does not wait for idle threads to leave their pools.
    let threads = after.0.threads;
    assert!(threads <= before.0.threads + short_or_long(3, 0));
    assert_eq!(
        after.0,
        Resources {
            threads,
            ..before.0
        }
    );
    daemon.stop();
}

#[test]
fn churn_leaves_nothing_behind() {
    churn("cpu", short_or_long(3, 100), short_or_long(4, 20));
}

#[test]
#[ignore = "needs a CUDA device"]
fn churn_leaves_nothing_behind_on_cuda() {
    churn("cuda", short_or_long(2, 100), short_or_long(2, 20));
}

#[test]
fn faulty_cameras_cost_healthy_ones_nothing() {
    let clock = Arc::<FrameClock>::default();
    let (camera, free_running) = (clock.camera(), small_camera());
    let (closed, mute) = (ClosedPort::new(), MutePort::new());
    let flapping = Relay::to(free_running.port());
    let config = [
        format!("{COMMON}{}", streams("healthy", 4, &camera.url())),
        stream("faulty-closed", &closed.url()),
        stream("faulty-mute", &mute.url()) + "packet_timeout_seconds = 2\n",
        // It waits throughout, so whatever waited for it would never get a frame.
        stream("faulty-hung", &mute.url()) + "packet_timeout_seconds = 3600\n",
        stream("faulty-path", &format!("{}-2", free_running.url())),
        stream("faulty-flapping", &flapping.url()),
    ];
    let mut daemon = Workspace::new("cpu").start(&config.concat());
    wait_until_up(&daemon, "healthy", 4);
    let counts = || {
        [
            "sightd_frames_processed_total",
            "sightd_frames_dropped_total",
        ]
        .map(|name| daemon.metric(name, "healthy"))
    };
    let total = || counts().iter().sum::<f64>();
    // The long form runs on an idle machine, where the clock can follow real time.
    let follows_real_time = short_or_long(false, true);
    let send_frames = |frames: u32| {
        for _ in 0..frames {
            let wanted = total() + 4.0;
            clock.tick();
            if follows_real_time {
                std::thread::sleep(Duration::from_secs(1) / FPS);
            } else {
                wait_until("a frame of each camera", || total() >= wanted);
            }
        }
    };
    // The frames from before the first tick drain, and then a keyframe ends any skipping they caused.
    clock.tick();
    wait_until("the earlier frames to drain", || {
        let earlier = total();
        std::thread::sleep(Duration::from_secs(1));
        total() == earlier
    });
    send_frames(4 * FPS);
    let before = counts();
    for _ in 0..short_or_long(4, 60) {
        send_frames(2 * FPS);
        flapping.cut();
    }
    let after = counts();
    let (kept, dropped) = (after[0] - before[0], after[1] - before[1]);
    println!(
        "beside five faulty cameras, four healthy ones kept {kept} frames and dropped {dropped}"
    );
    assert!(kept >= 0.99 * (kept + dropped));
    assert_eq!(
        daemon.metric("sightd_stream_failures_total", "healthy"),
        0.0
    );
    for name in ["closed", "mute", "path", "flapping"] {
        wait_until(name, || {
            daemon.metric("sightd_stream_failures_total", name) > 0.0
        });
    }
    daemon.stop();
}

/// The seconds that the daemon's threads have run, far finer than the ticks of its metric.
fn cpu_seconds(daemon: &Daemon) -> f64 {
    let mut clock = 0;
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // Unlike a sum over /proc, the process's clock keeps the time of the threads that have ended.
    #[allow(unsafe_code)]
    // SAFETY: each call writes one value, through a pointer to a local of the right type.
    unsafe {
        let pid = daemon.pid().as_raw_nonzero().get();
        assert_eq!(libc::clock_getcpuclockid(pid, &mut clock), 0);
        assert_eq!(libc::clock_gettime(clock, &mut time), 0);
    }
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

#[test]
fn the_cost_of_a_stream_stays_flat() {
    let camera = small_camera();
    let mut daemon = Workspace::new("cpu").start(COMMON);
    let measure = |count: usize| {
        assert!(daemon.reload(&format!("{COMMON}{}", streams("s", count, &camera.url()))));
        wait_until_up(&daemon, "", count);
        let frames = || daemon.metric("sightd_frames_processed_total", "");
        let seconds_per_frame = |_| {
            let before = (cpu_seconds(&daemon), frames());
            std::thread::sleep(Duration::from_secs(short_or_long(1, 5)));
            (cpu_seconds(&daemon) - before.0) / (frames() - before.1)
        };
        // Other programs can only add to the CPU time of a frame, through the caches that they
        // share, so the least of several readings is the daemon's own.
        let time = (0..4).map(seconds_per_frame).fold(f64::INFINITY, f64::min);
        (time * 1000.0, ResidentMemory::of(&daemon).own)
    };
    // The first stream also pays for loading the plugins.
    let (_, shared) = measure(1);
    let [few, many] = short_or_long([5, 15], [10, 100]).map(|count| {
        let (time, resident) = measure(count);
        let memory = (resident - shared) / (count - 1) as f64;
        println!("{count} streams: {time:.2} ms of CPU a frame, {memory:.2} MiB a stream");
        (time, memory)
    });
    assert!(many.0 <= few.0 * 1.25);
    assert!(many.1 <= few.1 * 1.25);
    daemon.stop();
}
