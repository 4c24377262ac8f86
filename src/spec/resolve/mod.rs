//! Turns what the user wrote into settings: it applies the defaults, checks the values, makes the
//! paths whole, and reads the passwords, certificates and kernels that they name.

mod alert;
mod attributes;
mod classifier;
mod detect;
mod detector;
mod endpoint;
mod fleet;
mod ground;
mod model_file;
mod network;
mod payload;
mod picture;
mod resolver;
mod rules;
mod search;
mod secrets;
mod service;
mod sink;
mod stream;
mod values;
mod with_records;

use std::collections::{BTreeMap, BTreeSet};

use super::errors::{ConfigErrors, Scope};
use super::locations::KeyLocations;
use super::parse::SpecFile;
use super::{Config, MOTION, SecretFiles, Spec, is_plain};
use resolver::Resolver;
pub use secrets::read_password_argument;
pub use with_records::FileConfig;

/// Resolves every table but the alerts that has no error, and adds the errors of the others to `errors`.
pub fn resolve(
    files: Vec<SpecFile>,
    locations: KeyLocations,
    secret_files: SecretFiles,
    errors: &mut ConfigErrors,
) -> FileConfig {
    let mut tables = Tables {
        files: &files,
        secret_files,
        errors,
    };
    let mut config = Config::default();
    let storage = tables.section("storage", |s| &s.storage, service::storage);
    config.storage = storage.unwrap_or_default();
    let server = tables.section("server", |s| &s.server, service::server);
    (config.server, config.access) = server.unwrap_or_default();
    let compute = tables.section("compute", |s| &s.compute, service::compute);
    config.compute = compute.unwrap_or_default();
    config.fleet = tables.section("fleet", |s| &s.fleet, fleet::resolve);
    let search = tables.section("search", |s| &s.search, search::resolve);
    config.search = search.unwrap_or_default();

    // A detector with an error keeps its name, so that the streams that list it get no second error.
    let mut detector_names: BTreeSet<&str> = locations.names("detectors").collect();
    if !detector_names.insert(MOTION) {
        config.detectors.remove(MOTION);
    }
    let detectors = tables.named("detectors", |s| &s.detectors, detector::resolve);
    config.detectors.extend(detectors);

    let search_model = config.search.model.as_ref();
    config.classifiers = tables.named(
        "classifiers",
        |s| &s.classifiers,
        |resolver, spec| classifier::resolve(resolver, spec, search_model),
    );

    let mut defaults = stream::Defaults::new(detector_names);
    defaults.classifier_names = locations.names("classifiers").map(String::from).collect();
    let mut detect = detect::DetectKeys::default();
    tables.section(
        "defaults",
        |s| &s.defaults,
        |resolver, spec| {
            defaults.set(resolver, spec);
            detect = detect.overwritten(resolver, spec);
            Some(())
        },
    );
    let streams = tables.named(
        "streams",
        |s| &s.streams,
        |resolver, spec| {
            let detect = detect.overwritten(resolver, spec);
            let stream = defaults.resolve(resolver, spec)?;
            detect.check_used(resolver, spec, &stream, &config);
            Some((stream, detect))
        },
    );
    for (name, (mut stream, detect)) in streams {
        detect.apply(&name, &mut stream, &mut config);
        config.streams.insert(name, stream);
    }

    let node = config.fleet.as_ref().map(|fleet| fleet.node.as_str());
    config.sinks = tables.named(
        "sinks",
        |s| &s.sinks,
        |resolver, spec| sink::resolve(resolver, spec, node),
    );
    config.locations = locations;
    check_sinks_apart(&config, errors);
    check_masks_have_streams(&files, errors);
    config.add_misconfigured_streams(errors);
    FileConfig::new(config, files, defaults, detect)
}

/// A mask under a misspelt stream name would leave the real camera unmasked, so it stops the start.
fn check_masks_have_streams(files: &[SpecFile], errors: &mut ConfigErrors) {
    for file in files {
        for (name, stream) in &file.spec.streams {
            let key = ["streams", name.as_str()];
            if stream.url.is_none() && !stream.masks.is_empty() && !file.has_errors_in(&key) {
                let problem = "these masks belong to no camera; is the stream's name misspelt?";
                errors.add(Scope::Config, file.error(&key, problem));
            }
        }
    }
}

/// Finds the top-level tables in the files, and gives each a [`Resolver`] of its own.
struct Tables<'a> {
    files: &'a [SpecFile],
    secret_files: SecretFiles,
    errors: &'a mut ConfigErrors,
}

impl<'a> Tables<'a> {
    /// Resolves a section that one file at most has.
    fn section<S: 'a, T>(
        &mut self,
        name: &'a str,
        select: fn(&Spec) -> &Option<Box<S>>,
        resolve: impl FnOnce(&mut Resolver<'a>, &'a S) -> Option<T>,
    ) -> Option<T> {
        let mut files = self.files.iter();
        let (file, spec) = files.find_map(|file| Some((file, select(&file.spec).as_deref()?)))?;
        let mut resolver = Resolver::new(file, vec![name], self.secret_files);
        let value = resolve(&mut resolver, spec);
        resolver.finish(value, self.errors)
    }

    /// Resolves the named tables of `section`, from all the files.
    fn named<S: 'a, T>(
        &mut self,
        section: &'a str,
        select: fn(&Spec) -> &BTreeMap<String, S>,
        resolve: impl Fn(&mut Resolver<'a>, &'a S) -> Option<T>,
    ) -> BTreeMap<String, T> {
        let mut values = BTreeMap::new();
        for file in self.files {
            for (name, spec) in select(&file.spec) {
                let key = vec![section, name.as_str()];
                if let Err(problem) = check_name(name) {
                    let error = file.error(&key, problem);
                    self.errors.add(Scope::of_key(&key), error);
                    continue;
                }
                let mut resolver = Resolver::new(file, key, self.secret_files);
                let value = resolve(&mut resolver, spec);
                if let Some(value) = resolver.finish(value, self.errors) {
                    values.insert(name.clone(), value);
                }
            }
        }
        values
    }
}

/// The names of streams, detectors and sinks go into URLs, topics and file names.
pub fn check_name(name: &str) -> Result<(), String> {
    values::check_printable(name)?;
    if !is_plain(name) {
        return Err("a name may hold only letters, digits, `-` and `_`".into());
    }
    Ok(())
}

fn check_sinks_apart(config: &Config, errors: &mut ConfigErrors) {
    for (index, (name, sink)) in config.sinks.iter().enumerate() {
        let mut earlier = config.sinks.iter().take(index);
        if let Some((other, _)) = earlier.find(|(_, other)| other.shares_file_with(sink)) {
            let problem = format!("sink `{other}` already writes there");
            let error = config.locations.error("sinks", name, problem);
            errors.add(Scope::Config, error);
        }
    }
}
