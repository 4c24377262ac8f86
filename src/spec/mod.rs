//! The config: what the user wrote, and the settings that follow from it.
//!
//! Loading has three steps. `files` reads the main file and its `conf.d`. `parse` deserialises each
//! file into a [`Spec`], which holds only what was written. `resolve` applies the defaults, checks
//! the values and reads the files that they name, which gives a [`Config`].
//!
//! docs/reference/configuration.md describes every key.

mod alert_types;
mod change;
mod classifier_types;
mod config;
mod errors;
mod explain;
mod files;
pub mod limits;
mod locations;
mod parse;
mod resolve;
#[cfg(test)]
mod round_trip_tests;
mod sensitive;
mod stream_detectors;
#[cfg(test)]
mod tests;
pub mod types;

use std::path::Path;

pub use change::StreamChange;
pub use config::{Access, Config, Right, ServerSettings, StorageSettings, StreamConfig};
use errors::Scope;
pub use errors::{ConfigErrors, Error};
pub use files::stated_state_dir;
pub use resolve::read_password_argument;
pub use sensitive::Sensitive;
pub use stream_detectors::detector_name;
pub use types::Spec;

/// The detector that exists without being defined, for streams that name none.
pub const MOTION: &str = "motion";

/// Whether to open password files, which someone who only analyses a recording may not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecretFiles {
    Read,
    Skip,
}

impl Config {
    /// Loads `path`, and the `.toml` files in the `conf.d` beside it. It fails with the first error.
    pub fn load(path: &Path, secret_files: SecretFiles) -> Result<Self, Error> {
        let (config, errors) = Self::load_leniently(path, secret_files);
        let first = errors.iter().next().cloned();
        first.map_or(Ok(config), Err)
    }

    /// Loads every table that has no error. A stream that has one is [`StreamConfig::misconfigured`].
    /// The config must not be run if an error is [`ConfigErrors::fatal`].
    pub fn load_leniently(path: &Path, secret_files: SecretFiles) -> (Self, ConfigErrors) {
        let mut errors = ConfigErrors::default();
        let texts = files::read(path, &mut errors);
        let mut config = match texts.and_then(|texts| parse::parse(texts, &mut errors)) {
            Some((files, locations)) => {
                resolve::resolve(&files, locations, secret_files, &mut errors)
            }
            None => Self::default(),
        };
        config.add_misconfigured_streams(&errors);
        (config, errors)
    }

    fn add_misconfigured_streams(&mut self, errors: &ConfigErrors) {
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
                let stream = self.streams.entry(errors::reported_name(name));
                stream.or_insert_with(|| StreamConfig::misconfigured(error));
            }
        }
    }
}

/// Whether `name` has only characters that need no escaping in a URL, a topic or a file name.
fn is_plain(name: &str) -> bool {
    name.chars().all(is_plain_char)
}

fn is_plain_char(c: char) -> bool {
    c.is_alphanumeric() || c == '-' || c == '_'
}
