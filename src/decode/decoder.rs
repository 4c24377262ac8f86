//! One decoder: a GStreamer pipeline from encoded frames to an `appsink`.
//!
//! The pipeline has no thread of its own. A push decodes on the caller's thread, and the frames
//! that it completes are then pulled from the sink.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use gstreamer::{self as gst, prelude::*};
use gstreamer_app::AppSink;
use gstreamer_video::{VideoCapsBuilder, VideoMeta};

use super::layout::{self, FORMATS, Layout};
use super::pinned::{self, PinnedPool};
use super::select::{self, Selection};
use super::settings::{DecodeSettings, Decoder, ReadMode};
use super::{cuda_memory, display};
use crate::frame::{Frame, FrameError, FrameMemory, GpuTarget, MAX_SIDE};
use crate::geometry::Size;
use crate::media::{self, InputPad, PipelineGuard, element};
use crate::source::{DisconnectReason, EncodedFrame, StreamFormat};

/// One core decodes up to this size in real time. Each further thread would add a frame of delay.
const MAX_SINGLE_THREAD_SIZE: Size = Size::new(2560, 1440);
const LARGE_FRAME_THREADS: i32 = 4;
/// After this many frames in presentation order, a stream is taken to have no B frames.
const IN_ORDER_FRAMES: u32 = 8;

/// The GPU that frames are decoded for.
#[derive(Clone)]
pub(super) struct Destination {
    pub gpu: GpuTarget,
    pinned: Arc<PinnedPool>,
}

impl Destination {
    pub fn new(gpu: GpuTarget) -> Self {
        let pinned = PinnedPool::new(gpu.pinned.clone());
        Self { gpu, pinned }
    }
}

pub(super) struct DecoderPipeline {
    kind: Decoder,
    settings: DecodeSettings,
    decoder: gst::Element,
    input: InputPad,
    sink: AppSink,
    _pipeline: PipelineGuard,
    /// Dropped after the pipeline, since it keeps the CUDA context alive.
    destination: Option<Destination>,
    /// The first error that an element posted.
    error: Arc<OnceLock<String>>,
    /// The format of the latest encoded frame.
    format: Option<Arc<StreamFormat>>,
    /// Output caps can change with any sample. These are the latest, with their layout.
    layout: Option<(gst::Caps, Layout)>,
    /// The latest PTS and how many have risen in a row. `None` once one has not.
    in_order: Option<(Option<Duration>, u32)>,
}

impl DecoderPipeline {
    pub fn start(
        selection: Selection,
        settings: DecodeSettings,
        destination: Option<Destination>,
    ) -> Result<Self, DisconnectReason> {
        let error = Arc::new(OnceLock::new());
        let (first_error, is_camera) = (error.clone(), settings.is_camera);
        let pipeline = PipelineGuard::until_end(move |error| {
            if let Some(error) = error {
                first_error.get_or_init(|| explain(error, is_camera));
            }
        });
        // The pipeline passes its context to each element that is added afterwards.
        if let Some(context) = &selection.context {
            pipeline.set_context(context);
        }
        let sink = sink(selection.kind, destination.as_ref())?;
        let mut chain = vec![selection.element.clone()];
        if selection.kind == Decoder::Software {
            // A frame in one of `FORMATS` passes through the converter untouched.
            chain.push(element("videoconvert")?);
        }
        chain.push(sink.clone().upcast());
        pipeline.add_many(&chain)?;
        gst::Element::link_many(&chain)?;
        let input = InputPad::new(&selection.element, settings.is_camera)?;
        if let Err(failure) = pipeline.play() {
            let cause = error.get().cloned().unwrap_or_else(|| failure.to_string());
            return Err(DisconnectReason::Decoding(cause));
        }
        Ok(Self {
            kind: selection.kind,
            settings,
            decoder: selection.element,
            input,
            sink,
            _pipeline: pipeline,
            destination,
            error,
            format: None,
            layout: None,
            in_order: Some((None, 0)),
        })
    }

    pub fn kind(&self) -> Decoder {
        self.kind
    }

    pub fn has_output_frames(&self) -> bool {
        self.layout.is_some()
    }

    /// For the next stream, whose settings may differ only in its colours.
    pub fn set_settings(&mut self, settings: DecodeSettings) {
        self.settings = settings;
    }

