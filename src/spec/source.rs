//! The keys of a stream that say where its video is, and how to get at it.

use std::path::{Path, PathBuf};

use super::table::{Entry, Table};
use super::{Error, SecretFiles, limits};
use crate::frame::{Matrix, Range};
use crate::ingest::{Source, SourceSettings};
use crate::secret::Secret;
use crate::text;

pub const PASSWORD: [&str; 2] = ["password", "password_file"];
const RANGES: [(&str, Range); 2] = [("limited", Range::Limited), ("full", Range::Full)];
const MATRICES: [(&str, Matrix); 3] = [
    ("bt601", Matrix::Bt601),
    ("bt709", Matrix::Bt709),
    ("bt2020", Matrix::Bt2020),
];

pub fn url(entry: &Entry) -> Result<Source, Error> {
    Source::parse(&entry.get::<String>()?, entry.folder()).map_err(|error| entry.error(error))
}

/// The keys of `[defaults]` that a stream has already answered in another way.
pub fn overruled(stream: &Table, source: &Source) -> Vec<&'static str> {
    let url = match source {
        Source::Camera(url) => Some(url),
        Source::File(_) => None,
    };
    let mut keys = Vec::new();
    if url.is_some_and(|url| url.username.is_some()) {
        keys.push("username");
    }
    let in_url = url.is_some_and(|url| url.password.is_some());
    if in_url || stream.has("password") || stream.has("password_file") {
        keys.extend(PASSWORD);
    }
    keys
}

pub fn read(
    table: &mut Table,
    source: Source,
    secret_files: SecretFiles,
) -> Result<SourceSettings, Error> {
    let mut settings = SourceSettings::new(source);
    settings.username = table.optional("username", Entry::get)?;
    settings.password = secret(table, PASSWORD, secret_files)?;
    table.set("auth", &mut settings.auth, Entry::get)?;
    table.set("transport", &mut settings.transport, Entry::get)?;
    settings.tls_fingerprint = table.optional("tls_fingerprint", Entry::get)?;
    table.set("decode", &mut settings.decode, Entry::get)?;
    settings.range = table.optional("range", |entry| entry.choice(&RANGES))?;
    settings.matrix = table.optional("matrix", |entry| entry.choice(&MATRICES))?;
    let timeout = |entry: &Entry| entry.seconds(0.1..=3600.0);
    let timeouts = &mut settings.timeouts;
    table.set("packet_timeout_seconds", &mut timeouts.packets, timeout)?;
    table.set("picture_timeout_seconds", &mut timeouts.picture, timeout)?;
    Ok(settings)
}

/// What is written at `key`, or in the file that `file_key` names.
pub fn secret(
    table: &mut Table,
    [key, file_key]: [&'static str; 2],
    secret_files: SecretFiles,
) -> Result<Option<Secret>, Error> {
    match (table.take(key), table.take(file_key)) {
        (Some(_), Some(file)) => {
            Err(file.error(format_args!("give this or `{key}`, but not both")))
        }
        (Some(password), None) => password.get().map(Some),
        (None, Some(file)) if secret_files == SecretFiles::Read => from_file(&file).map(Some),
        (None, _) => Ok(None),
    }
}

pub fn from_file(entry: &Entry) -> Result<Secret, Error> {
    let path = secret_path(entry)?;
    let text = text::read(&path, limits::PASSWORD_BYTES).map_err(|error| entry.error(error))?;
    // Spaces may be part of a password. Line ends cannot be.
    let password = text.trim_matches(['\r', '\n']);
    let problem = if password.is_empty() {
        "is empty"
    } else if password.contains(['\r', '\n', '\0']) {
        "must hold the password alone, on one line of UTF-8"
    } else {
        return Ok(Secret::new(password));
    };
    Err(entry.error(format_args!("{} {problem}", path.display())))
}

pub fn secret_path(entry: &Entry) -> Result<PathBuf, Error> {
    credential(&entry.get::<PathBuf>()?).map_or_else(|| entry.path(), Ok)
}

/// What systemd's `LoadCredential=` has put in place under this name.
fn credential(name: &Path) -> Option<PathBuf> {
    let folder = PathBuf::from(std::env::var_os("CREDENTIALS_DIRECTORY")?);
    Some(folder.join(name)).filter(|path| path.is_file())
}
