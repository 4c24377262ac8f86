//! `[alerts.NAME]`.

use std::collections::{BTreeMap, BTreeSet};

use jiff::tz::{self, TimeZone};
use wildmatch::WildMatch;

use super::values::seconds;
use super::{Resolver, attributes};
use crate::alerts::{AlertSettings, TimeOfDay, Window};
use crate::message::Kind;
use crate::rules::RuleSettings;
use crate::spec::alert_types::{AlertSpec, WindowSpec};
use crate::spec::{StreamConfig, explain};

const WEEK: f64 = 7.0 * 24.0 * 3600.0;

/// What the alerts of a config may name.
pub struct Known<'a> {
    pub sinks: BTreeSet<&'a str>,
    /// `None` if a stream has an error. Its names are then unknown, and it must not take the whole
    /// config down.
    pub streams: Option<&'a BTreeMap<String, StreamConfig>>,
}

pub fn resolve(resolver: &mut Resolver, spec: &AlertSpec, known: &Known) -> Option<AlertSettings> {
    let patterns = list(resolver, "streams", &spec.streams);
    let mut settings = AlertSettings {
        streams: patterns.iter().map(|text| WildMatch::new(text)).collect(),
        types: types(resolver, spec),
        lines: list(resolver, "lines", &spec.lines),
        zones: list(resolver, "zones", &spec.zones),
        direction: spec.direction,
        labels: list(resolver, "labels", &spec.labels),
        attribute_wait: AlertSettings::DEFAULT_ATTRIBUTE_WAIT,
        cooldown: AlertSettings::DEFAULT_COOLDOWN,
        to: spec.to.clone().unwrap_or_default(),
        ..AlertSettings::default()
    };
    if let Some(written) = &spec.attributes {
        settings.attributes = attributes::filter(resolver, written);
    }
    resolver.set(
        "attribute_wait_seconds",
        &mut settings.attribute_wait,
        spec.attribute_wait_seconds,
        seconds(0.0..=60.0),
    );
    if spec.attribute_wait_seconds.is_some() && settings.attributes.is_empty() {
        resolver.report(
            "attribute_wait_seconds",
            "it applies only with `attributes`",
        );
    }
    let length = seconds(0.0..=WEEK);
    resolver.set(
        "min_stay_seconds",
        &mut settings.min_stay,
        spec.min_stay_seconds,
        &length,
    );
    resolver.set(
        "cooldown_seconds",
        &mut settings.cooldown,
        spec.cooldown_seconds,
        &length,
    );
    let windows = spec.schedule.as_ref().map(|schedule| schedule.0.clone());
    for spec in list(resolver, "schedule", &windows) {
        let window = resolver.inside("schedule", |resolver| window(resolver, &spec));
        settings.schedule.extend(window);
    }
    check_names(resolver, "to", "sink", &settings.to, &known.sinks);
    check_types(resolver, &settings);
    if let Some(streams) = known.streams {
        check_streams(resolver, &settings, patterns, streams);
    }
    Some(settings)
}

/// An empty list would mean "all", which is not what it says.
fn list<T: Clone>(resolver: &mut Resolver, key: &str, written: &Option<Vec<T>>) -> Vec<T> {
    if written.as_ref().is_some_and(Vec::is_empty) {
        resolver.report(key, "the list is empty; leave it out to match everything");
    }
    written.clone().unwrap_or_default()
}

fn types(resolver: &mut Resolver, spec: &AlertSpec) -> BTreeSet<Kind> {
    if spec.types.is_some() {
        return list(resolver, "types", &spec.types).into_iter().collect();
    }
    let is_of_lines = spec.lines.is_some() || spec.direction.is_some();
    let is_of_zones = spec.zones.is_some() || spec.min_stay_seconds.is_some();
    match (is_of_lines, is_of_zones) {
        (true, false) => [Kind::LineCrossed].into(),
        (false, true) => [Kind::ZoneEntered].into(),
        _ => [Kind::LineCrossed, Kind::ZoneEntered].into(),
    }
}

