//! Watches how an object moves during its stay in a zone: too fast, the wrong way, or not at all.

use std::time::Duration;

use super::ground::SpeedMeter;
use super::{Anchor, EventKind, TrafficSettings, margin};
use crate::geometry::{Size, Vec2};
use crate::track::Track;

/// How long a speed must stay above the limit, so that one bad measurement raises nothing.
const SPEEDING_TIME: Duration = Duration::from_millis(300);
/// A heading is measured over a step of this many margins.
const STEP_MARGINS: f32 = 2.0;
/// A step goes the wrong way if it is over 120 degrees from the zone's direction.
const MAX_WRONG_COSINE: f64 = -0.5;
const WRONG_STEPS: u32 = 2;
/// The heading of a velocity is taken over this time.
const VELOCITY_SECONDS: f32 = 0.1;
/// An object that has stopped must get this many margins away before it can stop again.
const RESTART_MARGINS: f32 = 3.0;
/// Far from the camera an object moves by few pixels, so its speed on the ground must be low too.
const MAX_STOPPED_KMH: f32 = 3.0;
/// In pixels. The box of a tiny object jitters by more than its margin.
const MIN_MARGIN: f32 = 2.0;

/// The state of one stay.
#[derive(Debug)]
pub struct Traffic {
    too_fast_since: Option<Duration>,
    is_speeding_reported: bool,
    step_start: Option<Vec2>,
    wrong_steps: u32,
    /// Where the box's centre has been since `still_since`.
    still_at: Vec2,
    still_since: Duration,
    is_stop_reported: bool,
}

impl Traffic {
    pub fn new(time: Duration, track: &Track) -> Self {
        Self {
            too_fast_since: None,
            is_speeding_reported: false,
            step_start: None,
            wrong_steps: 0,
            still_at: track.rect.centre(),
            still_since: time,
            is_stop_reported: false,
        }
    }

    pub fn step(
        &mut self,
        settings: &TrafficSettings,
        (time, size): (Duration, Size),
        track: &Track,
        meter: Option<&SpeedMeter>,
    ) -> Vec<EventKind> {
        let speed = meter.and_then(|meter| meter.motion(track.id).speed_kmh);
        let margin = margin(size, track.rect).max(MIN_MARGIN);
        let mut events = Vec::new();
        if let Some(limit) = settings.speed_limit_kmh
            && self.starts_speeding(time, speed.is_some_and(|speed| speed > limit))
        {
            events.push(EventKind::ZoneSpeeding(limit));
        }
        if let Some(direction) = settings.direction
            && let Some(step) = self.next_step(track, margin, meter)
        {
            // A box also steps back when its track passes to the next vehicle. Its velocity, which
            // follows the optical flow, does not.
            let ahead = [step[1], step[1] + track.velocity * VELOCITY_SECONDS];
            let is_against = |way| cosine(direction, way, size, meter) < MAX_WRONG_COSINE;
            if self.turns_wrong(is_against(step) && is_against(ahead)) {
                events.push(EventKind::ZoneWrongWay);
            }
        }
        if let Some(needed) = settings.stopped {
            let stood = self.standing_time(time, track, margin);
            let is_slow = speed.is_none_or(|speed| speed <= MAX_STOPPED_KMH);
            if stood >= needed && is_slow && !self.is_stop_reported {
                self.is_stop_reported = true;
                events.push(EventKind::ZoneStopped(stood));
            }
        }
        events
    }

    fn starts_speeding(&mut self, time: Duration, is_too_fast: bool) -> bool {
        self.too_fast_since = is_too_fast.then(|| self.too_fast_since.unwrap_or(time));
        let is_due = !self.is_speeding_reported
            && self
                .too_fast_since
                .is_some_and(|since| time >= since + SPEEDING_TIME);
        self.is_speeding_reported |= is_due;
        is_due
    }

    /// The start and the end of a step, in pixels, once the object has completed one.
    fn next_step(
        &mut self,
        track: &Track,
        margin: f32,
        meter: Option<&SpeedMeter>,
    ) -> Option<[Vec2; 2]> {
        let anchor = meter.map_or(Anchor::Centre, |_| Anchor::Bottom);
        let end = anchor.of(track.rect);
        let start = *self.step_start.get_or_insert(end);
        if (end - start).length() < STEP_MARGINS * margin {
            return None;
        }
        self.step_start = Some(end);
        Some([start, end])
    }

    /// True once per stay.
    fn turns_wrong(&mut self, is_wrong_step: bool) -> bool {
        if self.wrong_steps == WRONG_STEPS {
            return false;
        }
        if is_wrong_step {
            self.wrong_steps += 1;
        } else {
            self.wrong_steps = 0;
        }
        self.wrong_steps == WRONG_STEPS
    }

