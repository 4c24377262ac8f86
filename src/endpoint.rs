//! The address of a broker or a webhook, with its login and the certificates to trust.

use std::fmt;

use async_nats::ConnectOptions;
use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::pki_types::CertificateDer;
use url::{Position, Url};

use crate::secret::Secret;
use crate::tls::{self, Identity};
use crate::url_text::{is_host, unescape};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Mqtt,
    Nats,
    Webhook,
}

impl Protocol {
    /// The schemes with their default ports: first the plain one, then the one for TLS.
    fn schemes(self) -> [(&'static str, u16); 2] {
        match self {
            Self::Mqtt => [("mqtt", 1883), ("mqtts", 8883)],
            Self::Nats => [("nats", 4222), ("tls", 4222)],
            Self::Webhook => [("http", 80), ("https", 443)],
        }
    }
}

/// A parsed URL, in which every credential is a [`Secret`].
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub protocol: Protocol,
    pub tls: bool,
    pub(crate) host: String,
    pub(crate) port: u16,
    /// Includes the query. It is secret because many services put a token there.
    pub(crate) path: Secret,
    pub username: Option<String>,
    pub password: Option<Secret>,
    /// The trusted certificate authorities. If empty, those of the system are used.
    pub authorities: Vec<CertificateDer<'static>>,
    /// The client certificate, for mutual TLS.
    pub identity: Option<Identity>,
}

/// No message repeats the URL, which may hold a password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EndpointError {
    #[error("expected {0}://host:port, or {1}://host:port for TLS; a password goes in `password`")]
    Form(&'static str, &'static str),
    #[error("a broker's URL ends with its port; use `prefix` for topics, and `password`")]
    Path,
    #[error(
        "it is unclear where the password in the URL ends; \
         move it to `password`, and write any other @ as %40 and # as %23"
    )]
    Ambiguous,
}

impl Endpoint {
    pub fn parse(protocol: Protocol, text: &str) -> Result<Self, EndpointError> {
        let schemes = protocol.schemes();
        let form = EndpointError::Form(schemes[0].0, schemes[1].0);
        let url = Url::parse(text).map_err(|_| form)?;
        let mut known = schemes.iter();
        let (_, default_port) = known.find(|(name, _)| *name == url.scheme()).ok_or(form)?;
        let (host, path) = (url.host_str().ok_or(form)?, &url[Position::BeforePath..]);
        // In `user:12/34@host`, the user and half of the password read as a host and its port.
        if url.fragment().is_some() || (url.port().is_some() && path.contains('@')) {
            return Err(EndpointError::Ambiguous);
        }
        // In `http://http://host`, the second scheme reads as the host.
        if !is_host(host)
            || schemes
                .iter()
                .any(|(name, _)| path.starts_with("//") && *name == host)
        {
            return Err(form);
        }
        if protocol != Protocol::Webhook && !matches!(path, "" | "/") {
            return Err(EndpointError::Path);
        }
        let mut username = Some(unescape(url.username())).filter(|name| !name.is_empty());
        let password = url.password().map(unescape);
        // NATS treats a user name without a password as a token.
        let token = username.take_if(|_| protocol == Protocol::Nats && password.is_none());
        Ok(Self {
            protocol,
            tls: url.scheme() == schemes[1].0,
            host: host.to_owned(),
            port: url.port().unwrap_or(*default_port),
            path: Secret::of_path(path.to_owned()),
            username,
            password: password.or(token).map(Secret::new),
            authorities: Vec::new(),
            identity: None,
        })
    }

    /// This endpoint's login and certificates, with the address of `server`.
    pub fn at(&self, server: &Self) -> Self {
        Self {
            host: server.host.clone(),
            port: server.port,
            path: server.path.clone(),
            ..self.clone()
        }
    }

    /// The options of a NATS client with this login and these certificates.
    pub fn nats_options(&self) -> ConnectOptions {
        let mut options = ConnectOptions::new();
        if self.tls {
            options = options
                .require_tls(true)
                .tls_client_config(self.tls_config());
        }
        let password = self
            .password
            .as_ref()
            .map(|secret| secret.expose().to_owned());
        match (self.username.clone(), password) {
            (Some(user), password) => options.user_and_password(user, password.unwrap_or_default()),
            (None, Some(token)) => options.token(token),
            (None, None) => options,
        }
    }

    pub(crate) fn tls_config(&self) -> ClientConfig {
        let trusted = if self.tls && self.authorities.is_empty() {
            rustls_native_certs::load_native_certs().certs
        } else {
            self.authorities.clone()
        };
        tls::client(trusted, self.identity.as_ref())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, _) = self.protocol.schemes()[usize::from(self.tls)];
        write!(f, "{scheme}://{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printing_shows_neither_password_nor_token_nor_path() {
        for (protocol, typed, shown, password) in [
            (
                Protocol::Mqtt,
                "MQTTS://u:canary%2F@h/",
                "mqtts://h:8883",
                "canary/",
            ),
            (
                Protocol::Nats,
                " nats://canary@[::1] ",
                "nats://[::1]:4222",
                "canary",
            ),
            (
                Protocol::Webhook,
                "https://u:c@nary@h/canary?k=canary",
                "https://h:443",
                "c@nary",
            ),
        ] {
            let endpoint = Endpoint::parse(protocol, typed).unwrap();
            assert_eq!(endpoint.to_string(), shown);
            assert!(!format!("{endpoint:?}").contains("nary"));
            assert_eq!(endpoint.password.unwrap().expose(), password);
        }
    }

    #[test]
    fn ambiguous_urls_are_refused() {
        let form = EndpointError::Form("mqtt", "mqtts");
        for (protocol, typed, error) in [
            (Protocol::Mqtt, "broker.example:1883", form),
            (Protocol::Mqtt, "http://broker.example", form),
            (Protocol::Mqtt, "mqtt://", form),
            (Protocol::Mqtt, "mqtt://h/topic", EndpointError::Path),
            (
                Protocol::Webhook,
                "http://u:12/34@h",
                EndpointError::Ambiguous,
            ),
            (
                Protocol::Webhook,
                "http://u:12#34@h",
                EndpointError::Ambiguous,
            ),
        ] {
            assert_eq!(Endpoint::parse(protocol, typed), Err(error), "{typed}");
        }
    }
}
