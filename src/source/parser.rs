//! The end of a source's pipeline: a parser and an `appsink` that yield [`EncodedFrame`]s.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gstreamer::{self as gst, prelude::*};
use gstreamer_app::{AppSink, AppSinkCallbacks};
use gstreamer_video::VideoOrientationMethod;

use super::encoded::{EncodedFrame, FrameInfo, Loss, StreamFormat};
use crate::media::{self, MediaError, element, nal_codec};

/// The caps that `output` has, or may have. parsebin adds a ghost pad before the caps reach it, but
/// they are already on its target.
pub(super) fn caps_of(output: &gst::Pad) -> gst::Caps {
    let target = output
        .downcast_ref::<gst::GhostPad>()
        .and_then(|ghost| ghost.target());
    let known = target.as_ref().unwrap_or(output).current_caps();
    known.unwrap_or_else(|| output.query_caps(None))
}

/// Calls `on_frame`, on the streaming thread, with each frame of the video that `output` gives.
pub(super) fn attach(
    pipeline: &gst::Pipeline,
    output: &gst::Pad,
    mut on_frame: impl FnMut(&AppSink, EncodedFrame) -> Result<gst::FlowSuccess, gst::FlowError>
    + Send
    + 'static,
) -> Result<(), MediaError> {
    let mut builder = FrameBuilder::default();
    let on_sample = move |sink: &AppSink| {
        let sample = sink.pull_sample().map_err(|_| gst::FlowError::Flushing)?;
        match builder.build(sink, &sample) {
            Some(frame) => on_frame(sink, frame),
            None => Ok(gst::FlowSuccess::Ok),
        }
    };
    let sink = media::app_sink()?;
    sink.set_callbacks(AppSinkCallbacks::builder().new_sample(on_sample).build());
    let mut chain = access_unit_parser(media::media_type(&caps_of(output)))?;
    chain.push(sink.upcast());
    media::extend(pipeline, output, &chain)
}

/// Elements that give whole access units in Annex B form, with the parameter sets before each IDR
/// frame. Other codecs come from their demuxer or depayloader as whole frames.
fn access_unit_parser(media_type: &str) -> Result<Vec<gst::Element>, MediaError> {
    let Some(codec) = nal_codec(media_type) else {
        return Ok(Vec::new());
    };
    let (parser, filter) = (element(&format!("{codec}parse"))?, element("capsfilter")?);
    parser.set_property("config-interval", -1);
    let access_units = gst::Caps::builder(media_type)
        .field("stream-format", "byte-stream")
        .field("alignment", "au");
    filter.set_property("caps", access_units.build());
    Ok(vec![parser, filter])
}

/// Remembers what earlier frames said about the stream.
#[derive(Default)]
struct FrameBuilder {
    format: Option<Arc<StreamFormat>>,
    parameter_sets: Option<gst::Buffer>,
}

impl FrameBuilder {
    fn build(&mut self, sink: &AppSink, sample: &gst::Sample) -> Option<EncodedFrame> {
        let (buffer, caps, segment) = (
            sample.buffer_owned()?,
            sample.caps_owned()?,
            sample.segment()?,
        );
        let is_discontinuity = self.format.as_ref().is_none_or(|known| known.caps != caps);
        let format = match &self.format {
            Some(known) if !is_discontinuity && known.segment == *segment => known.clone(),
            previous => Arc::new(StreamFormat {
                caps,
                segment: segment.clone(),
                rotation: previous
                    .as_ref()
                    .map_or_else(|| rotation(sink), |known| known.rotation),
            }),
        };
        self.format = Some(format.clone());

        let is_keyframe = !buffer.flags().contains(gst::BufferFlags::DELTA_UNIT);
        let mut missing_sets = None;
        if is_keyframe
            && let Some(codec) = nal_codec(media::media_type(&format.caps))
            && let Ok(bytes) = buffer.map_readable()
        {
            match parameter_sets(&bytes, codec) {
                own if own.is_empty() => missing_sets = self.parameter_sets.clone(),
                own => self.parameter_sets = Some(gst::Buffer::from_slice(own)),
            }
        }
        Some(EncodedFrame {
            info: FrameInfo {
                pts: buffer.pts().map(Duration::from),
                arrived: Instant::now(),
                is_keyframe,
                recovery_frames: 0,
                loss: Loss::None,
                is_discontinuity,
            },
            pts_epoch: None,
            format,
            buffer,
            parameter_sets: missing_sets,
        })
    }
}

/// Phones store frames as the sensor lay, with a tag that says how to turn them upright.
fn rotation(sink: &AppSink) -> Option<VideoOrientationMethod> {
    let input = sink.static_pad("sink")?;
    (0..)
        .map_while(|index| input.sticky_event::<gst::event::Tag>(index))
        .filter_map(|event| VideoOrientationMethod::from_tag(event.tag()))
        .find(|&method| method != VideoOrientationMethod::Identity)
}

impl EncodedFrame {
    /// The parameter sets that a decoder which starts at this frame is given.
    pub fn parameter_set_bytes(&self) -> Vec<u8> {
        let codec = nal_codec(media::media_type(&self.format.caps));
        match (codec, self.buffer(true).map_readable()) {
            (Some(codec), Ok(bytes)) => parameter_sets(&bytes, codec),
            _ => Vec::new(),
        }
    }
}

/// The parameter sets before the first slice of an Annex B access unit, each with its start code.
fn parameter_sets(access_unit: &[u8], codec: &str) -> Vec<u8> {
    const START: [u8; 3] = [0, 0, 1];
    // NAL unit types, from table 7-1 of H.264 and of H.265.
    let (shift, mask, slices, sets) = match codec {
        "h264" => (0, 0x1f, 1..=5, 7..=8),
        _ => (1, 0x3f, 0..=31, 32..=34),
    };
    let mut units = access_unit
        .windows(START.len() + 1)
        .enumerate()
        .filter(|(_, bytes)| bytes.starts_with(&START))
        .map(|(at, bytes)| (at, (bytes[START.len()] >> shift) & mask))
        .peekable();
    let mut found = Vec::new();
    while let Some((at, kind)) = units.next_if(|(_, kind)| !slices.contains(kind)) {
        if sets.contains(&kind) {
            let end = units.peek().map_or(access_unit.len(), |&(next, _)| next);
            found.extend(&access_unit[at..end]);
        }
    }
    found
}