    /// FFmpeg would otherwise give no frame of a stream with intra refresh.
    pub fn allow_incomplete_frames(&self) {
        if self.decoder.has_property("output-corrupt") {
            self.decoder.set_property("output-corrupt", true);
        }
    }

    /// Decodes `keyframe` and discards it, so that NVDEC creates its decoder now, or fails now.
    pub fn warm_up(&mut self, keyframe: &EncodedFrame) -> Result<(), DisconnectReason> {
        // By default a decoder hides its errors, and would try to create one again for each frame.
        const MAX_ERRORS: &str = "max-errors";
        let tolerated = self
            .decoder
            .has_property(MAX_ERRORS)
            .then(|| self.decoder.property::<i32>(MAX_ERRORS));
        if tolerated.is_some() {
            self.decoder.set_property(MAX_ERRORS, 0_i32);
        }
        self.push(keyframe)?;
        self.finish()?;
        if let Some(tolerated) = tolerated {
            self.decoder.set_property(MAX_ERRORS, tolerated);
        }
        self.reset();
        Ok(())
    }

    /// Discards every frame and every reference to the stream, and keeps the decoder's memory.
    pub fn reset(&mut self) {
        self.input.flush();
        self.format = None;
        self.layout = None;
        self.in_order = Some((None, 0));
        self.set_compliance("auto");
    }

    /// Decodes one frame. Even after an error there may be frames to [`Self::pull`].
    pub fn push(&mut self, frame: &EncodedFrame) -> Result<(), DisconnectReason> {
        let buffer = frame.buffer(self.format.is_none());
        if !self
            .format
            .as_ref()
            .is_some_and(|known| Arc::ptr_eq(known, &frame.format))
        {
            self.set_format(&frame.format)?;
        }
        self.note_order(frame.info.pts);
        let flow = self.input.push(buffer);
        self.check_bus()?;
        match flow {
            // EOS means that the frame is past the end of its segment. Another segment may follow.
            Ok(_) | Err(gst::FlowError::Eos) => Ok(()),
            Err(gst::FlowError::NotNegotiated) => Err(DisconnectReason::Decoding(
                "the decoder does not take this video".into(),
            )),
            Err(flow) => Err(DisconnectReason::Decoding(format!(
                "the decoder stopped: {flow}"
            ))),
        }
    }

    /// Makes the decoder output the frames that it still holds. It takes no more until it is reset.
    pub fn finish(&mut self) -> Result<(), DisconnectReason> {
        self.input.finish();
        self.check_bus()
    }

    /// The next decoded frame and its PTS, if one is ready.
    pub fn pull(&mut self) -> Result<Option<(Frame, Option<Duration>)>, DisconnectReason> {
        if let Some(destination) = &self.destination {
            destination.pinned.check()?;
        }
        let sample = self.sink.try_pull_sample(gst::ClockTime::ZERO);
        let Some((caps, buffer)) =
            sample.and_then(|sample| sample.caps_owned().zip(sample.buffer_owned()))
        else {
            return Ok(None);
        };
        let pts = buffer.pts().map(Duration::from);
        let stream = self.format.as_ref();
        let display = stream.map(|stream| display::of(stream, &caps));
        let format = layout_of(&mut self.layout, caps, &self.settings)?.format(&buffer)?;
        let frame = Frame::new(format, self.memory(buffer)?)?;
        Ok(Some((frame.with_display(display.unwrap_or_default()), pts)))
    }

    fn memory(&self, buffer: gst::Buffer) -> Result<Arc<dyn FrameMemory>, DisconnectReason> {
        match (self.kind, &self.destination) {
            (Decoder::Nvdec, Some(destination)) => cuda_memory::map(&buffer, &destination.gpu),
            (_, destination) => pinned::map(buffer, destination.as_ref().map(|to| &to.pinned)),
        }
    }

    /// Checks a new frame size before the decoder allocates anything for it.
    fn set_format(&mut self, format: &Arc<StreamFormat>) -> Result<(), DisconnectReason> {
        let size = layout::stated_size(&format.caps).unwrap_or_default();
        if size.width.max(size.height) > MAX_SIDE {
            return Err(FrameError::Size(size).into());
        }
        if self.settings.mode == ReadMode::Live {
            limit_threads(&self.decoder, size);
        }
        let caps = select::caps_for(self.kind, &format.caps);
        self.input.set_format(&caps, &format.segment);
        self.format = Some(format.clone());
        Ok(())
    }

