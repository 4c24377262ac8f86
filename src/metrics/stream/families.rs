//! The metrics that have a `stream` label, and the statistic behind each.

use jiff::Timestamp;
use prometheus::proto::MetricType::{self, COUNTER, GAUGE};

use super::CameraStats;

/// Adds one series, given the values of [`Family::labels`] and the sample.
pub type AddSeries<'a> = &'a mut dyn FnMut(&[&str], f64);

pub struct Family {
    pub name: &'static str,
    pub help: &'static str,
    pub kind: MetricType,
    /// The labels other than `stream`.
    pub labels: &'static [&'static str],
    /// Adds one camera's series. An unknown value has no series.
    pub read: fn(&CameraStats, AddSeries),
}

pub const FAMILIES: &[Family] = &[
    Family {
        name: "sightd_stream_up",
        help: "1 only while frames arrive.",
        kind: GAUGE,
        labels: &[],
        read: |stats, add| add(&[], f64::from(stats.is_up())),
    },
    Family {
        name: "sightd_camera_health",
        help: "1 while the camera is in this condition.",
        kind: GAUGE,
        labels: &["condition"],
        read: |stats, add| {
            for (&condition, &is_active) in &stats.health {
                add(&[condition], f64::from(is_active));
            }
        },
    },
    Family {
        name: "sightd_stream_decoder_info",
        help: "Always 1; the label says what decodes the stream.",
        kind: GAUGE,
        labels: &["decoder"],
        read: |stats, add| {
            if let Some(decoder) = stats.decoder {
                add(&[decoder], 1.0);
            }
        },
    },
    Family {
        name: "sightd_stream_device_info",
        help: "Always 1; the label says which GPU the stream is on.",
        kind: GAUGE,
        labels: &["gpu"],
        read: |stats, add| {
            if let Some(gpu) = stats.gpu {
                add(&[&gpu.to_string()], 1.0);
            }
        },
    },
    Family {
        name: "sightd_stream_last_up_timestamp_seconds",
        help: "When the stream last came up; 0 if it never has.",
        kind: GAUGE,
        labels: &[],
        read: |stats, add| add(&[], unix_seconds(stats.last_up)),
    },
    Family {
        name: "sightd_stream_last_frame_timestamp_seconds",
        help: "When the latest frame was analysed; 0 if none has been.",
        kind: GAUGE,
        labels: &[],
        read: |stats, add| add(&[], unix_seconds(stats.last_frame)),
    },
    Family {
        name: "sightd_stream_failures_total",
        help: "Connections that failed or ended.",
        kind: COUNTER,
        labels: &["cause"],
        read: |stats, add| {
            for (&cause, &count) in &stats.failures {
                add(&[cause], count as f64);
            }
        },
    },
    Family {
        name: "sightd_stream_idle",
        help: "1 while only some of the stream's keyframes are decoded.",
        kind: GAUGE,
        labels: &[],
        read: |stats, add| add(&[], f64::from(stats.decoding.is_idle)),
    },
    Family {
        name: "sightd_stream_wakes_total",
        help: "Times that the stream woke from being idle.",
        kind: COUNTER,
        labels: &["cause"],
        read: |stats, add| {
            let wakes = &stats.decoding.wakes;
            for cause in ["keyframe", "sizes"] {
                if !wakes.contains_key(cause) {
                    add(&[cause], 0.0);
                }
            }
            for (&cause, &count) in wakes {
                add(&[cause], count as f64);
            }
        },
    },
    Family {
        name: "sightd_frames_received_total",
        help: "Encoded frames that arrived.",
        kind: COUNTER,
        labels: &[],
        read: |stats, add| add(&[], stats.decoding.received() as f64),
    },
    Family {
        name: "sightd_frames_decoded_total",
        help: "Frames that were decoded, each as often as it was.",
        kind: COUNTER,
        labels: &[],
        read: |stats, add| add(&[], stats.decoding.decoded as f64),
    },
    Family {
        name: "sightd_frames_idle_total",
        help: "Frames that were not decoded, because the stream was idle.",
        kind: COUNTER,
        labels: &[],
        read: |stats, add| add(&[], stats.decoding.idle as f64),
    },
    Family {
        name: "sightd_evidence_stream_up",
        help: "1 while snapshots and clips come from the stream's evidence_url.",
        kind: GAUGE,
        labels: &[],
        read: |stats, add| {
            if let Some(main) = &stats.main_stream {
                add(&[], f64::from(main.is_in_use));
            }
        },
    },
    Family {
        name: "sightd_evidence_stream_failures_total",
        help: "Connections to the stream's evidence_url that failed or ended.",
        kind: COUNTER,
        labels: &["cause"],
        read: |stats, add| {
            for (&cause, &count) in stats.main_stream.iter().flat_map(|main| &main.failures) {
                add(&[cause], count as f64);
            }
        },
    },
    Family {
        name: "sightd_frames_processed_total",
        help: "Frames that were analysed.",
        kind: COUNTER,
        labels: &[],
        read: |stats, add| add(&[], stats.frames as f64),
    },
    Family {
        name: "sightd_frames_dropped_total",
        help: "Frames that were not analysed.",
        kind: COUNTER,
        labels: &["reason"],
        read: |stats, add| {
            add(&["damaged"], stats.dropped.damaged as f64);
            add(&["failed"], stats.dropped.failed as f64);
            add(&["overload"], stats.dropped.overload as f64);
        },
    },
    Family {
        name: "sightd_packets_lost_total",
        help: "RTP packets that never arrived.",
        kind: COUNTER,
        labels: &[],
        read: |stats, add| add(&[], stats.packets_lost as f64),
    },
    Family {
        name: "sightd_objects",
        help: "Objects in view.",
        kind: GAUGE,
        labels: &[],
        read: |stats, add| {
            if let Some(objects) = stats.objects {
                add(&[], objects as f64);
            }
        },
    },
    Family {
        name: "sightd_frames_at_object_limit_total",
        help: "Frames that reached the limit of objects, past which some are left out.",
        kind: COUNTER,
        labels: &[],
        read: |stats, add| add(&[], stats.frames_at_object_limit as f64),
    },
    Family {
        name: "sightd_tracks_started_total",
        help: "Objects that were given a track.",
        kind: COUNTER,
        labels: &[],
        read: |stats, add| add(&[], stats.tracks_started as f64),
    },
    Family {
        name: "sightd_line_crossings_total",
        help: "Crossings of a line.",
        kind: COUNTER,
        labels: &["line", "direction"],
        read: |stats, add| {
            for (name, line) in &stats.lines {
                add(&[name, "in"], line.inward as f64);
                add(&[name, "out"], line.outward as f64);
            }
        },
    },
    Family {
        name: "sightd_zone_occupancy",
        help: "Objects in a zone.",
        kind: GAUGE,
        labels: &["zone"],
        read: |stats, add| {
            for (name, zone) in &stats.zones {
                if let Some(occupancy) = zone.occupancy {
                    add(&[name], occupancy as f64);
                }
            }
        },
    },
    Family {
        name: "sightd_zone_entries_total",
        help: "Entries into a zone.",
        kind: COUNTER,
        labels: &["zone"],
        read: |stats, add| {
            for (name, zone) in &stats.zones {
                add(&[name], zone.entries as f64);
            }
        },
    },
    Family {
        name: "sightd_zone_dwells_total",
        help: "Stays that reached the zone's dwell time.",
        kind: COUNTER,
        labels: &["zone"],
        read: |stats, add| {
            for (name, zone) in &stats.zones {
                add(&[name], zone.dwells as f64);
            }
        },
    },
    Family {
        name: "sightd_zone_stay_seconds_total",
        help: "The summed length of the stays in a zone that have ended.",
        kind: COUNTER,
        labels: &["zone"],
        read: |stats, add| {
            for (name, zone) in &stats.zones {
                add(&[name], zone.stay_seconds);
            }
        },
    },
];

fn unix_seconds(time: Option<Timestamp>) -> f64 {
    time.map_or(0.0, |time| time.as_duration().as_secs_f64())
}
