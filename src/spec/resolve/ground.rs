//! A stream's `ground`, and the keys of a zone that are about how objects move.

use super::Resolver;
use super::values::{seconds, within};
use crate::geometry::Vec2;
use crate::rules::{Ground, GroundError, Polyline, RuleSettings, TrafficSettings};
use crate::spec::explain;
use crate::spec::types::{GroundSpec, Points, StreamSpec, ZoneSpec};

/// Call it once the zones of `rules` are resolved.
pub fn set(resolver: &mut Resolver, rules: &mut RuleSettings, spec: &StreamSpec) {
    if let Some(ground) = &spec.ground {
        rules.ground = resolver.inside("ground", |resolver| fit(resolver, ground));
        return;
    }
    // `[defaults]` has no URL, and may leave the ground to each stream.
    if rules.ground.is_some() || spec.url.is_none() {
        return;
    }
    for (name, zone) in &rules.zones {
        if zone.traffic.speed_limit_kmh.is_some() {
            let problem = "`speed_limit_kmh` needs the stream's `ground`, which gives the metres";
            resolver.inside("zones", |resolver| resolver.report(name, problem));
        }
    }
}

fn fit(resolver: &mut Resolver, spec: &GroundSpec) -> Option<Ground> {
    let (Some(points), Some(metres)) = (&spec.points, &spec.metres) else {
        let key = spec.points.as_ref().map_or("points", |_| "metres");
        resolver.report_table(explain::missing(key));
        return None;
    };
    let fitted = Ground::fit(points, metres);
    let key = match fitted {
        Err(GroundError::Unpaired { .. } | GroundError::NotAPlace(_)) => "metres",
        _ => "points",
    };
    resolver.check(key, fitted)
}

pub fn traffic(
    resolver: &mut Resolver,
    spec: &ZoneSpec,
    default: Option<TrafficSettings>,
) -> TrafficSettings {
    let default = default.unwrap_or_default();
    let limit = resolver.optional(
        "speed_limit_kmh",
        spec.speed_limit_kmh,
        within(1.0..=1000.0),
    );
    let direction = resolver.optional("direction", spec.direction.clone(), arrow);
    let stopped = resolver.optional(
        "stopped_seconds",
        spec.stopped_seconds,
        seconds(0.5..=86400.0),
    );
    TrafficSettings {
        speed_limit_kmh: limit.or(default.speed_limit_kmh),
        direction: direction.or(default.direction),
        stopped: stopped.or(default.stopped),
    }
}

fn arrow(points: Points) -> Result<[Vec2; 2], String> {
    let line = Polyline::try_from(points).map_err(|error| error.to_string())?;
    let ends = line.points().try_into();
    ends.map_err(|_| "expected two points, [[x, y], [x, y]]: from, and to".into())
}
