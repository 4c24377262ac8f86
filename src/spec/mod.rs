//! The config: what the user wrote, and the settings that follow from it.
//!
//! Loading has three steps. `files` reads the main file and its `conf.d`. `parse` deserialises each
//! file into a [`Spec`], which holds only what was written. `resolve` applies the defaults, checks
//! the values and reads the files that they name, which gives a [`FileConfig`]. With the API's
//! [`Records`] applied, that is the [`Config`].
//!
//! docs/reference/configuration.md describes every key.

mod alert_types;
mod change;
#[cfg(test)]
mod classifier_tests;
mod classifier_types;
mod config;
mod errors;
pub mod explain;
mod files;
pub mod limits;
mod load;
mod locations;
mod parse;
mod resolve;
#[cfg(test)]
mod round_trip_tests;
mod sensitive;
mod stored;
mod stream_detectors;
#[cfg(test)]
mod tests;
pub mod types;

pub use change::StreamChange;
pub use config::{Access, Config, Right, ServerSettings, StorageSettings, StreamConfig};
pub use errors::Error;
pub use files::stated_state_dir;
pub use resolve::{FileConfig, check_name, read_password_argument};
pub use sensitive::Sensitive;
pub use stored::{
    Action, Change, Edit, EditError, Edited, Keys, Passwords, Precondition, RECORDS_FILE, Records,
    Section, Summary, TableView, Unreadable,
};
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

/// Whether `name` has only characters that need no escaping in a URL, a topic or a file name.
fn is_plain(name: &str) -> bool {
    name.chars().all(is_plain_char)
}

fn is_plain_char(c: char) -> bool {
    c.is_alphanumeric() || c == '-' || c == '_'
}
