//! Plays a file as a main stream. Nothing decodes it, so it has no pace of its own: it is read as
//! far as the analysed file has played, and starts again when that does.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use gstreamer as gst;

use crate::media::{self, DEFAULT_FRAME_INTERVAL};
use crate::source::{
    DisconnectReason, EncodedFrame, FileSource, GopRing, Overrun, Read, RingReader, SourceOutput,
};

/// How far the file is read ahead, so that it has an event's frame when the event is known.
const LEAD: Duration = Duration::from_millis(500);
const READ_TIMEOUT: Duration = Duration::from_secs(1);

/// Where the analysed file is.
#[derive(Clone, Copy, Debug)]
pub struct FilePosition {
    /// It changes whenever the file starts again.
    pub pass: u64,
    /// The time since the file's first frame.
    pub offset: Duration,
    pub arrived: Instant,
}

impl FilePosition {
    /// Files have no clock, so their capture times are their offsets, counted from this.
    const START: SystemTime = SystemTime::UNIX_EPOCH;

    pub fn captured(&self) -> SystemTime {
        Self::START + self.offset
    }
}

pub struct FileFollower {
    path: PathBuf,
    ring: GopRing,
    pass: Option<Pass>,
}

impl FileFollower {
    pub fn new(path: PathBuf, ring: GopRing) -> Self {
        Self {
            path,
            ring,
            pass: None,
        }
    }

    /// Adds the frames up to `position` to the ring, as if they had arrived with the analysed
    /// ones. Blocks.
    pub fn advance(&mut self, position: FilePosition) -> Result<(), DisconnectReason> {
        self.pass.take_if(|pass| pass.number != position.pass);
        let pass = match &mut self.pass {
            Some(pass) => pass,
            none => none.insert(Pass::start(&self.path, position.pass)?),
        };
        while pass.offset < position.offset + LEAD
            && let Some(mut frame) = pass.next()?
        {
            let arrived = (position.arrived + pass.offset).checked_sub(position.offset);
            frame.info.arrived = arrived.unwrap_or(position.arrived);
            self.ring.push(frame);
        }
        Ok(())
    }
}

/// One pass through the file.
struct Pass {
    number: u64,
    /// `None` after the last frame.
    source: Option<FileSource>,
    reader: RingReader,
    /// The PTS of the first frame that is shown.
    start: Option<Duration>,
    has_frames: bool,
    /// How far the frames so far reach.
    offset: Duration,
}

impl Pass {
    fn start(path: &Path, number: u64) -> Result<Self, DisconnectReason> {
        media::init()?;
        let output = Arc::new(SourceOutput::default());
        let reader = output.ring().reader(Overrun::Wait);
        Ok(Self {
            number,
            source: Some(FileSource::start(path, output)?),
            reader,
            start: None,
            has_frames: false,
            offset: Duration::ZERO,
        })
    }

    fn next(&mut self) -> Result<Option<EncodedFrame>, DisconnectReason> {
        let mut frame = match self.reader.read(READ_TIMEOUT) {
            Read::Frame(frame) => frame,
            Read::TimedOut | Read::Missed(_) => return Ok(None),
            Read::Ended => {
                let source = self.source.take();
                return match source.map(|source| source.end_reason(None, self.has_frames)) {
                    None | Some(DisconnectReason::Finished) => Ok(None),
                    Some(reason) => Err(reason),
                };
            }
        };
        if !std::mem::replace(&mut self.has_frames, true) {
            // An edit list hides the frames before the segment.
            let segment = frame.format.segment.downcast_ref::<gst::ClockTime>();
            let shown_from = segment.and_then(|segment| segment.start());
            self.start = frame.info.pts.max(shown_from.map(Duration::from));
        }
        self.offset = match frame.info.pts.zip(self.start) {
            Some((pts, start)) => self.offset.max(pts.saturating_sub(start)),
            None => self.offset + DEFAULT_FRAME_INTERVAL,
        };
        frame.pts_epoch = self
            .start
            .and_then(|start| FilePosition::START.checked_sub(start));
        Ok(Some(frame))
    }
}
