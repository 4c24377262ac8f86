//! A receiver that refuses everything is down, and one that refuses single events is not.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimePrinter;

use super::{assert_same_order_per_camera, busy_cameras, finish, hook_sink, stored};
use crate::brokers::{Reply, WebhookServer, json};
use crate::support::wait_until;

fn refusing_everything_loses_nothing(cameras: usize) {
    let (is_fixed, accepts) = (Arc::new(AtomicBool::new(false)), AtomicBool::new(false));
    let seen_fixed = is_fixed.clone();
    let hook = WebhookServer::replying(move |post| {
        // It recovers at a camera's first event, since a probe that is accepted overtakes others.
        if seen_fixed.load(SeqCst) && json(&post.body)["type"] == "stream_up" {
            accepts.store(true, SeqCst);
        }
        Reply::from(if accepts.load(SeqCst) { 200 } else { 400 })
    });
    let (workspace, streams) = busy_cameras(cameras, 120 / cameras);
    let started = Instant::now();
    let mut daemon = workspace.start(&format!("{streams}{}", hook_sink(&hook)));
    daemon.wait_for_more("sightd_events_stored_total", "", 400);
    wait_until("retries", || hook.posts().len() >= 20);
    assert_eq!(daemon.metric("sightd_sink_events_refused_total", ""), 0.0);
    assert_eq!(daemon.series("sightd_sink_up", "hook"), [0.0]);
    daemon.wait_for_log(&["cannot deliver", "400 Bad Request"]);
    let requests = hook.posts().len() as u64;
    assert!(
        requests < 100 + 2 * started.elapsed().as_secs(),
        "{requests}"
    );

    is_fixed.store(true, SeqCst);
    finish(&mut daemon, &hook_sink(&hook));
    assert_same_order_per_camera(hook.accepted(), stored(&daemon.workspace));
}

#[test]
fn a_webhook_that_refuses_everything_loses_nothing_of_one_camera() {
    refusing_everything_loses_nothing(1);
}

#[test]
fn a_webhook_that_refuses_everything_loses_nothing_of_many_cameras() {
    refusing_everything_loses_nothing(6);
}

#[test]
fn bad_events_in_a_row_are_skipped_once_a_later_event_is_accepted() {
    const BAD: [&str; 3] = ["stream_up", "track_started", "zone_entered"];
    for cameras in [1, 6] {
        let hook = WebhookServer::replying(|post| {
            let is_bad = BAD.iter().any(|kind| json(&post.body)["type"] == *kind);
            Reply::from(if is_bad { 422 } else { 200 })
        });
        let (workspace, streams) = busy_cameras(cameras, 4);
        let mut daemon = workspace.start(&format!("{streams}{}", hook_sink(&hook)));
        let skipped = 12 * cameras as u32;
        daemon.wait_for_more("sightd_sink_events_refused_total", "", skipped);
        finish(&mut daemon, &hook_sink(&hook));

        let (bad, good): (Vec<_>, Vec<_>) = stored(&daemon.workspace)
            .into_iter()
            .partition(|event| BAD.iter().any(|kind| event["type"] == *kind));
        assert_same_order_per_camera(hook.accepted(), good);
        let posts = hook.posts();
        for event in bad {
            let is_event = |index: &usize| event["id"] == posts[*index].headers["sightd-id"];
            let attempts: Vec<_> = (0..posts.len()).filter(is_event).collect();
            let between = &posts[attempts[0]..attempts[attempts.len() - 1]];
            assert!(between.iter().any(|post| post.status == 200), "{event}");
        }
    }
}

#[test]
fn retry_after_is_honoured_in_seconds_and_as_a_date() {
    let (count, too_early) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let (not_before, seen_early) = (Mutex::new(Timestamp::MIN), too_early.clone());
    let hook = WebhookServer::replying(move |_| {
        let (now, mut not_before) = (Timestamp::now(), not_before.lock().unwrap());
        seen_early.fetch_add(usize::from(now < *not_before), SeqCst);
        let (status, retry_after) = match count.fetch_add(1, SeqCst) {
            0 => {
                *not_before = now + Duration::from_secs(1);
                (429, "1".to_owned())
            }
            1 => {
                *not_before = Timestamp::from_second(now.as_second() + 2).unwrap();
                let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&not_before);
                (503, date.unwrap())
            }
            _ => return Reply::from(200),
        };
        let headers = format!("Retry-After: {retry_after}\r\n");
        Reply { status, headers }
    });
    let (workspace, streams) = busy_cameras(1, 0);
    let mut daemon = workspace.start(&format!("{streams}{}", hook_sink(&hook)));
    daemon.wait_for_more("sightd_sink_messages_total", "hook", 1);
    finish(&mut daemon, &hook_sink(&hook));
    assert_eq!(too_early.load(SeqCst), 0);
    assert_eq!(hook.accepted(), stored(&daemon.workspace));
}