    /// From GStreamer 1.24 on, NVDEC holds up to 16 frames of an H.264 stream that does not declare
    /// how far it reorders them. `flexible` ends that, but can put B frames in the wrong order.
    fn note_order(&mut self, pts: Option<Duration>) {
        let Some((previous, count)) = self.in_order else {
            return;
        };
        self.in_order = (pts > previous).then_some((pts, count.saturating_add(1)));
        if self.in_order.is_none() {
            self.set_compliance("auto");
        } else if count == IN_ORDER_FRAMES && self.settings.can_fall_behind() {
            self.set_compliance("flexible");
        }
    }

    fn set_compliance(&self, compliance: &str) {
        if self.kind == Decoder::Nvdec && self.decoder.has_property("compliance") {
            self.decoder.set_property_from_str("compliance", compliance);
        }
    }

    fn check_bus(&self) -> Result<(), DisconnectReason> {
        match self.error.get() {
            Some(error) => Err(DisconnectReason::Decoding(error.clone())),
            None => Ok(()),
        }
    }
}

fn layout_of<'a>(
    cache: &'a mut Option<(gst::Caps, Layout)>,
    caps: gst::Caps,
    settings: &DecodeSettings,
) -> Result<&'a Layout, DisconnectReason> {
    let layout = match cache.take() {
        Some((known, layout)) if known.as_ptr() == caps.as_ptr() => layout,
        _ => Layout::new(&caps, settings)?,
    };
    Ok(&cache.insert((caps, layout)).1)
}

fn sink(kind: Decoder, destination: Option<&Destination>) -> Result<AppSink, DisconnectReason> {
    let mut caps = VideoCapsBuilder::new().format_list(FORMATS).build();
    let mut pinned = None;
    match kind {
        Decoder::Nvdec => {
            let on_device = gst::CapsFeatures::new([cuda_memory::CAPS_FEATURE]);
            caps.make_mut().set_features_simple(Some(on_device));
        }
        Decoder::Software => pinned = destination.map(|to| to.pinned.clone()),
    }
    let sink = media::app_sink()?;
    sink.set_caps(Some(&caps));
    // Uncompressed video has no decoder to apply its segment.
    sink.set_drop_out_of_segment(true);
    let before_the_sink = gst::PadProbeType::QUERY_DOWNSTREAM | gst::PadProbeType::PUSH;
    media::pad(sink.upcast_ref(), "sink")?.add_probe(before_the_sink, move |_, probe| {
        match probe.query_mut().map(|query| query.view_mut()) {
            Some(gst::QueryViewMut::Allocation(query)) => {
                // Told that any strides will do, a decoder outputs its frames without repacking them.
                query.add_allocation_meta::<VideoMeta>(None);
                if let Some(pinned) = &pinned {
                    pinned.offer(query);
                }
                gst::PadProbeReturn::Handled
            }
            // The sink would wait until its samples are pulled, which only this thread can do.
            Some(gst::QueryViewMut::Drain(_)) => gst::PadProbeReturn::Handled,
            _ => gst::PadProbeReturn::Ok,
        }
    });
    Ok(sink)
}

/// GStreamer's text says nothing of what to do about a camera, so it goes only to the log.
fn explain(error: &gst::message::Error, is_camera: bool) -> String {
    let text = media::describe(error);
    if !is_camera {
        return text;
    }
    tracing::debug!(target: media::LOG_TARGET, "the decoder failed: {text}");
    if error.error().is::<gst::StreamError>() {
        "the decoder cannot read this video; set the camera to a common profile, and turn off its \
         stream encryption"
            .into()
    } else {
        "the decoder cannot run; check the memory, or try decode = \"software\"".into()
    }
}

/// FFmpeg's default is a thread for each core, which is too many for hundreds of cameras.
fn limit_threads(decoder: &gst::Element, size: Size) {
    if decoder.has_property("max-threads") && decoder.has_property("thread-type") {
        let is_large = size.area() > MAX_SINGLE_THREAD_SIZE.area();
        decoder.set_property(
            "max-threads",
            if is_large { LARGE_FRAME_THREADS } else { 1 },
        );
        decoder.set_property_from_str("thread-type", "frame");
    }
}
