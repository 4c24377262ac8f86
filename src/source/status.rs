//! The status of an RTSP or HTTP response, and what to do about one that is an error.

use std::fmt;

use crate::secret::redact;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub code: u16,
    phrase: String,
}

impl Status {
    /// Keeps only the plain words of `phrase`. It may quote any part of the requested path, which
    /// may hold a password.
    pub(super) fn new(code: u16, phrase: &str) -> Self {
        const MAX_WORDS: usize = 8;
        // Only errors are ever shown, and masking searches every secret.
        let phrase = if code == 200 {
            String::new()
        } else {
            redact(phrase)
        };
        let is_plain = |word: &&str| word.chars().all(|c| c.is_ascii_alphabetic() || c == '-');
        let words = phrase.split_whitespace().filter(is_plain).take(MAX_WORDS);
        Self {
            code,
            phrase: Vec::from_iter(words).join(" "),
        }
    }

    pub(super) fn advice(&self) -> &'static str {
        match self.code {
            300..=399 => "put the address that it redirects to in `url`",
            403 => "check that it allows this host's address, and set `username` and `password`",
            429 | 453 | 503 => {
                "it is starting, or has too many viewers; close some, or raise its limit"
            }
            461 => "it accepts neither TCP nor unicast UDP; turn one of them on in the camera",
            500 => "check the path in the URL, and restart the camera if this lasts",
            _ => "check the path in the URL",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.code, self.phrase)
    }
}
