//! Answers a digest challenge (RFC 7616, and RFC 2069 for one without `qop`).

use gstreamer::glib;
use sha2::{Digest as _, Sha256, Sha512_256};

use super::challenge::Challenge;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Algorithm {
    Md5,
    Sha256,
    Sha512_256,
}

impl Algorithm {
    /// The hash of `parts`, joined by colons, in hexadecimal.
    fn hash(self, parts: &[&[u8]]) -> Vec<u8> {
        let text = parts.join(&b':');
        let hex = |hash: &[u8]| String::from_iter(hash.iter().map(|byte| format!("{byte:02x}")));
        let hash = match self {
            Self::Md5 => glib::compute_checksum_for_data(glib::ChecksumType::Md5, &text)
                .unwrap_or_default()
                .into(),
            Self::Sha256 => hex(&Sha256::digest(text)),
            Self::Sha512_256 => hex(&Sha512_256::digest(text)),
        };
        hash.into_bytes()
    }
}

#[derive(Clone)]
pub(super) struct Digest {
    pub algorithm: Algorithm,
    is_session: bool,
    challenge: Challenge,
    client_nonce: String,
    count: u32,
}

impl Digest {
    /// `None` unless this is a digest challenge with a known algorithm.
    pub fn new(challenge: &Challenge) -> Option<Self> {
        let mut name = challenge
            .get("algorithm")
            .unwrap_or(b"MD5")
            .to_ascii_uppercase();
        name.retain(u8::is_ascii_alphanumeric);
        let algorithm = match name.strip_suffix(b"SESS").unwrap_or(&name) {
            b"MD5" | b"" => Algorithm::Md5,
            b"SHA256" => Algorithm::Sha256,
            b"SHA512256" => Algorithm::Sha512_256,
            _ => return None,
        };
        challenge.is("Digest").then(|| Self {
            algorithm,
            is_session: name.ends_with(b"SESS"),
            challenge: challenge.clone(),
            client_nonce: format!("{:016x}", fastrand::u64(..)),
            count: 0,
        })
    }

    /// Goes on counting if `earlier` had the same nonce, since a camera may refuse a count twice.
    pub fn continue_from(&mut self, earlier: &Self) {
        if earlier.challenge.get("nonce") == self.challenge.get("nonce") {
            self.count = earlier.count;
        }
    }

    /// The `Authorization` of a request that has no body.
    pub fn answer(&mut self, username: &str, password: &str, method: &str, uri: &[u8]) -> Vec<u8> {
        self.count = self.count.wrapping_add(1);
        let (challenge, algorithm) = (&self.challenge, self.algorithm);
        let [realm, nonce] = ["realm", "nonce"].map(|name| challenge.get(name).unwrap_or_default());
        let qop = ["auth", "auth-int"]
            .into_iter()
            .find(|qop| challenge.lists("qop", qop));
        let (count, client_nonce) = (format!("{:08x}", self.count), self.client_nonce.as_bytes());

        let mut secret = algorithm.hash(&[username.as_bytes(), realm, password.as_bytes()]);
        if self.is_session {
            secret = algorithm.hash(&[&secret, nonce, client_nonce]);
        }
        let request = match qop {
            Some("auth-int") => algorithm.hash(&[method.as_bytes(), uri, &algorithm.hash(&[])]),
            _ => algorithm.hash(&[method.as_bytes(), uri]),
        };
        let response = match qop {
            Some(qop) => algorithm.hash(&[
                &secret,
                nonce,
                count.as_bytes(),
                client_nonce,
                qop.as_bytes(),
                &request,
            ]),
            None => algorithm.hash(&[&secret, nonce, &request]),
        };

        let mut fields = vec![
            quoted("Digest username", username.as_bytes()),
            quoted("realm", realm),
            quoted("nonce", nonce),
            quoted("uri", uri),
            quoted("response", &response),
        ];
        fields.extend(
            challenge
                .get("opaque")
                .map(|opaque| quoted("opaque", opaque)),
        );
        let name = challenge.get("algorithm").filter(|name| !name.is_empty());
        fields.extend(name.map(|name| [b"algorithm=", name].concat()));
        fields.extend(qop.map(|qop| format!("qop={qop}, nc={count}").into_bytes()));
        if qop.is_some() || self.is_session {
            fields.push(quoted("cnonce", client_nonce));
        }
        fields.join(&b", "[..])
    }
}

fn quoted(name: &str, value: &[u8]) -> Vec<u8> {
    let mut field = format!("{name}=\"").into_bytes();
    for &byte in value {
        if matches!(byte, b'"' | b'\\') {
            field.push(b'\\');
        }
        field.push(byte);
    }
    field.push(b'"');
    field
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_responses_are_those_of_section_3_9_1() {
        let sha256 = "753927fa0e85d155564e2e272a28d1802ca10daf4496794697cf8db5856cb6c1";
        for (algorithm, response) in [
            ("MD5", "8ca523f5e9506fed4657c9700eebdbec"),
            ("SHA-256", sha256),
        ] {
            let header = format!(
                "Digest realm=\"http-auth@example.org\", qop=\"auth, auth-int\", \
                 algorithm={algorithm}, nonce=\"7ypf/xlj9XXwfDPEoM4URrv/xwf94BcCAzFZH4GiTo0v\""
            );
            let mut digest = Digest::new(&Challenge::parse_all(header.as_bytes())[0]).unwrap();
            digest.client_nonce = "f2/wE4q74E6zIJEtWaHKaf5wv/H5QzzpXusqGemxURZJ".into();
            let answer = digest.answer("Mufasa", "Circle of Life", "GET", b"/dir/index.html");
            assert!(String::from_utf8(answer).unwrap().contains(response));
        }
    }
}
