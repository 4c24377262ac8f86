//! Keeps web pages out. Any page can make the browser call a loopback port: under the page's own
//! Origin, or under the page's own Host once that name resolves to 127.0.0.1.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

pub async fn local_only(request: Request, next: Next) -> Response {
    if !is_local(request.headers()) {
        let refusal = "the Host must be localhost or a loopback address, with no other Origin\n";
        return (StatusCode::FORBIDDEN, refusal).into_response();
    }
    let mut response = next.run(request).await;
    let nosniff = HeaderValue::from_static("nosniff");
    (response.headers_mut()).insert(header::X_CONTENT_TYPE_OPTIONS, nosniff);
    response
}

fn is_local(headers: &HeaderMap) -> bool {
    let (host, origin) = (headers.get(header::HOST), headers.get(header::ORIGIN));
    let is_own = |origin: &HeaderValue| {
        let origin = origin.as_bytes().strip_prefix(b"http://");
        host.is_some_and(|host| origin == Some(host.as_bytes()))
    };
    // Every browser sends a Host. Some health checkers do not.
    host.is_none_or(is_loopback) && origin.is_none_or(is_own)
}

/// With any port, since a tunnel may have another.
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
