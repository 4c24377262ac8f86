//! Chooses a decoder, and builds the pipeline from encoded video to the sink.

use gstreamer::{self as gst, prelude::*};

use super::pipeline::{PipelineContext, element, extend, pad};
use super::{Decode, DisconnectReason, ReadMode, cuda_memory, layout, sink};
use crate::frame::{FrameError, MAX_SIDE};
use crate::geometry::Size;

/// The decoder's name in its pipeline.
pub(super) const NAME: &str = "decoder";

/// One core decodes up to this size in real time. Threads would only add a frame of delay each.
const MAX_SINGLE_THREAD_SIZE: Size = Size::new(2560, 1440);
const LARGE_FRAME_THREADS: i32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decoder {
    Nvdec,
    Software,
}

impl Decoder {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nvdec => "nvdec",
            Self::Software => "software",
        }
    }
}

/// parsebin announces a pad before the caps reach it, but they are on the pad behind.
fn caps_of(output: &gst::Pad) -> gst::Caps {
    let behind = output
        .downcast_ref::<gst::GhostPad>()
        .and_then(|ghost| ghost.target());
    let known = behind.as_ref().unwrap_or(output).current_caps();
    known.unwrap_or_else(|| output.query_caps(None))
}

/// The media type that `output` gives, such as `video/x-h264`.
pub(super) fn media_type(output: &gst::Pad) -> String {
    caps_of(output)
        .structure(0)
        .map_or_else(String::new, |kind| kind.name().to_string())
}

/// How GStreamer's element names spell a codec that has parameter sets.
pub(super) fn nal_codec(media_type: &str) -> Option<&str> {
    media_type
        .strip_prefix("video/x-")
        .filter(|codec| matches!(*codec, "h264" | "h265"))
}

/// Elements that give whole pictures, with the parameter sets before each keyframe.
pub(super) fn parser(media_type: &str) -> Result<Vec<gst::Element>, DisconnectReason> {
    let Some(codec) = nal_codec(media_type) else {
        return Ok(Vec::new());
    };
    let (parser, filter) = (element(&format!("{codec}parse"))?, element("capsfilter")?);
    parser.set_property("config-interval", -1);
    let whole_pictures = gst::Caps::builder(media_type)
        .field("stream-format", "byte-stream")
        .field("alignment", "au");
    filter.set_property("caps", whole_pictures.build());
    Ok(vec![parser, filter])
}

/// Decodes what comes out of `output` into the job's inbox. Returns the decoder's input.
pub(super) fn attach(
    pipeline: &gst::Pipeline,
    output: &gst::Pad,
    job: &PipelineContext,
) -> Result<gst::Pad, DisconnectReason> {
    let media_type = media_type(output);
    let mut chain = parser(&media_type)?;
    let nvdec = match (job.settings.decode, nvdec(pipeline, &media_type, job)) {
        (Decode::Nvdec, Err(why)) => {
            return Err(DisconnectReason::Unsupported(format!(
                "decode is \"nvdec\", but {why}"
            )));
        }
        (_, nvdec) => nvdec.inspect_err(|why| tracing::debug!("decoding in software: {why}")),
    };
    job.channel.state().run.used_nvdec = nvdec.is_ok();
    let (decoder, rest) = match nvdec {
        Ok(decoder) => (decoder, vec![sink::new(job, Decoder::Nvdec)?]),
        Err(_) => (software(output, &media_type, job)?, after_software(job)?),
    };
    decoder.set_property("name", NAME);
    let input = pad(&decoder, "sink")?;
    watch_size(&input, job);
    watch_orientation(&input, job);
    chain.push(decoder);
    chain.extend(rest);
    extend(pipeline, output, &chain)?;
    Ok(input)
}

fn nvdec(
    pipeline: &gst::Pipeline,
    media_type: &str,
    job: &PipelineContext,
) -> Result<gst::Element, String> {
    if job.settings.decode == Decode::Software {
        return Err("the settings ask for it".into());
    }
    if job.rotates {
        return Err("the picture has to be turned upright".into());
    }
    let target = job.target.as_ref().ok_or("the back end is not CUDA")?;
    let codec = nal_codec(media_type).ok_or("NVDEC is used only for H.264 and H.265")?;
    let context = cuda_memory::shared_context(target)?;
    // Each card has its own factory, but their numbers skip the cards that lack the codec.
    let factories = (0..=target.ordinal).rev().map(|number| match number {
        0 => format!("nv{codec}dec"),
        number => format!("nv{codec}device{number}dec"),
    });
    let decoder = (factories.filter_map(|factory| element(&factory).ok()))
        .find(|decoder| ordinal_of(decoder) == Some(target.ordinal))
        .ok_or_else(|| format!("GStreamer has no nv{codec}dec element for this GPU"))?;
    // The pipeline hands its context to each element that is added to it.
    pipeline.set_context(&context);
    Ok(decoder)
}

