//! Stalls, disconnects and the backoff between attempts.

use std::sync::Arc;
use std::time::Duration;

use super::rig::{Rig, SIZE, Session};
use crate::frame::{Frame, FrameMemory, Location};
use crate::ingest::{ConnectionPhase, DisconnectReason};
use crate::spec::StreamChange;
use crate::sync::lock;

const SECOND: Duration = Duration::from_secs(1);

fn unreachable() -> DisconnectReason {
    DisconnectReason::Unreachable("no route".into())
}

/// Checks that the camera reconnects after `seconds`, plus up to a quarter of jitter, and no sooner.
async fn reconnects_after(rig: &mut Rig, seconds: f64) -> Session {
    let delay = rig.timer();
    assert!(
        (seconds..=1.25 * seconds).contains(&delay.as_secs_f64()),
        "{delay:?} instead of {seconds} s"
    );
    let moment = Duration::from_millis(1);
    rig.advance(delay - moment).await;
    assert!(!rig.has_new_session());
    rig.advance(moment).await;
    assert!(rig.has_new_session());
    rig.next_session().await
}

#[tokio::test]
async fn a_stalled_camera_goes_down_once_and_recovers_on_the_same_connection() {
    let (mut rig, session) = Rig::tracking().await;
    lock(&session.state).phase = ConnectionPhase::WaitingForKeyframe;
    rig.advance(rig.spec.config.source.timeouts.packets).await;
    assert_eq!(rig.status()["state"], "up");

    for _ in 0..5 {
        rig.advance(SECOND).await;
    }
    assert_eq!(rig.values("stream_down", "cause"), ["no_picture"]);
    assert_eq!(rig.values("track_ended", "reason"), ["outage"]);
    assert_eq!(rig.values("zone_left", "reason"), ["outage"]);
    assert_eq!(rig.status()["state"], "waiting_for_keyframe");
    assert_eq!(rig.status()["cause"], "no_picture");

    rig.send_frames(&session, 1).await;
    assert_eq!(rig.values("stream_up", "width"), [96, 96]);
    assert_eq!(rig.status()["state"], "up");
    assert_eq!(rig.status().get("cause"), None);
    assert!(!rig.has_new_session());
}

#[tokio::test]
async fn the_backoff_doubles_up_to_its_cap_and_one_outage_is_one_message() {
    let mut rig = Rig::start().await;
    let mut session = rig.next_session().await;
    assert_eq!(rig.status()["state"], "connecting");
    for seconds in [0.25, 0.5, 1.0, 2.0, 4.0, 4.0] {
        session.end(unreachable()).await;
        session = reconnects_after(&mut rig, seconds).await;
        assert_eq!(rig.status()["state"], "down");
    }
    assert_eq!(rig.values("stream_down", "cause"), ["unreachable"]);
    assert_eq!(
        rig.series("sightd_stream_failures_total"),
        [r#"{cause="unreachable",stream="gate"} 6"#]
    );
}

#[tokio::test]
async fn only_five_seconds_of_frames_or_another_cause_reset_the_backoff() {
    let mut rig = Rig::start().await;
    let mut session = rig.next_session().await;
    for seconds in [0.25, 0.5] {
        rig.send_frames(&session, 1).await;
        session.end(DisconnectReason::Closed).await;
        session = reconnects_after(&mut rig, seconds).await;
    }

    rig.send_frames(&session, 1).await;
    rig.advance(5 * SECOND).await;
    rig.send_frames(&session, 1).await;
    session.end(DisconnectReason::Closed).await;
    let session = reconnects_after(&mut rig, 0.25).await;

    session.end(DisconnectReason::Closed).await;
    let session = reconnects_after(&mut rig, 0.5).await;
    session.end(DisconnectReason::Unauthorized).await;
    reconnects_after(&mut rig, 300.0).await;
}

#[tokio::test]
async fn a_misconfigured_stream_is_tried_again_only_after_a_reload() {
    let mut rig = Rig::start().await;
    let mistake = DisconnectReason::Misconfigured("unknown key".into());
    rig.next_session().await.end(mistake).await;
    rig.advance(30 * 86_400 * SECOND).await;
    assert!(!rig.has_new_session());
    assert_eq!(rig.status()["cause"], "config");

    rig.spec.config.source.username = Some("viewer".into());
    rig.reload(StreamChange::Connection).await;
    rig.next_session().await;
}

/// GPU memory, which the CPU back end refuses to read.
struct DeviceMemory;

impl FrameMemory for DeviceMemory {
    fn location(&self) -> Location<'_> {
        Location::Device {
            address: 0,
            len: SIZE.area(),
        }
    }
}

#[tokio::test]
async fn a_failure_of_the_analyser_stops_the_decoder_and_keeps_the_connection() {
    let (mut rig, session) = Rig::tracking().await;
    let grey = Frame::from_grey(SIZE, vec![0; SIZE.area()]).unwrap();
    let unreadable = Frame::new(*grey.format(), Arc::new(DeviceMemory)).unwrap();
    rig.send(&session, unreadable).await;
    rig.wait_for("stream_down").await;
    assert_eq!(rig.values("stream_down", "cause"), ["refused"]);
    assert_eq!(rig.values("track_ended", "reason"), ["outage"]);
    assert_eq!(rig.status()["dropped"], 1);
    assert!(session.is_connected() && !session.is_decoding());
    assert_eq!(rig.timer(), 2 * SECOND);

    rig.advance(2 * SECOND).await;
    rig.send_frames(&session, 1).await;
    assert!(session.is_decoding() && !rig.has_new_session());
    assert_eq!(rig.status()["state"], "up");
}
