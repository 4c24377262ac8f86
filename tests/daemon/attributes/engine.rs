//! Which pixels a view has, and when it is shed.

use std::time::Duration;

use prometheus::{Registry, TextEncoder};
use sightd::internals::analysis::settings::{
    DetectorMethod, DetectorSettings, Pacing, StreamSettings,
};
use sightd::internals::backend::onnx::Provider;
use sightd::internals::engine::{
    Analyser, BackendChoice, Engine, EngineSettings, KeptFrames, Urgency, ViewModel, ViewRequest,
};
use sightd::internals::frame::{Frame, PrivacyMask};
use sightd::internals::geometry::{Rect, Size, Vec2};
use sightd::internals::infer::{CascadeSettings, ImageModelSettings, ImageTask};
use sightd::internals::model::network::ModelSource;
use sightd::internals::ops::cascade::Params;

use crate::rig::Workspace;
use crate::support::cascade;
use crate::support::image_models::colour_classifier;

const SIZE: Size = Size::new(96, 64);
/// Half of it is under the mask.
const REGION: Rect = Rect::new(24.0, 8.0, 48.0, 24.0);

/// A stream whose right half is masked, with a cascade that runs ten times a second.
async fn open(
    backend: BackendChoice,
    pacing: Pacing,
    registry: &Registry,
) -> (Analyser, ViewModel) {
    let workspace = Workspace::new("cpu");
    workspace.write("none.xml", &cascade::finding_nothing(1));
    let settings = EngineSettings {
        backend,
        deadline: Duration::from_secs(120),
        ..EngineSettings::default()
    };
    let engine = Engine::start(&settings, registry).unwrap();
    let cascade = DetectorSettings {
        fps: Some(10.0),
        skip_still: false,
        method: DetectorMethod::Cascade(CascadeSettings {
            model: workspace.path("none.xml"),
            label: "face".into(),
            params: Params::DEFAULT,
        }),
    };
    let detectors = vec![engine.load_detector("faces", &cascade).await.unwrap()];
    let source = ModelSource::Path(colour_classifier(&workspace.path("")));
    let model = ImageModelSettings {
        provider: Some(Provider::Cpu),
        ..ImageModelSettings::new(ImageTask::Classify, source)
    };
    let model = engine.load_view_model(&model).await.unwrap();
    let mut stream = StreamSettings::default();
    let corners = [[0.5, 0.0], [1.0, 0.0], [1.0, 1.0], [0.5, 1.0]];
    stream.picture.masks.push(PrivacyMask {
        name: "window".into(),
        points: corners.map(|[x, y]| Vec2::new(x, y)).into(),
    });
    let assignment = engine.assign_gpu(&stream, &detectors).unwrap();
    let analyser = engine.open(&assignment, &stream, detectors, pacing).await;
    let mut analyser = analyser.unwrap();
    analyser.keep_frames(KeptFrames::OfModels);
    (analyser, model)
}

fn flat(level: u8) -> Frame {
    Frame::from_grey(SIZE, vec![level; SIZE.area()]).unwrap()
}

async fn check_views_show_the_masked_frame_that_the_detector_saw(backend: BackendChoice) {
    let pacing = Pacing::Lag(Duration::from_millis(300));
    let (mut analyser, model) = open(backend, pacing, &Registry::new()).await;
    let level = |number: u32| 50 + 10 * number as u8;
    for number in 0..8 {
        let time = Duration::from_millis(100) * number;
        let observations = analyser.analyse(flat(level(number)), time, &[]).await;
        assert_eq!(observations.unwrap().runs.len(), usize::from(number >= 3));
        let Some(seen) = number.checked_sub(3) else {
            continue;
        };
        let view = analyser.cut_views(0, &[REGION]).remove(0).await.unwrap();
        let output = model.run(ViewRequest {
            view,
            urgency: Urgency::Offline,
            priority: 1,
            thumbnail_side: Some(24),
        });
        let thumbnail = output.await.unwrap().thumbnail.unwrap();
        assert_eq!(thumbnail.dimensions(), (24, 12));
        for (x, _, pixel) in thumbnail.enumerate_pixels() {
            match x {
                ..8 => assert_eq!(pixel.0, [level(seen); 3]),
                12.. => assert_eq!(pixel.0, [0; 3]),
                _ => {}
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs ONNX Runtime"]
async fn views_show_the_masked_frame_that_the_detector_saw() {
    check_views_show_the_masked_frame_that_the_detector_saw(BackendChoice::Cpu).await;
}

#[tokio::test]
#[ignore = "needs a CUDA device and ONNX Runtime"]
async fn cuda_views_show_the_masked_frame_that_the_detector_saw() {
    check_views_show_the_masked_frame_that_the_detector_saw(BackendChoice::Cuda).await;
}

#[tokio::test]
#[ignore = "needs ONNX Runtime"]
async fn a_stream_that_falls_behind_gets_no_views_until_it_has_caught_up() {
    let registry = Registry::new();
    let (mut analyser, _model) = open(BackendChoice::Cpu, Pacing::Live, &registry).await;
    let mut time = Duration::ZERO;
    // No machine analyses a frame in a microsecond, and every one does in a minute.
    for (interval, has_view) in [
        (Duration::from_micros(1), false),
        (Duration::from_secs(60), true),
    ] {
        let mut frames = 0;
        while frames < 40 || (has_view && !analyser.has_frame_of(0)) {
            (time, frames) = (time + interval, frames + 1);
            analyser.analyse(flat(100), time, &[]).await.unwrap();
        }
        let view = analyser.cut_views(0, &[REGION]).remove(0).await;
        assert_eq!(view.is_ok(), has_view);
    }
    let scrape = TextEncoder::new()
        .encode_to_string(&registry.gather())
        .unwrap();
    assert!(scrape.contains("sightd_views_shed_total{reason=\"overload\"} 1\n"));
    assert!(scrape.contains("sightd_views_cut_total 1\n"));
}