/// Refuses a key that the alert's types would ignore.
fn check_types(resolver: &mut Resolver, settings: &AlertSettings) {
    let types = &settings.types;
    if types.contains(&Kind::Frame) || types.contains(&Kind::Alert) {
        resolver.report(
            "types",
            "an alert is raised by an event, and not by a frame or an alert",
        );
    }
    let has_crossings = types.contains(&Kind::LineCrossed);
    if !settings.lines.is_empty() && !has_crossings {
        resolver.report("lines", "`types` does not have `line_crossed`");
    }
    if settings.direction.is_some() && !has_crossings {
        resolver.report("direction", "`types` does not have `line_crossed`");
    }
    if !settings.zones.is_empty() && !types.iter().any(|kind| kind.is_of_zone()) {
        resolver.report("zones", "`types` has no event of a zone");
    }
    let lacks_stay = |kind: &&Kind| !AlertSettings::TYPES_WITH_STAY.contains(kind);
    if let Some(kind) = types.iter().find(lacks_stay)
        && !settings.min_stay.is_zero()
    {
        let problem = format!("`{}` has no stay; give it an alert of its own", kind.name());
        resolver.report("min_stay_seconds", problem);
    }
}

fn check_streams(
    resolver: &mut Resolver,
    settings: &AlertSettings,
    mut patterns: Vec<String>,
    streams: &BTreeMap<String, StreamConfig>,
) {
    patterns.retain(|pattern| !pattern.contains(['*', '?']));
    let names = streams.keys().map(String::as_str).collect();
    check_names(resolver, "streams", "stream", &patterns, &names);

    // A pattern may be meant for cameras that are added later.
    let covers_none = !streams.keys().any(|name| settings.covers_stream(name));
    let covered = streams
        .iter()
        .filter(|(name, _)| covers_none || settings.covers_stream(name));
    let rules: Vec<&RuleSettings> = covered.map(|(_, stream)| &stream.rules).collect();
    let lines = rules.iter().flat_map(|rules| rules.lines.keys());
    let zones = rules.iter().flat_map(|rules| rules.zones.keys());
    check_names(
        resolver,
        "lines",
        "line",
        &settings.lines,
        &lines.map(String::as_str).collect(),
    );
    check_names(
        resolver,
        "zones",
        "zone",
        &settings.zones,
        &zones.map(String::as_str).collect(),
    );
}

fn check_names(
    resolver: &mut Resolver,
    key: &str,
    what: &str,
    names: &[String],
    known: &BTreeSet<&str>,
) {
    for (index, name) in names.iter().enumerate() {
        if !known.contains(name.as_str()) {
            resolver.report(key, explain::unknown(what, name, known.iter().copied()));
        } else if names[..index].contains(name) {
            resolver.report(key, format!("`{name}` is listed twice"));
        }
    }
}

fn window(resolver: &mut Resolver, spec: &WindowSpec) -> Option<Window> {
    let days = list(resolver, "days", &spec.days);
    let from = resolver.optional("from", spec.from.as_deref(), str::parse::<TimeOfDay>);
    let to = resolver.optional("to", spec.to.as_deref(), str::parse::<TimeOfDay>);
    if spec.timezone.is_none() {
        resolver.report_table(explain::missing("timezone"));
    }
    Some(Window {
        days,
        from: from.unwrap_or_default(),
        to: to.unwrap_or_default(),
        timezone: resolver.optional("timezone", spec.timezone.as_deref(), timezone)?,
    })
}

pub fn timezone(name: &str) -> Result<TimeZone, String> {
    if let Some(zone) = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()) {
        return Ok(zone);
    }
    let names: Vec<_> = tz::db().available().map(|name| name.to_string()).collect();
    let hint = match explain::nearest(name, names.iter().map(String::as_str)) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if names.is_empty() => "this machine has no time zones; install tzdata".into(),
        None => "expected a name such as `Europe/Berlin` or `UTC`".into(),
    };
    Err(format!(
        "unknown time zone `{}`; {hint}",
        explain::redacted(name)
    ))
}
