//! The result and exit status of `sightd bench`.

use crate::support::{clip, sightd};

#[test]
fn a_load_that_does_not_hold_is_reported_and_exits_1() {
    let folder = tempfile::tempdir().unwrap();
    let [video, cascade, config] =
        ["clip.mkv", "slow.xml", "sightd.toml"].map(|name| folder.path().join(name));
    clip::write_ball(&video, (96, 64), 200, 200);
    // No machine runs this cascade 200 times a second.
    std::fs::write(cascade, crate::support::cascade::finding_nothing(400)).unwrap();
    let settings = "[detectors.slow]\nkind = 'cascade'\nmodel = 'slow.xml'\nscale_factor = 1.01\n\
                    fps = 200\nskip_still = false\n[streams.gate]\nurl = 'clip.mkv'\ndetectors = ['slow']";
    std::fs::write(&config, settings).unwrap();

    let mut command = sightd();
    command.args("bench streams --backend cpu --streams 1 --seconds 1 --config".split(' '));
    let output = command.arg(config).arg(video).output().unwrap();
    let [report, log] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(report.contains("does not hold 1 such"), "{report}{log}");
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn a_cycle_is_compared_with_a_trial_that_never_idles() {
    let folder = tempfile::tempdir().unwrap();
    let video = folder.path().join("clip.mkv");
    clip::write_ball(&video, (96, 64), 10, 40);

    let mut command = sightd();
    command.args("bench streams --json --backend cpu --streams 2 --active 50".split(' '));
    command.args(["--seconds", "6", "--settle", "0", "--quiet"]);
    let output = command.arg(&video).arg(&video).output().unwrap();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["active_percent"], 50);
    assert_eq!(report["without_idling"]["streams"], 2);
    assert_eq!(report["analysing"]["streams_by_decoder"]["software"], 2);
    assert!(report["crossings"]["expected"].is_number(), "{report}");
    assert_eq!(report["holds"], output.status.success());
}

#[test]
fn searches_of_several_shards_have_the_recall_that_the_benchmark_states() {
    let mut command = sightd();
    command.args("bench search --json --tracks 40000 --thumbnail-bytes 10".split(' '));
    let report = crate::support::succeeds(&mut command);
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let searches = report["searches"].as_array().unwrap();
    assert_eq!(searches.len(), 20);
    for search in searches {
        assert!(search["recall_at_10"].as_f64() >= Some(0.95), "{search}");
    }
}

#[test]
fn more_tracks_than_the_disk_holds_are_refused_at_once() {
    let mut command = sightd();
    command.args("bench search --tracks 100000000 --thumbnail-bytes 65535".split(' '));
    let refusal = crate::support::fails(&mut command);
    assert!(refusal.contains("fewer --tracks"), "{refusal}");
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn with_search_on_the_views_are_reported() {
    let folder = tempfile::tempdir().unwrap();
    let video = folder.path().join("clip.mkv");
    crate::support::squares::write(&video, 5, 6);
    let model = crate::support::image_models::colour_embedder(folder.path());

    let mut command = sightd();
    command.args("bench streams --json --backend cpu --streams 1 --no-baseline".split(' '));
    command.args(["--seconds", "8", "--settle", "0"]);
    command.arg(format!("--search={}", model.display()));
    let output = command.arg(&video).output().unwrap();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let rate = |name: &str| report["analysing"]["analysis"][name].as_f64().unwrap();
    assert!(rate("tracks_per_second") > 0.0, "{report}");
    // A loaded machine may shed them.
    let views = rate("view_runs_per_second") + rate("views_shed_per_second");
    assert!(views > 0.0, "{report}");
}
