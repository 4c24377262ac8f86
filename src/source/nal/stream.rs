//! Turns access units into encoded frames: finds their caps, and the frames that a decoder can
//! start at.

use gstreamer as gst;

use super::assembler::{AccessUnit, Assembler};
use super::parameter_sets::ParameterSets;
use super::refresh::{Hints, RefreshDetector};
use super::syntax::{self, NalCodec, NalKind, SetKind};
use crate::media::MediaError;
use crate::source::writer::FrameWriter;

pub struct NalStream {
    pub assembler: Assembler,
    sets: ParameterSets,
    are_sets_new: bool,
    /// `None` while the parameter sets are missing or broken.
    caps: Option<gst::Caps>,
    refresh: RefreshDetector,
}

impl NalStream {
    /// `described` are NAL units from outside the stream. Parameter sets inside it replace them.
    pub fn new(codec: NalCodec, described: &[Vec<u8>]) -> Self {
        let mut stream = Self {
            assembler: Assembler::new(codec),
            sets: ParameterSets::default(),
            are_sets_new: false,
            caps: None,
            refresh: RefreshDetector::default(),
        };
        for units in described {
            stream.read_headers(units);
        }
        stream
    }

    /// Writes the access units that the assembler has finished.
    pub fn write_finished(&mut self, writer: &mut FrameWriter) -> Result<(), MediaError> {
        while let Some(unit) = self.assembler.take_finished() {
            self.write(unit, writer)?;
        }
        Ok(())
    }

    fn write(&mut self, unit: AccessUnit, writer: &mut FrameWriter) -> Result<(), MediaError> {
        let hints = self.read_headers(&unit.bytes);
        if std::mem::take(&mut self.are_sets_new) || (self.caps.is_none() && unit.is_keyframe) {
            self.caps = self.sets.caps(self.assembler.codec(), &unit.bytes)?;
            if let Some(caps) = &self.caps {
                writer.set_caps(caps.clone());
            }
        }
        let Some(caps) = &self.caps else {
            return Ok(());
        };
        let recovery_frames = self.refresh.recovery_frames(&unit, hints, &self.sets, caps);
        let mut bytes = unit.bytes;
        if recovery_frames.is_some() && !hints.has_parameter_sets {
            bytes = self.sets.before(&bytes);
        }
        // The ring counts a frame's length as its memory.
        bytes.shrink_to_fit();
        let buffer = gst::Buffer::from_slice(bytes);
        writer.write(buffer, unit.ticks, recovery_frames, unit.loss);
        Ok(())
    }

    /// Reads the NAL units before the first slice.
    fn read_headers(&mut self, bytes: &[u8]) -> Hints {
        let codec = self.assembler.codec();
        let mut hints = Hints::default();
        let first = bytes.strip_prefix(&syntax::START_CODE).unwrap_or(bytes);
        // Splitting would scan the whole slice for its end.
        if matches!(codec.kind(first), NalKind::Slice { .. }) {
            return hints;
        }
        let mut found = [codec == NalCodec::H264, false, false];
        for unit in syntax::units(bytes) {
            match codec.kind(unit) {
                NalKind::Slice { .. } => break,
                NalKind::ParameterSet(kind) => {
                    let is_new = self.sets.insert(codec, kind, unit);
                    // Some cameras change their PPS with each frame, and the caps do not depend on it.
                    self.are_sets_new |=
                        is_new && (kind != SetKind::Picture || self.caps.is_none());
                    found[kind as usize] = true;
                }
                NalKind::Sei => hints.recovery = hints.recovery.or(codec.recovery_frames(unit)),
                NalKind::EndOfSequence | NalKind::Unused => {}
            }
        }
        hints.has_parameter_sets = found.iter().all(|&found| found);
        hints.has_sequence_set = found[SetKind::Sequence as usize];
        hints
    }
}
