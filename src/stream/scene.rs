//! The step from one frame to its messages, which the daemon and `analyze` share.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tracing::warn;
use uuid::Uuid;

use super::wording;
use crate::config::StreamConfig;
use crate::engine::Analyser;
use crate::health::{Condition, Monitor};
use crate::ingest::{self, Decoded};
use crate::object::{MAX_OBJECTS, Observations};
use crate::ops;
use crate::ops::blobs::MAX_COMPONENTS;
use crate::publish::Message;
use crate::publish::message::{self, Body, Clock, EndedTrack, Event, Origin, Owner, Visit};
use crate::rules::{self, EventKind, Rules};
use crate::track::{Track, Tracker};

/// Where the times and ids of messages come from.
#[derive(Clone, Copy, Debug)]
pub enum Timing {
    /// The time of day, and ids that are random but sort by time.
    Live,
    /// The position in the video, and ids that count up from `seed`: the same on every run.
    Recorded { seed: u128 },
}

/// What one stream knows of the objects in its view. It outlives connections, so that ids go on.
pub struct Scene {
    tracker: Tracker,
    rules: Rules,
    health: Monitor,
    watched: Vec<Condition>,
    timing: Timing,
    /// Added to the tracker's ids.
    earlier_tracks: u64,
    last_track: u64,
    frames: u64,
    crowded_frames: u64,
    /// The video time of the latest frame.
    time: Duration,
    origin: Origin,
    messages: Vec<Message>,
}

impl Scene {
    /// Its tracks get ids above `last_track`.
    pub fn new(stream: &str, config: &StreamConfig, timing: Timing, last_track: u64) -> Self {
        Self {
            tracker: Tracker::default(),
            rules: Rules::new(&config.rules),
            health: Monitor::default(),
            watched: config.health.clone(),
            timing,
            earlier_tracks: last_track,
            last_track,
            frames: 0,
            crowded_frames: 0,
            time: Duration::ZERO,
            origin: Origin {
                stream: Arc::from(stream),
                frame: 0,
                time: Timestamp::UNIX_EPOCH,
                clock: Clock::Video,
                owner: None,
            },
            messages: Vec::new(),
        }
    }

    /// Analyses a frame. What there is to say about it then waits in [`Self::messages`].
    pub async fn step(&mut self, analyser: &mut Analyser, decoded: Decoded) -> ops::Result<()> {
        if decoded.restarted {
            self.end_tracks();
            analyser.reset();
        }
        let (time, clock) = self.time_of(&decoded);
        let boxes = self.tracker.boxes();
        let observations = analyser.analyse(decoded.frame, decoded.time, boxes).await?;
        self.time = decoded.time;
        self.origin.frame = self.frames;
        (self.origin.time, self.origin.clock) = (time, clock);
        self.frames += 1;
        self.observe(observations);
        Ok(())
    }

    fn time_of(&self, decoded: &Decoded) -> (Timestamp, Clock) {
        let (time, clock) = match (self.timing, decoded.clock) {
            (Timing::Recorded { .. }, _) => {
                let time = Timestamp::UNIX_EPOCH.checked_add(decoded.time);
                (time, Clock::Video)
            }
            (Timing::Live, ingest::Clock::Camera) => (decoded.wall.try_into(), Clock::Camera),
            (Timing::Live, ingest::Clock::Arrival) => (decoded.wall.try_into(), Clock::Arrival),
        };
        (time.unwrap_or(Timestamp::MAX), clock)
    }

    fn observe(&mut self, mut observations: Observations) {
        self.rules.drop_ignored(&mut observations);
        let changes = self.tracker.step(self.time, &observations);
        if observations.is_cut || self.tracker.is_full() {
            self.note_crowd();
        }
        for track in &changes.started {
            let object = self.object(track);
            self.last_track = self.last_track.max(object.subject.track);
            self.announce(Body::TrackStarted, object);
        }
        let tracks = self.tracker.tracks();
        let frame = message::Frame {
            origin: self.origin.clone(),
            picture: wording::picture(observations.size),
            objects: tracks.iter().map(|track| self.object(track)).collect(),
            values: observations.values,
        };
        self.messages.push(Body::Frame(frame).into());
        let events = self.rules.step(self.time, observations.size, tracks);
        self.announce_rules(events);
        self.announce_ends(&changes.ended);
        for change in self
            .health
            .step(self.time, &observations.statistics, &self.watched)
        {
            self.announce(Body::CameraHealth, change);
        }
    }

