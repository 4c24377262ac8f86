//! Checks on the parts of a URL as users type it, shared by cameras, sinks and the fleet.

use percent_encoding::percent_decode_str;

/// Whether `text` has a character that delimits credentials in a URL, even in a mistyped one.
pub fn may_hold_credentials(text: &str) -> bool {
    text.contains([':', '@', '=', '?', '&', ';', '%', '\\', '：', '＠'])
}

/// Whether `text` is a plain host name or address. Hosts are printed, and URL syntax alone would
/// accept `camera&password=secret` as one.
pub fn is_host(text: &str) -> bool {
    let is_name = text
        .chars()
        .all(|c| c.is_alphanumeric() || "-._".contains(c));
    url::Host::parse(text).is_ok() && (is_name || text.starts_with('['))
}

/// Percent-decodes `text`. If a `%` in it starts no valid escape, the text was not encoded, and is
/// returned unchanged.
pub fn unescape(text: &str) -> String {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) if text.split('%').skip(1).all(is_escape) => decoded.into_owned(),
        _ => text.to_owned(),
    }
}
