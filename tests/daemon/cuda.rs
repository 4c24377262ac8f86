//! The daemon on the CUDA back end.

use crate::end_to_end;

#[test]
#[ignore = "needs a CUDA device"]
fn end_to_end() {
    let scrape = end_to_end::two_cameras_beside_a_missing_file("cuda");
    end_to_end::assert_documented(&scrape);
    // A GPU host that was handed only the binaries has no Prometheus.
    if std::env::var_os("SIGHTD_BIN").is_none() {
        end_to_end::assert_prometheus_accepts(&scrape);
    }
}

/// Faults that a real GPU cannot produce on demand. The simulated driver takes them from the
/// environment.
mod simulated {
    use crate::rig::{Daemon, SINK, WHOLE_FRAME, Workspace, stream};
    use crate::support::messages::{assert_consistent, select};
    use crate::support::{clip, sightd, wait_until};

    /// Late enough for the ball to have a track.
    const LAUNCH: &str = "600";

    fn start(variable: &str, value: &str, workspace: Workspace, config: &str) -> Daemon {
        let daemon = workspace.start_with(config, sightd().env(variable, value));
        let simulated = daemon.series("sightd_backend_info", "cudasim");
        assert_eq!(simulated, [1.0], "on a real GPU, pass --skip simulated");
        daemon
    }

    fn assert_fails_in_order(variable: &str, logged: &str) {
        let gate = stream("gate", "ball.mkv");
        let config = format!("{SINK}{gate}zones.all.{WHOLE_FRAME}");
        let mut daemon = start(
            variable,
            LAUNCH,
            Workspace::new("cuda").with_ball(),
            &config,
        );
        assert_eq!(daemon.wait_for_exit().code(), Some(1));
        let log = daemon.log();
        let last = log.lines().last().unwrap();
        assert!(last.contains(logged) && last.contains(" stage"), "{last}");

        let messages = daemon.messages();
        assert_consistent(&messages);
        assert!(!select(&messages, "gate", "zone_left").is_empty());
        assert_eq!(messages.last().unwrap()["cause"], "gpu_failed");
    }

    #[test]
    #[ignore = "needs a simulated CUDA device"]
    fn a_sticky_error_flushes_the_events_and_exits() {
        assert_fails_in_order("CUDASIM_FAULT_AT_LAUNCH", "ILLEGAL_ADDRESS");
    }

    #[test]
    #[ignore = "needs a simulated CUDA device"]
    fn a_hung_batch_flushes_the_events_and_exits() {
        assert_fails_in_order("CUDASIM_HANG_AT_LAUNCH", "past its deadline");
    }

    #[test]
    #[ignore = "needs a simulated CUDA device"]
    fn running_out_of_memory_fails_only_the_stream_that_asked() {
        let workspace = Workspace::new("cuda").with_ball();
        clip::write_ball(&workspace.path("large.mkv"), (3840, 2160), 1, 1);
        let small = format!("{SINK}{}", stream("small", "ball.mkv"));
        let mut daemon = start("CUDASIM_MEMORY_MB", "12", workspace, &small);
        daemon.wait_for_frames("small", 2);
        assert!(daemon.reload(&format!("{small}{}", stream("large", "large.mkv"))));
        wait_until("the refusal", || {
            daemon.status("large")["cause"] == "out_of_memory"
        });
        assert!(daemon.metric("sightd_frames_dropped_total", "failed\",stream=\"large") > 0.0);
        daemon.wait_for_frames("small", 3);
        assert_eq!(daemon.get("/readyz"), "ready\n");
        daemon.stop();
        assert_eq!(select(&daemon.messages(), "small", "stream_down").len(), 1);
    }

    const SNAPSHOT: &str = "/api/v1/streams/gate/snapshot.jpg";

    /// One stream whose snapshot takes 4.7 MB, far more than its analysis.
    fn start_with_large_snapshots(device_megabytes: &str) -> Daemon {
        let workspace = Workspace::new("cuda");
        clip::write_ball(&workspace.path("ball.mkv"), (1024, 768), 2, 60);
        let config = format!("{SINK}{}max_size = [128, 96]", stream("gate", "ball.mkv"));
        let daemon = start("CUDASIM_MEMORY_MB", device_megabytes, workspace, &config);
        daemon.wait_for_frames("gate", 2);
        daemon
    }

    fn assert_the_camera_went_on(mut daemon: Daemon) {
        daemon.wait_for_frames("gate", 2);
        daemon.stop();
        assert_eq!(select(&daemon.messages(), "gate", "stream_down").len(), 1);
    }

    #[test]
    #[ignore = "needs a simulated CUDA device"]
    fn a_snapshot_on_a_nearly_full_device_is_served_and_its_memory_given_back() {
        let daemon = start_with_large_snapshots("13");
        let device = || daemon.metric("sightd_device_memory_bytes", "");
        let pinned = || daemon.metric("sightd_pinned_memory_bytes", "");
        let device_before = device();
        let snapshot = image::load_from_memory(&daemon.bytes(SNAPSHOT)).unwrap();
        assert_eq!(snapshot.width(), 1024);
        // The decoder's pool is pinned too, and may have grown meanwhile.
        let without_snapshot = pinned() - 1024.0 * 768.0 * 6.0;
        wait_until("the memory to be freed", || {
            device() == device_before && pinned() <= without_snapshot
        });
        assert_the_camera_went_on(daemon);
    }

    #[test]
    #[ignore = "needs a simulated CUDA device"]
    fn a_snapshot_that_does_not_fit_fails_alone() {
        let daemon = start_with_large_snapshots("7");
        assert_eq!(daemon.open(SNAPSHOT, "").0, 503);
        assert_eq!(daemon.open(&format!("{SNAPSHOT}?width=64"), "").0, 200);
        assert_the_camera_went_on(daemon);
    }
}
