//! The file's end of a pipeline, and what to say when a file is at fault.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use gstreamer::{self as gst, prelude::*};

use super::inbox::Inbox;
use super::pipeline::{describe, element, location_of};
use super::{End, container, decoder, samples};

/// Adds a reader and a demuxer, and calls `attach` with the first video track, parsed.
pub(super) fn add_source(
    pipeline: &gst::Pipeline,
    path: &Path,
    inbox: Arc<Inbox>,
    attach: impl Fn(&gst::Pipeline, &gst::Pad) -> Result<(), End> + Send + Sync + 'static,
) -> Result<(), End> {
    let file = open(path)?;
    let (source, demuxer) = (element("filesrc")?, element("parsebin")?);
    source.set_property("location", location_of(&file));
    pipeline.add_many([&source, &demuxer])?;
    source.link(&demuxer)?;

    watch_elements(&demuxer, inbox.clone());

    let pipeline = pipeline.downgrade();
    demuxer.connect_pad_added(move |_, output| {
        let _open_while_the_pipeline_lives = &file;
        let is_first_video =
            is_video(output) && !std::mem::replace(&mut inbox.state().run.found_video, true);
        if is_first_video
            && let Some(pipeline) = pipeline.upgrade()
            && let Err(end) = attach(&pipeline, output)
        {
            inbox.report(end);
        }
    });
    Ok(())
}

/// parsebin throws away the error of a demuxer that fails just after it starts, and the pipeline
/// then hangs. So each of its elements gets a bus that reads its messages and passes them on.
/// The demuxer's frames are also checked for damage.
fn watch_elements(demuxer: &gst::Element, inbox: Arc<Inbox>) {
    let Some(bin) = demuxer.downcast_ref::<gst::Bin>() else {
        return;
    };
    bin.connect_element_added(move |_, element| {
        samples::watch(element, inbox.clone());
        let (inbox, onward, tap) = (inbox.clone(), element.bus(), gst::Bus::new());
        tap.set_sync_handler(move |_, message| {
            if let gst::MessageView::Error(error) = message.view() {
                inbox.report(explain(error, &inbox));
            }
            if let Some(onward) = &onward {
                drop(onward.post(message.clone()));
            }
            gst::BusSyncReply::Drop
        });
        element.set_bus(Some(&tap));
    });
}

fn open(path: &Path) -> Result<File, End> {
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

pub(super) fn explain(error: &gst::message::Error, inbox: &Inbox) -> End {
    if inbox.state().run.found_video || error.error().is::<gst::ResourceError>() {
        End::Decoding(describe(error))
    } else {
        // With no picture read, `verdict` calls this no video.
        End::Finished
    }
}

/// What the end of a file's pipeline means. Demuxers and decoders pass over damage in silence, so
/// that is looked for.
pub(super) fn verdict(path: &Path, end: End, gave_pictures: bool, inbox: &Inbox) -> End {
    let (corrupt, needs_turning) = {
        let run = &inbox.state().run;
        (run.damage.frames(), run.needs_turning)
    };
    if matches!(end, End::Finished | End::Decoding(_)) && !needs_turning {
        if let Some(defect) = container::find_defect(path) {
            return bad_file(path, defect.to_string());
        }
        if corrupt > 0 {
            return bad_file(path, format!("is damaged in {corrupt} of its frames"));
        }
    }
    match end {
        End::Finished if !gave_pictures => bad_file(path, "is not a video in a known format"),
        End::Decoding(why) if gave_pictures => bad_file(path, format!("is damaged: {why}")),
        End::Decoding(why) => bad_file(path, format!("is damaged or not a video: {why}")),
        other => other,
    }
}

fn bad_file(path: &Path, problem: impl Into<String>) -> End {
    End::BadFile {
        path: path.to_owned(),
        problem: problem.into(),
    }
}
