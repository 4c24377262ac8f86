//! The file's end of a pipeline, and what to say when a file is at fault.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use gstreamer::{self as gst, prelude::*};

use super::channel::FrameChannel;
use super::pipeline::{describe, element, location_of};
use super::{DisconnectReason, container, damage, decoder};

/// Adds a reader and a demuxer, and calls `attach` with the first video track, parsed.
pub(super) fn add_source(
    pipeline: &gst::Pipeline,
    path: &Path,
    channel: Arc<FrameChannel>,
    attach: impl Fn(&gst::Pipeline, &gst::Pad) -> Result<(), DisconnectReason> + Send + Sync + 'static,
) -> Result<(), DisconnectReason> {
    let file = open(path)?;
    let (source, demuxer) = (element("filesrc")?, element("parsebin")?);
    source.set_property("location", location_of(&file));
    pipeline.add_many([&source, &demuxer])?;
    source.link(&demuxer)?;

    watch_elements(&demuxer, channel.clone());

    let pipeline = pipeline.downgrade();
    demuxer.connect_pad_added(move |_, output| {
        let _open_while_the_pipeline_lives = &file;
        let is_first_video =
            is_video(output) && !std::mem::replace(&mut channel.state().run.found_video, true);
        if is_first_video
            && let Some(pipeline) = pipeline.upgrade()
            && let Err(end) = attach(&pipeline, output)
        {
            channel.report(end);
        }
    });
    Ok(())
}

/// parsebin throws away the error of a demuxer that fails just after it starts, and the pipeline
/// then hangs. So each of its elements gets a bus that reads its messages and passes them on.
/// The demuxer's frames are also checked for damage.
fn watch_elements(demuxer: &gst::Element, channel: Arc<FrameChannel>) {
    let Some(bin) = demuxer.downcast_ref::<gst::Bin>() else {
        return;
    };
    bin.connect_element_added(move |_, element| {
        damage::watch(element, channel.clone());
        let (channel, onward, tap) = (channel.clone(), element.bus(), gst::Bus::new());
        tap.set_sync_handler(move |_, message| {
            if let gst::MessageView::Error(error) = message.view() {
                channel.report(explain(error, &channel));
            }
            if let Some(onward) = &onward {
                drop(onward.post(message.clone()));
            }
            gst::BusSyncReply::Drop
        });
        element.set_bus(Some(&tap));
    });
}

fn open(path: &Path) -> Result<File, DisconnectReason> {
    let unreadable = |error: std::io::Error| match error.kind() {
        std::io::ErrorKind::NotFound => bad_file(path, "does not exist"),
        kind => bad_file(path, format!("cannot be read: {kind}")),
    };
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(bad_file(path, "is not a file"));
    }
    if metadata.len() == 0 {
        return Err(bad_file(path, "is empty"));
    }
    File::open(path).map_err(unreadable)
}

fn is_video(output: &gst::Pad) -> bool {
    let media_type = decoder::media_type(output);
    media_type.starts_with("video/") || media_type.starts_with("image/")
}

pub(super) fn explain(error: &gst::message::Error, channel: &FrameChannel) -> DisconnectReason {
    if channel.state().run.found_video || error.error().is::<gst::ResourceError>() {
        DisconnectReason::Decoding(describe(error))
    } else {
        // With no picture read, `verdict` calls this no video.
        DisconnectReason::Finished
    }
}

/// What the end of a file's pipeline means. Demuxers and decoders pass over damage in silence, so
/// that is looked for.
pub(super) fn classify_end(
    path: &Path,
    end: DisconnectReason,
    gave_frames: bool,
    channel: &FrameChannel,
) -> DisconnectReason {
    let (corrupt, needs_rotation) = {
        let run = &channel.state().run;
        (run.damage.frames(), run.needs_rotation)
    };
    if matches!(
        end,
        DisconnectReason::Finished | DisconnectReason::Decoding(_)
    ) && !needs_rotation
    {
        if let Some(defect) = container::find_defect(path) {
            return bad_file(path, defect.to_string());
        }
        if corrupt > 0 {
            return bad_file(path, format!("is damaged in {corrupt} of its frames"));
        }
    }
    match end {
        DisconnectReason::Finished if !gave_frames => {
            bad_file(path, "is not a video in a known format")
        }
        DisconnectReason::Decoding(why) if gave_frames => {
            bad_file(path, format!("is damaged: {why}"))
        }
        DisconnectReason::Decoding(why) => {
            bad_file(path, format!("is damaged or not a video: {why}"))
        }
        other => other,
    }
}

fn bad_file(path: &Path, problem: impl Into<String>) -> DisconnectReason {
    DisconnectReason::BadFile {
        path: path.to_owned(),
        problem: problem.into(),
    }
}
