//! The columns of a camera list, which are the plain keys of a stream, and the values of their cells.
//!
//! No message repeats a cell, since a row whose cells have shifted may have its password in any.

use anyhow::{Result, bail, ensure};
use gstreamer::glib::{self, NormalizeMode};
use serde_json::Value;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    /// Text that names a file, which a path finds from the CSV's folder.
    Path,
    /// One of a few words, in any case.
    Choice,
    Boolean,
    Integer,
    Number,
    List,
    ChoiceList,
    /// A width and a height.
    Size,
}

pub struct Column {
    pub key: &'static str,
    pub kind: Kind,
}

const fn column(key: &'static str, kind: Kind) -> Column {
    Column { key, kind }
}

static COLUMNS: &[Column] = &[
    column("name", Kind::Text),
    column("url", Kind::Text),
    column("evidence_url", Kind::Text),
    column("enabled", Kind::Boolean),
    column("detectors", Kind::List),
    column("detect", Kind::List),
    column("classifiers", Kind::List),
    column("model", Kind::Text),
    column("threshold", Kind::Number),
    column("username", Kind::Text),
    column("password", Kind::Text),
    column("password_file", Kind::Path),
    column("password_env", Kind::Text),
    column("auth", Kind::Choice),
    column("transport", Kind::Choice),
    column("tls_fingerprint", Kind::Text),
    column("decode", Kind::Choice),
    column("idle", Kind::Choice),
    column("range", Kind::Choice),
    column("matrix", Kind::Choice),
    column("rotate", Kind::Integer),
    column("packet_timeout_seconds", Kind::Number),
    column("picture_timeout_seconds", Kind::Number),
    column("priority", Kind::Integer),
    column("device", Kind::Integer),
    column("max_size", Kind::Size),
    column("kernel", Kind::Path),
    column("health", Kind::ChoiceList),
    column("clip_before_seconds", Kind::Number),
    column("clip_after_seconds", Kind::Number),
    column("mark_snapshots", Kind::Boolean),
];

/// The keys of a stream that are tables.
const TABLES: [&str; 7] = [
    "thresholds",
    "flow",
    "ground",
    "lines",
    "zones",
    "ignore",
    "masks",
];

/// Other usual headings, as [`letters`] spells them, and the key of each.
const ALIASES: [(&str, &str); 8] = [
    ("cameraname", "name"),
    ("rtspurl", "url"),
    ("streamurl", "url"),
    ("user", "username"),
    ("login", "username"),
    ("pass", "password"),
    ("passwd", "password"),
    ("pwd", "password"),
];

/// What a spreadsheet saves for a failed lookup, or for a password that it took for a formula.
const FORMULA_ERRORS: [&str; 10] = [
    "#NAME?", "#N/A", "#REF!", "#VALUE!", "#ERROR!", "#NV", "#BEZUG!", "#WERT!", "#NOM?", "#NAAM?",
];

/// A heading without its case, its spaces and its punctuation.
fn letters(heading: &str) -> String {
    let letters = heading
        .chars()
        .filter(|c| c.is_alphanumeric() || *c == '\0');
    letters.flat_map(char::to_lowercase).take(64).collect()
}

/// Also removes the invisible characters that come with text pasted from a web page.
pub fn trim(cell: &str) -> &str {
    cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'))
}

/// A list may have other columns, such as notes. But one that was meant for sightd must not be left
/// out, or its cameras would run without a password or a mask.
pub fn check_ignorable(heading: &str) -> Result<()> {
    let table = letters(heading.split('.').next().unwrap_or_default());
    ensure!(
        !TABLES.contains(&table.as_str()),
        "the column `{table}` cannot be imported, since that key is a table; remove the column, \
         and set it in the dashboard or the config"
    );
    let found = letters(heading);
    let is_typo_of = |column: &&Column| {
        let key = letters(column.key);
        strsim::osa_distance(&found, &key) <= (key.len() + 1) / 6
    };
    if let Some(Column { key, .. }) = COLUMNS.iter().find(is_typo_of) {
        bail!("unknown column `{found}`; did you mean `{key}`? If not, rename or remove it");
    }
    Ok(())
}

impl Column {
    pub fn with_heading(heading: &str) -> Option<&'static Self> {
        let heading = letters(heading);
        let alias = ALIASES.iter().find(|(alias, _)| *alias == heading);
        let wanted = alias.map_or(heading.as_str(), |(_, key)| key);
        let is_wanted =
            |column: &&Self| column.key.chars().filter(|&c| c != '_').eq(wanted.chars());
        COLUMNS.iter().find(is_wanted)
    }

    /// The value of a cell that is not empty.
    pub fn value(&self, cell: &str) -> Result<Value, &'static str> {
        if cell.contains(char::REPLACEMENT_CHARACTER) {
            return Err(
                "it is not UTF-8; save the file as \"CSV UTF-8\", or name its encoding, \
                        as in --encoding windows-1252",
            );
        }
        if cell.contains(|c: char| c.is_control() && c != '\n')
            || (cell.contains('\n') && !self.is_list())
        {
            return Err("it holds a line break or an invisible control character; type it again");
        }
        let is_rounded = self.kind == Kind::Text && cell.contains("E+") && number(cell).is_ok();
        if is_rounded || FORMULA_ERRORS.contains(&cell) {
            return Err(
                "the spreadsheet has turned it into a formula's error or a rounded number; \
                 format the column as text, and type it again",
            );
        }
        let choice = |word: &str| Value::from(word.to_lowercase().replace(' ', "_"));
        Ok(match self.kind {
            // macOS may store an accent apart from its letter.
            Kind::Text if self.key == "name" => {
                glib::normalize(cell, NormalizeMode::DefaultCompose)
                    .as_str()
                    .into()
            }
            Kind::Text | Kind::Path => cell.into(),
            Kind::Choice => choice(cell),
            Kind::Boolean => boolean(cell)?.into(),
            Kind::Integer => integer(cell.trim_end_matches('°'))?.into(),
            Kind::Number => number(cell)?.into(),
            Kind::List => items(cell).collect(),
            Kind::ChoiceList => items(cell).map(choice).collect(),
            Kind::Size => size(cell)
                .ok_or("expected a width and a height, as in 960x540")?
                .into(),
        })
    }

    fn is_list(&self) -> bool {
        matches!(self.kind, Kind::List | Kind::ChoiceList)
    }
}

