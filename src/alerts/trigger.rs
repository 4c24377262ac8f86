//! Raises the alerts of one camera, and follows the events that wait for a longer stay or for
//! a classifier.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::{Alerts, Cause, Outcome};
use crate::attributes::Attributes;
use crate::message::{Body, Frame, Kind, Message};

pub struct AlertTrigger {
    alerts: Alerts,
    waiting: Vec<Waiting>,
    unanswered: Vec<Unanswered>,
    /// Those of each track's latest `track_updated`.
    attributes: HashMap<u64, Attributes>,
}

/// An event whose alert is due once its object has stayed for `min_stay` seconds.
struct Waiting {
    alert: Arc<str>,
    min_stay: f64,
    event: Message,
    /// When the stay began, in seconds since 1970.
    began: f64,
}

/// An event whose alert is due if its object gets the wanted attributes by the time `until`.
struct Unanswered {
    alert: Arc<str>,
    event: Message,
    stayed: Option<f64>,
    until: Timestamp,
}

impl AlertTrigger {
    pub fn new(alerts: Alerts) -> Self {
        Self {
            alerts,
            waiting: Vec::new(),
            unanswered: Vec::new(),
            attributes: HashMap::new(),
        }
    }

    /// Returns `messages`, with each alert after the event that raised it. `now` is the server's
    /// time of their frame, since a camera's own clock may be wrong.
    pub fn add_alerts(&mut self, messages: Vec<Message>, now: Timestamp) -> Vec<Message> {
        self.give_up(|unanswered| unanswered.until < now);
        let mut all = Vec::with_capacity(messages.len());
        for message in messages {
            let alerts = self.observe(&message, now);
            all.push(message);
            all.extend(alerts);
        }
        let frame = all.iter().find_map(|message| match &message.body {
            Body::Frame(frame) => Some(frame),
            _ => None,
        });
        if let Some(frame) = frame {
            let due = self.raise_due(frame, now);
            all.extend(due);
        }
        all
    }

    fn observe(&mut self, event: &Message, now: Timestamp) -> Vec<Message> {
        let mut raised = Vec::new();
        let (kind, origin) = event.header();
        if kind == Kind::Frame {
            return raised;
        }
        if kind == Kind::TrackUpdated {
            raised = self.raise_answered(event, now);
        }
        let stayed = stay_seconds(event);
        let is_end = matches!(kind, Kind::ZoneLeft | Kind::TrackEnded);
        if is_end {
            let is_ended = |waiting: &mut Waiting| {
                track_of(&waiting.event) == track_of(event) && waiting.event.zone() == event.zone()
            };
            for waiting in Vec::from_iter(self.waiting.extract_if(.., is_ended)) {
                if stayed >= waiting.min_stay {
                    let cause = Cause {
                        event: &waiting.event,
                        origin,
                        object: event.object(),
                        stayed: Some(stayed),
                    };
                    raised.extend(self.raise(&waiting.alert, cause, now));
                }
            }
        }
        let before = self.note_attributes(event);
        for (alert, min_stay) in self.alerts.selecting(event, before.as_ref()) {
            if stayed >= min_stay {
                raised.extend(self.raise(&alert, Cause::of(event), now));
            } else if !is_end {
                self.waiting.push(Waiting {
                    alert,
                    min_stay,
                    event: event.clone(),
                    began: now.as_duration().as_secs_f64() - stayed,
                });
            }
        }
        if kind == Kind::TrackEnded {
            self.give_up(|unanswered| track_of(&unanswered.event) == track_of(event));
        }
        raised
    }

    /// For a `track_updated`, returns the attributes of its track's previous one.
    fn note_attributes(&mut self, event: &Message) -> Option<Attributes> {
        let object = event.object()?;
        let track = object.subject.track;
        match event.body {
            Body::TrackUpdated(_) => self.attributes.insert(track, object.attributes.clone()),
            Body::TrackEnded(_) => {
                self.attributes.remove(&track);
                None
            }
            _ => None,
        }
    }

    /// The alert's message. If that depends on an answer that has not come, the event waits for it.
    fn raise(&mut self, alert: &Arc<str>, cause: Cause, now: Timestamp) -> Option<Message> {
        let (event, stayed) = (cause.event, cause.stayed);
        match self.alerts.raise(alert, cause, now) {
            Outcome::Raised(message) => return Some(*message),
            // The next update is an event of its own.
            Outcome::Unanswered(_) if matches!(event.body, Body::TrackUpdated(_)) => {}
            Outcome::Unanswered(wait) => self.unanswered.push(Unanswered {
                alert: alert.clone(),
                event: event.clone(),
                stayed,
                until: now.checked_add(wait).unwrap_or(now),
            }),
            Outcome::Dropped => {}
        }
        None
    }

    /// Raises the alerts that waited for the attributes in `update`.
    fn raise_answered(&mut self, update: &Message, now: Timestamp) -> Vec<Message> {
        let mut raised = Vec::new();
        self.unanswered.retain(|unanswered| {
            if track_of(&unanswered.event) != track_of(update) {
                return true;
            }
            let cause = Cause {
                event: &unanswered.event,
                stayed: unanswered.stayed,
                ..Cause::of(update)
            };
            match self.alerts.raise(&unanswered.alert, cause, now) {
                Outcome::Raised(message) => raised.push(*message),
                Outcome::Unanswered(_) => return true,
                Outcome::Dropped => {}
            }
            false
        });
        raised
    }

    fn give_up(&mut self, is_over: impl Fn(&Unanswered) -> bool) {
        for unanswered in self.unanswered.extract_if(.., |one| is_over(one)) {
            self.alerts.count_unanswered(&unanswered.alert);
        }
    }

    /// Raises the alerts of the objects in `frame` that have now stayed long enough. A hidden object
    /// may have left, so its alert waits.
    fn raise_due(&mut self, frame: &Frame, now: Timestamp) -> Vec<Message> {
        let mut raised = Vec::new();
        let mut all_waiting = std::mem::take(&mut self.waiting);
        all_waiting.retain(|waiting| {
            let stayed = now.as_duration().as_secs_f64() - waiting.began;
            if stayed < waiting.min_stay {
                return true;
            }
            let mut objects = frame.objects.iter();
            let track = track_of(&waiting.event);
            let Some(object) = objects.find(|object| Some(object.subject.track) == track) else {
                return true;
            };
            let cause = Cause {
                event: &waiting.event,
                origin: &frame.origin,
                object: Some(object),
                stayed: Some(stayed),
            };
            raised.extend(self.raise(&waiting.alert, cause, now));
            false
        });
        self.waiting = all_waiting;
        raised
    }
}

fn track_of(event: &Message) -> Option<u64> {
    event.object().map(|object| object.subject.track)
}

fn stay_seconds(event: &Message) -> f64 {
    match &event.body {
        Body::TrackEnded(event) => event.detail.seconds,
        Body::ZoneDwell(event) => event.detail.seconds,
        Body::ZoneLeft(event) => event.detail.stay.seconds,
        _ => 0.0,
    }
}
