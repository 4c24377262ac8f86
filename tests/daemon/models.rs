//! Models run side by side, and a running stream can change how it uses them.

mod detect;

use std::time::Duration;

use sightd::internals::analysis::settings::{
    DetectorMethod, DetectorSettings, MotionSettings, Pacing, StreamSettings,
};
use sightd::internals::engine::{Analyser, BackendChoice, Engine, EngineSettings};
use sightd::internals::frame::Frame;
use sightd::internals::geometry::{Rect, Size};
use sightd::internals::infer::CascadeSettings;
use sightd::internals::object::DetectorRun;
use sightd::internals::ops::cascade::Params;

use crate::rig::{Workspace, stream};
use crate::support::{cascade, clip, wait_until};

const SIZE: Size = Size::new(96, 64);

/// If the two took turns, the quick one would run about as often as the slow one.
#[test]
fn a_slow_model_does_not_delay_a_quick_one() {
    let workspace = Workspace::new("cpu");
    let video = "testsrc2=size=160x120:rate=5:duration=120";
    clip::write_drawn(&workspace.path("busy.mkv"), video);
    workspace.write("slow.xml", &cascade::finding_nothing(2000));
    workspace.write("quick.xml", &cascade::finding_nothing(1));
    let mut daemon = workspace.start(&format!(
        "deadline_seconds = 120\n\
         [detectors.slow]\nkind = 'cascade'\nmodel = 'slow.xml'\nscale_factor = 1.01\n\
         [detectors.quick]\nkind = 'cascade'\nmodel = 'quick.xml'\nscale_factor = 4.0\n\
         {}detectors = ['slow', 'quick']",
        stream("gate", "busy.mkv")
    ));
    let runs = |detector| daemon.metric("sightd_detector_runs_total", detector);
    wait_until(
        "the quick model to run several times in one run of the slow one",
        || runs("quick") >= 3.0 * runs("slow") + 4.0,
    );
    daemon.stop();
}

/// The detector runs of some frames, at 10 fps, in which a bright square crosses a striped ground.
async fn analyse(analyser: &mut Analyser, frames: std::ops::Range<u32>) -> Vec<DetectorRun> {
    let mut runs = Vec::new();
    for number in frames {
        let pixel = |index: u32| {
            let (x, y) = (index % SIZE.width, index / SIZE.width);
            let is_square = (4 * number..4 * number + 16).contains(&x) && (24..40).contains(&y);
            if is_square {
                200
            } else {
                40 + (x % 7 * 8) as u8
            }
        };
        let frame = Frame::from_grey(SIZE, (0..SIZE.area() as u32).map(pixel).collect()).unwrap();
        let time = Duration::from_millis(100) * number;
        runs.extend(analyser.analyse(frame, time, &[]).await.unwrap().runs);
    }
    runs
}

/// The label of the first detection in each of a detector's runs.
fn first_labels(runs: &[DetectorRun], detector: usize) -> Vec<Option<&str>> {
    let own = runs.iter().filter(|run| run.detector == detector);
    own.map(|run| run.measurements.first().map(|one| &*one.detection.label))
        .collect()
}

#[tokio::test]
async fn an_analyser_takes_new_detectors_over_the_same_model() {
    let workspace = Workspace::new("cpu");
    workspace.write("all.xml", &cascade::finding_everything());
    let cascade = |label: &str, fps| DetectorSettings {
        fps: Some(fps),
        skip_still: false,
        method: DetectorMethod::Cascade(CascadeSettings {
            model: workspace.path("all.xml"),
            label: label.into(),
            params: Params {
                min_size: Some(56),
                ..Params::DEFAULT
            },
        }),
    };
    let motion = |threshold| DetectorSettings {
        fps: None,
        skip_still: false,
        method: DetectorMethod::Motion(MotionSettings {
            threshold,
            ..MotionSettings::default()
        }),
    };
    let settings = EngineSettings {
        backend: BackendChoice::Cpu,
        ..EngineSettings::default()
    };
    let engine = Engine::start(&settings, &prometheus::Registry::new()).unwrap();
    let model_settings = cascade("any", 1.0).model().unwrap();
    let model = engine.load_model(&model_settings).await.unwrap();
    let detectors = |label, fps, threshold| {
        let shared = Some(model.clone());
        vec![
            engine
                .detector("a", &cascade(label, fps), shared.clone())
                .unwrap(),
            engine
                .detector("b", &cascade("other", 10.0), shared)
                .unwrap(),
            engine.detector("c", &motion(threshold), None).unwrap(),
        ]
    };
    let first = detectors("old", 0.1, 24.0);
    let stream = StreamSettings::default();
    let gpu = engine.assign_gpu(&stream, &first).unwrap();
    let opened = engine.open(&gpu, &stream, first, Pacing::Lag(Duration::ZERO));
    let mut analyser = opened.await.unwrap();

    let runs = analyse(&mut analyser, 0..8).await;
    assert_eq!(first_labels(&runs, 0), [Some("old")]);
    assert_eq!(first_labels(&runs, 1), [Some("other"); 7]);
    assert_eq!(first_labels(&runs, 2).last(), Some(&Some("motion")));
    assert!(runs.iter().all(|run| run.regions == [Rect::covering(SIZE)]));

    let mut reloaded = detectors("new", 10.0, 255.0);
    reloaded[0] = engine
        .load_detector("a", &cascade("new", 10.0))
        .await
        .unwrap();
    assert!(!analyser.set_detectors(reloaded));
    assert!(analyser.set_detectors(detectors("new", 10.0, 255.0)));
    let runs = analyse(&mut analyser, 8..12).await;
    assert_eq!(first_labels(&runs, 0), [Some("new"); 3]);
    assert_eq!(first_labels(&runs, 1), [Some("other"); 4]);
    assert_eq!(first_labels(&runs, 2).last(), Some(&None));
}