    fn note_crowd(&mut self) {
        if self.crowded_frames == 0 {
            warn!(
                frame = self.origin.frame,
                "the limit of {MAX_OBJECTS} objects a frame, or of {MAX_COMPONENTS} moving regions, \
                 is reached, and any more are left out; this is logged once"
            );
        }
        self.crowded_frames += 1;
    }

    /// Ends every track, stay and condition, since the next frame will not follow on.
    pub fn end_tracks(&mut self) {
        let ended = self.tracker.finish();
        self.announce_ends(&ended);
        for change in self.health.interrupt() {
            self.announce(Body::CameraHealth, change);
        }
    }

    pub(super) fn set_owner(&mut self, owner: Option<Owner>) {
        self.origin.owner = owner;
    }

    /// Tracks go on, and so does whatever the unchanged rules know of them.
    pub fn set_rules(&mut self, config: &StreamConfig) {
        self.watched.clone_from(&config.health);
        let events = self.rules.update(&config.rules);
        self.announce_rules(events);
    }

    /// The messages that have not been taken yet.
    pub(super) fn waiting(&self) -> &[Message] {
        &self.messages
    }

    /// Takes the messages that have not been taken yet.
    pub fn messages(&mut self) -> impl Iterator<Item = Message> {
        self.messages.drain(..)
    }

    /// The latest frame's message, until it is taken.
    pub(super) fn waiting_frame(&self) -> Option<&message::Frame> {
        (self.messages.iter().rev()).find_map(|message| match &message.body {
            Body::Frame(frame) => Some(frame),
            _ => None,
        })
    }

    /// The objects in view, under the tracker's own ids.
    pub fn tracks(&self) -> &[Track] {
        self.tracker.tracks()
    }

    pub fn occupancy(&self) -> impl Iterator<Item = (&str, usize)> {
        self.rules.occupancy()
    }

    /// How many frames have been analysed.
    pub fn frames(&self) -> u64 {
        self.frames
    }

    /// How many of them were at the limit of objects.
    pub fn crowded_frames(&self) -> u64 {
        self.crowded_frames
    }

    pub fn last_track(&self) -> u64 {
        self.last_track
    }

    /// An event that happens at the latest frame.
    pub(super) fn event<T>(&mut self, detail: T) -> Event<T> {
        let id = match &mut self.timing {
            Timing::Live => Uuid::now_v7(),
            Timing::Recorded { seed } => {
                *seed = seed.wrapping_add(1);
                uuid::Builder::from_custom_bytes(seed.to_be_bytes()).into_uuid()
            }
        };
        let origin = self.origin.clone();
        Event { id, origin, detail }
    }

    fn announce<T>(&mut self, kind: fn(Event<T>) -> Body, detail: T) {
        let event = self.event(detail);
        self.messages.push(kind(event).into());
    }

    fn announce_ends(&mut self, ended: &[Track]) {
        let events = self.rules.end(ended);
        self.announce_rules(events);
        for track in ended {
            let object = self.object(track);
            let seconds = wording::seconds(self.time.saturating_sub(track.started));
            self.announce(Body::TrackEnded, EndedTrack { object, seconds });
        }
    }

    fn announce_rules(&mut self, events: Vec<rules::Event>) {
        for event in events {
            let subject = message::Subject {
                track: self.earlier_tracks + event.track,
                label: event.label,
            };
            let visit = Visit {
                subject,
                zone: event.rule,
            };
            match event.kind {
                EventKind::LineCrossed(direction) => {
                    let crossing = wording::crossing(visit.subject, visit.zone, direction);
                    self.announce(Body::LineCrossed, crossing);
                }
                EventKind::ZoneEntered => self.announce(Body::ZoneEntered, visit),
                EventKind::ZoneDwell(t) => self.announce(Body::ZoneDwell, wording::stay(visit, t)),
                EventKind::ZoneLeft(t) => self.announce(Body::ZoneLeft, wording::stay(visit, t)),
            }
        }
    }

    fn object(&self, track: &Track) -> message::Object {
        wording::object(self.earlier_tracks + track.id, track)
    }
}
