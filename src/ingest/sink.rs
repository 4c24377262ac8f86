//! The end of a pipeline: GStreamer's samples become frames in the inbox.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use gstreamer::{self as gst, prelude::*};
use gstreamer_app::{AppSink, AppSinkCallbacks};
use gstreamer_video::{VideoCapsBuilder, VideoMeta};

use super::layout::{FORMATS, Layout};
use super::pipeline::{PipelineContext, element, pad};
use super::{ConnectionPhase, DecodedFrame, Decoder, DisconnectReason, ReadMode, cuda_memory};
use crate::frame::{Frame, FrameMemory, Location};

/// A file that has fallen further behind than this plays on from there, and does not race to
/// catch up.
const MAX_LATENESS: Duration = Duration::from_millis(250);

pub(super) fn new(
    job: &PipelineContext,
    decoder: Decoder,
) -> Result<gst::Element, DisconnectReason> {
    let mut caps = VideoCapsBuilder::new().format_list(FORMATS).build();
    if decoder == Decoder::Nvdec {
        let on_device = gst::CapsFeatures::new([cuda_memory::CAPS_FEATURE]);
        caps.make_mut().set_features_simple(Some(on_device));
    }
    let sink = element("appsink")?;
    sink.set_property("caps", caps);
    // A camera's timestamps are not to be waited for, and files are paced by `wait_until_due`.
    for off in ["sync", "async", "enable-last-sample"] {
        sink.set_property(off, false);
    }
    answer_allocation_queries(&pad(&sink, "sink")?, job, decoder);

    let mut receiver = SampleReceiver {
        job: job.clone(),
        decoder,
        layout: None,
    };
    let on_sample = move |sink: &AppSink| {
        let sample = sink.pull_sample().map_err(|_| gst::FlowError::Flushing)?;
        receiver.receive(sink, &sample).map_err(|end| {
            receiver.job.channel.report(end);
            gst::FlowError::Error
        })?;
        Ok(gst::FlowSuccess::Ok)
    };
    if let Some(sink) = sink.downcast_ref::<AppSink>() {
        sink.set_callbacks(AppSinkCallbacks::builder().new_sample(on_sample).build());
    }
    Ok(sink)
}

/// Told that any strides will do, a decoder hands over its own pictures without repacking them.
fn answer_allocation_queries(input: &gst::Pad, job: &PipelineContext, decoder: Decoder) {
    let pinned = job.pinned.clone().filter(|_| decoder == Decoder::Software);
    let before_the_sink = gst::PadProbeType::QUERY_DOWNSTREAM | gst::PadProbeType::PUSH;
    input.add_probe(before_the_sink, move |_, probe| {
        let Some(gst::QueryViewMut::Allocation(query)) =
            probe.query_mut().map(|query| query.view_mut())
        else {
            return gst::PadProbeReturn::Ok;
        };
        query.add_allocation_meta::<VideoMeta>(None);
        if let Some(pinned) = &pinned {
            pinned.offer(query);
        }
        gst::PadProbeReturn::Handled
    });
}

struct SampleReceiver {
    job: PipelineContext,
    decoder: Decoder,
    /// Caps change in mid-stream without warning, so each sample's are compared with these.
    layout: Option<(gst::Caps, Layout)>,
}

impl SampleReceiver {
    fn receive(&mut self, sink: &AppSink, sample: &gst::Sample) -> Result<(), DisconnectReason> {
        let is_first = self.layout.is_none();
        let (Some(caps), Some(buffer)) = (sample.caps_owned(), sample.buffer_owned()) else {
            return Ok(());
        };
        let stamp = buffer.pts().map(Duration::from);
        let format = self.layout(caps)?.format(&buffer)?;
        let frame = Frame::new(format, self.memory(buffer)?)?;

        let (job, channel) = (&self.job, &self.job.channel);
        if is_first && !job.is_camera() {
            let duration = sink.query_duration::<gst::ClockTime>();
            channel.state().duration = duration.map(Duration::from);
        }
        let arrival = job.is_camera().then(Instant::now);
        let time = channel.state().timeline.advance(stamp, arrival);
        if job.mode == ReadMode::Live && !job.is_camera() {
            self.wait_until_due(time);
        }

        let decoded_at = Instant::now();
        let mut state = channel.state();
        state.run.last_frame = Some(decoded_at);
        state.phase = ConnectionPhase::Receiving;
        state.decoder = Some(self.decoder);
        let (wall_time, clock) = state.run.camera_clock.time_of_day(stamp, SystemTime::now());
        drop(state);
        let decoded = DecodedFrame {
            frame,
            time,
            wall_time,
            clock,
            decoded_at,
            restarted: is_first && job.restarted,
        };
        match job.mode {
            ReadMode::Live => channel.push_newest(decoded),
            ReadMode::Offline => channel.push_when_room(decoded),
        }
        Ok(())
    }

    fn layout(&mut self, caps: gst::Caps) -> Result<&Layout, DisconnectReason> {
        let known = self
            .layout
            .take()
            .filter(|(known, _)| known.as_ptr() == caps.as_ptr());
        let layout = match known {
            Some((_, layout)) => layout,
            None => Layout::new(&caps, &self.job.settings)?,
        };
        Ok(&self.layout.insert((caps, layout)).1)
    }

    fn memory(&self, buffer: gst::Buffer) -> Result<Arc<dyn FrameMemory>, DisconnectReason> {
        if let (Decoder::Nvdec, Some(target)) = (self.decoder, &self.job.target) {
            return cuda_memory::map(&buffer, target);
        }
        let bytes = buffer
            .into_mapped_buffer_readable()
            .map_err(|_| DisconnectReason::Decoding("a decoded picture cannot be read".into()))?;
        match &self.job.pinned {
            Some(pool) if !pool.holds(&bytes) => pool.copy_of(&bytes),
            pool => Ok(Arc::new(HostBuffer {
                bytes,
                is_pinned: pool.is_some(),
            })),
        }
    }

    /// Plays a file at its own rate. Stopping the pipeline ends the wait.
    fn wait_until_due(&self, time: Duration) {
        let (channel, now) = (&self.job.channel, Instant::now());
        let mut state = channel.state();
        let due = state
            .played
            .map(|(played, at)| at + time.saturating_sub(played))
            .filter(|&due| now <= due + MAX_LATENESS)
            .unwrap_or(now);
        state.played = Some((time, due));
        drop(state);
        channel.pause(due - now);
    }
}

struct HostBuffer {
    bytes: gst::MappedBuffer<gst::buffer::Readable>,
    is_pinned: bool,
}

impl FrameMemory for HostBuffer {
    fn location(&self) -> Location<'_> {
        if self.is_pinned {
            Location::Pinned(&self.bytes)
        } else {
            Location::Pageable(&self.bytes)
        }
    }
}
