//! Serves an immutable file, whole or as one byte range (RFC 9110, section 14).

use std::io::{self, SeekFrom};
use std::ops::Range;
use std::path::Path;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio_util::io::ReaderStream;

const CHUNK_BYTES: usize = 256 << 10;

pub async fn serve(
    path: &Path,
    media_type: &'static str,
    range: Option<&str>,
) -> io::Result<Response> {
    let mut file = File::open(path).await?;
    let len = file.metadata().await?.len();
    let requested = range.and_then(|range| parse_range(range, len));
    if requested.as_ref().is_some_and(Range::is_empty) {
        let content_range = [(header::CONTENT_RANGE, format!("bytes */{len}"))];
        return Ok((StatusCode::RANGE_NOT_SATISFIABLE, content_range).into_response());
    }
    let Range { start, end } = requested.clone().unwrap_or(0..len);
    file.seek(SeekFrom::Start(start)).await?;
    let chunks = ReaderStream::with_capacity(file.take(end - start), CHUNK_BYTES);
    let headers = [
        (header::CONTENT_TYPE, media_type.to_owned()),
        (header::CONTENT_LENGTH, (end - start).to_string()),
        (header::ACCEPT_RANGES, "bytes".to_owned()),
    ];
    let response = (headers, Body::from_stream(chunks));
    if requested.is_none() {
        return Ok(response.into_response());
    }
    let content_range = [(
        header::CONTENT_RANGE,
        format!("bytes {start}-{}/{len}", end - 1),
    )];
    Ok((StatusCode::PARTIAL_CONTENT, content_range, response).into_response())
}

/// Parses a `Range` header; an empty range is unsatisfiable. `None` for anything but one byte
/// range, which a server may ignore.
///
/// tower-http's `ServeFile` answers 416 to an unknown unit and to a suffix longer than the file,
/// which RFC 9110 does not allow.
fn parse_range(range: &str, len: u64) -> Option<Range<u64>> {
    match range.strip_prefix("bytes=")?.split_once('-')? {
        ("", count) => Some(len.saturating_sub(count.parse().ok()?)..len),
        (first, "") => Some(first.parse().ok()?..len),
        (first, last) => {
            let (first, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
            (first <= last).then_some(first..last.saturating_add(1).min(len))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_cut_to_the_file() {
        for (range, expected) in [
            ("bytes=0-0", 0..1),
            ("bytes=10-", 10..100),
            ("bytes=90-18446744073709551615", 90..100),
            ("bytes=-30", 70..100),
            ("bytes=-300", 0..100),
        ] {
            assert_eq!(parse_range(range, 100), Some(expected), "{range}");
        }
        for past_the_end in ["bytes=100-", "bytes=200-300", "bytes=-0"] {
            assert!(parse_range(past_the_end, 100).unwrap().is_empty());
        }
        for ignored in ["bytes=5-4", "bytes=0-1,4-5", "bytes=-", "lines=1-2"] {
            assert_eq!(parse_range(ignored, 100), None, "{ignored}");
        }
    }
}
