//! Stopping a camera, and handing it over to another node.

use super::rig::Rig;
use crate::camera::StopReason;
use crate::ingest::DisconnectReason;

#[tokio::test]
async fn a_stop_and_a_handover_end_tracks_and_stays_with_their_own_reason() {
    for (reason, word) in [
        (StopReason::Stopped, "stopped"),
        (StopReason::HandedOver, "handed_over"),
    ] {
        let (mut rig, session) = Rig::tracking().await;
        assert_eq!(rig.stop(reason).await, 1, "the last track id");
        assert_eq!(rig.values("zone_left", "reason"), [word]);
        assert_eq!(rig.values("track_ended", "reason"), [word]);
        assert_eq!(rig.values("stream_down", "cause"), [word]);
        assert!(!session.is_connected());
        assert!(rig.series("").is_empty());
    }
}

#[tokio::test]
async fn dropping_the_handle_stops_the_camera() {
    let (mut rig, session) = Rig::tracking().await;
    rig.drop_handle().await;
    assert_eq!(rig.values("stream_down", "cause"), ["stopped"]);
    assert!(!session.is_connected());
}

#[tokio::test]
async fn a_stop_ends_the_backoff_and_adds_no_second_stream_down() {
    let mut rig = Rig::start().await;
    let session = rig.next_session().await;
    session.end(DisconnectReason::Unauthorized).await;
    rig.stop(StopReason::HandedOver).await;
    assert_eq!(rig.values("stream_down", "cause"), ["unauthorized"]);
    assert!(!rig.has_new_session());
}
