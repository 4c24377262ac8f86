//! A stream's table, and `[defaults]`, which has the same keys.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::de::DeserializeOwned;

use super::table::{Entry, Table};
use super::{Error, MOTION, SecretFiles, explain, limits, source};
use crate::analysis::settings::{KernelSource, StreamSettings};
use crate::evidence::ClipSettings;
use crate::frame::MAX_SIDE;
use crate::geometry::{Size, Vec2};
use crate::health::Condition;
use crate::ingest::{Source, SourceSettings};
use crate::rules::{IgnoreSettings, LineSettings, RuleSettings, ZoneSettings};
use crate::text;

/// A stream's settings, nested by what has to start again when they change.
#[derive(Clone, Debug, PartialEq)]
pub struct StreamConfig {
    pub source: SourceSettings,
    pub analysis: StreamSettings,
    /// Keys of [`Config::detectors`](super::Config::detectors).
    pub detectors: Vec<String>,
    pub rules: RuleSettings,
    pub clip: ClipSettings,
    /// What the camera is watched for.
    pub health: Vec<Condition>,
}

impl StreamConfig {
    /// What a stream is when only its URL is given.
    pub fn new(source: Source) -> Self {
        Self {
            source: SourceSettings::new(source),
            analysis: StreamSettings::default(),
            detectors: vec![MOTION.to_owned()],
            rules: RuleSettings::default(),
            clip: ClipSettings::default(),
            health: Condition::ALL.into(),
        }
    }

    /// A stream that does nothing but stay down, with `mistake` as its cause.
    pub fn misconfigured(mistake: &Error) -> Self {
        let mut stream = Self::new(Source::File(PathBuf::new()));
        stream.source.config_error = Some(mistake.to_string());
        stream.detectors.clear();
        stream
    }
}

/// What all the streams of a config are read against.
pub struct Reader<'a, 'c> {
    pub defaults: Table<'a>,
    /// The names of the detectors, including any that has a mistake.
    pub detectors: &'c BTreeSet<String>,
    pub secret_files: SecretFiles,
}

impl<'a> Reader<'a, '_> {
    /// Finds a mistake in `[defaults]` even if every stream overrules it.
    pub fn check_defaults(&self, defaults: Table<'a>) -> Result<(), Error> {
        self.read(defaults, Source::File(PathBuf::new())).map(drop)
    }

    pub fn stream(&self, mut table: Table<'a>) -> Result<StreamConfig, Error> {
        let source = match table.require("url") {
            Ok(url) => source::url(&url)?,
            // The other keys are still checked.
            Err(missing) => {
                table.inherit(&self.defaults, &source::PASSWORD);
                self.read(table, Source::File(PathBuf::new()))?;
                return Err(missing);
            }
        };
        table.inherit(&self.defaults, &source::overruled(&table, &source));
        self.read(table, source)
    }

    fn read(&self, mut table: Table<'a>, source: Source) -> Result<StreamConfig, Error> {
        let detectors = table.optional("detectors", |entry| self.detectors(entry))?;
        let stream = StreamConfig {
            source: source::read(&mut table, source, self.secret_files)?,
            analysis: analysis(&mut table)?,
            detectors: detectors.unwrap_or_else(|| vec![MOTION.to_owned()]),
            health: table
                .optional("health", Entry::get)?
                .unwrap_or_else(|| Condition::ALL.into()),
            clip: clip(&mut table)?,
            rules: RuleSettings {
                lines: rules(&mut table, "lines", |r: &LineSettings| r.points.points())?,
                zones: rules(&mut table, "zones", |r: &ZoneSettings| r.points.points())?,
                ignore: rules(&mut table, "ignore", |r: &IgnoreSettings| r.points.points())?,
            },
        };
        table.finish()?;
        Ok(stream)
    }

    fn detectors(&self, entry: &Entry) -> Result<Vec<String>, Error> {
        let names: Vec<String> = entry.get()?;
        for (index, name) in names.iter().enumerate() {
            if !self.detectors.contains(name) {
                let known = self.detectors.iter().map(String::as_str);
                return Err(entry.error(explain::unknown("detector", name, known)));
            }
            if names[..index].contains(name) {
                return Err(entry.error(format_args!("`{name}` is listed twice")));
            }
        }
        Ok(names)
    }
}

fn analysis(table: &mut Table) -> Result<StreamSettings, Error> {
    let mut settings = StreamSettings::default();
    table.set("priority", &mut settings.priority, |e| e.within(1..=100))?;
    settings.gpu = table.optional("device", Entry::get)?;
    table.set("max_size", &mut settings.max_size, size)?;
    table.set("flow", &mut settings.flow, Entry::get)?;
    settings.kernel = table.optional("kernel", kernel)?;
    Ok(settings)
}

fn clip(table: &mut Table) -> Result<ClipSettings, Error> {
    let mut settings = ClipSettings::default();
    let seconds = |entry: &Entry| entry.seconds(0.0..=60.0);
    table.set("clip_before_seconds", &mut settings.before, seconds)?;
    table.set("clip_after_seconds", &mut settings.after, seconds)?;
    Ok(settings)
}

fn size(entry: &Entry) -> Result<Size, Error> {
    const MIN_SIDE: u32 = 64;
    let is_side = |side| (MIN_SIDE..=MAX_SIDE).contains(&side);
    match entry.get::<Vec<u32>>()?[..] {
        [width, height] if is_side(width) && is_side(height) => Ok(Size::new(width, height)),
        _ => Err(entry.error(format_args!(
            "expected [width, height], each from {MIN_SIDE} to {MAX_SIDE}"
        ))),
    }
}

fn kernel(entry: &Entry) -> Result<KernelSource, Error> {
    let path = entry.path()?;
    let text = text::read(&path, limits::KERNEL_BYTES).map_err(|error| entry.error(error))?;
    Ok(KernelSource { path, text })
}

fn rules<R: DeserializeOwned>(
    table: &mut Table,
    key: &'static str,
    points: impl Fn(&R) -> &[Vec2],
) -> Result<BTreeMap<String, R>, Error> {
    table.named(key, limits::RULES, |_, entry| {
        let rule = entry.get()?;
        let (count, limit) = (points(&rule).len(), limits::POINTS);
        if count > limit {
            let problem = format!("it has {count} points, and the limit is {limit}");
            return Err(entry.error(problem));
        }
        Ok(rule)
    })
}
