//! One track and two classifiers, whose models answer late or shed its views.

use tokio::sync::oneshot;
use uuid::Uuid;

use super::*;
use crate::engine::mock_views::{self, MockWorker};
use crate::geometry::{Rect, Size, Vec2};
use crate::message::Subject;

const FRAMING: Framing = Framing {
    region: Rect::new(10.0, 10.0, 50.0, 100.0),
    quality: 0.5,
    is_clear: true,
};

fn person() -> Track {
    Track {
        id: 1,
        label: "person".into(),
        score: 0.9,
        rect: FRAMING.region,
        velocity: Vec2::ZERO,
        started: Duration::ZERO,
        last_seen: Duration::ZERO,
        visible_since: Some(Duration::ZERO),
    }
}

/// The first view of a person has gone to the workers of `helmet` and of `vest`.
fn with_first_view() -> (Views, [MockWorker; 2]) {
    let (helmet, of_helmet) = mock_views::classifier("helmet");
    let (vest, of_vest) = mock_views::classifier("vest");
    let mut views = Views::new(Urgency::Low);
    views.users.classifiers = vec![helmet, vest];
    let subject = Subject {
        track: 1,
        track_uuid: Uuid::nil(),
        label: "person".into(),
    };
    let track = TrackViews::new(&person(), subject, &views.users);
    views.tracks.insert(1, track);
    give_view(&mut views, 0);
    (views, [of_helmet, of_vest])
}

/// The track must want a view at `second`.
fn give_view(views: &mut Views, second: u64) {
    let asked = Duration::from_secs(second);
    let track = views.tracks.get_mut(&1).unwrap();
    assert!(track.is_open() && track.wants_cut(asked, &FRAMING, &views.users));
    let (reply, view) = oneshot::channel();
    assert!(reply.send(mock_views::view()).is_ok());
    let origin = ViewOrigin {
        asked,
        time: Timestamp::UNIX_EPOCH,
        size: Size::new(640, 360),
    };
    track.start_cut(FRAMING, origin, view);
    views.advance(asked);
}

/// The classifiers that have an answer, if that may have changed.
fn answered(views: &mut Views, second: u64) -> Vec<String> {
    let changes = views.advance(Duration::from_secs(second));
    let pairs = changes.iter().flat_map(|(_, attributes)| attributes.iter());
    pairs.map(|(name, _)| name.to_owned()).collect()
}

#[test]
fn an_answer_does_not_wait_for_a_slower_model() {
    let (mut views, [helmet, vest]) = with_first_view();
    vest.answer();
    assert_eq!(answered(&mut views, 1), ["vest"]);
    helmet.answer();
    assert_eq!(answered(&mut views, 9), ["helmet", "vest"]);
}

#[test]
fn a_model_that_shed_every_view_so_far_gets_another() {
    let (mut views, [helmet, vest]) = with_first_view();
    for second in [10, 20, 30, 40] {
        helmet.shed();
        vest.answer();
        assert_eq!(answered(&mut views, second), ["vest"]);
        give_view(&mut views, second + 5);
    }
    helmet.answer();
    assert_eq!(answered(&mut views, 50), ["helmet", "vest"]);
}

#[test]
fn a_view_is_urgent_only_for_the_model_whose_answer_is_missing() {
    let (mut views, [helmet, vest]) = with_first_view();
    helmet.shed();
    assert_eq!(vest.answer(), Urgency::Unanswered);
    assert_eq!(answered(&mut views, 10), ["vest"]);
    give_view(&mut views, 15);
    assert_eq!(helmet.answer(), Urgency::Unanswered);
    assert_eq!(vest.answer(), Urgency::Low);
}

fn end(views: &mut Views) {
    let ended = EndedTrack {
        track: person(),
        reason: EndReason::Left,
        exit: None,
    };
    views.end(Duration::ZERO, ended);
}

#[test]
fn the_end_of_a_track_waits_for_its_first_votes_unless_its_camera_stops() {
    let (mut views, [helmet, vest]) = with_first_view();
    end(&mut views);
    vest.answer();
    assert_eq!(answered(&mut views, 1), ["vest"]);
    assert!(views.take_ended(Duration::from_secs(8)).is_empty());
    helmet.answer();
    assert_eq!(answered(&mut views, 9), ["helmet", "vest"]);
    assert_eq!(views.take_ended(Duration::from_secs(9)).len(), 1);

    let (mut views, _workers) = with_first_view();
    end(&mut views);
    assert_eq!(views.take_ended(Duration::MAX).len(), 1);
}

#[test]
fn a_camera_needs_frames_until_its_answers_and_ends_are_reported() {
    let (mut views, [helmet, vest]) = with_first_view();
    assert!(views.needs_frames());
    helmet.answer();
    vest.answer();
    assert_eq!(answered(&mut views, 1), ["helmet", "vest"]);
    assert!(!views.needs_frames());
    end(&mut views);
    assert!(views.needs_frames());
    assert_eq!(views.take_ended(Duration::ZERO).len(), 1);
    assert!(!views.needs_frames());
}
