//! Small video files, generated when a test needs them.

use std::path::Path;

use gstreamer as gst;
use gstreamer::prelude::*;

use super::tools::ffmpeg;

/// Writes a white ball that moves over a grey background, as H.264 in Matroska, which still plays
/// when it is truncated.
pub fn write_ball(path: &Path, (width, height): (u32, u32), fps: u32, frames: u32) {
    gst::init().unwrap();
    let pipeline = gst::parse::launch(&format!(
        "videotestsrc pattern=ball animation-mode=frames background-color=0xff404040 num-buffers={frames} \
         ! video/x-raw,format=I420,width={width},height={height},framerate={fps}/1 \
         ! x264enc tune=zerolatency speed-preset=ultrafast threads=1 key-int-max=15 \
         ! matroskamux ! filesink name=file"
    ));
    let pipeline = pipeline.unwrap().downcast::<gst::Pipeline>().unwrap();
    let file = pipeline.by_name("file").unwrap();
    file.set_property("location", path.to_str().unwrap());
    run_to_end(&pipeline);
}

/// Writes the output of an FFmpeg filter graph, as H.264.
pub fn write_drawn(path: &Path, graph: &str) {
    let input = ["-f", "lavfi", "-i", graph];
    let encoder = "-c:v libx264 -preset ultrafast -threads 1 -g 15 -pix_fmt yuv420p";
    ffmpeg(path, input.into_iter().chain(encoder.split(' ')));
}

pub fn run_to_end(pipeline: &gst::Pipeline) {
    pipeline.set_state(gst::State::Playing).unwrap();
    let ends = [gst::MessageType::Eos, gst::MessageType::Error];
    let end = pipeline.bus().unwrap().timed_pop_filtered(None, &ends);
    pipeline.set_state(gst::State::Null).unwrap();
    assert_eq!(end.unwrap().type_(), gst::MessageType::Eos);
}
