//! The statistics, as the API and the metrics report them.

use serde_json::{Value, json};

use super::rig::Rig;
use crate::ingest::{DisconnectReason, Losses};
use crate::sync::lock;

#[tokio::test]
async fn the_api_and_the_metrics_report_the_same_counts() {
    let (mut rig, session) = Rig::tracking().await;
    lock(&session.state).losses = Losses {
        overflowed: 2,
        damaged: 3,
        packets: 7,
    };
    rig.send_frames(&session, 5).await;

    let status = rig.status();
    let frames = rig.values("frame", "frame").len();
    assert_eq!(status["frames"], frames);
    assert_eq!(
        rig.series("sightd_frames_processed_total"),
        [format!(r#"{{stream="gate"}} {frames}"#)]
    );
    assert_eq!(status["dropped"], 5);
    assert_eq!(
        rig.series("sightd_frames_dropped_total"),
        [
            r#"{reason="damaged",stream="gate"} 3"#,
            r#"{reason="failed",stream="gate"} 0"#,
            r#"{reason="overload",stream="gate"} 2"#,
        ]
    );
    assert_eq!(
        rig.series("sightd_packets_lost_total"),
        [r#"{stream="gate"} 7"#]
    );
    assert_eq!(status["zones"][0]["entries"], 1);
    assert_eq!(status["zones"][0]["occupancy"], 1);
    for name in ["sightd_zone_entries_total", "sightd_zone_occupancy"] {
        assert_eq!(rig.series(name), [r#"{stream="gate",zone="all"} 1"#]);
    }
    let fps = status["fps"].as_f64().unwrap();
    assert!((4.0..=5.0).contains(&fps), "{fps}");
}

#[tokio::test]
async fn health_objects_and_occupancy_have_series_only_while_the_camera_is_up() {
    let series = |rig: &Rig| {
        [
            "sightd_camera_health",
            "sightd_objects",
            "sightd_zone_occupancy",
        ]
        .map(|name| rig.series(name).len())
    };
    let mut rig = Rig::start().await;
    let session = rig.next_session().await;
    assert_eq!(series(&rig), [0, 0, 0]);
    rig.send_frames(&session, 1).await;
    assert_eq!(series(&rig), [4, 1, 1]);
    session.end(DisconnectReason::Closed).await;
    assert_eq!(series(&rig), [0, 0, 0]);
    assert_eq!(rig.series("sightd_stream_up"), [r#"{stream="gate"} 0"#]);
    assert_eq!(rig.status()["health"], json!([]));
    assert_eq!(rig.status().get("objects"), Some(&Value::Null));
}
