//! Turns rtspsrc's error messages into causes.

use gstreamer as gst;

use crate::media::describe;
use crate::secret::redact;
use crate::source::disconnect::DisconnectReason;

/// `unusable_tracks` are the encodings that the camera offered, if none of them can be decoded.
pub(super) fn explain(
    error: &gst::message::Error,
    unusable_tracks: &[String],
    had_packets: bool,
) -> DisconnectReason {
    match (status(error), error.error().kind::<gst::ResourceError>()) {
        (Some((401 | 403, _)), _) | (_, Some(gst::ResourceError::NotAuthorized)) => {
            DisconnectReason::Unauthorized
        }
        (Some((code, reason)), _) => {
            DisconnectReason::Rejected(format!("{code} {}", plain_words(&reason)))
        }
        _ if !unusable_tracks.is_empty() => DisconnectReason::Unsupported(format!(
            "the camera offers {}, but no H.264, H.265 or MJPEG video",
            unusable_tracks.join(" and ")
        )),
        (_, Some(_)) if had_packets => DisconnectReason::Closed,
        (_, Some(_)) => DisconnectReason::Unreachable(describe(error)),
        (_, None) => DisconnectReason::Decoding(describe(error)),
    }
}

/// The status code and reason phrase with which the camera refused a request.
fn status(error: &gst::message::Error) -> Option<(u32, String)> {
    if let Some(details) = error.details()
        && let Ok(code) = details.get("rtsp-status-code")
    {
        return Some((code, details.get("rtsp-status-reason").unwrap_or_default()));
    }
    // A refused SETUP, which is how a camera says that it has too many viewers, has only text.
    let text = error.debug()?;
    let (code, reason) = text
        .lines()
        .last()?
        .strip_prefix("Error (")?
        .split_once("): ")?;
    Some((code.parse().ok()?, reason.to_owned()))
}

/// A reason phrase may quote any part of the requested path, which may hold a password.
fn plain_words(reason: &str) -> String {
    let reason = redact(reason);
    let is_plain = |word: &&str| word.chars().all(|c| c.is_ascii_alphabetic() || c == '-');
    let words: Vec<_> = reason.split_whitespace().filter(is_plain).collect();
    words.join(" ")
}
