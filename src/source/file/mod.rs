//! Reads a video file's encoded frames, and says what is wrong with a file that is at fault.

mod container;
mod damage;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use gstreamer::{self as gst, MessageView, prelude::*};

use self::damage::Damage;
use super::disconnect::DisconnectReason;
use super::output::SourceOutput;
use super::parser;
use crate::media::{self, MediaError, PipelineGuard, element};

/// One pass through a file's first video track. Dropping it stops the pass.
pub struct FileSource {
    path: PathBuf,
    shared: Arc<Shared>,
    _pipeline: PipelineGuard,
    /// The pipeline names the file by this descriptor.
    _file: File,
}

/// What the pipeline's callbacks share.
struct Shared {
    output: Arc<SourceOutput>,
    found_video: AtomicBool,
    damage: Arc<Damage>,
}

impl FileSource {
    /// The file is read as fast as the ring's readers allow, so at least one of them must wait.
    pub fn start(path: &Path, output: Arc<SourceOutput>) -> Result<Self, DisconnectReason> {
        let file = open(path)?;
        let shared = Arc::new(Shared {
            output,
            found_video: AtomicBool::new(false),
            damage: Arc::default(),
        });
        let listener = shared.clone();
        let pipeline = PipelineGuard::until_end(move |error| match error {
            Some(error) => listener.report(error),
            None => listener.output.end(DisconnectReason::Finished),
        });
        let (reader, demuxer) = (element("filesrc")?, element("parsebin")?);
        reader.set_property("location", media::location_of(&file));
        pipeline.add_many([&reader, &demuxer])?;
        reader.link(&demuxer)?;
        watch_elements(&demuxer, shared.clone());

        let (weak_pipeline, linker) = (pipeline.downgrade(), shared.clone());
        demuxer.connect_pad_added(move |_, track| {
            if is_video(track)
                && !linker.found_video.swap(true, Ordering::Relaxed)
                && let Some(pipeline) = weak_pipeline.upgrade()
                && let Err(error) = attach(&pipeline, track, linker.output.clone())
            {
                linker.output.end(error.into());
            }
        });
        if let Err(error) = pipeline.play() {
            shared.output.end(error.into());
        }
        Ok(Self {
            path: path.to_owned(),
            shared,
            _pipeline: pipeline,
            _file: file,
        })
    }

    /// Why the pass is over, given what became of its frames. Demuxers and decoders skip damage
    /// without an error, so this looks for it even after a normal end.
    pub fn end_reason(
        &self,
        consumer_error: Option<DisconnectReason>,
        gave_frames: bool,
    ) -> DisconnectReason {
        use DisconnectReason::{Closed, Decoding, Finished};
        let end = match (self.shared.output.end_reason(), consumer_error) {
            (None | Some(Finished), Some(error)) => error,
            (end, _) => end.unwrap_or(Closed),
        };
        let path = &self.path;
        if matches!(end, Finished | Decoding(_)) {
            if let Some(defect) = container::find_defect(path) {
                return bad_file(path, defect.to_string());
            }
            let corrupt = self.shared.damage.frames();
            if corrupt > 0 {
                return bad_file(path, format!("is damaged in {corrupt} of its frames"));
            }
        }
        match end {
            Finished if !gave_frames => bad_file(path, "is not a video in a known format"),
            Decoding(why) if gave_frames => bad_file(path, format!("is damaged: {why}")),
            Decoding(why) => bad_file(path, format!("is damaged or not a video: {why}")),
            other => other,
        }
    }
}

impl Drop for FileSource {
    fn drop(&mut self) {
        // The streaming thread may be waiting for a reader, and the pipeline cannot stop until it returns.
        self.shared.output.end(DisconnectReason::Closed);
    }
}

impl Shared {
    fn report(&self, error: &gst::message::Error) {
        let found_video = self.found_video.load(Ordering::Relaxed);
        if found_video || error.error().is::<gst::ResourceError>() {
            self.output
                .end(DisconnectReason::Decoding(media::describe(error)));
        } else {
            // There were no frames, so `end_reason` will say that the file is not a video.
            self.output.end(DisconnectReason::Finished);
        }
    }
}

fn attach(
    pipeline: &gst::Pipeline,
    track: &gst::Pad,
    output: Arc<SourceOutput>,
) -> Result<(), MediaError> {
    let mut is_first = true;
    parser::attach(pipeline, track, move |sink, frame| {
        if std::mem::take(&mut is_first) {
            output.set_duration(sink.query_duration::<gst::ClockTime>().map(Duration::from));
        }
        if output.push(frame) {
            Ok(gst::FlowSuccess::Ok)
        } else {
            Err(gst::FlowError::Flushing)
        }
    })
}

/// parsebin discards the error of a demuxer that fails just after it starts, and the pipeline then
/// hangs. So each of its elements gets a bus that reports errors and forwards every message. The
/// demuxer's frames are also checked for damage.
fn watch_elements(demuxer: &gst::Element, shared: Arc<Shared>) {
    let Some(bin) = demuxer.downcast_ref::<gst::Bin>() else {
        return;
    };
    bin.connect_element_added(move |_, element| {
        damage::watch(element, shared.damage.clone());
        let (shared, parent_bus) = (shared.clone(), element.bus());
        element.set_bus(Some(&media::sync_bus(move |message| {
            if let MessageView::Error(error) = message.view() {
                shared.report(error);
            }
            if let Some(parent_bus) = &parent_bus {
                let _ = parent_bus.post(message.clone());
            }
        })));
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

fn is_video(track: &gst::Pad) -> bool {
    let caps = parser::caps_of(track);
    let media_type = media::media_type(&caps);
    media_type.starts_with("video/") || media_type.starts_with("image/")
}

fn bad_file(path: &Path, problem: impl Into<String>) -> DisconnectReason {
    DisconnectReason::BadFile {
        path: path.to_owned(),
        problem: problem.into(),
    }
}
