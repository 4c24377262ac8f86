//! Checks on the parts of a URL as users type it, shared by cameras, sinks and the fleet.

use percent_encoding::percent_decode_str;

/// Whether `text` has a character that sets off credentials in a URL, however mistyped that is.
pub fn may_hold_credentials(text: &str) -> bool {
    text.contains([':', '@', '=', '?', '&', ';', '%', '\\', '：', '＠'])
}

/// A host is printed, and URL syntax would allow `camera&password=secret` as one.
pub fn is_host(text: &str) -> bool {
    let is_name = text
        .chars()
        .all(|c| c.is_alphanumeric() || "-._".contains(c));
    url::Host::parse(text).is_ok() && (is_name || text.starts_with('['))
}

/// Text with a `%` that starts no escape was not escaped at all, and stays as it is.
pub fn unescape(text: &str) -> String {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) if text.split('%').skip(1).all(is_escape) => decoded.into_owned(),
        _ => text.to_owned(),
    }
}
