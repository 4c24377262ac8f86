//! Turns a camera's frames into messages: analysis, tracking, attributes, rules and camera health.
//! The daemon and `sightd analyze` share it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::task::JoinSet;
use tracing::warn;

use super::activity::ActivityMonitor;
use super::gap::GapDetector;
use super::ids::IdGenerator;
use super::to_message;
use super::views::{ViewModels, ViewUsers, Views};
use crate::attributes::Attributes;
use crate::engine::{Analyser, Urgency};
use crate::geometry::Size;
use crate::health::{Condition, HealthMonitor};
use crate::ingest::{self, Activity, DecodedFrame, Role};
use crate::message::{
    self, Body, Clock, EndedStay, Event, Message, Origin, Owner, Speeding, Standstill, Visit,
};
use crate::object::{EndReason, MAX_OBJECTS, Observations};
use crate::ops;
use crate::ops::blobs::MAX_COMPONENTS;
use crate::rules::{self, EventKind, Rules};
use crate::search::Search;
use crate::spec::StreamConfig;
use crate::track::{EndedTrack, Track, Tracker};

/// Where the times and ids of messages come from.
#[derive(Clone, Copy, Debug)]
pub enum Timing {
    /// The time of day, and ids that are random but sort by time.
    Live,
    /// The position in the video, and ids that count up from `seed`: the same on every run.
    Recorded { seed: u128 },
}

/// The tracks, stays and health of one camera. It outlives connections, so no id is used twice.
pub struct CameraProcessor {
    tracker: Tracker,
    views: Views,
    rules: Rules,
    health: HealthMonitor,
    watched_conditions: Vec<Condition>,
    timing: Timing,
    ids: IdGenerator,
    gaps: GapDetector,
    activity: ActivityMonitor,
    frames: u64,
    /// The frames that were not decoded because the camera was idle. They have numbers too.
    idle_frames: u64,
    /// The latest frame is a keyframe of an idle camera.
    is_idle: bool,
    frames_at_object_limit: u64,
    /// The video time of the latest frame.
    time: Duration,
    size: Size,
    has_failing_detector: bool,
    origin: Origin,
    messages: Vec<Message>,
}

