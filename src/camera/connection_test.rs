//! Connects to a camera once, to show whether its settings work and what it sees. It decodes in
//! software and stores nothing, so it does not affect the running streams.

use std::time::Duration;

use gstreamer::glib;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use super::diagnosis::Diagnosis;
use super::encoded_snapshot::{encode_jpeg, to_image};
use super::to_message;
use crate::analysis::SnapshotRequest;
use crate::evidence;
use crate::frame::{Frame, PictureSettings};
use crate::ingest::{
    Connection, Decode, DisconnectReason, ReadMode, Source, SourceSettings, StreamId,
};
use crate::media;
use crate::message::{Outage, Picture};
use crate::spec::{Config, StreamConfig};

/// How long the first frame may take. A camera that is turned off fails sooner, as `silent`.
const PICTURE_TIMEOUT: Duration = Duration::from_secs(20);
/// For how long frames are counted after the first.
const MEASURING_TIME: Duration = Duration::from_millis(1500);
const PREVIEW: SnapshotRequest = SnapshotRequest::of_width(960);

#[derive(Serialize, JsonSchema)]
pub struct ConnectionTest {
    /// Whether a frame was decoded.
    pub ok: bool,
    /// The camera's URL without the credentials and the path.
    pub source: String,
    #[serde(flatten)]
    video: Option<Video>,
    #[serde(flatten)]
    failure: Option<Failure>,
}

#[derive(Serialize, JsonSchema)]
struct Video {
    /// `H.264`, `H.265` or `MJPEG`.
    codec: Option<&'static str>,
    #[serde(flatten)]
    size: Picture,
    /// Measured over a second or so; null if only one frame came in that time.
    fps: Option<f64>,
    /// A JPEG in Base64, turned and masked.
    #[serde(skip_serializing_if = "Option::is_none")]
    picture: Option<String>,
    /// Why there is no `picture`.
    #[serde(skip_serializing_if = "Option::is_none")]
    no_picture: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Failure {
    #[serde(flatten)]
    outage: Outage,
    #[serde(flatten)]
    diagnosis: Diagnosis,
    /// That of the certificate, if the `cause` is `untrusted`.
    #[serde(skip_serializing_if = "Option::is_none")]
    tls_fingerprint: Option<String>,
}

impl ConnectionTest {
    /// Tests `stream`, which would replace the stream `name` of `config` if there is one.
    pub async fn run(name: &str, stream: &StreamConfig, config: &Config) -> Self {
        let source = stream.source.source.to_string();
        let (video, failure) = match receive(&stream.source).await {
            Ok(sample) => {
                let settings = preview_settings(name, stream, config);
                (Some(describe(sample, stream, settings).await), None)
            }
            Err(reason) => (None, Some(Failure::of(&reason))),
        };
        Self {
            ok: video.is_some(),
            source,
            video,
            failure,
        }
    }
}

impl Failure {
    fn of(reason: &DisconnectReason) -> Self {
        Self {
            outage: Outage {
                cause: reason.reason(),
                detail: reason.to_string(),
            },
            diagnosis: Diagnosis::of_disconnect(reason),
            tls_fingerprint: match reason {
                DisconnectReason::Untrusted(fingerprint) => Some(fingerprint.to_string()),
                _ => None,
            },
        }
    }
}

struct Sample {
    frame: Frame,
    codec: Option<&'static str>,
    fps: Option<f64>,
}

/// With an id, a connection starts only if it fits the limits on descriptors and threads.
struct Admission(StreamId);

impl Drop for Admission {
    fn drop(&mut self) {
        self.0.release();
    }
}

async fn receive(settings: &SourceSettings) -> Result<Sample, DisconnectReason> {
    let admission = Admission(StreamId::unique());
    let settings = SourceSettings {
        decode: Decode::Software,
        stream: Some(admission.0),
        ..settings.clone()
    };
    let connection = Connection::open(&settings, None, ReadMode::Live);
    let no_picture = |_| DisconnectReason::NoPicture {
        waited: PICTURE_TIMEOUT,
        phase: connection.phase(),
    };
    let first = tokio::time::timeout(PICTURE_TIMEOUT, connection.next()).await;
    let mut latest = first.map_err(no_picture)??;
    let codec = evidence::newest_frame(connection.ring()).map(|frame| {
        match media::media_type(&frame.format.caps) {
            "video/x-h264" => "H.264",
            "video/x-h265" => "H.265",
            _ => "MJPEG",
        }
    });

    let (start, end) = (latest.time, Instant::now() + MEASURING_TIME);
    let mut frames = 0;
    connection.take_losses();
    while Instant::now() < end
        && let Ok(Ok(next)) = timeout_at(end, connection.next()).await
    {
        let losses = connection.take_losses();
        frames += 1 + losses.overflowed + losses.damaged;
        latest = next;
    }
    let seconds = latest.time.saturating_sub(start).as_secs_f64();
    Ok(Sample {
        frame: latest.frame,
        codec,
        fps: (seconds > 0.0).then(|| (10.0 * frames as f64 / seconds).round() / 10.0),
    })
}

/// The stream's rotation and masks, with those of its stored version and of each camera that has its
/// URL. Another URL at the address of a camera with masks may be a second stream of that camera, in
/// other proportions, where the masks would not fit. So that gives an error, and no preview.
fn preview_settings(
    name: &str,
    stream: &StreamConfig,
    config: &Config,
) -> Result<PictureSettings, String> {
    let address_of = |settings: &SourceSettings| match &settings.source {
        Source::Camera(url) => Some(url.address()),
        Source::File(_) => None,
    };
    let (url, address) = (
        stream.source.source.without_login(),
        address_of(&stream.source),
    );
    let withheld = |other: &str| {
        Err(format!(
            "There is no preview, because `{other}` at this address has privacy masks, which may \
             not fit this stream."
        ))
    };
    if let Some(address) = &address
        && let Some(other) = config.misconfigured_masked_stream_at(address)
    {
        return withheld(other);
    }
    let has_url = |other: &StreamConfig| other.source.source.without_login() == url;
    let is_known = config.streams.values().any(has_url);
    let mut settings = stream.analysis.picture.clone();
    for (other_name, other) in &config.streams {
        if other.analysis.picture.masks.is_empty() {
            continue;
        }
        if !is_known && other.sources().any(|source| address_of(source) == address) {
            return withheld(other_name);
        }
        if other_name == name || has_url(other) {
            settings.add_masks_of(&other.analysis.picture);
        }
    }
    Ok(settings)
}

async fn describe(
    sample: Sample,
    stream: &StreamConfig,
    settings: Result<PictureSettings, String>,
) -> Video {
    let size = stream.analysis.picture.size_of(&sample.frame);
    let render = move || {
        let jpeg = evidence::render(&sample.frame, &settings?, PREVIEW)
            .and_then(|raw| encode_jpeg(&to_image(&raw)))
            .map_err(|error| format!("The preview could not be made: {error:#}."))?;
        Ok(glib::base64_encode(&jpeg).into())
    };
    let rendered = tokio::task::spawn_blocking(render).await;
    let (picture, no_picture) = match rendered.unwrap_or_else(|error| Err(error.to_string())) {
        Ok(picture) => (Some(picture), None),
        Err(reason) => (None, Some(reason)),
    };
    Video {
        codec: sample.codec,
        size: to_message::picture(size),
        fps: sample.fps,
        picture,
        no_picture,
    }
}
