//! Two GPUs. The simulated driver also fails any kernel that touches the other GPU's memory.

use sightd::internals::rtsp_server::ClipServer;

use crate::rig::{Daemon, SINK, Workspace, stream};
use crate::support::messages::{assert_consistent, select};
use crate::support::proxy::{Action, proxy};
use crate::support::{cascade, clip, fails, sightd, succeeds, wait_until};

fn two_gpus() -> std::process::Command {
    let mut command = sightd();
    command.env("CUDASIM_DEVICES", "2");
    command
}

fn gpu_of(daemon: &Daemon, stream: &str) -> Option<u64> {
    daemon.status(stream)["gpu"].as_u64()
}

#[test]
#[ignore = "needs a simulated CUDA device"]
fn simulated_streams_are_spread_by_cost_and_each_gpu_runs_their_detectors() {
    let workspace = Workspace::new("cuda");
    clip::write_ball(&workspace.path("ball.mkv"), (64, 48), 2, 240);
    workspace.write("cascade.xml", &cascade::finding_nothing(1));
    let mut config = format!(
        "{SINK}[detectors.faces]\nkind = 'cascade'\nmodel = 'cascade.xml'\nmin_size = 40\n{}\
         detectors = ['faces']\n",
        stream("costly", "ball.mkv")
    );
    let mut daemon = workspace.start_with(&config, &mut two_gpus());
    assert_eq!(daemon.series("sightd_backend_info", "cudasim"), [1.0, 1.0]);
    let load = |gpu| daemon.metric("sightd_device_load_pixels_per_second", gpu);
    wait_until("the stream to be measured", || {
        (1.0..1e5).contains(&load("gpu=\"0\""))
    });
    assert!(load("gpu=\"0\"") > 6.0 * 64.0 * 48.0 * 2.0);

    config.extend(["a", "b"].map(|name| stream(name, "ball.mkv")));
    assert!(daemon.reload(&config));
    daemon.wait_for_frames("a", 2);
    daemon.wait_for_frames("b", 2);
    assert_eq!(
        ["costly", "a", "b"].map(|name| gpu_of(&daemon, name)),
        [0, 1, 1].map(Some)
    );
    assert_eq!(daemon.series("sightd_device_streams", ""), [1.0, 2.0]);
    let placed = daemon.series("sightd_stream_device_info", "gpu=\"1\",stream=\"a\"");
    assert_eq!(placed, [1.0]);

    let named = stream("named", "ball.mkv") + "detectors = ['faces']\ndevice = ";
    assert!(!daemon.reload(&format!("{config}{named}2")));
    assert!(
        daemon
            .log()
            .contains("it names GPU 2, and those in use are [0, 1]")
    );
    assert!(daemon.reload(&format!("{config}{named}1")));
    wait_until("each GPU to have run the cascade", || {
        let runs = daemon.series("sightd_batch_frames_count", "lane=\"detector\"");
        matches!(runs[..], [first, second] if first > 0.0 && second > 0.0)
    });
    let held = daemon.series("sightd_device_memory_bytes", "");
    assert!(held.iter().all(|&bytes| bytes > 0.0), "{held:?}");
    daemon.stop();
    assert_eq!(select(&daemon.messages(), "costly", "stream_down").len(), 1);
}

#[test]
#[ignore = "needs a simulated CUDA device"]
fn simulated_a_stream_moves_once_its_video_shows_that_it_is_on_the_wrong_gpu() {
    let workspace = Workspace::new("cuda");
    // The camera has one keyframe in ten minutes, and accepts only one RTSP session.
    let encode = "-nostdin -f lavfi -i testsrc2=size=160x120:rate=2:duration=600 \
                  -c:v libx264 -threads 1 -preset ultrafast -g 2000";
    let large = workspace.path("large.mp4");
    let mut ffmpeg = std::process::Command::new("ffmpeg");
    succeeds(ffmpeg.args(encode.split_whitespace()).arg(&large));
    let server = ClipServer::start(&large).unwrap();
    let url = proxy(server.address().port(), "0", |_| Action::Pass);
    clip::write_ball(&workspace.path("small.mkv"), (64, 48), 1, 120);
    let fixed = [
        stream("missing", "missing.mkv") + "device = 0\n",
        stream("small-1", "small.mkv") + "device = 1\n",
        stream("small-2", "small.mkv") + "device = 1\n",
    ];
    let config = format!("{SINK}{}", fixed.concat());
    let mut daemon = workspace.start_with(&config, &mut two_gpus());
    wait_until("their GPUs", || {
        daemon.series("sightd_device_streams", "") == [1.0, 2.0]
    });
    // The missing one counts as the mean, so the first GPU is the lighter until a large one shows.
    let free = stream("free", &url) + "decode = 'software'\n";
    assert!(daemon.reload(&format!("{config}{free}")));
    wait_until("the move", || gpu_of(&daemon, "free") == Some(1));
    daemon.wait_for_frames("free", 3);
    assert_eq!(daemon.metric("sightd_stream_failures_total", "free"), 0.0);
    daemon.stop();
    let messages = daemon.messages();
    assert_consistent(&messages);
    let causes: Vec<_> = select(&messages, "free", "stream_down")
        .iter()
        .map(|m| &m["cause"])
        .collect();
    assert_eq!(causes, ["rebalanced", "stopped"]);
    assert_eq!(select(&messages, "free", "stream_up").len(), 2);
}

#[test]
#[ignore = "needs a simulated CUDA device"]
fn simulated_devices_keeps_sightd_to_the_gpus_that_it_lists() {
    let workspace = Workspace::new("cuda");
    let check = |devices: &str| {
        workspace.configure(devices);
        let mut command = two_gpus();
        workspace.add_arguments(&mut command, "check");
        command
    };
    let found = succeeds(&mut check("devices = [1]"));
    assert!(
        found.contains("GPU 1") && !found.contains("GPU 0"),
        "{found}"
    );
    let refusal = fails(&mut check("devices = [0, 2]"));
    assert!(
        refusal.contains("there is no GPU 2: the driver has 2"),
        "{refusal}"
    );
}

#[test]
#[ignore = "needs a simulated CUDA device"]
fn simulated_a_gpu_without_room_for_a_detector_does_not_stop_the_start() {
    let workspace = Workspace::new("cuda");
    workspace.write("cascade.xml", &cascade::finding_nothing(1));
    workspace.configure("[detectors.faces]\nkind = 'cascade'\nmodel = 'cascade.xml'");
    // The simulated GPUs share their memory, so the least that works leaves none for the second.
    let log = (1..32).find_map(|megabytes| {
        let mut check = two_gpus();
        workspace.add_arguments(&mut check, "check");
        let output = check
            .env("CUDASIM_MEMORY_MB", megabytes.to_string())
            .output()
            .unwrap();
        output.status.success().then_some(output.stderr)
    });
    let log = String::from_utf8(log.unwrap()).unwrap();
    assert!(
        log.contains("this GPU gets no stream with the detector: out of device memory"),
        "{log}"
    );
}
