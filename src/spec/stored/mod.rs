//! The streams and alerts that were written through the API. docs/guide/write-api.md has the rules.
//!
//! Each is a [`Record`]. A stream's record either defines a camera, or holds the keys in which a
//! camera of the config files differs from its table. `resolve::with_records` applies them.

mod edit;
mod export;
mod file_camera;
mod import;
mod keys;
mod login;
mod records;
#[cfg(test)]
mod tests;
mod view;

pub use edit::{Action, Change, Edit, EditError, Edited, Precondition};
pub use export::Passwords;
pub(super) use file_camera::{effective_keys, rotation};
pub use keys::Keys;
pub(super) use records::{MaskedPicture, Record};
pub use records::{RECORDS_FILE, Records, Section, Unreadable};
pub use view::{Summary, TableView};