/// A spreadsheet writes TRUE and FALSE in the language of its user.
fn boolean(cell: &str) -> Result<bool, &'static str> {
    match cell.to_lowercase().as_str() {
        "true" | "yes" | "y" | "on" | "1" | "wahr" | "vrai" | "verdadero" | "vero" | "waar" => {
            Ok(true)
        }
        "false" | "no" | "n" | "off" | "0" | "falsch" | "faux" | "falso" | "onwaar" => Ok(false),
        _ => Err("expected true or false"),
    }
}

fn number(cell: &str) -> Result<f64, &'static str> {
    let (digits, divisor) = match cell.strip_suffix('%') {
        Some(percentage) => (percentage.trim_end(), 100.0),
        None => (cell, 1.0),
    };
    if let Some((whole, fraction)) = digits.split_once(',')
        && fraction.len() == 3
        && whole.parse().is_ok_and(|whole: u32| whole > 0)
    {
        return Err(
            "its comma could separate thousands or decimals; write it without, or with a point",
        );
    }
    let number = digits.replace(',', ".").parse().ok();
    let number = number.filter(|number: &f64| number.is_finite());
    Ok(number.ok_or("expected a number")? / divisor)
}

fn integer(cell: &str) -> Result<i64, &'static str> {
    let number = number(cell).ok().filter(|number| number.fract() == 0.0);
    Ok(number.ok_or("expected a whole number")? as i64)
}

fn size(cell: &str) -> Option<Vec<i64>> {
    let sides = items(cell).flat_map(|item| item.split(['x', 'X', '×', '*', ' ']));
    let sides = sides
        .filter(|side| !side.is_empty())
        .map(|side| integer(side).ok());
    sides
        .collect::<Option<Vec<_>>>()
        .filter(|sides| sides.len() == 2)
}

/// A space separates no items, since labels such as `traffic light` have one. The brackets and quotes
/// of TOML may be there, and `[]` is the empty list.
fn items(cell: &str) -> impl Iterator<Item = &str> {
    let items = cell.trim_matches(['[', ']']).split([',', ';', '|', '\n']);
    let items = items.map(|item| trim(item).trim_matches(['"', '\'']));
    items.filter(|item| !item.is_empty())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::json;

    use super::*;
    use crate::spec::types::StreamSpec;

    fn value(heading: &str, cell: &str) -> Result<Value, &'static str> {
        Column::with_heading(heading).unwrap().value(cell)
    }

    #[test]
    fn every_key_of_a_stream_is_a_column_or_a_table() {
        let error = serde_json::from_value::<StreamSpec>(json!({"name": 0})).unwrap_err();
        let error = error.to_string();
        let keys = BTreeSet::from_iter(error.split('`').skip(1).step_by(2));
        let known = COLUMNS.iter().map(|column| column.key).chain(TABLES);
        assert_eq!(keys, known.collect());
    }

    #[test]
    fn cells_are_read_as_spreadsheets_write_them() {
        for (heading, cell, meant) in [
            ("Camera Name", "Bu\u{308}ro", json!("Büro")),
            ("PASSWORD", "007", json!("007")),
            ("Enabled", "FALSCH", json!(false)),
            ("threshold", "0,450", json!(0.45)),
            ("threshold", "45 %", json!(0.45)),
            ("rotate", "9.0E+01", json!(90)),
            ("transport", "UDP", json!("udp")),
            ("Max size", "960 × 540", json!([960, 540])),
            (
                "detect",
                "car; traffic light",
                json!(["car", "traffic light"]),
            ),
            ("detect", "[\"car\", \"bus\"]", json!(["car", "bus"])),
            (
                "health",
                "Out of focus\nmoved",
                json!(["out_of_focus", "moved"]),
            ),
            ("health", "[]", json!([])),
        ] {
            assert_eq!(value(heading, cell), Ok(meant));
        }
    }

    #[test]
    fn a_cell_that_is_unclear_is_refused() {
        for (heading, cell) in [
            ("picture_timeout_seconds", "1,200"),
            ("threshold", "NaN"),
            ("priority", "1.5"),
            ("enabled", "maybe"),
            ("max_size", "960"),
            ("password", "gr\u{fffd}n"),
            ("password", "#NAME?"),
            ("password", "1,23457E+11"),
            ("username", "#N/A"),
            ("name", "a\0"),
        ] {
            assert!(value(heading, cell).is_err(), "{cell}");
        }
    }

    #[test]
    fn the_usual_columns_of_an_inventory_are_ignored() {
        for heading in [
            "Notes", "Date", "Make", "MAC", "Port", "Path", "Site", "Service",
        ] {
            assert!(check_ignorable(heading).is_ok(), "{heading}");
        }
    }
}
