//! Sends POST requests to a camera's control interface, with the logins and the certificate checks
//! of its streams. It uses no proxy and follows no redirect.

use std::io::Read;

use super::request::{Content, send};
use crate::secret::Secret;
use crate::source::address::CameraUrl;
use crate::source::auth::Authenticator;
use crate::source::disconnect::DisconnectReason;
use crate::source::fingerprint::Fingerprint;
use crate::source::settings::Auth;
use crate::source::status::Status;

/// A recorder with hundreds of profiles stays well below this.
const MAX_BODY_BYTES: u64 = 8 << 20;

pub struct PostClient {
    /// `None` once the caller logs in by other means.
    authenticator: Option<Authenticator>,
    tls_fingerprint: Option<Fingerprint>,
    cancellable: gio::Cancellable,
}

impl PostClient {
    /// The password goes by Basic authentication only inside TLS.
    pub fn new(
        url: &CameraUrl,
        login: Option<(String, Secret)>,
        tls_fingerprint: Option<Fingerprint>,
        cancellable: gio::Cancellable,
    ) -> Result<Self, DisconnectReason> {
        let auth = if url.tls { Auth::Auto } else { Auth::Digest };
        Ok(Self {
            authenticator: Some(Authenticator::with_login(url, login, auth)?),
            tls_fingerprint,
            cancellable,
        })
    }

    /// From now on a challenge is returned like any other response.
    pub fn stop_answering_challenges(&mut self) {
        self.authenticator = None;
    }

    /// Blocks. `body` is called again if a challenge makes it repeat the request.
    pub fn post(
        &mut self,
        url: &CameraUrl,
        media_type: &str,
        body: impl Fn() -> String,
    ) -> Result<(Status, Vec<u8>), DisconnectReason> {
        loop {
            let content = Content {
                media_type,
                text: &body(),
            };
            let (head, input) = send(
                url,
                Some(content),
                self.authenticator.as_mut(),
                self.tls_fingerprint,
                &self.cancellable,
            )?;
            if let Some(authenticator) = &mut self.authenticator
                && authenticator.note_response(&head.status, &head.bytes("www-authenticate"))?
            {
                continue;
            }
            // Not every camera closes the connection when it is asked to.
            let length = head.text("content-length").trim().parse();
            let limit = length.unwrap_or(u64::MAX).min(MAX_BODY_BYTES);
            let mut bytes = Vec::new();
            // A body that was cut short fails to parse, and some cameras reset after a whole one.
            let _ = head
                .with_body(input)
                .body
                .take(limit)
                .read_to_end(&mut bytes);
            return Ok((head.status, bytes));
        }
    }
}
