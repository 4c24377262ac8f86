//! Reads every camera's state once a second, for the coverage of the counts and for MQTT's values.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval};

use crate::http::DaemonView;
use crate::message::Condition;
use crate::metrics::CameraStats;
use crate::publish::{Bus, CameraSamples};
use crate::store::{CountChanges, EventStore};

const INTERVAL: Duration = Duration::from_secs(1);
/// A longer time between two frames was not watched. An idle camera reports its frames seconds late.
const MAX_PAUSE_MS: i64 = 6000;

/// When a camera was last seen to get frames, in milliseconds since 1970, and its counters then.
struct Progress {
    time: i64,
    frames: u64,
    received: u64,
}

pub async fn run(view: watch::Receiver<DaemonView>, store: EventStore, bus: Bus) {
    let mut progress = HashMap::<Arc<str>, Progress>::new();
    let mut ticks = interval(INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let Some(samples) = sample(&view.borrow()) else {
            continue;
        };
        let now = Timestamp::now().as_millisecond();
        let mut changes = CountChanges::default();
        let mut previous = std::mem::take(&mut progress);
        for (name, stats) in &samples.cameras {
            let (watched_since, latest) = advance(previous.remove(name), stats, now);
            progress.extend(latest.map(|latest| (name.clone(), latest)));
            record(&mut changes, name, stats, watched_since, now);
        }
        store.add_counts(changes);
        bus.set_cameras(samples);
    }
}

/// `None` while the daemon starts or stops, when its list of streams is not the config's.
fn sample(view: &DaemonView) -> Option<CameraSamples> {
    let cameras = view.streams.iter();
    let cameras = cameras.map(|camera| (Arc::from(camera.name.as_str()), camera.status.stats()));
    view.engine.is_some().then(|| CameraSamples {
        cameras: cameras.collect(),
        is_in_fleet: view.fleet.is_some(),
    })
}

/// Returns since when the camera is newly known to have been watched, and its latest progress. Time
/// counts only once a frame follows it, because a silent camera stays up until its timeout.
fn advance(
    last: Option<Progress>,
    stats: &CameraStats,
    now: i64,
) -> (Option<i64>, Option<Progress>) {
    let is_active = |condition: Condition| stats.health.get(condition.name()) == Some(&true);
    let is_blind =
        stats.has_failing_detector || is_active(Condition::Covered) || is_active(Condition::Frozen);
    if !stats.is_up() || is_blind {
        return (None, None);
    }
    let latest = Progress {
        time: now,
        frames: stats.frames,
        received: stats.decoding.received(),
    };
    let has_progressed = |last: &Progress| {
        last.frames != latest.frames || (stats.decoding.is_idle && last.received != latest.received)
    };
    let up = stats.last_up.map_or(now, |time| time.as_millisecond());
    let since = match last {
        Some(last) if !has_progressed(&last) => return (None, Some(last)),
        Some(last) => last.time.max(up),
        None => up.max(now - INTERVAL.as_millis() as i64),
    };
    let is_continuous = (0..=MAX_PAUSE_MS).contains(&(now - since));
    (is_continuous.then_some(since), Some(latest))
}

/// A rule that is not watched gets its record too, so that it has rows with a coverage of 0.
fn record(
    changes: &mut CountChanges,
    stream: &Arc<str>,
    stats: &CameraStats,
    watched_since: Option<i64>,
    now: i64,
) {
    if stats.lines.is_empty() && stats.zones.is_empty() {
        return;
    }
    changes.for_span(
        stream,
        watched_since.unwrap_or(now - 1),
        now,
        |period, ms| {
            let watched_ms = watched_since.map_or(0, |_| ms);
            for line in stats.lines.keys() {
                period.total(line, false, "").watched_ms += watched_ms;
            }
            for (zone, counts) in &stats.zones {
                let total = period.total(zone, true, "");
                total.watched_ms += watched_ms;
                total.peak = counts.occupancy.unwrap_or(0) as u64;
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::CameraState;

    #[test]
    fn time_is_watched_only_between_frames_of_a_camera_that_can_see() {
        let mut stats = CameraStats {
            state: CameraState::Up,
            last_up: Some(Timestamp::from_millisecond(500).unwrap()),
            ..CameraStats::default()
        };
        let (mut last, mut watched) = (None, 0);
        // Frames come in the first 10 s and from 20 s on, and the lens is covered from 25 s on.
        for second in 1..=30 {
            stats.frames += u64::from(!(11..20).contains(&second));
            stats.health.insert("covered", second > 25);
            let now = 1000 * second;
            let (since, latest) = advance(last, &stats, now);
            watched += since.map_or(0, |since| now - since);
            last = latest;
        }
        assert_eq!(watched, 9500 + 5000);
    }
}
