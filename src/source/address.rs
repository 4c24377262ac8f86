//! Parses a stream's `url`: a camera's address or the path of a file.

use std::fmt;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::secret::Secret;
use crate::url_text::{is_host, may_hold_credentials, unescape};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Camera(CameraUrl),
    File(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Rtsp,
    Http,
}

/// A camera's address, taken apart so that no credential stays in a printable string.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CameraUrl {
    pub(super) protocol: Protocol,
    pub(super) tls: bool,
    host_and_port: String,
    /// Some makes put a password or a token in the path or the query.
    path: Secret,
    pub username: Option<String>,
    pub password: Option<Secret>,
}

/// None of these repeats the URL, which may hold a password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SourceError {
    #[error("the URL is empty; give rtsp://host/path or a video file")]
    Empty,
    #[error(
        "the URL must start with rtsp://, rtsps://, http://, https:// or file://, or be the path of a file that exists"
    )]
    Scheme,
    #[error("the URL has no valid host and port; it should look like rtsp://host:554/path")]
    Host,
    #[error("the URL holds a control character")]
    Control,
    #[error(
        "it is unclear which @ in the URL ends the password; \
         move the password to `password`, and write any other @ as %40"
    )]
    Ambiguous,
    #[error("a file URL must look like file:///folder/video.mp4")]
    FileUrl,
}

impl Source {
    /// Reads a URL or a path. A relative path starts from `base`.
    pub fn parse(text: &str, base: &Path) -> Result<Self, SourceError> {
        let text = text.trim();
        if text.is_empty() {
            return Err(SourceError::Empty);
        }
        if text.contains(char::is_control) {
            return Err(SourceError::Control);
        }
        let Some((scheme, _)) = text.split_once("://") else {
            return if is_path(text, base) {
                Ok(Self::File(base.join(text)))
            } else {
                Err(SourceError::Scheme)
            };
        };
        match scheme.to_ascii_lowercase().as_str() {
            "file" => url::Url::parse(text)
                .ok()
                .and_then(|url| url.to_file_path().ok())
                .filter(|path| is_path(&path.to_string_lossy(), base))
                .map(Self::File)
                .ok_or(SourceError::FileUrl),
            _ => text.parse().map(Self::Camera),
        }
    }
}

impl Source {
    /// A camera's URL without its login, or a file's path. It may hold a password all the same.
    pub fn without_login(&self) -> String {
        match self {
            Self::Camera(url) => url.without_login(),
            Self::File(path) => path.display().to_string(),
        }
    }
}

/// Unlike [`Source::parse`], it refuses a file without looking for it.
impl std::str::FromStr for CameraUrl {
    type Err = SourceError;

    fn from_str(text: &str) -> Result<Self, SourceError> {
        let text = text.trim();
        if text.contains(char::is_control) {
            return Err(SourceError::Control);
        }
        let (scheme, rest) = text.split_once("://").ok_or(SourceError::Scheme)?;
        let (protocol, tls) =
            scheme_named(&scheme.to_ascii_lowercase()).ok_or(SourceError::Scheme)?;
        Self::parse(rest, protocol, tls)
    }
}

/// A file's path is printed, so a mistyped URL must not be taken for one. A file that does not exist
/// yet needs a path that could not be an address.
fn is_path(text: &str, base: &Path) -> bool {
    const EXTENSIONS: [&str; 6] = [".mp4", ".mkv", ".avi", ".mov", ".ts", ".webm"];
    if base.join(text).exists() {
        return true;
    }
    let lowercase = text.to_lowercase();
    if may_hold_credentials(text) || text.contains("//") {
        return false;
    }
    let is_video = EXTENSIONS.iter().any(|end| lowercase.ends_with(end));
    match text.split_once('/') {
        None => is_video || !text.contains(' '),
        Some((first, _)) if first.is_empty() || base.join(first).is_dir() => true,
        Some((first, _)) => {
            let is_scheme = ["rtsp", "http"]
                .iter()
                .any(|scheme| lowercase.starts_with(scheme));
            is_video && !first.contains('.') && !is_scheme
        }
    }
}

impl CameraUrl {
    /// People paste passwords unescaped, so any `@` may be the one that ends the credentials.
    /// The URL is accepted if exactly one reading of it names a host.
    fn parse(text: &str, protocol: Protocol, tls: bool) -> Result<Self, SourceError> {
        let with_credentials = text
            .match_indices('@')
            .map(|(at, _)| (Some(&text[..at]), &text[at + 1..]));
        let mut readings = std::iter::once((None, text))
            .chain(with_credentials)
            .filter_map(|(credentials, address)| Self::read(credentials, address, protocol, tls));
        match (readings.next(), readings.next()) {
            (Some(url), None) => Ok(url),
            (Some(_), Some(_)) => Err(SourceError::Ambiguous),
            (None, _) => Err(SourceError::Host),
        }
    }

    fn read(
        credentials: Option<&str>,
        address: &str,
        protocol: Protocol,
        tls: bool,
    ) -> Option<Self> {
        let (username, password) = match credentials.and_then(|text| text.split_once(':')) {
            Some((username, password)) => (Some(username), Some(password)),
            None => (credentials, None),
        };
        let (host_and_port, path) =
            address.split_at(address.find(['/', '?']).unwrap_or(address.len()));
        let valid = is_host_and_port(host_and_port)
            && !username.is_some_and(|name| name.contains(['/', '?']));
        valid.then(|| Self {
            protocol,
            tls,
            host_and_port: host_and_port.to_owned(),
            path: Secret::of_path(path.strip_prefix('/').unwrap_or(path).replace(' ', "%20")),
            username: username.map(unescape),
            password: password.map(unescape).map(Secret::new),
        })
    }

