//! A reload switches crops on, and each is counted as run or as shed.

use crate::rig::{SINK, Workspace, stream};
use crate::support::messages::select;
use crate::support::onnx::{Family, Model};
use crate::support::{clip, wait_until};

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_reload_turns_crops_on_and_whole_frames_keep_running() {
    let workspace = Workspace::new("cpu");
    let square = "color=size=320x224:rate=1:duration=120,drawbox=200:60:16:16:red:fill";
    clip::write_drawn(&workspace.path("square.mkv"), square);
    std::fs::create_dir(workspace.path("model")).unwrap();
    Model::detector(Family::Yolo8, None, false).save(Family::Yolo8, &workspace.path("model"));
    let config = |regions| {
        let gate = stream("gate", "square.mkv");
        format!(
            "{SINK}[detectors.own]\nkind = 'onnx'\nmodel = 'model'\nfps = 1\nthreshold = 0.7\n\
             regions = '{regions}'\n{gate}detectors = ['own']"
        )
    };
    let mut daemon = workspace.start(&config("off"));
    daemon.wait_for_more("sightd_detector_runs_total", "own", 3);
    for name in ["crops", "crops_shed"] {
        let name = format!("sightd_detector_{name}_total");
        assert_eq!(daemon.series(&name, "own"), [0.0]);
    }
    assert!(select(&daemon.messages(), "gate", "track_started").is_empty());

    assert!(daemon.reload(&config("auto")));
    // How many of them are shed depends on the machine's load.
    wait_until("crops", || {
        let run = daemon.metric("sightd_detector_crops_total", "own");
        run + daemon.metric("sightd_detector_crops_shed_total", "own") >= 8.0
    });
    daemon.wait_for_more("sightd_detector_runs_total", "own", 2);
    daemon.stop();
    assert_eq!(select(&daemon.messages(), "gate", "stream_up").len(), 1);
}
