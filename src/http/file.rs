//! A file that never changes, whole or in the part that a video player asks for (RFC 9110, 14).

use std::io::{self, SeekFrom};
use std::ops::Range;
use std::path::Path;

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt};

const CHUNK: usize = 256 << 10;

pub async fn serve(
    path: &Path,
    media_type: &'static str,
    request: &HeaderMap,
) -> io::Result<Response> {
    let mut file = File::open(path).await?;
    let len = file.metadata().await?.len();
    let asked = (request.get(header::RANGE)).and_then(|range| part(range.to_str().ok()?, len));
    if asked.as_ref().is_some_and(Range::is_empty) {
        let whole = [(header::CONTENT_RANGE, format!("bytes */{len}"))];
        return Ok((StatusCode::RANGE_NOT_SATISFIABLE, whole).into_response());
    }
    let Range { start, end } = asked.clone().unwrap_or(0..len);
    file.seek(SeekFrom::Start(start)).await?;
    let chunks = stream::try_unfold(file.take(end - start), |mut rest| async {
        let mut chunk = Vec::with_capacity(CHUNK);
        let count = rest.read_buf(&mut chunk).await?;
        io::Result::Ok((count > 0).then_some((chunk, rest)))
    });
    let headers = [
        (header::CONTENT_TYPE, media_type.to_owned()),
        (header::CONTENT_LENGTH, (end - start).to_string()),
        (header::ACCEPT_RANGES, "bytes".to_owned()),
    ];
    let whole = (headers, Body::from_stream(chunks));
    if asked.is_none() {
        return Ok(whole.into_response());
    }
    let place = [(
        header::CONTENT_RANGE,
        format!("bytes {start}-{}/{len}", end - 1),
    )];
    Ok((StatusCode::PARTIAL_CONTENT, place, whole).into_response())
}

/// None for anything but one range of bytes, which a server may answer with the whole.
fn part(range: &str, len: u64) -> Option<Range<u64>> {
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
            assert_eq!(part(range, 100), Some(expected), "{range}");
        }
        for past_the_end in ["bytes=100-", "bytes=200-300", "bytes=-0"] {
            assert!(part(past_the_end, 100).unwrap().is_empty());
        }
        for ignored in ["bytes=5-4", "bytes=0-1,4-5", "bytes=-", "lines=1-2"] {
            assert_eq!(part(ignored, 100), None, "{ignored}");
        }
    }
}
