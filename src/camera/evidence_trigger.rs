//! Starts the snapshots and clips that a camera's rules and alerts ask for when an event happens.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::encoded_snapshot::to_image;
use super::event_pictures::EventPictures;
use super::marks::Mark;
use crate::engine::Analyser;
use crate::evidence::{ClipRecorder, EvidenceStore, Medium, Moment};
use crate::frame::Frame;
use crate::geometry::{Rect, Size};
use crate::message::{Body, Message, Object};
use crate::rules::RuleSettings;
use crate::spec::StreamConfig;

/// While this many of a stream's frames are being rendered or encoded, its events get no snapshot.
const MAX_FRAMES_IN_PROGRESS: usize = 8;
/// That many of them are kept for the frames of alerts.
const RESERVED_FOR_ALERTS: usize = 2;
/// An alert waits only briefly for its picture, so after this it gets that of the analysed stream.
const ALERT_MAIN_STREAM_TIMEOUT: Duration = Duration::from_secs(3);
const MAIN_STREAM_TIMEOUT: Duration = Duration::from_secs(20);

/// The frame that has just been analysed.
pub struct AnalysedFrame<'a> {
    pub frame: Frame,
    pub moment: Moment,
    pub analyser: &'a Analyser,
}

pub struct EvidenceTrigger {
    evidence_store: EvidenceStore,
    pub recorder: ClipRecorder,
    permits: Arc<Semaphore>,
}

impl EvidenceTrigger {
    pub fn new(config: &StreamConfig, evidence_store: &EvidenceStore) -> Self {
        let evidence_trigger = Self {
            evidence_store: evidence_store.clone(),
            recorder: ClipRecorder::new(evidence_store.clone()),
            permits: Arc::new(Semaphore::new(MAX_FRAMES_IN_PROGRESS)),
        };
        evidence_trigger.configure(config);
        evidence_trigger
    }

    pub fn configure(&self, config: &StreamConfig) {
        let RuleSettings { lines, zones, .. } = &config.rules;
        let is_wanted = lines.values().any(|l| l.clip) || zones.values().any(|z| z.clip);
        self.recorder
            .set_picture(&config.analysis.picture, &config.source);
        self.recorder.configure(is_wanted.then_some(config.clip));
    }

    /// Starts the evidence for the events among the `messages` of `frame`. Call it before they are
    /// published, so that whoever asks for a snapshot waits for it.
    pub fn observe(&self, messages: &[Message], rules: &RuleSettings, frame: AnalysedFrame) {
        let mut pictures = EventPictures::default();
        for message in messages {
            let Some(event) = message.id() else {
                continue;
            };
            let wanted = Wanted::of(message, rules);
            if wanted.snapshot {
                pictures.add(event, mark(message, rules, frame.moment.size), wanted.crop);
            }
            if wanted.clip {
                self.recorder.add_event(event, frame.moment);
            }
        }
        self.recorder.poll();
        if !pictures.is_empty() {
            self.take_pictures(pictures, !rules.plain_snapshots, frame);
        }
    }

    fn take_pictures(&self, pictures: EventPictures, is_marked: bool, frame: AnalysedFrame) {
        let may_start =
            pictures.has_crops() || self.permits.available_permits() > RESERVED_FOR_ALERTS;
        let permit = self.permits.clone().try_acquire_owned().ok();
        let Some(permit) = permit.filter(|_| may_start) else {
            let reason = "the stream's earlier snapshots are still being encoded";
            self.evidence_store
                .fail(Medium::Snapshot, pictures.events(), reason);
            return;
        };
        let store = self.recorder.store_for_pictures(pictures.events());
        let snapshot = frame.analyser.snapshot_of(frame.frame);
        // The main stream is slow to decode, and must not take the last permit that any event can get.
        let may_decode = self.permits.available_permits() > RESERVED_FOR_ALERTS;
        let (recorder, moment) = (self.recorder.clone(), frame.moment);
        let limit = if pictures.has_crops() {
            ALERT_MAIN_STREAM_TIMEOUT
        } else {
            MAIN_STREAM_TIMEOUT
        };
        tokio::spawn(async move {
            let analysed = snapshot.wait().await.pop().and_then(Result::ok);
            let mut main = None;
            if may_decode {
                let decoding = timeout(limit, recorder.main_picture(moment));
                main = decoding.await.unwrap_or_default();
            }
            let Some(raw) = main.or(analysed) else {
                let reason = "the device gave no picture";
                return store.fail(Medium::Snapshot, pictures.events(), reason);
            };
            tokio::task::spawn_blocking(move || {
                pictures.save(&to_image(&raw), is_marked, &store);
                drop(permit);
            });
        });
    }
}

/// The evidence that an event gets.
#[derive(Default)]
struct Wanted {
    snapshot: bool,
    crop: bool,
    clip: bool,
}

impl Wanted {
    fn of(message: &Message, rules: &RuleSettings) -> Self {
        let line = message.line().and_then(|name| rules.lines.get(&**name));
        let zone = message.zone().and_then(|name| rules.zones.get(&**name));
        let of_line = line.map(|line| (line.snapshot, line.clip));
        let of_rule = of_line.or(zone.map(|zone| (zone.snapshot, zone.clip)));
        let (snapshot, clip) = of_rule.unwrap_or_default();
        match message.body {
            Body::ZoneLeft(_) => Self::default(),
            Body::Alert(_) => Self {
                snapshot: true,
                crop: true,
                clip,
            },
            _ => Self {
                snapshot,
                crop: false,
                clip,
            },
        }
    }
}

fn mark(message: &Message, rules: &RuleSettings, size: Size) -> Mark {
    let mut rule = Vec::new();
    if let Some(line) = message.line().and_then(|name| rules.lines.get(&**name)) {
        rule.extend(line.points.points());
    }
    if let Some(zone) = message.zone().and_then(|name| rules.zones.get(&**name)) {
        let corners = zone.points.points();
        rule.extend(corners.iter().chain(corners.first()));
    }
    let object = message.object().map(|object| {
        let [x, y, width, height] = object.rect.map(|pixels| pixels as f32);
        let rect = Rect::new(x, y, width, height).scaled(size.scale_to(Size::new(1, 1)));
        (rect, caption(object))
    });
    Mark { object, rule }
}

fn caption(object: &Object) -> String {
    let (label, track) = (&object.subject.label, object.subject.track);
    let mut parts = vec![format!("{label} {track}")];
    parts.extend(object.attributes.iter().map(|(_, class)| class.to_owned()));
    parts.extend(object.speed_kmh.map(|speed| format!("{speed:.0} km/h")));
    parts.join(", ")
}
