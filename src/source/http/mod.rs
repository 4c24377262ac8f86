//! A camera that sends MJPEG or FLV as the body of one endless HTTP response.
//!
//! GStreamer's `souphttpsrc` can neither pin a certificate nor refuse Basic authentication, and its
//! `flvdemux` lacks H.265 before 1.26.

mod body;
mod flv;
mod mjpeg;
mod post;
mod request;

use std::io::{self, Read};
use std::sync::Arc;
use std::thread::JoinHandle;

use gio::prelude::*;

pub use self::post::PostClient;
use super::auth::Authenticator;
use super::disconnect::DisconnectReason;
use super::output::SourceOutput;
use super::settings::CameraSettings;

pub struct HttpSession {
    output: Arc<SourceOutput>,
    cancellable: gio::Cancellable,
    thread: Option<JoinHandle<()>>,
}

impl HttpSession {
    pub fn start(
        settings: &CameraSettings,
        output: Arc<SourceOutput>,
    ) -> Result<Self, DisconnectReason> {
        let (authenticator, cancellable) = (Authenticator::new(settings)?, gio::Cancellable::new());
        let (settings, ends, cancelled) = (settings.clone(), output.clone(), cancellable.clone());
        let work = move || {
            let result = receive(&settings, authenticator, &cancelled, &ends);
            ends.end(result.err().unwrap_or(DisconnectReason::Closed));
        };
        let thread = std::thread::Builder::new()
            .name("http-camera".into())
            .spawn(work);
        Ok(Self {
            output,
            cancellable,
            thread: Some(thread.map_err(DisconnectReason::no_thread)?),
        })
    }
}

impl Drop for HttpSession {
    fn drop(&mut self) {
        self.output.end(DisconnectReason::Closed);
        self.cancellable.cancel();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// The first bytes decide the format, since cameras state all sorts of content types.
fn receive(
    settings: &CameraSettings,
    authenticator: Authenticator,
    cancellable: &gio::Cancellable,
    output: &Arc<SourceOutput>,
) -> Result<(), DisconnectReason> {
    const SNIFFED_BYTES: u64 = 8;
    let mut response = request::get(settings, authenticator, cancellable)?;
    let mut start = Vec::new();
    response
        .body
        .by_ref()
        .take(SNIFFED_BYTES)
        .read_to_end(&mut start)
        .map_err(closed)?;
    let body = start.as_slice().chain(response.body);
    let is_multipart = response.content_type.starts_with("multipart/");
    let content = match start.trim_ascii_start() {
        [b'F', b'L', b'V', ..] => return flv::receive(body, output),
        _ if is_multipart => return mjpeg::receive(body, true, output),
        [b'-', b'-', ..] => return mjpeg::receive(body, true, output),
        [0xff, 0xd8, ..] if response.has_length => mjpeg::ONE_PICTURE,
        [0xff, 0xd8, ..] => return mjpeg::receive(body, false, output),
        [] => return Ok(()),
        [b'<', ..] => "a web page",
        [b'#', b'E', b'X', b'T', ..] => "an HLS playlist",
        [_, _, _, _, b'f', b't', b'y', b'p'] => "MP4",
        _ => "data in an unknown format",
    };
    Err(not_a_stream(content))
}

fn not_a_stream(content: &str) -> DisconnectReason {
    DisconnectReason::Unsupported(format!(
        "the URL gives {content}; use the address of the camera's RTSP, MJPEG or FLV stream"
    ))
}

fn closed(_: io::Error) -> DisconnectReason {
    DisconnectReason::Closed
}
