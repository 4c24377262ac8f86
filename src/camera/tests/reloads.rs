//! What each kind of reload keeps of the connection and the tracks.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;

use super::onnx::{Family, Model};
use super::rig::{Rig, Session, motion, whole_image};
use crate::analysis::settings::{DetectorMethod, DetectorSettings, MotionSettings};
use crate::frame::{Format, Frame, Matrix};
use crate::geometry::Size;
use crate::infer::NetworkSettings;
use crate::ingest::{DisconnectReason, Source};
use crate::model::network::ModelSource;
use crate::spec::StreamChange;

/// Checks that the camera's first track is still running, on its first connection.
async fn assert_uninterrupted(rig: &mut Rig, session: &Session) {
    rig.send_frames(session, 3).await;
    assert!(!rig.has_new_session());
    assert!(rig.values("stream_down", "cause").is_empty());
    assert!(rig.values("track_ended", "reason").is_empty());
    assert_eq!(rig.values("track_started", "track"), [1]);
    assert_eq!(rig.status()["objects"], 1);
}

#[tokio::test]
async fn new_rules_keep_the_connection_and_the_tracks() {
    let (mut rig, session) = Rig::tracking().await;
    rig.spec.config.rules.zones = [("new".to_owned(), whole_image())].into();
    rig.reload(StreamChange::Rules).await;
    assert_uninterrupted(&mut rig, &session).await;
    assert_eq!(rig.values("zone_left", "reason"), ["reconfigured"]);
    assert_eq!(rig.values("zone_entered", "zone"), ["all", "new"]);
    assert_eq!(
        rig.series("sightd_zone_entries_total"),
        [r#"{stream="gate",zone="new"} 1"#]
    );
}

#[tokio::test]
async fn a_new_priority_keeps_the_connection_and_the_tracks() {
    let (mut rig, session) = Rig::tracking().await;
    rig.spec.config.analysis.priority = 7;
    rig.reload(StreamChange::Tuning).await;
    assert_uninterrupted(&mut rig, &session).await;
    assert_eq!(rig.status()["priority"], 7);
}

#[tokio::test]
async fn a_new_rate_applies_and_keeps_the_connection_and_the_tracks() {
    let (mut rig, session) = Rig::tracking().await;
    rig.set_detector(&motion(MotionSettings::default(), Some(2.5)));
    rig.reload(StreamChange::Tuning).await;
    assert_uninterrupted(&mut rig, &session).await;
    let before = rig.detector_runs();
    rig.send_frames(&session, 4).await;
    assert_eq!(rig.detector_runs() - before, 2, "every second frame");
}

fn motion_above(threshold: f32) -> DetectorSettings {
    let settings = MotionSettings {
        threshold,
        ..MotionSettings::default()
    };
    motion(settings, None)
}

#[tokio::test]
async fn a_new_threshold_applies_and_keeps_the_connection_and_the_tracks() {
    let (mut rig, session) = Rig::tracking().await;
    rig.set_detector(&motion_above(40.0));
    rig.reload(StreamChange::Tuning).await;
    assert_uninterrupted(&mut rig, &session).await;

    // The square differs from its background by less than this.
    rig.set_detector(&motion_above(250.0));
    rig.reload(StreamChange::Tuning).await;
    rig.send_frames(&session, 4).await;
    assert_eq!(rig.status()["objects"], 0);
    assert!(rig.values("stream_down", "cause").is_empty());
}

#[tokio::test]
async fn a_new_rate_during_an_outage_applies_once_the_camera_is_back() {
    let (mut rig, session) = Rig::tracking().await;
    session.end(DisconnectReason::Closed).await;
    rig.set_detector(&motion(MotionSettings::default(), Some(0.001)));
    rig.reload(StreamChange::Tuning).await;
    assert!(!rig.has_new_session());

    rig.advance(rig.timer()).await;
    let session = rig.next_session().await;
    let before = rig.detector_runs();
    rig.send_frames(&session, 4).await;
    assert!(rig.detector_runs() - before <= 1);
}

/// A black image with one red and one blue cell of the test model's grid.
fn red_and_blue_cells(_: u32) -> Frame {
    let size = Size::new(128, 128);
    // Full-range BT.601 YCbCr, in the packed layout of an RGB image.
    let mut pixels = vec![[0u8, 128, 128]; size.area()];
    for row in pixels.chunks_mut(128).skip(64).take(8) {
        row[32..40].fill([76, 85, 255]);
        row[96..104].fill([29, 255, 107]);
    }
    let bytes = pixels.into_flattened();
    let format = Format {
        matrix: Matrix::Bt601,
        ..*Frame::from_rgb(size, bytes.clone()).unwrap().format()
    };
    Frame::new(format, Arc::new(bytes)).unwrap()
}

#[tokio::test]
#[ignore = "needs ONNX Runtime"]
async fn a_new_label_list_applies_and_keeps_the_connection_and_the_tracks() {
    let folder = tempfile::tempdir().unwrap();
    let file = Model::detector(Family::Yolo8, None, false).save(Family::Yolo8, folder.path());
    let network = |labels: &[&str]| DetectorSettings {
        fps: None,
        skip_still: false,
        method: DetectorMethod::Network(NetworkSettings {
            labels: labels.iter().map(|&label| label.to_owned()).collect(),
            ..NetworkSettings::new(ModelSource::Path(file.clone()))
        }),
    };
    let mut rig = Rig::start_with(&network(&["red"]), red_and_blue_cells).await;
    let session = rig.next_session().await;
    rig.play_until(&session, "track_started", 1).await;
    assert_eq!(rig.values("track_started", "label"), ["red"]);

    rig.set_detector(&network(&["red", "blue"]));
    rig.reload(StreamChange::Tuning).await;
    rig.play_until(&session, "track_started", 2).await;
    assert_eq!(rig.values("track_started", "label"), ["red", "blue"]);
    assert!(rig.values("track_ended", "reason").is_empty());
    assert!(rig.values("stream_down", "cause").is_empty());
}

#[tokio::test]
async fn a_new_analyser_ends_the_tracks_and_keeps_the_connection() {
    let (mut rig, session) = Rig::tracking().await;
    rig.spec.config.analysis.max_size = Some(Size::new(64, 64));
    rig.reload(StreamChange::Analyser).await;
    assert_eq!(rig.values("stream_down", "cause"), ["reconfigured"]);
    assert_eq!(rig.values("track_ended", "reason"), ["reconfigured"]);

    rig.send_frames(&session, 1).await;
    assert!(session.is_decoding() && !rig.has_new_session());
    assert_eq!(rig.status()["state"], "up");
}

#[tokio::test]
async fn a_new_url_reconnects_at_once_and_ends_the_tracks() {
    let (mut rig, old) = Rig::tracking().await;
    let url = Source::File(PathBuf::from("second"));
    rig.spec.config.source.source = url.clone();
    rig.reload(StreamChange::Connection).await;
    assert!(!old.is_connected());
    assert_eq!(rig.values("stream_down", "cause"), ["reconfigured"]);
    assert_eq!(rig.values("track_ended", "reason"), ["reconfigured"]);
    assert_eq!(rig.status()["state"], "connecting");
    assert!(rig.series("sightd_stream_failures_total").is_empty());

    let new = rig.next_session().await;
    assert_eq!(new.settings.source, url);
    rig.send_frames(&new, 1).await;
    assert_eq!(rig.status()["state"], "up");
}

#[tokio::test]
async fn new_credentials_end_a_backoff_and_new_rules_do_not() {
    let mut rig = Rig::start().await;
    let session = rig.next_session().await;
    session.end(DisconnectReason::Unauthorized).await;
    let delay = rig.timer();
    rig.spec.config.rules.zones.clear();
    rig.reload(StreamChange::Rules).await;
    assert!(!rig.has_new_session());
    assert_eq!(rig.timer(), delay);

    rig.spec.config.source.username = Some("viewer".into());
    rig.reload(StreamChange::Connection).await;
    let session = rig.next_session().await;
    assert_eq!(session.settings.username.as_deref(), Some("viewer"));
}

#[tokio::test]
async fn two_reloads_between_two_frames_act_as_the_larger_change() {
    let (mut rig, old) = Rig::tracking().await;
    rig.spec.config.source.username = Some("viewer".into());
    rig.send_update(StreamChange::Connection);
    rig.spec.config.rules.zones.clear();
    rig.reload(StreamChange::Rules).await;
    assert!(!old.is_connected());
    let new = rig.next_session().await;
    assert_eq!(new.settings.username.as_deref(), Some("viewer"));
    assert_eq!(rig.status()["zones"], json!([]));
}
