//! One GStreamer pipeline: built whole, never repaired, and stopped when dropped.
//!
//! No element is made from a description string, so nothing that a user wrote is ever parsed
//! as one. No callback holds its own pipeline, which would never be freed.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use gstreamer::{self as gst, MessageView, prelude::*};

use super::channel::FrameChannel;
use super::pinned::PinnedPool;
use super::{
    DisconnectReason, EncodedFrameTap, ReadMode, Source, SourceSettings, decoder, file, rtsp, tap,
};
use crate::frame::GpuTarget;
use crate::secret::redact;

/// All that a pipeline's parts need to know.
#[derive(Clone)]
pub(super) struct PipelineContext {
    pub settings: SourceSettings,
    pub mode: ReadMode,
    pub target: Option<GpuTarget>,
    pub pinned: Option<Arc<PinnedPool>>,
    pub channel: Arc<FrameChannel>,
    pub tap: Option<EncodedFrameTap>,
    /// This pipeline plays a file once more.
    pub restarted: bool,
    /// This pipeline turns a file's pictures upright.
    pub rotates: bool,
}

impl PipelineContext {
    pub fn new(
        settings: SourceSettings,
        target: Option<GpuTarget>,
        mode: ReadMode,
        channel: Arc<FrameChannel>,
    ) -> Self {
        Self {
            settings,
            mode,
            pinned: target
                .as_ref()
                .map(|gpu| PinnedPool::new(gpu.pinned.clone(), &channel)),
            target,
            channel,
            tap: None,
            restarted: false,
            rotates: false,
        }
    }

    pub fn is_camera(&self) -> bool {
        matches!(self.settings.source, Source::Camera(_))
    }
}

pub(super) struct Pipeline {
    pipeline: PipelineGuard,
    channel: Arc<FrameChannel>,
}

impl Pipeline {
    pub fn start(job: &PipelineContext) -> Result<Self, DisconnectReason> {
        let this = Self {
            pipeline: PipelineGuard::default(),
            channel: job.channel.clone(),
        };
        match &job.settings.source {
            Source::Camera(url) => rtsp::add_source(&this.pipeline, url, job)?,
            Source::File(path) => {
                let decoding = job.clone();
                file::add_source(
                    &this.pipeline,
                    path,
                    job.channel.clone(),
                    move |bin, pad| {
                        let parsed = decoder::attach(bin, pad, &decoding)?;
                        tap::install(&parsed, &decoding);
                        Ok(())
                    },
                )?;
            }
        }
        let (channel, is_camera) = (job.channel.clone(), job.is_camera());
        this.pipeline.on_message(move |message| match message {
            MessageView::Error(error) if is_camera => {
                channel.report(rtsp::explain(error, &channel))
            }
            MessageView::Error(error) => channel.report(file::explain(error, &channel)),
            MessageView::Eos(_) if is_camera => channel.report(DisconnectReason::Closed),
            MessageView::Eos(_) => channel.report(DisconnectReason::Finished),
            MessageView::Progress(progress) => rtsp::note_progress(progress, &channel),
            _ => {}
        });
        if this.pipeline.set_state(gst::State::Playing).is_err() {
            job.channel
                .report(DisconnectReason::Host("the pipeline did not start".into()));
        }
        Ok(this)
    }

    /// Makes the decoder give up the frames that it holds, which an error upstream would strand.
    pub fn drain(&self) {
        let decoder = self.pipeline.by_name(decoder::NAME);
        if let Some(input) = decoder.and_then(|decoder| decoder.static_pad("sink")) {
            input.send_event(gst::event::Eos::new());
        }
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.channel.halt();
        self.channel.wait_for_setup();
    }
}

/// A pipeline that stops when it is dropped, as GStreamer requires.
#[derive(Default)]
pub(super) struct PipelineGuard(gst::Pipeline);

impl PipelineGuard {
    /// Calls `on_end` with each error, and with `None` at the end of the stream.
    pub fn listen(&self, on_end: impl Fn(Option<&gst::message::Error>) + Send + Sync + 'static) {
        self.on_message(move |message| match message {
            MessageView::Error(error) => on_end(Some(error)),
            MessageView::Eos(_) => on_end(None),
            _ => {}
        });
    }

    /// No message is queued, since nothing would ever read it.
    fn on_message(&self, handle: impl Fn(MessageView) + Send + Sync + 'static) {
        let Some(bus) = self.bus() else { return };
        bus.set_sync_handler(move |_, message| {
            handle(message.view());
            gst::BusSyncReply::Drop
        });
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
            tracing::warn!("a pipeline did not stop cleanly");
        }
    }
}

pub(super) fn element(factory: &str) -> Result<gst::Element, DisconnectReason> {
    gst::ElementFactory::make(factory).build().map_err(|_| {
        DisconnectReason::Host(format!(
            "GStreamer's {factory} element is missing; `sightd check` names the package"
        ))
    })
}

pub(super) fn pad(element: &gst::Element, name: &str) -> Result<gst::Pad, DisconnectReason> {
    let missing = || DisconnectReason::Host(format!("{} has no {name} pad", element.name()));
    element.static_pad(name).ok_or_else(missing)
}

/// A name for a file that is open. Properties take only UTF-8, which a file's own name need not be.
pub(super) fn location_of(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// Adds `chain` to a running pipeline, behind `output`.
pub(super) fn extend(
    bin: &gst::Pipeline,
    output: &gst::Pad,
    chain: &[gst::Element],
) -> Result<(), DisconnectReason> {
    bin.add_many(chain)?;
    gst::Element::link_many(chain)?;
    for element in chain.iter().rev() {
        element.sync_state_with_parent()?;
    }
    if let Some(first) = chain.first() {
        let refused = |_| DisconnectReason::Decoding("the decoder does not take this video".into());
        output.link(&pad(first, "sink")?).map_err(refused)?;
    }
    Ok(())
}

/// Readies a pad that pushes into a pipeline. If any of these is refused, so is the first buffer.
pub(super) fn start_stream(input: &gst::Pad, caps: &gst::Caps) {
    let segment = gst::FormattedSegment::<gst::ClockTime>::new();
    input.push_event(gst::event::StreamStart::new("video"));
    input.push_event(gst::event::Caps::new(caps));
    input.push_event(gst::event::Segment::new(&segment));
}

/// An error as one line without secrets. The last line of the debug text is often the useful part.
pub(super) fn describe(error: &gst::message::Error) -> String {
    let message = error.error().to_string();
    let debug = error.debug().unwrap_or_default();
    let line = match debug.lines().skip(1).last() {
        Some(detail) => format!("{} ({detail})", message.trim_end_matches('.')),
        None => message,
    };
    redact(&line).replace(char::is_control, " ")
}
