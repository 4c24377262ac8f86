//! Rewords the errors of the TOML parser and of serde for users, and adds the likely fix.
//!
//! No line of a file and no misplaced value is repeated, since either may hold a password.

use toml::de::DeValue;

use super::limits;
use crate::url_text::may_hold_credentials;

/// A name that the user wrote, or a mask if it could be a misplaced URL.
pub fn redacted(name: &str) -> &str {
    if may_hold_credentials(name) {
        "***"
    } else {
        name
    }
}

/// Whether a name can be shown at all: it is short, on one line, and not a URL.
pub fn is_printable(name: &str) -> bool {
    (1..=limits::NAME).contains(&name.chars().count())
        && !name.contains(char::is_control)
        && !name.contains("://")
}

/// A key as TOML writes it, such as `streams.gate.url`.
pub fn dotted(key: &[&str]) -> String {
    let parts: Vec<_> = key.iter().map(|part| redacted(part)).collect();
    parts.join(".")
}

/// Puts `key` before `problem`, unless it is empty or cannot be shown.
pub fn at_key(key: &[&str], problem: &str) -> String {
    if key.is_empty() || !key.iter().all(|part| is_printable(part)) {
        return problem.to_owned();
    }
    format!("{}: {problem}", dotted(key))
}

pub fn missing(key: &str) -> String {
    format!("`{key}` is missing")
}

/// For a `value` that stands where the table `key` belongs.
pub fn not_a_table(key: &[&str], value: &DeValue) -> String {
    if value.is_array() {
        "expected a table, found a list; use single [brackets]".to_owned()
    } else {
        format!("expected a table, [{}]", dotted(key))
    }
}

/// For a key that stands directly in `section`, which holds only named tables.
pub fn needs_heading(section: &[&str]) -> String {
    format!(
        "expected under a heading such as [{}.NAME]",
        dotted(section)
    )
}

/// Whether a name or a path is plainly a URL, or a mistyped one with credentials.
pub fn is_address(text: &str) -> bool {
    let text = text.to_lowercase();
    let has_login = |word: &str| {
        word.split_once(':')
            .is_some_and(|(_, rest)| rest.contains('@'))
    };
    let marks = ["://", "password=", "passwd=", "pwd=", "token="];
    marks.iter().any(|mark| text.contains(mark)) || text.split_whitespace().any(has_login)
}

/// Says that `found` is none of the `known` names of a `what`, and which of them was probably meant.
pub fn unknown<'a>(what: &str, found: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_LISTED: usize = 100;
    let known: Vec<_> = known.into_iter().collect();
    let fix = match nearest(found, known.iter().copied()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None if known.is_empty() => "there are none".into(),
        None => {
            let listed = &known[..known.len().min(MAX_LISTED)];
            format!("expected one of `{}`", listed.join("`, `"))
        }
    };
    if may_hold_credentials(found) || found.contains('/') {
        format!("unknown {what}; {fix}")
    } else {
        format!("unknown {what} `{}`; {fix}", found.escape_debug())
    }
}

/// The name that `found` could be a typo of.
pub fn nearest<'a>(found: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let found: String = found.to_lowercase().chars().take(128).collect();
    let distance = |name: &str| {
        let edits = strsim::osa_distance(&found, &name.to_lowercase());
        let is_start = found.len() >= 4 && name.starts_with(&found);
        (is_start || edits <= name.len().div_ceil(4)).then_some(edits)
    };
    let near = known.filter_map(|name| Some((distance(name)?, name)));
    near.min().map(|(_, name)| name)
}

/// Rewords serde's `message` about one value, and leaves the value itself out.
pub fn value(message: &str) -> String {
    if let Some(key) = message.strip_prefix("missing field `") {
        return missing(key.trim_end_matches('`'));
    }
    if message == "wanted string or table" {
        return "expected text in quotes".to_owned();
    }
    let Some((found, expected)) = message.rsplit_once(", expected ") else {
        return message.to_owned();
    };
    let known = expected.split('`').skip(1).step_by(2);
    let quoted_after = |start| found.strip_prefix(start)?.strip_suffix('`');
    if let Some(key) = quoted_after("unknown field `") {
        unknown("key", key, known)
    } else if let Some(word) = quoted_after("unknown variant `") {
        unknown("choice", word, known)
    } else if let Some(found) = found.strip_prefix("invalid type: ") {
        let kind = found.split(['`', '"']).next().unwrap_or_default().trim();
        format!("expected {}, found {}", plain(expected), plain(kind))
    } else if found.starts_with("invalid value: integer") {
        format!("expected {}, and this one is out of range", plain(expected))
    } else if found.starts_with("invalid value: string") {
        format!("expected {}", plain(expected))
    } else {
        message.to_owned()
    }
}

/// The user's words for one of serde's types.
fn plain(kind: &str) -> &str {
    match kind {
        "string" | "a string" | "path string" => "text in quotes",
        "sequence" | "a sequence" => "a list in [brackets]",
        "boolean" | "a boolean" => "true or false",
        "integer" | "i64" | "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number",
        "floating point" => "a number with a point",
        "f32" | "f64" => "a number",
        "map" | "a map" => "a table",
        _ if kind.starts_with("struct ") => "a table",
        _ => kind,
    }
}

/// Adds the likely fix to the parser's `message` about the byte `at` of `text`.
pub fn syntax(message: &str, text: &str, at: usize) -> String {
    let (before, after) = text.split_at_checked(at).unwrap_or((text, ""));
    let line = [before.rsplit('\n').next(), after.split('\n').next()];
    let has = |marks: &[char]| line.iter().flatten().any(|part| part.contains(marks));
    let fix = if has(&['“', '”', '‘', '’', '„']) {
        "; replace the curly quotes with straight ones"
    } else if has(&['\u{a0}', '\u{200b}', '\u{feff}', '\0']) {
        "; the line holds an invisible character, so type it anew"
    } else if has(&['\\']) {
        "; text with a backslash goes in 'single quotes'"
    } else {
        ""
    };
    format!("{message}{fix}")
}
