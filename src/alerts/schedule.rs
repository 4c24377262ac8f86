//! Weekly schedules, by the wall clock of a time zone.

use std::str::FromStr;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Day {
    #[serde(alias = "monday")]
    Mon,
    #[serde(alias = "tuesday")]
    Tue,
    #[serde(alias = "wednesday")]
    Wed,
    #[serde(alias = "thursday")]
    Thu,
    #[serde(alias = "friday")]
    Fri,
    #[serde(alias = "saturday")]
    Sat,
    #[serde(alias = "sunday")]
    Sun,
}

/// Seconds since midnight. `24:00` is the same as `00:00`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimeOfDay(u32);

impl TimeOfDay {
    fn new(hour: u32, minute: u32, second: u32) -> Self {
        Self((hour * 60 + minute) * 60 + second)
    }
}

impl FromStr for TimeOfDay {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts: Result<Vec<u32>, _> = text.split(':').map(str::parse).collect();
        match parts.as_deref() {
            Ok(&[24, 0]) => Ok(Self::default()),
            Ok(&[hour @ ..24, minute @ ..60]) => Ok(Self::new(hour, minute, 0)),
            Ok(&[hour @ ..24, minute @ ..60, second @ ..60]) => Ok(Self::new(hour, minute, second)),
            _ => Err("expected a time of day from \"00:00\" to \"24:00\", such as \"22:30\""),
        }
    }
}

/// The time from `from` on each of `days` until the next `to`, which may be on the day after.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    pub days: Vec<Day>,
    pub from: TimeOfDay,
    pub to: TimeOfDay,
    pub timezone: TimeZone,
}

impl Window {
    pub(super) fn contains(&self, time: Timestamp) -> bool {
        let local = self.timezone.to_datetime(time);
        let [hour, minute, second] =
            [local.hour(), local.minute(), local.second()].map(|part| part as u32);
        let now = TimeOfDay::new(hour, minute, second);
        let is_over_midnight = self.to <= self.from;
        let first_day = if now >= self.from && (now < self.to || is_over_midnight) {
            local.weekday()
        } else if now < self.to && is_over_midnight {
            local.weekday().previous()
        } else {
            return false;
        };
        let is_it = |&day: &Day| day as i8 == first_day.to_monday_zero_offset();
        self.days.is_empty() || self.days.iter().any(is_it)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of the minutes of 48 hours from `start` are in the window, and the first of them.
    fn minutes(days: &[Day], from: &str, to: &str, start: &str) -> (usize, String) {
        let window = Window {
            days: days.to_vec(),
            from: from.parse().unwrap(),
            to: to.parse().unwrap(),
            timezone: TimeZone::get("Europe/Berlin").unwrap(),
        };
        let start: Timestamp = start.parse().unwrap();
        let times = (0..48 * 60).map(|minute| start + jiff::SignedDuration::from_mins(minute));
        let inside: Vec<_> = times.filter(|&time| window.contains(time)).collect();
        (inside.len(), inside[0].to_string())
    }

    #[test]
    fn a_night_belongs_to_the_day_of_its_start_and_follows_daylight_saving() {
        for (saturday, hours, first) in [
            ("2026-01-10", 8, "21:00"),
            ("2026-03-28", 7, "21:00"),
            ("2026-07-04", 8, "20:00"),
            ("2026-10-24", 9, "20:00"),
        ] {
            let found = minutes(&[Day::Sat], "22:00", "6:00", &format!("{saturday}T00:00Z"));
            assert_eq!(found, (hours * 60, format!("{saturday}T{first}:00Z")));
        }
    }

    #[test]
    fn a_window_can_start_in_a_skipped_hour_or_fill_a_day() {
        let skipped = minutes(&[Day::Sun], "02:30", "04:00", "2026-03-28T00:00Z");
        assert_eq!(skipped, (60, "2026-03-29T01:00:00Z".into()));
        let sunday = minutes(&[Day::Sun], "00:00", "24:00", "2026-01-10T00:00Z");
        assert_eq!(sunday, (24 * 60, "2026-01-10T23:00:00Z".into()));
        assert_eq!(
            minutes(&[], "09:00", "17:00", "2026-01-10T00:00Z").0,
            16 * 60
        );
        for wrong in ["22", "24:01", "10:60", "10pm", "-1:00", ""] {
            assert!(wrong.parse::<TimeOfDay>().is_err(), "{wrong}");
        }
    }
}