    /// How long the object has been seen in one place.
    fn standing_time(&mut self, time: Duration, track: &Track, margin: f32) -> Duration {
        let margins = (track.rect.centre() - self.still_at).length() / margin;
        if margins > RESTART_MARGINS || (margins > 1.0 && !self.is_stop_reported) {
            self.still_at = track.rect.centre();
            self.still_since = time;
            self.is_stop_reported = false;
        }
        track.last_seen.saturating_sub(self.still_since)
    }
}

/// The cosine of the angle between an `arrow`, in fractions of the frame, and a `step`, in pixels.
/// It is taken on the ground if possible, where the lanes of a road are parallel.
fn cosine(arrow: [Vec2; 2], step: [Vec2; 2], size: Size, meter: Option<&SpeedMeter>) -> f64 {
    let unit = Size::new(1, 1);
    let on_ground = |ends: [Vec2; 2]| {
        let ground = &meter?.ground;
        let (from, to) = (ground.locate(ends[0])?, ground.locate(ends[1])?);
        Some([to[0] - from[0], to[1] - from[1]])
    };
    let in_picture = |[from, to]: [Vec2; 2]| {
        let pixels = (to - from).scaled(unit.scale_to(size));
        [f64::from(pixels.x), f64::from(pixels.y)]
    };
    let step = step.map(|end| end.scaled(size.scale_to(unit)));
    let (a, b) = on_ground(arrow)
        .zip(on_ground(step))
        .unwrap_or_else(|| (in_picture(arrow), in_picture(step)));
    (a[0] * b[0] + a[1] * b[1]) / (a[0].hypot(a[1]) * b[0].hypot(b[1]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::Ground;
    use crate::rules::tests::{SIZE, person};
    use EventKind::{ZoneSpeeding, ZoneStopped, ZoneWrongWay};

    /// The events of a person who is at each `x` in turn, ten times a second, on a ground that has
    /// ten pixels to the metre. Its velocity always points to the right.
    fn events(settings: TrafficSettings, path: impl IntoIterator<Item = u32>) -> Vec<EventKind> {
        let points = [[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]].map(Vec::from);
        let metres = [[0.0, 0.0], [100.0, 0.0], [100.0, 50.0], [0.0, 50.0]].map(Vec::from);
        let mut meter = SpeedMeter::new(Ground::fit(&points, &metres).unwrap());
        let (mut traffic, mut events) = (None, Vec::new());
        for (x, frame) in path.into_iter().zip(0..) {
            let time = Duration::from_millis(100 * frame);
            let track = Track {
                last_seen: time,
                velocity: Vec2::new(50.0, 0.0),
                ..person(x, 250)
            };
            meter.observe(time, SIZE, &track);
            let traffic = traffic.get_or_insert_with(|| Traffic::new(time, &track));
            events.extend(traffic.step(&settings, (time, SIZE), &track, Some(&meter)));
        }
        events
    }

    #[test]
    fn a_speed_above_the_limit_is_reported_once() {
        let limit = |kmh| TrafficSettings {
            speed_limit_kmh: Some(kmh),
            ..TrafficSettings::default()
        };
        let at_36_kmh = || (100..900).step_by(10);
        assert_eq!(events(limit(35.0), at_36_kmh()), [ZoneSpeeding(35.0)]);
        assert_eq!(events(limit(37.0), at_36_kmh()), []);
    }

    #[test]
    fn the_wrong_way_is_neither_swaying_nor_crossing_nor_a_box_that_jumps_back() {
        let towards = |x, y| TrafficSettings {
            direction: Some([Vec2::new(0.5, 0.5), Vec2::new(x, y)]),
            ..TrafficSettings::default()
        };
        let rightward = || (100..900).step_by(5);
        assert_eq!(events(towards(0.1, 0.5), rightward()), [ZoneWrongWay]);
        assert_eq!(events(towards(0.9, 0.5), rightward()), []);
        assert_eq!(events(towards(0.5, 0.1), rightward()), []);
        assert_eq!(events(towards(0.1, 0.5), [500, 530].repeat(20)), []);
        assert_eq!(events(towards(0.9, 0.5), [500, 450, 400, 350]), []);
    }

    #[test]
    fn a_stop_is_standing_still_and_not_staying_long() {
        let length = Duration::from_secs(3);
        let settings = TrafficSettings {
            stopped: Some(length),
            ..TrafficSettings::default()
        };
        assert_eq!(events(settings, 100..900), [], "creeping");
        let stand = |x| [x, x + 3].repeat(40);
        let twice = [stand(200), stand(220), stand(400)].concat();
        assert_eq!(events(settings, twice), [ZoneStopped(length); 2]);
    }
}
