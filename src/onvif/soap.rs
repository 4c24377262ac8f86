//! SOAP 1.2 requests to one device, and its two kinds of login: HTTP digest and WS-UsernameToken.
//!
//! As the Core Specification says, the first request has no credentials. A device with digest
//! answers it with a challenge, and one without with the fault `NotAuthorized`.

use std::path::Path;

use gstreamer::glib;
use jiff::{SignedDuration, Timestamp};
use roxmltree::{Document, Node};
use sha1::{Digest, Sha1};
use url::Url;

use super::xml;
use crate::secret::{Secret, redact};
use crate::source::{CameraUrl, DisconnectReason, Fingerprint, PostClient, Source};

const WSS: &str = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss";

/// What a device is told, and what is accepted from it.
#[derive(Clone, Default)]
pub struct Access {
    /// A username and its password.
    pub login: Option<(String, Secret)>,
    pub tls_fingerprint: Option<Fingerprint>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it asks for a login")]
    NeedsLogin,
    #[error(
        "it refused the username or password; many cameras have separate ONVIF users, \
         which are added in their web page"
    )]
    LoginRefused,
    #[error("its certificate is not trusted; if it is the right one, add --tls-fingerprint {0}")]
    Untrusted(Fingerprint),
    #[error(transparent)]
    Connection(DisconnectReason),
    #[error("it did not answer in time; check the address, and the camera's power and cable")]
    Timeout,
    /// The device is there, but gave no usable answer to this request.
    #[error("{0}")]
    Answer(String),
}

impl From<DisconnectReason> for Error {
    fn from(reason: DisconnectReason) -> Self {
        match reason {
            DisconnectReason::NoCredentials => Self::NeedsLogin,
            DisconnectReason::Unauthorized
            | DisconnectReason::Forbidden(_)
            | DisconnectReason::BasicRefused(_)
            | DisconnectReason::Unsupported(_) => Self::LoginRefused,
            DisconnectReason::Untrusted(fingerprint) => Self::Untrusted(fingerprint),
            other => Self::Connection(other),
        }
    }
}

/// One service of a device.
pub struct Service {
    pub namespace: &'static str,
    pub url: Url,
}

pub struct Session {
    client: PostClient,
    login: Option<(String, Secret)>,
    sends_token: bool,
    /// How far the device's clock is ahead. It refuses a token whose time is seconds from its own.
    pub clock_offset: SignedDuration,
}

impl Session {
    pub fn new(url: &Url, access: Access, cancellable: gio::Cancellable) -> Result<Self, Error> {
        let (url, login) = (camera_url(url)?, access.login.clone());
        Ok(Self {
            client: PostClient::new(&url, login, access.tls_fingerprint, cancellable)?,
            login: access.login,
            sends_token: false,
            clock_offset: SignedDuration::ZERO,
        })
    }

    /// Sends the request `operation`, and passes its response to `read`. In `arguments`, the prefix
    /// `m` is the service's namespace, and `tt` is ONVIF's schema. Blocks.
    ///
    /// A wrong password is sent at most three times, since cameras lock an account after a handful.
    pub fn call<T>(
        &mut self,
        service: &Service,
        operation: &str,
        arguments: &str,
        read: impl Fn(Node) -> T,
    ) -> Result<T, Error> {
        loop {
            let may_try_token = self.login.is_some() && !self.sends_token;
            match self.call_once(service, operation, arguments, &read) {
                // Some devices offer digest, but know their ONVIF users only by the token.
                Err(Error::LoginRefused) if may_try_token => {
                    self.client.stop_answering_challenges()
                }
                Err(Error::NeedsLogin) if may_try_token => {}
                Err(Error::NeedsLogin) if self.sends_token => return Err(Error::LoginRefused),
                result => return result,
            }
            self.sends_token = true;
        }
    }

