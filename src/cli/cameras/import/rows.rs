//! Turns the rows of a sheet into streams' keys, and finds the mistakes that need no config to see.

use std::collections::HashMap;
use std::path::Path;

use serde_json::Value;

use super::columns::{Column, Kind, trim};
use super::sheet::{Row, Sheet};
use crate::ingest::Source;
use crate::model::network::ModelSource;
use crate::spec::{self, Keys};

pub struct Camera {
    pub row: usize,
    pub name: String,
    /// Without the cells that have a mistake.
    pub keys: Keys,
}

/// A mistake, which never repeats a URL or a password.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub row: usize,
    pub text: String,
}

impl Problem {
    pub fn new(row: usize, column: &str, text: impl std::fmt::Display) -> Self {
        let text = match column {
            "" => text.to_string(),
            column => format!("{column}: {text}"),
        };
        Self { row, text }
    }
}

impl Camera {
    /// A mistake that the config or the daemon has found in `key`. Their `message` may quote the value,
    /// which in a shifted row is a password. So that is masked, unless it is the typo of a known word.
    pub fn problem(&self, key: &str, message: &str) -> Problem {
        let (fact, fix) = message.split_at(message.find("; ").unwrap_or(message.len()));
        let values = match self.keys.get(key) {
            _ if fix.contains("did you mean") => &[],
            Some(Value::Array(values)) => values.as_slice(),
            Some(value) => std::slice::from_ref(value),
            None => &[],
        };
        let words = values.iter().filter_map(Value::as_str);
        let fact = words.fold(fact.to_owned(), |fact, word| fact.replace(word, "***"));
        Problem::new(self.row, key, fact + fix)
    }

    pub fn source(&self, key: &str) -> Option<Source> {
        Source::parse(self.keys.get(key)?.as_str()?, Path::new("")).ok()
    }

    /// Each camera URL without its login, with its key. Many streams may play one video file.
    pub fn addresses(&self) -> impl Iterator<Item = (&'static str, String)> {
        ["url", "evidence_url"].into_iter().filter_map(|key| {
            let source = self.source(key)?;
            matches!(source, Source::Camera(_)).then(|| (key, source.without_login()))
        })
    }
}

/// The rows that have a URL and a name of their own. Relative paths start from `folder`, which is
/// absolute.
pub fn cameras(sheet: &Sheet, folder: &Path, problems: &mut Vec<Problem>) -> Vec<Camera> {
    let (mut names, mut addresses) = (HashMap::new(), HashMap::new());
    let mut cameras = Vec::new();
    for row in &sheet.rows {
        let camera = read_row(sheet, row, folder, problems);
        let mut is_usable = !camera.name.is_empty() && camera.keys.contains_key("url");
        let first = *names.entry(camera.name.clone()).or_insert(row.number);
        if first != row.number && !camera.name.is_empty() {
            let text = format!("duplicate: row {first} has the name `{}` too", camera.name);
            problems.push(Problem::new(row.number, "name", text));
            is_usable = false;
        }
        for (key, address) in camera.addresses() {
            let first = *addresses.entry(address).or_insert(row.number);
            if first != row.number {
                let text = format!("duplicate: row {first} has the same address");
                problems.push(Problem::new(row.number, key, text));
                is_usable = false;
            }
        }
        if is_usable {
            cameras.push(camera);
        }
    }
    cameras
}

fn read_row(sheet: &Sheet, row: &Row, folder: &Path, problems: &mut Vec<Problem>) -> Camera {
    let mut report = |column, text: &str| problems.push(Problem::new(row.number, column, text));
    let mut camera = Camera {
        row: row.number,
        name: String::new(),
        keys: Keys::default(),
    };
    let cell = |key| {
        let cell = sheet.position(key).and_then(|index| row.cells.get(index));
        cell.map_or("", String::as_str)
    };
    let mut surplus = row.cells.iter().skip(sheet.columns.len());
    if surplus.any(|cell| !trim(cell).is_empty()) {
        report(
            "",
            "it has more cells than the header; put a cell that holds the separator in quotes",
        );
        return camera;
    }
    for key in ["name", "url"] {
        if trim(cell(key)).is_empty() {
            report(key, "it is empty");
        }
    }
    let is_padded = |key| cell(key) != trim(cell(key)) && !trim(cell(key)).is_empty();
    if is_padded("password") && !is_padded("url") && !is_padded("name") {
        report(
            "password",
            "it starts or ends with a space; remove that, or if it belongs there, put the password \
             in the URL with %20 for it",
        );
    }
    for (column, cell) in sheet.columns.iter().zip(&row.cells) {
        let Some(column) = column.filter(|_| !trim(cell).is_empty()) else {
            continue;
        };
        let value = column.value(trim(cell)).map_err(str::to_owned);
        match value.and_then(|value| checked(column, value, folder)) {
            Ok(Value::String(name)) if column.key == "name" => camera.name = name,
            Ok(value) => camera.keys.extend([(column.key.to_owned(), value)]),
            Err(text) => report(column.key, &text),
        }
    }
    camera
}

/// Checks a name or a URL, and makes a path absolute, since the config is in another folder.
fn checked(column: &Column, value: Value, folder: &Path) -> Result<Value, String> {
    let may_hold_url = ["url", "evidence_url", "model", "password"].contains(&column.key);
    if !may_hold_url && value.to_string().contains("://") {
        return Err("it holds a URL; are the cells in the right columns?".into());
    }
    let Some(text) = value.as_str() else {
        return Ok(value);
    };
    let existing = |path: &Path| path.exists().then(|| Value::from(path.to_string_lossy()));
    match column.key {
        "name" => spec::check_name(text).map(|()| value),
        "url" | "evidence_url" => match Source::parse(text, folder) {
            Ok(Source::Camera(_)) => Ok(value),
            Ok(Source::File(path)) => existing(&path).ok_or_else(|| {
                "it is neither a URL such as rtsp://host/path, nor a video file that exists".into()
            }),
            Err(error) => Err(error.to_string()),
        },
        "model" => match ModelSource::parse(Path::new(text), folder) {
            ModelSource::Path(path) => existing(&path).ok_or_else(|| {
                "it is neither a built-in detection model nor a file that exists; \
                 if the column holds the camera's model, rename it"
                    .into()
            }),
            ModelSource::Hub(_) | ModelSource::BuiltIn(_) => Ok(value),
        },
        _ if column.kind == Kind::Path => {
            existing(&folder.join(text)).ok_or_else(|| "there is no such file".into())
        }
        _ => Ok(value),
    }
}
