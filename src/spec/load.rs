//! Loads a config, and decides which of its errors stop a command, the start or a reload.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use tracing::warn;

use super::errors::{self, ConfigErrors, Error, Scope};
use super::files::TextFile;
use super::{Config, FileConfig, Records, SecretFiles, StreamConfig, files, parse, resolve};
use crate::store;

impl FileConfig {
    /// Loads `path`, and the `.toml` files in the `conf.d` beside it. It fails with the first error.
    pub fn load(path: &Path, secret_files: SecretFiles) -> Result<Arc<Self>, Error> {
        let (files, errors) = Self::load_leniently(path, secret_files);
        let first = errors.iter().next().cloned();
        first.map_or(Ok(files), Err)
    }

    /// Loads every table that has no error. A stream that has one is [`StreamConfig::misconfigured`].
    /// The config must not be run if an error is [`ConfigErrors::fatal`].
    pub fn load_leniently(path: &Path, secret_files: SecretFiles) -> (Arc<Self>, ConfigErrors) {
        let mut errors = ConfigErrors::default();
        let texts = files::read(path, &mut errors);
        Self::of_texts(texts, secret_files, errors)
    }

    /// The errors that the config at `path`, or an empty one, would have with `text` as one more file.
    pub fn errors_with(path: Option<&Path>, text: &str) -> ConfigErrors {
        let mut errors = ConfigErrors::default();
        let mut texts = path.map_or(Some(Vec::new()), |path| files::read(path, &mut errors));
        if let Some(texts) = &mut texts {
            texts.push(TextFile {
                path: "the new file".into(),
                text: text.to_owned(),
            });
        }
        Self::of_texts(texts, SecretFiles::Skip, errors).1
    }

    fn of_texts(
        texts: Option<Vec<TextFile>>,
        secret_files: SecretFiles,
        mut errors: ConfigErrors,
    ) -> (Arc<Self>, ConfigErrors) {
        let parsed = texts.and_then(|texts| parse::parse(texts, &mut errors));
        let (files, locations) = parsed.unwrap_or_default();
        let files = resolve::resolve(files, locations, secret_files, &mut errors);
        (Arc::new(files), errors)
    }

    /// The records in the state folder, for a command that is not the daemon.
    pub fn stored_records(&self) -> Result<Records, Error> {
        let state_dir = self.config().server.state_dir.as_deref();
        let Ok(folder) = store::state_folder_of(self.main_path(), state_dir) else {
            return Ok(Records::default());
        };
        match Records::read(&folder) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                warn!("{error}; going on without any");
                Ok(Records::default())
            }
            read => read.map_err(Error::new),
        }
    }
}

impl Config {
    /// Loads the files and the API's records. It fails with the first error of the files.
    pub fn load(path: &Path, secret_files: SecretFiles) -> Result<Self, Error> {
        let files = FileConfig::load(path, secret_files)?;
        // The records in the default state folder may be those of another config.
        let records = if files.may_have_records() {
            files.stored_records()?
        } else {
            Records::default()
        };
        let config = files.with_records(Arc::new(records));
        config.check_alerts_of_files()?;
        Ok(config)
    }

    /// Whether the API may have added, changed or deleted a stream, here or on another node.
    pub fn api_may_change_streams(&self) -> bool {
        let shares_records = self.fleet.iter().any(|fleet| fleet.secret.is_some());
        !self.records.is_empty() || self.access.allows_writing() || shares_records
    }

    /// Fails if this node has records that it cannot give to its fleet, whose other nodes would run
    /// those cameras without their masks. If the fleet has records of its own, a warning says so.
    pub fn check_records_can_be_shared(&self) -> Result<(), Error> {
        let lacks_secret = self.fleet.iter().any(|fleet| fleet.secret.is_none());
        if lacks_secret && !self.records.is_empty() && self.records.unreadable.is_none() {
            return Err(Error::new(
                "the API has stored cameras, rules or masks on this server, which the fleet's other \
                 nodes get only sealed; give every node the same `secret_file` in [fleet]",
            ));
        }
        Ok(())
    }

    /// Fails if an alert of the files has an error that the API's records cannot have caused.
    pub fn check_alerts_of_files(&self) -> Result<(), Error> {
        const KEYS_ABOUT_STREAMS: [&str; 5] = ["streams", "lines", "zones", "labels", "attributes"];
        let is_of_files = |error: &&Error| {
            let is_about_streams = error
                .field()
                .first()
                .is_some_and(|key| KEYS_ABOUT_STREAMS.contains(&key.as_str()));
            matches!(error.table(), Some(("alerts", name)) if self.files().defines(super::Section::Alerts, name))
                && !(is_about_streams && self.api_may_change_streams())
        };
        self.problems
            .iter()
            .find(is_of_files)
            .cloned()
            .map_or(Ok(()), Err)
    }

    /// Fails with the first problem, but for those of the API's records that `running` has too. A
    /// reload must break nothing that works, and a record that is broken already must not block it.
    pub fn check_reload_of(&self, running: &Self) -> Result<(), Error> {
        let is_tolerated = |error: &Error| {
            let involves_record =
                |(section, name)| self.records.contains(section, name) || section == "alerts";
            error.table().is_some_and(involves_record)
                && running
                    .problems
                    .iter()
                    .any(|known| known.table() == error.table())
        };
        let first = self.problems.iter().find(|error| !is_tolerated(error));
        first.cloned().map_or(Ok(()), Err)
    }

    pub(super) fn add_misconfigured_streams(&mut self, errors: &ConfigErrors) {
        for (scope, error) in errors.scoped() {
            let names = match scope {
                Scope::Config => continue,
                Scope::File(names) => &names[..],
                Scope::Stream(name) => {
                    // A stream that is defined twice has been resolved from its first table.
                    let resolved = self.streams.get(name);
                    if resolved.is_some_and(|stream| stream.source.config_error.is_none()) {
                        self.streams.remove(name);
                    }
                    std::slice::from_ref(name)
                }
            };
            for name in names {
                let name = errors::reported_name(name);
                self.problems
                    .push(error.clone().about(&["streams", &name], error.problem()));
                let stream = self.streams.entry(name);
                stream.or_insert_with(|| StreamConfig::misconfigured(error));
            }
        }
    }
}