    fn call_once<T>(
        &mut self,
        Service { namespace, url }: &Service,
        operation: &str,
        arguments: &str,
        read: impl Fn(Node) -> T,
    ) -> Result<T, Error> {
        let login = self.login.as_ref().filter(|_| self.sends_token);
        let clock_offset = self.clock_offset;
        let envelope = || {
            let header = login.map(|login| security_header(login, clock_offset));
            format!(
                "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\
                 <s:Envelope xmlns:s=\"http://www.w3.org/2003/05/soap-envelope\" \
                 xmlns:m=\"{namespace}\" xmlns:tt=\"http://www.onvif.org/ver10/schema\">\
                 {}<s:Body><m:{operation}>{arguments}</m:{operation}></s:Body></s:Envelope>",
                header.unwrap_or_default()
            )
        };
        let media_type =
            format!("application/soap+xml; charset=utf-8; action=\"{namespace}/{operation}\"");
        let (status, body) = self.client.post(&camera_url(url)?, &media_type, envelope)?;
        if matches!(status.code, 401 | 403) {
            return Err(Error::NeedsLogin);
        }
        let text = xml::repaired(&body);
        if let Ok(document) = Document::parse(&text) {
            if let Some(response) = xml::first(document.root(), &format!("{operation}Response")) {
                return Ok(read(response));
            }
            if let Some(fault) = xml::first(document.root(), "Fault") {
                return Err(read_fault(fault, operation));
            }
        }
        Err(Error::Answer(format!(
            "it answered \"{status}\" without ONVIF; turn ONVIF on in the camera, and check its \
             port, which may be 80, 8000, 8080 or 2020"
        )))
    }
}

fn camera_url(url: &Url) -> Result<CameraUrl, Error> {
    match Source::parse(url.as_str(), Path::new("")) {
        Ok(Source::Camera(url)) => Ok(url),
        _ => Err(Error::Answer(
            "it names an address that is not valid".into(),
        )),
    }
}

fn read_fault(fault: Node, operation: &str) -> Error {
    // ONVIF's own code is NotAuthorized. The others are those of WS-Security.
    const LOGIN_CODES: [&str; 3] = ["NotAuthorized", "FailedAuthentication", "InvalidSecurity"];
    let codes = xml::all(fault, "Value").filter_map(|value| value.text());
    let (codes, reason) = (String::from_iter(codes), xml::text(fault, "Text"));
    if LOGIN_CODES.iter().any(|code| codes.contains(code))
        || reason.to_lowercase().contains("not authorized")
    {
        return Error::NeedsLogin;
    }
    Error::Answer(format!("it refused {operation}: {:.200}", redact(&reason)))
}

fn security_header((username, password): &(String, Secret), offset: SignedDuration) -> String {
    let nonce = fastrand::u128(..).to_le_bytes();
    let now = Timestamp::now();
    let created = format!("{:.0}", now.checked_add(offset).unwrap_or(now));
    format!(
        "<s:Header><wsse:Security xmlns:wsse=\"{WSS}-wssecurity-secext-1.0.xsd\" \
         xmlns:wsu=\"{WSS}-wssecurity-utility-1.0.xsd\"><wsse:UsernameToken>\
         <wsse:Username>{}</wsse:Username>\
         <wsse:Password Type=\"{WSS}-username-token-profile-1.0#PasswordDigest\">{}</wsse:Password>\
         <wsse:Nonce EncodingType=\"{WSS}-soap-message-security-1.0#Base64Binary\">{}</wsse:Nonce>\
         <wsu:Created>{created}</wsu:Created></wsse:UsernameToken></wsse:Security></s:Header>",
        xml::escape(username),
        password_digest(&nonce, &created, password.expose()),
        glib::base64_encode(&nonce),
    )
}

fn password_digest(nonce: &[u8], created: &str, password: &str) -> String {
    let hash = Sha1::digest([nonce, created.as_bytes(), password.as_bytes()].concat());
    glib::base64_encode(&hash).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_is_that_of_the_example_in_the_onvif_programmers_guide() {
        let nonce = glib::base64_decode("LKqI6G/AikKCQrN0zqZFlg==");
        let digest = password_digest(&nonce, "2010-09-16T07:50:45Z", "userpassword");
        assert_eq!(digest, "tuOSpGlFlIXsozq4HFNeeGeFLEI=");
    }
}
