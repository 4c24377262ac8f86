//! Logs in to a camera, over RTSP or HTTP: which challenges get the password, and how often.

mod challenge;
mod digest;

use std::collections::BTreeSet;
use std::sync::Mutex;

use gstreamer::glib;

use self::challenge::Challenge;
use self::digest::Digest;
use super::address::CameraUrl;
use super::disconnect::{BasicRefusal, DisconnectReason};
use super::settings::{Auth, CameraSettings};
use super::status::Status;
use crate::secret::Secret;
use crate::sync::lock;

/// Cameras lock an account after a handful of wrong passwords. The second try is for a camera that
/// has changed its nonce without saying so, or that offers an algorithm which it does not accept.
const MAX_REFUSALS: u32 = 2;
const MAX_STALE_NONCES: u32 = 3;

/// The host and port of every camera that has offered digest since the process started.
static OFFERED_DIGEST: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

enum Login {
    Basic,
    Digest(Digest),
}

pub(super) struct Authenticator {
    address: String,
    is_tls: bool,
    auth: Auth,
    credentials: Option<(String, Secret)>,
    /// It is at another address than the configured one.
    is_redirected: bool,
    login: Option<Login>,
    /// The camera has granted a request that had the credentials.
    is_accepted: bool,
    /// These two count for the current request.
    refusals: u32,
    stale_nonces: u32,
}

impl Authenticator {
    pub fn new(settings: &CameraSettings) -> Result<Self, DisconnectReason> {
        let has_credentials = settings.username.is_some() || settings.password.is_some();
        let username = settings.username.clone().unwrap_or_default();
        let password = settings.password.clone().unwrap_or_else(|| Secret::new(""));
        let credentials = has_credentials.then_some((username, password));
        Self::with_login(&settings.url, credentials, settings.auth)
    }

    pub fn with_login(
        url: &CameraUrl,
        credentials: Option<(String, Secret)>,
        auth: Auth,
    ) -> Result<Self, DisconnectReason> {
        if let Some((username, password)) = &credentials
            && (username.contains(char::is_control) || password.expose().contains('\0'))
        {
            let problem =
                "the username or password holds a character that cannot be sent; change it";
            return Err(DisconnectReason::Unsupported(problem.into()));
        }
        Ok(Self {
            address: url.address(),
            is_tls: url.tls,
            auth,
            credentials,
            is_redirected: false,
            login: None,
            is_accepted: false,
            refusals: 0,
            stale_nonces: 0,
        })
    }

    /// The `Authorization` header of a request, once the camera has asked for one.
    pub fn authorization(&mut self, method: &str, uri: &[u8]) -> Option<Vec<u8>> {
        let (username, password) = self.credentials.as_ref()?;
        Some(match self.login.as_mut()? {
            Login::Basic => {
                let pair = format!("{username}:{}", password.expose());
                format!("Basic {}", glib::base64_encode(pair.as_bytes())).into_bytes()
            }
            Login::Digest(digest) => digest.answer(username, password.expose(), method, uri),
        })
    }

    /// Takes the `WWW-Authenticate` of a response. Returns true if the request should be repeated
    /// with a new `Authorization`, and false if the response is not about logging in.
    pub fn note_response(
        &mut self,
        status: &Status,
        challenges: &[u8],
    ) -> Result<bool, DisconnectReason> {
        let was_sent = self.login.is_some();
        // Some cameras hide their paths from strangers, and send their challenge with a 404.
        let hides_path =
            status.code == 404 && !was_sent && self.credentials.is_some() && !challenges.is_empty();
        if status.code == 401 || hides_path {
            self.choose_login(status, &Challenge::parse_all(challenges))?;
            return Ok(true);
        }
        if status.code == 403 && was_sent {
            return Err(DisconnectReason::Forbidden(status.clone()));
        }
        self.is_accepted |= was_sent;
        self.refusals = 0;
        self.stale_nonces = 0;
        Ok(false)
    }

    /// Call this before a request goes to `target`, which is `None` if it cannot be parsed.
    pub fn note_redirect(&mut self, target: Option<&CameraUrl>) {
        self.is_redirected |=
            !target.is_some_and(|to| to.tls == self.is_tls && to.address() == self.address);
        self.login = None;
        self.is_accepted = false;
    }

    fn choose_login(
        &mut self,
        status: &Status,
        challenges: &[Challenge],
    ) -> Result<(), DisconnectReason> {
        let offers = |scheme| challenges.iter().any(|challenge| challenge.is(scheme));
        if offers("Digest") {
            lock(&OFFERED_DIGEST).insert(self.address.clone());
        }
        if self.credentials.is_none() {
            return Err(DisconnectReason::NoCredentials);
        }
        let login = match self.choose_digest(challenges) {
            Some(digest) => Some(Login::Digest(digest)),
            None if offers("Basic") && (!offers("Digest") || self.auth == Auth::Any) => {
                self.check_basic().map_err(DisconnectReason::BasicRefused)?;
                Some(Login::Basic)
            }
            None => None,
        };
        if self.login.is_some() {
            if challenges
                .iter()
                .any(|challenge| challenge.lists("stale", "true"))
            {
                self.stale_nonces += 1;
            } else {
                self.refusals += 1;
            }
        }
        let problem = match login {
            _ if self.refusals >= MAX_REFUSALS || (self.refusals > 0 && login.is_none()) => {
                return Err(if self.is_accepted {
                    DisconnectReason::Forbidden(status.clone())
                } else {
                    DisconnectReason::Unauthorized
                });
            }
            _ if self.stale_nonces > MAX_STALE_NONCES => {
                "the camera calls each of its digest nonces stale; set its clock, or restart it"
            }
            None => {
                "the camera offers no login that sightd knows, so the password was not tried; \
                 turn on digest authentication with MD5 or SHA-256 in the camera"
            }
            Some(_) => {
                self.login = login;
                return Ok(());
            }
        };
        Err(DisconnectReason::Unsupported(problem.into()))
    }

    /// The camera's first choice. After that, the algorithm that has worked, or another than the
    /// one that has not.
    fn choose_digest(&self, challenges: &[Challenge]) -> Option<Digest> {
        let mut offered = challenges.iter().filter_map(Digest::new);
        let Some(Login::Digest(last)) = &self.login else {
            return offered.next();
        };
        let mut chosen = offered
            .min_by_key(|digest| (digest.algorithm == last.algorithm) != self.is_accepted)?;
        chosen.continue_from(last);
        Some(chosen)
    }

    fn check_basic(&self) -> Result<(), BasicRefusal> {
        match self.auth {
            Auth::Digest => Err(BasicRefusal::Forbidden),
            Auth::Auto if self.is_redirected => Err(BasicRefusal::Redirected),
            Auth::Auto if lock(&OFFERED_DIGEST).contains(&self.address) => {
                Err(BasicRefusal::Downgraded)
            }
            Auth::Auto | Auth::Any => Ok(()),
        }
    }
}
