//! The camera's side of digest authentication (RFC 7616).

use std::collections::BTreeSet;
use std::sync::Mutex;

use gstreamer::glib::{ChecksumType, compute_checksum_for_data};
use sightd::internals::ingest::SourceSettings;
use sightd::internals::secret::Secret;

use super::Request;

pub const PASSWORD: &str = "daffodil";
const REALM: &str = "Gate, north";

pub fn with_password(settings: SourceSettings, password: &str) -> SourceSettings {
    SourceSettings {
        username: Some("viewer".into()),
        password: Some(Secret::new(password)),
        ..settings
    }
}

#[derive(Default)]
pub struct Guard {
    /// The `algorithm` of each challenge. Only the last is accepted.
    pub algorithms: &'static [&'static str],
    pub has_qop: bool,
    /// Each nonce serves one request.
    pub changes_nonce: bool,
    pub state: Mutex<GuardState>,
}

#[derive(Default)]
pub struct GuardState {
    nonce: u32,
    counts: BTreeSet<String>,
    pub wrong_logins: u32,
}

impl Guard {
    pub fn new(algorithms: &'static [&'static str], has_qop: bool) -> Self {
        Self {
            algorithms,
            has_qop,
            ..Self::default()
        }
    }

    /// The status and the headers of the refusal, unless the request has the right password.
    pub fn refusal(&self, request: &Request) -> Option<String> {
        let mut state = self.state.lock().unwrap();
        let given = request.header("Authorization");
        let field = |name: &str| {
            let rest = given
                .split_once(&format!(" {name}="))
                .map_or("", |(_, rest)| rest);
            rest.split(',').next().unwrap().trim_matches('"')
        };
        let algorithm = self.algorithms.last().unwrap().trim_matches('"');
        let kind = if algorithm.contains("256") {
            ChecksumType::Sha256
        } else {
            ChecksumType::Md5
        };
        let hash = |text: String| {
            compute_checksum_for_data(kind, text.as_bytes())
                .unwrap()
                .to_string()
        };
        let (nonce, client_nonce) = (field("nonce"), field("cnonce"));
        let mut secret = hash(format!("viewer:{REALM}:{PASSWORD}"));
        if algorithm.ends_with("-sess") {
            secret = hash(format!("{secret}:{nonce}:{client_nonce}"));
        }
        let count = if self.has_qop {
            format!("{}:{client_nonce}:auth:", field("nc"))
        } else {
            String::new()
        };
        let target = hash(format!("{}:{}", request.method, request.target));
        let is_right = field("response") == hash(format!("{secret}:{nonce}:{count}{target}"))
            && (field("algorithm"), field("opaque")) == (algorithm, "kept")
            && (!self.has_qop || state.counts.insert(count));
        if is_right && nonce == state.nonce.to_string() {
            state.nonce += u32::from(self.changes_nonce);
            return None;
        }
        state.wrong_logins += u32::from(!is_right && !given.is_empty());
        let qop = if self.has_qop {
            ", qop=\"auth,auth-int\""
        } else {
            ""
        };
        let challenges = self.algorithms.iter().map(|algorithm| {
            format!(
                "WWW-Authenticate: Digest realm=\"{REALM}\", nonce=\"{}\", opaque=\"kept\", algorithm={algorithm}{qop}\r\n",
                state.nonce
            )
        });
        Some(format!(
            "401 Unauthorized\r\n{}",
            String::from_iter(challenges)
        ))
    }
}