    /// The host and port, in one spelling for each camera.
    pub fn address(&self) -> String {
        let address = self.host_and_port.to_lowercase();
        let default_port = match (self.protocol, self.tls) {
            _ if split_port(&address).1.is_some() => return address,
            (Protocol::Rtsp, _) => 554,
            (Protocol::Http, false) => 80,
            (Protocol::Http, true) => 443,
        };
        format!("{address}:{default_port}")
    }

    /// The whole URL but for its login, in one spelling. Its path may hold a password.
    pub fn without_login(&self) -> String {
        let host_and_port = self.address();
        Self {
            host_and_port,
            ..self.clone()
        }
        .location()
    }

    pub fn is_same_rtsp_server(&self, other: &Self) -> bool {
        let server = |url: &Self| (url.protocol, url.tls, url.address());
        self.protocol == Protocol::Rtsp && server(self) == server(other)
    }

    pub(super) fn host_and_port(&self) -> &str {
        &self.host_and_port
    }

    /// The path and the query, as an HTTP request has them.
    pub(super) fn request_target(&self) -> String {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'#');
        format!("/{}", utf8_percent_encode(self.path.expose(), ESCAPED))
    }

    /// The address that a redirect's `Location` names.
    pub(super) fn redirected_to(&self, location: &str) -> Option<Self> {
        let base = url::Url::parse(&self.location()).ok()?;
        let target = base.join(location).ok().filter(|_| !location.is_empty())?;
        let (protocol, tls) = scheme_named(target.scheme())?;
        let address = &target[url::Position::BeforeHost..url::Position::AfterQuery];
        Self::read(None, address, protocol, tls)
    }

    /// The address to request, which never holds `user:password@`.
    pub(super) fn location(&self) -> String {
        format!("{self}/{}", self.path.expose())
    }
}

fn scheme_named(scheme: &str) -> Option<(Protocol, bool)> {
    match scheme {
        "rtsp" => Some((Protocol::Rtsp, false)),
        "rtsps" => Some((Protocol::Rtsp, true)),
        "http" => Some((Protocol::Http, false)),
        "https" => Some((Protocol::Http, true)),
        _ => None,
    }
}

fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, Some(port)),
        _ => (text, None),
    }
}

fn is_host_and_port(text: &str) -> bool {
    let (host, port) = split_port(text);
    is_host(host) && port.is_none_or(|port| port.parse::<std::num::NonZeroU16>().is_ok())
}

impl fmt::Display for CameraUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = match self.protocol {
            Protocol::Rtsp => "rtsp",
            Protocol::Http => "http",
        };
        let secure = if self.tls { "s" } else { "" };
        write!(f, "{scheme}{secure}://{}", self.host_and_port)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Camera(url) => url.fmt(f),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Source, SourceError> {
        Source::parse(text, Path::new("/etc/sightd"))
    }

    fn camera(text: &str) -> CameraUrl {
        match parse(text) {
            Ok(Source::Camera(url)) => url,
            other => panic!("{text} gave {other:?}"),
        }
    }

    #[test]
    fn passwords_are_read_escaped_or_not() {
        for (typed, meant) in [
            ("p@ss", "p@ss"),
            ("p/ss", "p/ss"),
            ("p?s", "p?s"),
            ("12#34", "12#34"),
            ("a:b", "a:b"),
            ("50%zz%41", "50%zz%41"),
            ("p%40ss", "p@ss"),
            ("gr%C3%BCn", "grün"),
            ("", ""),
        ] {
            let url = camera(&format!("rtsp://viewer:{typed}@cam.example:8554/a?b=1"));
            assert_eq!(url.username.as_deref(), Some("viewer"));
            assert_eq!(url.password.as_ref().map(Secret::expose), Some(meant));
            assert_eq!(url.location(), "rtsp://cam.example:8554/a?b=1");
        }
    }

    #[test]
    fn addresses_keep_their_meaning() {
        for (typed, location) in [
            (" RTSP://cam.example ", "rtsp://cam.example/"),
            ("rtsps://[::1]:322/x", "rtsps://[::1]:322/x"),
            ("rtsp://viewer@[::1]/x y", "rtsp://[::1]/x%20y"),
            ("rtsp://cam.example/a@b", "rtsp://cam.example/a@b"),
            ("HTTPS://u:p@cam.example?a=1", "https://cam.example/?a=1"),
        ] {
            assert_eq!(camera(typed).location(), location);
        }
        let file = |path: &str| Ok(Source::File(path.into()));
        assert_eq!(parse("a b.mp4"), file("/etc/sightd/a b.mp4"));
        assert_eq!(parse("file:///v/a%20b.mp4"), file("/v/a b.mp4"));
    }

    #[test]
    fn ambiguous_urls_are_refused() {
        for (typed, error) in [
            ("rtsp://u:123/ss@cam.example/x", SourceError::Ambiguous),
            ("rtsp://u:p@ss/w@cam.example/x", SourceError::Ambiguous),
            ("rtsp://u:p@", SourceError::Host),
            ("rtsp://cam.example:99999/x", SourceError::Host),
            ("rtsp://cam.example/a\r\nb", SourceError::Control),
            ("rtsp:/u:p@cam.example", SourceError::Scheme),
            ("u:p@cam.example/x", SourceError::Scheme),
            ("rtmp://cam.example", SourceError::Scheme),
            (" ", SourceError::Empty),
        ] {
            assert_eq!(parse(typed), Err(error), "{typed}");
        }
    }

    #[test]
    fn printing_shows_neither_password_nor_path() {
        let source = parse("rtsp://u:canary@cam.example/x?password=canary").unwrap();
        assert_eq!(source.to_string(), "rtsp://cam.example");
        assert!(!format!("{source:?}").contains("canary"));
    }
}
