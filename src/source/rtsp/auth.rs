//! Decides which of a camera's authentication challenges get the password.
//!
//! rtspsrc prefers digest within one response. But it answers Basic, which is the password in clear,
//! whenever that is all that a response offers: also after a digest, and after a redirect. So it
//! holds the credentials only from an accepted challenge until the next request.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use gstreamer::{self as gst, prelude::*};
use gstreamer_rtsp::rtsp_message::RTSPMessage;

use super::challenge::{self, Response};
use super::signals::argument;
use crate::secret::Secret;
use crate::source::address::{CameraUrl, Source};
use crate::source::disconnect::{BasicRefusal, DisconnectReason};
use crate::source::output::SourceOutput;
use crate::source::settings::{Auth, RtspSettings};
use crate::sync::lock;

/// `gst_rtsp_connection_set_auth` refuses a name with a colon, and the connection then keeps the
/// method and the credentials that it has, with the new nonce. This covers the responses to UDP
/// keep-alives, which no extension sees.
const KEEP_CREDENTIALS: &str = ":";

/// The host and port of every camera that has offered digest since the process started.
static OFFERED_DIGEST: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

struct Authenticator {
    url: CameraUrl,
    auth: Auth,
    credentials: Option<(String, Secret)>,
    is_redirected: AtomicBool,
    output: Arc<SourceOutput>,
}

/// Creates an rtspsrc that logs in to the camera.
pub(super) fn rtspsrc(
    settings: &RtspSettings,
    output: Arc<SourceOutput>,
) -> Result<gst::Element, DisconnectReason> {
    let credentials = credentials(settings)?;
    let has_credentials = credentials.is_some();
    let authenticator = Authenticator {
        url: settings.url.clone(),
        auth: settings.auth,
        credentials,
        is_redirected: AtomicBool::new(false),
        output: output.clone(),
    };
    let source = challenge::rtspsrc(move |source, response| match response {
        Response::Challenge { offers_digest } => authenticator.answer(source, offers_digest),
        Response::Redirect(location) => authenticator.note_redirect(&location),
    })?;
    if has_credentials {
        watch_requests(&source, output);
    }
    Ok(source)
}

fn credentials(settings: &RtspSettings) -> Result<Option<(String, Secret)>, DisconnectReason> {
    let (username, password) = (settings.username.as_ref(), settings.password.as_ref());
    if username.is_none() && password.is_none() {
        return Ok(None);
    }
    let username = username.cloned().unwrap_or_default();
    let password = password.cloned().unwrap_or_else(|| Secret::new(""));
    if username.contains(char::is_control) || password.expose().contains('\0') {
        let problem = "the username or password holds a character that RTSP cannot carry";
        return Err(DisconnectReason::Unsupported(problem.into()));
    }
    Ok(Some((username, password)))
}

impl Authenticator {
    fn note_redirect(&self, location: &str) {
        let is_same_camera = match Source::parse(location, Path::new("")) {
            Ok(Source::Camera(to)) => to.tls == self.url.tls && to.address() == self.url.address(),
            _ => location.starts_with('/') && !location.starts_with("//"),
        };
        if !is_same_camera {
            self.is_redirected.store(true, Ordering::Relaxed);
        }
    }

    fn answer(&self, source: &gst::Element, offers_digest: bool) {
        if offers_digest {
            lock(&OFFERED_DIGEST).insert(self.url.address());
        }
        let Some((username, password)) = &self.credentials else {
            return;
        };
        match self.basic_refusal() {
            Some(refusal) if !offers_digest => {
                self.output.end(DisconnectReason::BasicRefused(refusal));
                // Without a name, rtspsrc gives up the request.
                source.set_property("user-id", None::<&str>);
            }
            _ => {
                source.set_property("user-id", username);
                source.set_property("user-pw", password.expose());
            }
        }
    }

    fn basic_refusal(&self) -> Option<BasicRefusal> {
        match self.auth {
            Auth::Any => None,
            Auth::Digest => Some(BasicRefusal::Forbidden),
            Auth::Auto if self.is_redirected.load(Ordering::Relaxed) => {
                Some(BasicRefusal::Redirected)
            }
            Auth::Auto => lock(&OFFERED_DIGEST)
                .contains(&self.url.address())
                .then_some(BasicRefusal::Downgraded),
        }
    }
}

/// Takes the credentials back before each request, and limits how often they are tried.
///
/// rtspsrc sends a refused password eight times over, which is enough to lock an account. It adds
/// credentials while sending, so a request that already has them is being repeated. One repeat is
/// allowed, since a camera may call a digest's nonce stale.
fn watch_requests(source: &gst::Element, output: Arc<SourceOutput>) {
    let repeated = AtomicBool::new(false);
    source.connect("before-send", false, move |arguments| {
        if let Some(source) = argument::<gst::Element>(arguments, 0) {
            source.set_property("user-id", KEEP_CREDENTIALS);
            source.set_property("user-pw", "");
        }
        let is_repeat = argument::<&RTSPMessage>(arguments, 1)
            .is_some_and(|request| !request.parse_auth_credentials().is_empty());
        let refused = repeated.swap(is_repeat, Ordering::Relaxed) && is_repeat;
        if refused {
            output.end(DisconnectReason::Unauthorized);
        }
        Some((!refused).to_value())
    });
}
