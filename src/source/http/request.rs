//! Sends a request, and repeats a GET for challenges and redirects.

use std::io::{BufRead, BufReader, Read};

use gio::prelude::*;

use super::body::{Body, Socket};
use crate::source::address::{CameraUrl, Protocol};
use crate::source::auth::Authenticator;
use crate::source::connect::connect;
use crate::source::disconnect::DisconnectReason;
use crate::source::fingerprint::Fingerprint;
use crate::source::settings::{CameraSettings, USER_AGENT};
use crate::source::status::Status;

const MAX_REDIRECTS: u32 = 5;
const MAX_HEAD_BYTES: u64 = 32 << 10;
const MAX_HEADERS: usize = 128;

pub(super) struct Response {
    /// In lowercase.
    pub content_type: String,
    pub has_length: bool,
    pub body: Body<BufReader<Socket>>,
}

pub(super) fn get(
    settings: &CameraSettings,
    mut authenticator: Authenticator,
    cancellable: &gio::Cancellable,
) -> Result<Response, DisconnectReason> {
    let (mut url, mut redirects) = (settings.url.clone(), 0);
    loop {
        let pinned = settings.tls_fingerprint;
        let (head, input) = send(&url, None, Some(&mut authenticator), pinned, cancellable)?;
        if authenticator.note_response(&head.status, &head.bytes("www-authenticate"))? {
            continue;
        }
        match head.status.code {
            200 => return Ok(head.with_body(input)),
            301..=303 | 307 | 308 if redirects < MAX_REDIRECTS => {
                // A redirect must not take the video or the password out of TLS.
                let is_allowed =
                    |to: &CameraUrl| to.protocol == Protocol::Http && (to.tls || !url.tls);
                let target = url.redirected_to(&head.text("location")).filter(is_allowed);
                url = target.ok_or(DisconnectReason::Rejected(head.status))?;
                authenticator.note_redirect(Some(&url));
                redirects += 1;
            }
            _ => return Err(DisconnectReason::Rejected(head.status)),
        }
    }
}

/// The body of a POST.
pub(super) struct Content<'a> {
    pub media_type: &'a str,
    pub text: &'a str,
}

/// Sends one request on a new connection, and reads the head of its response. Without `content`,
/// the request is a GET.
pub(super) fn send(
    url: &CameraUrl,
    content: Option<Content>,
    authenticator: Option<&mut Authenticator>,
    pinned: Option<Fingerprint>,
    cancellable: &gio::Cancellable,
) -> Result<(Head, BufReader<Socket>), DisconnectReason> {
    let stream = connect(url, pinned, cancellable)?;
    // If this fails, so does the reading.
    let _ = stream
        .output_stream()
        .write_all(&request(url, content, authenticator), Some(cancellable));
    let mut input = Socket::reader(stream, cancellable.clone());
    let head = Head::read(&mut input).ok_or_else(|| {
        DisconnectReason::Unreachable(
            "it does not answer in HTTP; check the port, and whether the URL should start \
             with https:// or rtsp://"
                .into(),
        )
    })?;
    Ok((head, input))
}

fn request(
    url: &CameraUrl,
    content: Option<Content>,
    authenticator: Option<&mut Authenticator>,
) -> Vec<u8> {
    let (target, host) = (url.request_target(), url.host_and_port());
    let method = if content.is_some() { "POST" } else { "GET" };
    let mut request = format!(
        "{method} {target} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: {USER_AGENT}\r\nAccept: */*\r\nConnection: close\r\n"
    )
    .into_bytes();
    if let Some(authenticator) = authenticator
        && let Some(authorization) = authenticator.authorization(method, target.as_bytes())
    {
        request.extend([&b"Authorization: "[..], &authorization, b"\r\n"].concat());
    }
    let rest = match content {
        Some(Content { media_type, text }) => {
            let length = text.len();
            format!("Content-Type: {media_type}\r\nContent-Length: {length}\r\n\r\n{text}")
        }
        None => "\r\n".to_owned(),
    };
    request.extend(rest.into_bytes());
    request
}

pub(super) struct Head {
    pub status: Status,
    headers: Vec<(String, Vec<u8>)>,
}

impl Head {
    fn read(input: &mut impl BufRead) -> Option<Self> {
        let (mut input, mut bytes) = (input.take(MAX_HEAD_BYTES), Vec::new());
        while !bytes.ends_with(b"\n\r\n") && !bytes.ends_with(b"\n\n") {
            if input.read_until(b'\n', &mut bytes).ok()? == 0 || !bytes.starts_with(b"HTTP/") {
                return None;
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        httparse::ParserConfig::default()
            .allow_spaces_after_header_name_in_responses(true)
            .allow_multiple_spaces_in_response_status_delimiters(true)
            .ignore_invalid_headers_in_responses(true)
            .parse_response(&mut response, &bytes)
            .ok()?;
        let headers = response.headers.iter();
        Some(Self {
            status: Status::new(response.code?, response.reason.unwrap_or_default()),
            headers: headers
                .map(|header| (header.name.to_ascii_lowercase(), header.value.to_vec()))
                .collect(),
        })
    }

    /// The values of the headers of this name, joined by commas.
    pub fn bytes(&self, name: &str) -> Vec<u8> {
        let named = self.headers.iter().filter(|(own, _)| own == name);
        Vec::from_iter(named.map(|(_, value)| value.as_slice())).join(&b',')
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&self.bytes(name)).into_owned()
    }

    /// A stated length is not enforced, since cameras invent one for an endless stream.
    pub fn with_body(&self, input: BufReader<Socket>) -> Response {
        let is_chunked = self
            .text("transfer-encoding")
            .eq_ignore_ascii_case("chunked");
        Response {
            content_type: self.text("content-type").to_ascii_lowercase(),
            has_length: !self.bytes("content-length").is_empty(),
            body: if is_chunked {
                Body::chunked(input)
            } else {
                Body::until_closed(input)
            },
        }
    }
}
