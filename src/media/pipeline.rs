//! Builds and stops pipelines.
//!
//! No element is made from a description string, so a user's text is never parsed as one. A
//! callback must hold its own pipeline only weakly, or the pipeline is never freed.

use std::fs::File;
use std::os::fd::AsRawFd;

use gstreamer::{self as gst, MessageView, glib, prelude::*};
use gstreamer_app::AppSink;

use super::error::MediaError;
use super::runtime::LOG_TARGET;

/// A pipeline that is set to `NULL` when dropped, as GStreamer requires.
pub struct PipelineGuard(gst::Pipeline);

impl PipelineGuard {
    /// `on_message` runs on the thread that posts each message.
    pub fn new(on_message: impl Fn(&gst::Message) + Send + Sync + 'static) -> Self {
        let pipeline = gst::Pipeline::new();
        pipeline.set_bus(Some(&sync_bus(on_message)));
        Self(pipeline)
    }

    /// Calls `on_end` with each error, and with `None` at the end of the stream.
    pub fn until_end(
        on_end: impl Fn(Option<&gst::message::Error>) + Send + Sync + 'static,
    ) -> Self {
        Self::new(move |message| match message.view() {
            MessageView::Error(error) => on_end(Some(error)),
            MessageView::Eos(_) => on_end(None),
            _ => {}
        })
    }

    /// The element that fails posts the cause on the bus before this returns.
    pub fn play(&self) -> Result<(), MediaError> {
        match self.set_state(gst::State::Playing) {
            Ok(_) => Ok(()),
            Err(_) => Err(MediaError::Installation(
                "the pipeline did not start".into(),
            )),
        }
    }
}

impl std::ops::Deref for PipelineGuard {
    type Target = gst::Pipeline;

    fn deref(&self) -> &gst::Pipeline {
        &self.0
    }
}

impl Drop for PipelineGuard {
    fn drop(&mut self) {
        if self.0.set_state(gst::State::Null).is_err() {
            tracing::warn!(target: LOG_TARGET, "a pipeline did not stop cleanly");
        }
    }
}

/// A bus that calls `on_message` and queues nothing. Without a queue it needs no file descriptors,
/// where an ordinary bus holds two.
pub fn sync_bus(on_message: impl Fn(&gst::Message) + Send + Sync + 'static) -> gst::Bus {
    let bus: gst::Bus = glib::Object::builder()
        .property("enable-async", false)
        .build();
    bus.set_sync_handler(move |_, message| {
        on_message(message);
        gst::BusSyncReply::Drop
    });
    bus
}

pub fn element(factory: &str) -> Result<gst::Element, MediaError> {
    gst::ElementFactory::make(factory).build().map_err(|_| {
        MediaError::Installation(format!(
            "GStreamer's {factory} element is missing; `sightd check` names the package"
        ))
    })
}

/// An `appsink` that never waits: not for the clock, for preroll, or for its queue to empty at EOS.
pub fn app_sink() -> Result<AppSink, MediaError> {
    let sink = element("appsink")?;
    for property in ["sync", "async", "enable-last-sample", "wait-on-eos"] {
        sink.set_property(property, false);
    }
    let sink: AppSink = sink
        .downcast()
        .map_err(|_| MediaError::Installation("GStreamer's appsink has the wrong type".into()))?;
    // Frames inside a segment may refer to encoded frames outside it.
    sink.set_drop_out_of_segment(false);
    Ok(sink)
}

pub fn pad(element: &gst::Element, name: &str) -> Result<gst::Pad, MediaError> {
    let missing = || MediaError::Installation(format!("{} has no {name} pad", element.name()));
    element.static_pad(name).ok_or_else(missing)
}

/// A `location` for a file that is open. Properties must be UTF-8, and a file's name need not be.
pub fn location_of(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// Adds `chain` to a running pipeline, downstream of `output`.
pub fn extend(
    pipeline: &gst::Pipeline,
    output: &gst::Pad,
    chain: &[gst::Element],
) -> Result<(), MediaError> {
    pipeline.add_many(chain)?;
    gst::Element::link_many(chain)?;
    for element in chain.iter().rev() {
        element.sync_state_with_parent()?;
    }
    if let Some(first) = chain.first() {
        let refused = |_| MediaError::Pipeline("the decoder does not take this video".into());
        output.link(&pad(first, "sink")?).map_err(refused)?;
    }
    Ok(())
}
