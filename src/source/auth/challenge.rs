//! Parses `WWW-Authenticate` (RFC 9110, section 11.6.1), as leniently as cameras need.
//!
//! Values stay bytes, since a realm in any encoding is hashed as it was sent.

#[derive(Clone, Default)]
pub(super) struct Challenge {
    scheme: Vec<u8>,
    parameters: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Challenge {
    /// `header` holds the values of all the response's challenges, joined by commas.
    pub fn parse_all(header: &[u8]) -> Vec<Self> {
        let mut challenges = Vec::<Self>::new();
        let mut rest = header;
        while let Some(start) = rest.iter().position(|byte| !b", \t".contains(byte)) {
            let (name, after) = split_before(&rest[start..], b", \t=");
            rest = after;
            match (after.trim_ascii_start(), challenges.last_mut()) {
                ([b'=', text @ ..], challenge) => {
                    let (value, after) = read_value(text.trim_ascii_start());
                    rest = after;
                    if let Some(challenge) = challenge {
                        challenge.parameters.push((name.to_vec(), value));
                    }
                }
                _ => challenges.push(Self {
                    scheme: name.to_vec(),
                    parameters: Vec::new(),
                }),
            }
        }
        challenges
    }

    pub fn is(&self, scheme: &str) -> bool {
        self.scheme.eq_ignore_ascii_case(scheme.as_bytes())
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        let mut parameters = self.parameters.iter();
        let found = parameters.find(|(own, _)| own.eq_ignore_ascii_case(name.as_bytes()));
        found.map(|(_, value)| value.as_slice())
    }

    /// Whether the parameter is `word`, or a list that has it.
    pub fn lists(&self, name: &str, word: &str) -> bool {
        let mut words = self
            .get(name)
            .unwrap_or_default()
            .split(|&byte| byte == b',');
        words.any(|own| own.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
    }
}

fn split_before<'a>(text: &'a [u8], delimiters: &[u8]) -> (&'a [u8], &'a [u8]) {
    let end = text.iter().position(|byte| delimiters.contains(byte));
    text.split_at(end.unwrap_or(text.len()))
}

/// A token or a quoted string, and the text after it.
fn read_value(text: &[u8]) -> (Vec<u8>, &[u8]) {
    let Some(quoted) = text.strip_prefix(b"\"") else {
        let (token, rest) = split_before(text, b", \t");
        return (token.to_vec(), rest);
    };
    let (mut value, mut bytes) = (Vec::new(), quoted.iter());
    while let Some(&byte) = bytes.next() {
        match byte {
            b'"' => break,
            b'\\' => value.extend(bytes.next()),
            _ => value.push(byte),
        }
    }
    (value, bytes.as_slice())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn challenges_are_read_however_they_are_spaced_and_quoted() {
        let header = br#"Negotiate, digest Realm = "a, \"b\"",nonce=c== qop="auth-int, auth", Basic realm="d"#;
        let [_, digest, basic] = &Challenge::parse_all(header)[..] else {
            panic!("not three challenges");
        };
        assert!(digest.is("Digest") && digest.lists("qop", "auth") && basic.is("Basic"));
        assert_eq!(digest.get("realm"), Some(&br#"a, "b""#[..]));
        assert_eq!(digest.get("nonce"), Some(&b"c=="[..]));
    }
}
