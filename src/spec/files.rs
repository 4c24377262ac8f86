//! Reads the text of the main config file and of the files in its `conf.d`.

use std::io;
use std::path::{Path, PathBuf};

use toml::de::DeTable;

use super::errors::{ConfigErrors, Error, Scope};
use super::limits;
use crate::text;

pub struct TextFile {
    pub path: PathBuf,
    pub text: String,
}

/// The main file, and then each file of `conf.d` that can be read. After an error that leaves
/// nothing to parse, it returns `None`.
pub fn read(main: &Path, errors: &mut ConfigErrors) -> Option<Vec<TextFile>> {
    match read_all(main, errors) {
        Ok(files) => Some(files),
        Err(error) => {
            errors.add(Scope::Config, error);
            None
        }
    }
}

/// The `state_dir` of the config at `main`. It is found even in a file with a syntax error
/// elsewhere, so that `sightd reload` can reach the daemon with any config.
pub fn stated_state_dir(main: &Path) -> Result<Option<PathBuf>, Error> {
    let state_dir = |TextFile { path, text }: &TextFile| {
        let (root, _) = DeTable::parse_recoverable(text);
        let server = root.get_ref().get("server")?.get_ref();
        let written = server.get("state_dir")?.get_ref().as_str()?;
        Some(path.parent()?.join(written))
    };
    let files = read_all(main, &mut ConfigErrors::default())?;
    Ok(files.iter().find_map(state_dir))
}

fn read_all(main: &Path, errors: &mut ConfigErrors) -> Result<Vec<TextFile>, Error> {
    let folder = main.with_file_name("conf.d");
    let others = list(&folder)
        .map_err(|error| Error::new(format!("cannot read {}: {error}", folder.display())))?;
    let text = text::read_argument(main, limits::BYTES).map_err(Error::new)?;
    let mut bytes = text.len();
    let path = main.to_owned();
    let mut files = vec![TextFile { path, text }];
    for path in others {
        match text::read(&path, limits::BYTES) {
            Ok(text) if (bytes + text.len()) as u64 > limits::BYTES => {
                let (path, limit) = (path.display(), indicatif::BinaryBytes(limits::BYTES));
                return Err(Error::new(format!(
                    "with {path}, the config is larger than the limit of {limit}"
                )));
            }
            Ok(text) => {
                bytes += text.len();
                files.push(TextFile { path, text });
            }
            Err(error) => {
                let scope = Scope::of_file(&path, &error.ascii().unwrap_or_default());
                errors.add(scope, Error::new(error));
            }
        }
    }
    Ok(files)
}

/// The `.toml` files of a folder that need not exist, without the hidden ones that editors leave.
fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match folder.read_dir() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut paths = Vec::new();
    for entry in entries {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if name.ends_with(".toml") && !name.starts_with('.') {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}
