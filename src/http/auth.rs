//! Authorisation, and the security headers.
//!
//! A request has the right of its token. Where none is needed, any local program may read, but no
//! foreign web page. A page can make the browser call a loopback port, either with the page's own Origin
//! (cross-site request forgery), or with the page's own Host once that name resolves to 127.0.0.1
//! (DNS rebinding). There is no cookie, so a browser never adds a token to such a request.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Extension, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::clients::Client;
use super::throttle::TokenCheck;
use super::{Api, ApiError, ApiState, dashboard};
use crate::spec::Right;

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src 'self' blob:; media-src 'self' blob:; base-uri 'none'; \
    form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// Whether a path needs no token. The dashboard needs its scripts to ask for one.
pub fn is_public(path: &str) -> bool {
    matches!(path, "/healthz" | "/readyz") || path.starts_with("/assets/") || is_link(path)
}

/// A link's signature authorises it, whatever the Host that a reverse proxy passes on.
pub fn is_link(path: &str) -> bool {
    path.starts_with("/links/")
}

/// Marks a request that has a valid token.
#[derive(Clone, Copy)]
pub struct SignedIn;

/// Adds the caller's [`Right`] to the request, or refuses a caller who has none.
pub async fn authorize(
    State(api): ApiState,
    Extension(client): Extension<Client>,
    mut request: Request,
    next: Next,
) -> Response {
    let access = api.access.borrow().clone();
    let (path, headers) = (request.uri().path(), request.headers());
    let presented = bearer_token(headers).filter(|_| !access.tokens.is_empty());
    if !access.needs_token && presented.is_none() && !is_local(headers) && !is_link(path) {
        let reason = "the Host must be localhost or a loopback address, with no other Origin";
        return ApiError(StatusCode::FORBIDDEN, reason.into()).into_response();
    }
    if is_public(path) {
        return next.run(request).await;
    }
    let check = match presented {
        Some(presented) => {
            let now = Instant::now();
            api.throttle
                .check(client.address, presented, &access.tokens, now)
        }
        None if access.needs_token => TokenCheck::Invalid,
        None => TokenCheck::Valid(Right::Pictures),
    };
    match check {
        TokenCheck::Valid(right) => {
            client.authorize();
            if presented.is_some() {
                request.extensions_mut().insert(SignedIn);
            }
            request.extensions_mut().insert(right);
            next.run(request).await
        }
        TokenCheck::Invalid => unauthorized(path == "/").await,
        TokenCheck::Throttled(left) => too_many_guesses(left),
    }
}

/// Refuses a request whose right is less than the one that its route needs.
pub async fn require(
    State((api, needed)): State<(Arc<Api>, Right)>,
    request: Request,
    next: Next,
) -> Response {
    let right = request.extensions().get::<Right>().copied();
    if right >= Some(needed) {
        return next.run(request).await;
    }
    let is_signed_in = request.extensions().get::<SignedIn>().is_some();
    let allows_writing = api.access.borrow().allows_writing();
    let reason = match needed {
        Right::Write if !allows_writing => {
            "writing is off; set `admin_token_file` in [server], and reload"
        }
        _ if !is_signed_in => return unauthorized(false).await,
        Right::Write => "this token may only read; send that of `admin_token_file`",
        _ => "this token may read events and counts, but no pictures and no settings",
    };
    ApiError(StatusCode::FORBIDDEN, reason.into()).into_response()
}

async fn unauthorized(is_dashboard: bool) -> Response {
    let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
    let body = if is_dashboard {
        dashboard::page().await.into_response()
    } else {
        "send the token, as `Authorization: Bearer TOKEN`\n".into_response()
    };
    (StatusCode::UNAUTHORIZED, challenge, body).into_response()
}

fn too_many_guesses(left: Duration) -> Response {
    let seconds = left.as_secs_f32().ceil();
    let reason = format!("too many wrong tokens from this address; try again in {seconds} s");
    let retry = [(header::RETRY_AFTER, seconds.to_string())];
    (retry, ApiError(StatusCode::TOO_MANY_REQUESTS, reason)).into_response()
}

/// Keeps a response out of caches and of other sites' pages. A chat's page may show a signed link.
pub async fn add_security_headers(uri: Uri, response: Response) -> impl IntoResponse {
    let embedders = if is_link(uri.path()) {
        "cross-origin"
    } else {
        "same-origin"
    };
    let headers = [
        ("cache-control", "no-store"),
        ("content-security-policy", CONTENT_SECURITY_POLICY),
        ("cross-origin-resource-policy", embedders),
        ("x-content-type-options", "nosniff"),
    ];
    (headers, response)
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn is_local(headers: &HeaderMap) -> bool {
    let (host, origin) = (headers.get(header::HOST), headers.get(header::ORIGIN));
    let is_own = |origin: &HeaderValue| {
        let origin = origin.as_bytes();
        let origin = origin
            .strip_prefix(b"http://")
            .or(origin.strip_prefix(b"https://"));
        host.is_some_and(|host| origin == Some(host.as_bytes()))
    };
    // Every browser sends a Host. Some health checkers do not.
    host.is_none_or(is_loopback) && origin.is_none_or(is_own)
}

/// Any port is accepted, since a tunnel may use a different one.
fn is_loopback(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(host: &'static str, origin: Option<&'static str>) -> bool {
        let mut headers = HeaderMap::new();
        headers.insert(header::HOST, HeaderValue::from_static(host));
        headers.extend(origin.map(|origin| (header::ORIGIN, HeaderValue::from_static(origin))));
        is_local(&headers)
    }

    #[test]
    fn only_a_loopback_host_passes() {
        for host in ["localhost", "LOCALHOST:80", "127.0.0.1:9750", "[::1]:9750"] {
            assert!(passes(host, None), "{host}");
        }
        for host in [
            "page.example",
            "localhost.page.example",
            "127.0.0.1.example",
            "",
        ] {
            assert!(!passes(host, None), "{host}");
        }
    }

    #[test]
    fn only_its_own_origin_passes() {
        assert!(passes("localhost:9750", Some("http://localhost:9750")));
        for origin in ["http://page.example", "http://localhost:3000", "null"] {
            assert!(!passes("localhost:9750", Some(origin)), "{origin}");
        }
    }
}