impl CameraProcessor {
    /// The camera's tracks get ids above `last_track`.
    pub fn new(stream: &str, config: &StreamConfig, timing: Timing, last_track: u64) -> Self {
        let mut health = HealthMonitor::default();
        health.set_picture(&config.analysis.picture);
        Self {
            tracker: Tracker::default(),
            views: Views::new(match timing {
                Timing::Live => Urgency::Low,
                Timing::Recorded { .. } => Urgency::Offline,
            }),
            rules: Rules::new(&config.rules),
            health,
            watched_conditions: config.health.clone(),
            timing,
            ids: IdGenerator::new(timing, last_track),
            gaps: GapDetector::default(),
            activity: ActivityMonitor::default(),
            frames: 0,
            idle_frames: 0,
            is_idle: false,
            frames_at_object_limit: 0,
            time: Duration::ZERO,
            size: Size::default(),
            has_failing_detector: false,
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

    /// Analyses a frame, and queues its messages for [`Self::take_messages`].
    pub async fn step(
        &mut self,
        analyser: &mut Analyser,
        decoded: DecodedFrame,
    ) -> ops::Result<()> {
        self.drop_stale_state(analyser, &decoded);
        let (time, clock) = self.time_of(&decoded);
        analyser.set_rule_bounds(self.rules.bounds());
        analyser.set_catching_up(decoded.role == Role::Late);
        analyser.keep_frames(self.views.frames_to_keep());
        let boxes = self.tracker.boxes();
        let mut observations = analyser.analyse(decoded.frame, decoded.time, boxes).await?;
        self.is_idle = decoded.role == Role::IdleKeyframe;
        if self.is_idle {
            // A network's result is for the previous keyframe, and holds for this one too.
            let detectors = observations.runs.iter().map(|run| run.detector);
            observations.unchanged_detectors.extend(detectors);
        }
        self.idle_frames += decoded.skipped;
        self.time = decoded.time;
        self.origin.frame = self.frames + self.idle_frames;
        self.origin.time = time;
        self.origin.clock = clock;
        self.frames += 1;
        self.observe(&mut observations);
        let (tracks, now) = (self.tracker.tracks(), (self.time, self.origin.time));
        self.views
            .cut(analyser, &observations, now, tracks, &self.ids);
        if matches!(self.timing, Timing::Recorded { .. }) {
            // Each answer then belongs to the same frame on every run.
            self.views.wait().await;
        }
        let has_targets = !self.tracker.boxes().is_empty();
        let (tracks, is_timing) = (self.tracker.tracks(), self.health.is_timing());
        self.activity
            .step(self.time, tracks, has_targets, is_timing);
        Ok(())
    }

    /// Prevents measurements from before a gap or a reset from being applied after it.
    fn drop_stale_state(&mut self, analyser: &mut Analyser, decoded: &DecodedFrame) {
        if decoded.restarted {
            self.reset(EndReason::Outage);
        }
        if decoded.skipped > 0 && !self.gaps.is_at_start() {
            self.gaps.resume_at(decoded.time);
            self.health.skip_frames();
            // However old a result is, it shows the scene as it still is.
            analyser.set_max_age(Duration::MAX);
            return;
        }
        if self.gaps.is_at_start() {
            analyser.reset();
        } else if let Some(gap) = self.gaps.gap_before(decoded.time) {
            let ended = self.tracker.skip(gap);
            self.end_tracks(ended, self.time);
            if gap > self.gaps.max_age() {
                analyser.reset();
            } else {
                analyser.restart_detectors();
            }
        }
        self.gaps.record(decoded.time);
        analyser.set_max_age(if self.is_idle {
            Duration::MAX
        } else {
            self.gaps.max_age()
        });
    }

    fn time_of(&self, decoded: &DecodedFrame) -> (Timestamp, Clock) {
        let (time, clock) = match (self.timing, decoded.clock) {
            (Timing::Recorded { .. }, _) => {
                let time = Timestamp::UNIX_EPOCH.checked_add(decoded.time);
                (time, Clock::Video)
            }
            (Timing::Live, ingest::Clock::Camera) => (decoded.wall_time.try_into(), Clock::Camera),
            (Timing::Live, ingest::Clock::Arrival) => {
                (decoded.wall_time.try_into(), Clock::Arrival)
            }
        };
        (time.unwrap_or(Timestamp::MAX), clock)
    }

    fn observe(&mut self, observations: &mut Observations) {
        self.size = observations.size;
        self.has_failing_detector = !observations.failing_detectors.is_empty();
        self.rules.drop_ignored(observations);
        let changes = self.tracker.step(self.time, observations);
        if observations.truncated || self.tracker.is_full() {
            self.count_object_limit();
        }
        for (time, track) in &changes.history {
            self.rules.measure(*time, self.size, track);
        }
        for track in self.tracker.tracks() {
            self.rules.measure(self.time, self.size, track);
        }
        for track in &changes.started {
            self.ids.start_track(track);
            let object = self.object(track);
            self.emit(Body::TrackStarted, object);
        }
        let released = self.update_attributes();
        let tracks = self.tracker.tracks();
        let frame = message::Frame {
            origin: self.origin.clone(),
            picture: to_message::picture(observations.size),
            objects: tracks.iter().map(|track| self.object(track)).collect(),
            values: std::mem::take(&mut observations.values),
        };
        self.messages.push(Body::Frame(frame).into());
        self.emit_late_events(released);
        self.replay(changes.history, &changes.started);
        let events = self.rules.step(self.time, self.size, self.tracker.tracks());
        self.emit_rule_events(events);
        self.end_tracks(changes.ended, self.time);
        let statistics = &observations.statistics;
        for change in self
            .health
            .step(self.time, statistics, &self.watched_conditions)
        {
            self.emit(Body::CameraHealth, change);
        }
    }

    /// Gives the rules the positions that tracks had before they were confirmed. The resulting
    /// events carry the times of those positions, and the boxes that the `started` tracks have in
    /// this frame.
    fn replay(&mut self, history: Vec<(Duration, Track)>, started: &[Track]) {
        for (time, track) in history {
            let mut events = self.rules.step(time, self.size, &[track]);
            for event in &mut events {
                if let Some(present) = started.iter().find(|track| track.id == event.track.id) {
                    event.track.clone_from(present);
                }
            }
            self.emit_late_events(events.into_iter().map(|event| (time, event)));
        }
    }

    /// Emits events with the times of the earlier frames that they happened in.
    fn emit_late_events(&mut self, events: impl IntoIterator<Item = (Duration, rules::Event)>) {
        let now = self.origin.time;
        for (time, event) in events {
            let age = self.time.saturating_sub(time);
            self.origin.time = now.checked_sub(age).unwrap_or(now);
            self.emit_rule_events([event]);
        }
        self.origin.time = now;
    }

    /// Emits a `track_updated` for each track whose attributes have changed, and returns the events
    /// of rules that waited for those.
    fn update_attributes(&mut self) -> Vec<(Duration, rules::Event)> {
        let mut released = Vec::new();
        for (last_detected, attributes) in self.views.advance(self.time) {
            if attributes != self.rules.attributes(last_detected.id) {
                let mut in_view = self.tracker.tracks().iter();
                let present = in_view.find(|track| track.id == last_detected.id);
                let track = present.unwrap_or(&last_detected);
                released.extend(self.rules.set_attributes(track, attributes));
                let object = self.object(track);
                self.emit(Body::TrackUpdated, object);
            }
        }
        released
    }

    fn count_object_limit(&mut self) {
        if self.frames_at_object_limit == 0 {
            warn!(
                frame = self.origin.frame,
                "the limit of {MAX_OBJECTS} objects a frame, or of {MAX_COMPONENTS} moving regions, \
                 is reached, and any more are left out; this is logged once"
            );
        }
        self.frames_at_object_limit += 1;
    }

    /// Ends every track, stay and health condition, because no frame will continue from the latest
    /// one. The next [`Self::step`] also resets its analyser.
    pub fn reset(&mut self, reason: EndReason) {
        self.gaps.restart();
        self.activity = ActivityMonitor::default();
        let released = self.update_attributes();
        self.emit_late_events(released);
        let ended = self.tracker.finish(reason);
        self.end_tracks(ended, Duration::MAX);
        for change in self.health.interrupt() {
            self.emit(Body::CameraHealth, change);
        }
    }

    pub(super) fn set_owner(&mut self, owner: Option<Owner>) {
        self.origin.owner = owner;
    }

    /// Replaces the rules. Tracks continue, and so do the stays in unchanged zones.
    pub(super) fn set_rules(&mut self, config: &StreamConfig) {
        self.watched_conditions.clone_from(&config.health);
        self.health.set_picture(&config.analysis.picture);
        let events = self.rules.update(&config.rules);
        self.emit_rule_events(events);
    }

    /// Replaces the classifiers and the model of search, whose views go to `search`. Tracks continue.
    pub fn set_view_models(
        &mut self,
        config: &StreamConfig,
        models: ViewModels,
        search: Option<&Search>,
    ) {
        let users = ViewUsers::new(&self.origin.stream, config, models, search);
        self.views.set_users(users);
    }

    /// See [`Views::take_last_views`].
    pub(super) fn take_last_views(&mut self) -> JoinSet<()> {
        self.views.take_last_views()
    }

    /// The messages that have not been taken yet.
    pub(super) fn pending_messages(&self) -> &[Message] {
        &self.messages
    }

    /// Takes the messages that have not been taken yet.
    pub fn take_messages(&mut self) -> impl Iterator<Item = Message> {
        self.messages.drain(..)
    }

    /// The latest frame's message, until it is taken.
    pub(super) fn pending_frame(&self) -> Option<&message::Frame> {
        self.messages
            .iter()
            .rev()
            .find_map(|message| match &message.body {
                Body::Frame(frame) => Some(frame),
                _ => None,
            })
    }

    /// The objects in view, under the tracker's own ids.
    pub fn tracks(&self) -> &[Track] {
        self.tracker.tracks()
    }

    pub fn attributes(&self, track: &Track) -> Attributes {
        self.rules.attributes(track.id)
    }

    /// Each zone's name and count of objects. The count is unknown before the first frame, after
    /// a reset, and while a detector keeps failing.
    pub(super) fn occupancy(&self) -> impl Iterator<Item = (&str, Option<usize>)> {
        let is_known = !self.gaps.is_at_start() && !self.has_failing_detector;
        let zones = self.rules.occupancy();
        zones.map(move |(zone, count)| (zone, is_known.then_some(count)))
    }

    pub fn activity(&self) -> Activity {
        match self.activity.activity() {
            // An idle camera would decode its next keyframe up to 30 s later.
            Activity::Empty | Activity::Still if self.views.needs_frames() => Activity::Settling,
            activity => activity,
        }
    }

    /// The number of the latest frame, from zero.
    pub fn frame_number(&self) -> u64 {
        self.origin.frame
    }

    pub(super) fn has_failing_detector(&self) -> bool {
        self.has_failing_detector
    }

    /// How many frames have been analysed.
    pub fn frames(&self) -> u64 {
        self.frames
    }

    /// How many analysed frames reached the limit of objects.
    pub(super) fn frames_at_object_limit(&self) -> u64 {
        self.frames_at_object_limit
    }

    /// The highest track id so far.
    pub fn last_track(&self) -> u64 {
        self.ids.last_track()
    }

    /// Builds an event with a new id, and the latest frame's number and time.
    pub(super) fn event<T>(&mut self, detail: T) -> Event<T> {
        let id = self.ids.next_event();
        let origin = self.origin.clone();
        Event { id, origin, detail }
    }

    fn emit<T>(&mut self, kind: fn(Event<T>) -> Body, detail: T) {
        let event = self.event(detail);
        self.messages.push(kind(event).into());
    }

    /// Ends the stays of tracks. Their `track_ended` follows once their classifiers have answered, or
    /// have run out of time by the video time `until`.
    fn end_tracks(&mut self, ended: Vec<EndedTrack>, until: Duration) {
        let events = self.rules.end(self.time, self.size, &ended);
        self.emit_rule_events(events);
        if !ended.is_empty() {
            for track in ended {
                self.views.end(self.time, track);
            }
            let released = self.update_attributes();
            self.emit_late_events(released);
        }
        for EndedTrack { track, reason, .. } in &self.views.take_ended(until) {
            let detail = message::EndedTrack {
                object: self.object(track),
                seconds: to_message::seconds(track.last_seen.saturating_sub(track.started)),
                reason: *reason,
            };
            self.emit(Body::TrackEnded, detail);
            self.ids.end_track(track.id);
            self.rules.forget(track.id);
        }
    }

    fn emit_rule_events(&mut self, events: impl IntoIterator<Item = rules::Event>) {
        for event in events {
            let visit = Visit {
                object: self.object(&event.track),
                zone: event.rule,
                occupancy: event.occupancy,
            };
            match event.kind {
                EventKind::LineCrossed(direction) => {
                    let crossing = to_message::crossing(visit.object, visit.zone, direction);
                    self.emit(Body::LineCrossed, crossing);
                }
                EventKind::ZoneEntered => self.emit(Body::ZoneEntered, visit),
                EventKind::ZoneDwell(t) => self.emit(Body::ZoneDwell, to_message::stay(visit, t)),
                EventKind::ZoneLeft(length, reason) => {
                    let stay = to_message::stay(visit, length);
                    self.emit(Body::ZoneLeft, EndedStay { stay, reason });
                }
                EventKind::ZoneSpeeding(limit_kmh) => {
                    self.emit(Body::ZoneSpeeding, Speeding { visit, limit_kmh });
                }
                EventKind::ZoneWrongWay => self.emit(Body::ZoneWrongWay, visit),
                EventKind::ZoneStopped(length) => {
                    let seconds = to_message::seconds(length);
                    self.emit(Body::ZoneStopped, Standstill { visit, seconds });
                }
            }
        }
    }

    fn object(&self, track: &Track) -> message::Object {
        let subject = self.ids.subject(track.id, track.label.clone());
        let ground = self.rules.ground_motion(track.id);
        to_message::object(subject, track, ground, self.rules.attributes(track.id))
    }
}
