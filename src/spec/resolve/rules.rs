//! A stream's `lines`, `zones` and `ignore`. A rule is merged, key by key, with the default rule of
//! the same name.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use super::{Resolver, attributes, ground, values};
use crate::attributes::AttributeFilter;
use crate::geometry::Vec2;
use crate::rules::{
    IgnoreSettings, Labels, LineSettings, Polygon, Polyline, RuleSettings, ZoneSettings,
};
use crate::spec::classifier_types::AttributesSpec;
use crate::spec::types::{IgnoreSpec, LineSpec, Points, StreamSpec, ZoneSpec};
use crate::spec::{explain, limits};

/// `rules` holds the default rules.
pub fn set<'a>(resolver: &mut Resolver<'a>, rules: &mut RuleSettings, spec: &'a StreamSpec) {
    merge(resolver, "lines", &mut rules.lines, &spec.lines, line);
    merge(resolver, "zones", &mut rules.zones, &spec.zones, zone);
    merge(resolver, "ignore", &mut rules.ignore, &spec.ignore, ignore);
    ground::set(resolver, rules, spec);
    if let Some(is_marked) = spec.mark_snapshots {
        rules.plain_snapshots = !is_marked;
    }
}

pub(super) fn merge<'a, S, R>(
    resolver: &mut Resolver<'a>,
    key: &'static str,
    rules: &mut BTreeMap<String, R>,
    specs: &'a BTreeMap<String, S>,
    resolve: fn(&mut Resolver, &S, Option<&R>) -> Option<R>,
) {
    let added = specs.keys().filter(|name| !rules.contains_key(*name));
    if let Err(problem) = limits::check_count(rules.len() + added.count(), limits::RULES) {
        return resolver.report(key, problem);
    }
    resolver.inside(key, |resolver| {
        for (name, spec) in specs {
            if let Err(problem) = values::check_printable(name) {
                resolver.report(name, problem);
                continue;
            }
            let default = rules.get(name);
            if let Some(rule) = resolver.inside(name, |resolver| resolve(resolver, spec, default)) {
                rules.insert(name.clone(), rule);
            }
        }
    });
}

fn line(
    resolver: &mut Resolver,
    spec: &LineSpec,
    default: Option<&LineSettings>,
) -> Option<LineSettings> {
    let inherited = default.map(|line| &line.points);
    Some(LineSettings {
        points: shape(resolver, spec.points.as_ref(), inherited, Polyline::points)?,
        labels: labels(spec.labels.as_deref(), default.map(|line| &line.labels)),
        attributes: filter(
            resolver,
            &spec.attributes,
            default.map(|line| &line.attributes),
        ),
        anchor: inherit(spec.anchor, default.map(|line| line.anchor)),
        snapshot: inherit(spec.snapshot, default.map(|line| line.snapshot)),
        clip: inherit(spec.clip, default.map(|line| line.clip)),
    })
}

fn zone(
    resolver: &mut Resolver,
    spec: &ZoneSpec,
    default: Option<&ZoneSettings>,
) -> Option<ZoneSettings> {
    let mut dwell = default.map_or(ZoneSettings::DEFAULT_DWELL, |zone| zone.dwell);
    resolver.set("dwell_seconds", &mut dwell, spec.dwell_seconds, |seconds| {
        Duration::try_from_secs_f64(seconds)
            .map_err(|_| format!("expected 0 seconds or more, found {seconds}"))
    });
    let traffic = ground::traffic(resolver, spec, default.map(|zone| zone.traffic));
    let inherited = default.map(|zone| &zone.points);
    Some(ZoneSettings {
        points: shape(resolver, spec.points.as_ref(), inherited, Polygon::points)?,
        labels: labels(spec.labels.as_deref(), default.map(|zone| &zone.labels)),
        attributes: filter(
            resolver,
            &spec.attributes,
            default.map(|zone| &zone.attributes),
        ),
        anchor: inherit(spec.anchor, default.map(|zone| zone.anchor)),
        snapshot: inherit(spec.snapshot, default.map(|zone| zone.snapshot)),
        clip: inherit(spec.clip, default.map(|zone| zone.clip)),
        dwell,
        traffic,
    })
}

fn ignore(
    resolver: &mut Resolver,
    spec: &IgnoreSpec,
    default: Option<&IgnoreSettings>,
) -> Option<IgnoreSettings> {
    let inherited = default.map(|region| &region.points);
    Some(IgnoreSettings {
        points: shape(resolver, spec.points.as_ref(), inherited, Polygon::points)?,
        labels: labels(spec.labels.as_deref(), default.map(|region| &region.labels)),
        anchor: inherit(spec.anchor, default.map(|region| region.anchor)),
    })
}

fn inherit<T: Default>(written: Option<T>, inherited: Option<T>) -> T {
    written.or(inherited).unwrap_or_default()
}

fn labels(written: Option<&[String]>, inherited: Option<&Labels>) -> Labels {
    let written = written.map(|labels| Labels(labels.to_vec()));
    inherit(written, inherited.cloned())
}

fn filter(
    resolver: &mut Resolver,
    written: &Option<AttributesSpec>,
    inherited: Option<&AttributeFilter>,
) -> AttributeFilter {
    let written = written.as_ref();
    let written = written.map(|spec| attributes::filter(resolver, spec));
    inherit(written, inherited.cloned())
}

pub(super) fn shape<S: Clone + TryFrom<Points, Error: Display>>(
    resolver: &mut Resolver,
    written: Option<&Points>,
    inherited: Option<&S>,
    points: fn(&S) -> &[Vec2],
) -> Option<S> {
    let Some(written) = written else {
        if inherited.is_none() {
            resolver.report_table(explain::missing("points"));
        }
        return inherited.cloned();
    };
    let shape = resolver.check("points", S::try_from(written.clone()))?;
    let (count, limit) = (points(&shape).len(), limits::POINTS);
    if count > limit {
        let problem = format!("it has {count} points, and the limit is {limit}");
        resolver.report("points", problem);
        return None;
    }
    Some(shape)
}