fn ordinal_of(decoder: &gst::Element) -> Option<u32> {
    let property = decoder.find_property("cuda-device-id")?;
    decoder.property_value(property.name()).get().ok()
}

/// The best-ranked decoder that needs no hardware.
fn software(
    output: &gst::Pad,
    media_type: &str,
    job: &PipelineContext,
) -> Result<gst::Element, DisconnectReason> {
    if media_type == "video/x-raw" {
        return element("identity");
    }
    let caps = caps_of(output);
    let fits = |factory: &gst::ElementFactory| match nal_codec(media_type) {
        // Its parser will change the stream's format.
        Some(_) => factory.can_sink_any_caps(&gst::Caps::new_empty_simple(media_type)),
        None => factory.can_sink_all_caps(&caps),
    };
    let decoder = gst::ElementFactory::factories_with_type(
        gst::ElementFactoryType::DECODER,
        gst::Rank::MARGINAL,
    )
    .into_iter()
    .filter(|factory| !factory.klass().contains("Hardware") && fits(factory))
    .filter(|factory| factory.can_src_any_caps(&gst::Caps::new_empty_simple("video/x-raw")))
    .max_by_key(|factory| (factory.rank(), factory.name()))
    .ok_or_else(|| {
        DisconnectReason::Unsupported(format!("GStreamer has no decoder for {media_type}"))
    })?
    .create()
    .build()?;
    if job.is_camera() && decoder.has_property("output-corrupt") {
        decoder.set_property("output-corrupt", false);
    }
    Ok(decoder)
}

/// A picture in one of [`layout::FORMATS`] passes through the converter untouched.
fn after_software(job: &PipelineContext) -> Result<Vec<gst::Element>, DisconnectReason> {
    let mut chain = vec![element("videoconvert")?];
    if job.rotates {
        let turner = element("videoflip")?;
        turner.set_property_from_str("video-direction", "auto");
        chain.push(turner);
    }
    chain.push(sink::new(job, Decoder::Software)?);
    Ok(chain)
}

/// Phones store the picture as the sensor lay, with a tag that says how to turn it. Turning needs
/// host memory and one of a few formats, so it gets a pipeline of its own when that tag comes.
fn watch_orientation(input: &gst::Pad, job: &PipelineContext) {
    if job.rotates || job.is_camera() {
        return;
    }
    let channel = job.channel.clone();
    input.add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, move |input, probe| {
        if let Some(gst::EventView::Tag(event)) = probe.event().map(|event| event.view())
            && let Some(orientation) = event.tag().get::<gst::tags::ImageOrientation>()
            && orientation.get() != "rotate-0"
            && channel.state().run.last_frame.is_none()
        {
            channel.state().run.needs_rotation = true;
            channel.report(DisconnectReason::Finished);
            input.add_probe(gst::PadProbeType::BUFFER, |_, _| {
                gst::PadProbeReturn::Handled
            });
        }
        gst::PadProbeReturn::Ok
    });
}

/// Acts on each new picture size before the decoder allocates anything for it.
fn watch_size(input: &gst::Pad, job: &PipelineContext) {
    let (channel, mode) = (job.channel.clone(), job.mode);
    input.add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, move |input, probe| {
        let Some(gst::EventView::Caps(event)) = probe.event().map(|event| event.view()) else {
            return gst::PadProbeReturn::Ok;
        };
        let size = layout::stated_size(event.caps()).unwrap_or_default();
        if size.width.max(size.height) > MAX_SIDE {
            channel.report(FrameError::Size(size).into());
            return gst::PadProbeReturn::Handled;
        }
        if let Some(decoder) = input.parent_element().filter(|_| mode == ReadMode::Live) {
            limit_threads(&decoder, size);
        }
        gst::PadProbeReturn::Ok
    });
}

/// FFmpeg's default is a thread for each core, for each of hundreds of cameras.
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
