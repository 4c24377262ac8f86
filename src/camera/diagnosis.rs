//! What is wrong with a camera and what to do about it, in an operator's words.

use schemars::JsonSchema;
use serde::Serialize;

use super::down_reason::DownReason;
use crate::ingest::DisconnectReason;
use crate::ops;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Diagnosis {
    /// What is wrong, in one sentence. Its wording may change.
    problem: String,
    /// What to do about it, in one sentence. Its wording may change.
    advice: String,
}

impl Diagnosis {
    pub(super) fn of(reason: &DownReason) -> Self {
        match reason {
            DownReason::Source(disconnect) => Self::of_disconnect(disconnect),
            DownReason::Engine(ops::Error::OutOfMemory { .. }) => Self::new(
                "the GPU has no memory left for this camera",
                "analyse the camera's sub-stream, or move some cameras to another GPU",
            ),
            DownReason::Engine(ops::Error::Refused(why)) => Self::new(
                &format!("its frames cannot be analysed with these settings: {why}"),
                "change the stream's settings, or the camera's resolution",
            ),
            DownReason::Engine(ops::Error::Fatal(_)) => Self::new(
                "the GPU has failed, and sightd is about to exit",
                "if it fails again after the restart, look for Xid errors in the kernel's log",
            ),
            DownReason::Panic => Self::new(
                &reason.to_string(),
                "report it with the log; the stream restarts by itself",
            ),
            DownReason::Reconfigured(_) | DownReason::Rebalanced | DownReason::Stop(_) => {
                Self::new(&reason.to_string(), "nothing needs to be done")
            }
        }
    }

    pub(super) fn of_disconnect(reason: &DisconnectReason) -> Self {
        let fallback = match reason {
            // The text of these two is GStreamer's.
            DisconnectReason::Decoding(_) => {
                return Self::new(
                    "the video cannot be decoded",
                    "set the camera to plain H.264 without a smart codec, or try decode = \"software\"",
                );
            }
            DisconnectReason::BadFile { .. } => {
                let problem = "the file is missing, damaged or not a video";
                return Self::new(problem, "correct `url`, or replace the file");
            }
            DisconnectReason::Misconfigured(error) => {
                return Self::new(
                    &format!("its config cannot be used: {error}"),
                    "correct it, and run `sightd reload`",
                );
            }
            // The reason's own text says to reload, which is not how the API corrects a password.
            DisconnectReason::Unauthorized => {
                return Self::new(
                    "the camera refused the username or password",
                    "correct them; attempts are minutes apart, so that the account is not locked",
                );
            }
            DisconnectReason::Unsupported(_) => "set the camera to H.264, H.265 or MJPEG",
            DisconnectReason::Host(_) => "run `sightd check` on the server",
            _ => "check the camera's address, power and cable",
        };
        // A reason's text is what happened and then, if it has one, a semicolon and the fix.
        let text = reason.to_string();
        let (problem, advice) = text.split_once("; ").unwrap_or((&text, fallback));
        Self::new(problem, advice)
    }

    fn new(problem: &str, advice: &str) -> Self {
        Self {
            problem: sentence(problem),
            advice: sentence(advice),
        }
    }
}

fn sentence(text: &str) -> String {
    let mut sentence = text.to_owned();
    if let Some(first) = sentence.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    if !sentence.ends_with(['.', '?']) {
        sentence.push('.');
    }
    sentence
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(reason: DisconnectReason) -> [String; 2] {
        let Diagnosis { problem, advice } = Diagnosis::of_disconnect(&reason);
        [problem, advice]
    }

    #[test]
    fn a_reason_is_split_into_the_problem_and_its_fix() {
        assert_eq!(
            words(DisconnectReason::NoCredentials),
            [
                "The camera asks for a login.",
                "Set `username` and `password`."
            ]
        );
        assert_eq!(
            words(DisconnectReason::Host("no threads".into())),
            ["No threads.", "Run `sightd check` on the server."]
        );
    }

    #[test]
    fn the_words_of_gstreamer_are_left_out() {
        let reason = DisconnectReason::Decoding("Internal data stream error; -5".into());
        assert_eq!(words(reason)[0], "The video cannot be decoded.");
    }
}
