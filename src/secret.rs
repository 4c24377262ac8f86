//! Passwords and tokens, which must never reach a log, a metric or a message.

use std::fmt;
use std::sync::{Arc, Mutex, Weak};

use crate::sync::lock;

const MASK: &str = "***";

/// Every live secret, so that [`redact`] can mask it in the text of libraries.
static SECRETS: Mutex<Vec<Weak<str>>> = Mutex::new(Vec::new());

/// A password. It has no `Display` and no `Serialize`, and its `Debug` shows a mask.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(Arc<str>);

impl Secret {
    pub fn new(text: impl Into<Arc<str>>) -> Self {
        let text = text.into();
        if !text.is_empty() {
            let mut secrets = lock(&SECRETS);
            if secrets.len() == secrets.capacity() {
                secrets.retain(|secret| secret.strong_count() > 0);
                // Otherwise a nearly full list would be swept again for each short-lived secret.
                let live = secrets.len();
                secrets.reserve(live);
            }
            secrets.push(Arc::downgrade(&text));
        }
        Self(text)
    }

    /// Wraps a URL's path, which may contain a secret. A path as short as `1` or `h264` contains
    /// none, and is not registered, because masking those words everywhere would garble every
    /// message.
    pub fn of_path(path: String) -> Self {
        const MIN_SECRET_LEN: usize = 10;
        if path.len() < MIN_SECRET_LEN {
            Self(path.into())
        } else {
            Self::new(path)
        }
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

/// Masks every secret in text that a library or a camera wrote.
pub(crate) fn redact(text: &str) -> String {
    // A Basic header is the password in Base64, and a digest can be cracked offline.
    if text.contains("Authorization") {
        return format!("Authorization: {MASK}");
    }
    // An SDP's keys for SRTP, as they are written there and in caps.
    if ["inline:", "mikey ", "srtp-key"]
        .iter()
        .any(|key| text.contains(key))
    {
        return format!("SRTP key: {MASK}");
    }
    let text = mask_paths(text);
    let mut found: Vec<Arc<str>> = lock(&SECRETS)
        .iter()
        .filter_map(Weak::upgrade)
        .filter(|secret| text.contains(&**secret))
        .collect();
    // Longest first: if one secret contains another, masking the shorter would leave the rest
    // readable.
    found.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    found
        .iter()
        .fold(text, |text, secret| text.replace(&**secret, MASK))
}

/// Masks the path of every RTSP URL. It may contain a secret that GStreamer or the camera has
/// re-encoded.
fn mask_paths(text: &str) -> String {
    let mask = |word: &str| {
        let url = word.find("rtsp://").or_else(|| word.find("rtsps://"));
        let path = url.and_then(|at| word[at..].match_indices('/').nth(2).map(|(to, _)| at + to));
        match path {
            Some(path) => format!("{}/{MASK}{}", &word[..path], &word[word.trim_end().len()..]),
            None => word.to_owned(),
        }
    };
    text.split_inclusive(char::is_whitespace)
        .map(mask)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_inside_another_leaves_nothing_of_either() {
        let secrets = [Secret::new("tulip"), Secret::new("tulip-and-rose")];
        assert_eq!(redact("a tulip-and-rose, a tulip"), "a ***, a ***");
        assert_eq!(format!("{secrets:?}"), "[***, ***]");
    }

    #[test]
    fn a_key_for_srtp_is_masked() {
        let line = "crypto: '1 AES_CM_128_HMAC_SHA1_80 inline:AQIDBAUG'";
        assert!(!redact(line).contains("AQIDBAUG"));
    }
}
