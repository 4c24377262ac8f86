//! Reads the fields that several types of message share.

use std::sync::Arc;

use uuid::Uuid;

use super::{Body, Direction, Kind, Message, Object, Origin, Visit};

impl Message {
    fn common(&self) -> (Kind, &Origin, Option<Uuid>) {
        match &self.body {
            Body::Frame(frame) => (Kind::Frame, &frame.origin, None),
            Body::TrackStarted(event) => (Kind::TrackStarted, &event.origin, Some(event.id)),
            Body::TrackUpdated(event) => (Kind::TrackUpdated, &event.origin, Some(event.id)),
            Body::TrackEnded(event) => (Kind::TrackEnded, &event.origin, Some(event.id)),
            Body::LineCrossed(event) => (Kind::LineCrossed, &event.origin, Some(event.id)),
            Body::ZoneEntered(event) => (Kind::ZoneEntered, &event.origin, Some(event.id)),
            Body::ZoneDwell(event) => (Kind::ZoneDwell, &event.origin, Some(event.id)),
            Body::ZoneLeft(event) => (Kind::ZoneLeft, &event.origin, Some(event.id)),
            Body::ZoneSpeeding(event) => (Kind::ZoneSpeeding, &event.origin, Some(event.id)),
            Body::ZoneWrongWay(event) => (Kind::ZoneWrongWay, &event.origin, Some(event.id)),
            Body::ZoneStopped(event) => (Kind::ZoneStopped, &event.origin, Some(event.id)),
            Body::StreamUp(event) => (Kind::StreamUp, &event.origin, Some(event.id)),
            Body::StreamDown(event) => (Kind::StreamDown, &event.origin, Some(event.id)),
            Body::CameraHealth(event) => (Kind::CameraHealth, &event.origin, Some(event.id)),
            Body::Alert(event) => (Kind::Alert, &event.origin, Some(event.id)),
        }
    }

    /// The message's type, and the fields that every message has.
    pub fn header(&self) -> (Kind, &Origin) {
        let (kind, origin, _) = self.common();
        (kind, origin)
    }

    /// `None` for a frame message, which is no event.
    pub fn id(&self) -> Option<Uuid> {
        self.common().2
    }

    /// The object that an event is about.
    pub fn object(&self) -> Option<&Object> {
        match &self.body {
            Body::TrackStarted(event) | Body::TrackUpdated(event) => Some(&event.detail),
            Body::TrackEnded(event) => Some(&event.detail.object),
            Body::LineCrossed(event) => Some(&event.detail.object),
            Body::Alert(event) => event.detail.object.as_ref(),
            _ => self.visit().map(|visit| &visit.object),
        }
    }

    pub fn line(&self) -> Option<&Arc<str>> {
        match &self.body {
            Body::LineCrossed(event) => Some(&event.detail.line),
            Body::Alert(event) => event.detail.line.as_ref(),
            _ => None,
        }
    }

    pub fn direction(&self) -> Option<Direction> {
        match &self.body {
            Body::LineCrossed(event) => Some(event.detail.direction),
            Body::Alert(event) => event.detail.direction,
            _ => None,
        }
    }

    pub fn zone(&self) -> Option<&Arc<str>> {
        match &self.body {
            Body::Alert(event) => event.detail.zone.as_ref(),
            _ => self.visit().map(|visit| &visit.zone),
        }
    }

    fn visit(&self) -> Option<&Visit> {
        match &self.body {
            Body::ZoneEntered(event) | Body::ZoneWrongWay(event) => Some(&event.detail),
            Body::ZoneDwell(event) => Some(&event.detail.visit),
            Body::ZoneLeft(event) => Some(&event.detail.stay.visit),
            Body::ZoneSpeeding(event) => Some(&event.detail.visit),
            Body::ZoneStopped(event) => Some(&event.detail.visit),
            Body::Frame(_)
            | Body::TrackStarted(_)
            | Body::TrackUpdated(_)
            | Body::TrackEnded(_)
            | Body::LineCrossed(_)
            | Body::StreamUp(_)
            | Body::StreamDown(_)
            | Body::CameraHealth(_)
            | Body::Alert(_) => None,
        }
    }
}
