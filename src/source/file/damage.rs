//! Finds damage in a file's encoded frames, as they leave the demuxer.
//!
//! Decoders conceal or skip such frames and report nothing. A lost disk sector or an unfinished
//! download reads as zeros, which compressed video does not have in long runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gstreamer::{self as gst, prelude::*};

/// Shorter runs of zeros are taken for padding.
const MIN_HOLE_BYTES: usize = 64;
/// An arithmetic coder writes zeros for a flat image, but not this many.
const MIN_ARITHMETIC_HOLE_BYTES: usize = 2048;
const MIN_ZEROED_TAIL_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Damage {
    corrupt: AtomicU64,
    zeroed_tails: AtomicU64,
}

impl Damage {
    /// How many frames are corrupt. An encoder that pads its frames with zeros pads many, so only
    /// isolated frames that end in zeros count.
    pub fn frames(&self) -> u64 {
        let corrupt = self.corrupt.load(Ordering::Relaxed);
        match self.zeroed_tails.load(Ordering::Relaxed) {
            tails @ ..=2 => corrupt + tails,
            _ => corrupt,
        }
    }
}

/// Follows runs of zeros through a stream with start codes, where only a start code may end one.
#[derive(Default)]
pub(super) struct ZeroRuns(usize);

impl ZeroRuns {
    /// The index of the first byte that follows a hole.
    pub fn find_hole(&mut self, bytes: &[u8]) -> Option<usize> {
        for (index, &byte) in bytes.iter().enumerate() {
            if byte > 1 && self.0 >= MIN_HOLE_BYTES {
                return Some(index);
            }
            self.0 = if byte == 0 { self.0 + 1 } else { 0 };
        }
        None
    }

    /// The length of the run that the bytes so far end with.
    pub fn current(&self) -> usize {
        self.0
    }
}

#[derive(Clone, Copy)]
enum Syntax {
    /// H.264 or H.265, with this many bytes of length before each NAL unit.
    LengthPrefixed(usize),
    StartCodes,
    ArithmeticCode,
    /// A frame starts with a header, and may hold any bytes after it.
    Header,
}

impl Syntax {
    /// `None` for audio, and for video in which zeros are normal, such as uncompressed video.
    fn of(caps: &gst::Caps) -> Option<Self> {
        let fields = caps.structure(0)?;
        let length_size_at = match fields.get::<&str>("stream-format") {
            Ok("avc" | "avc3") => Some(4),
            Ok("hvc1" | "hev1") => Some(21),
            _ => None,
        };
        if let Some(index) = length_size_at {
            let record = fields.get::<gst::Buffer>("codec_data").ok()?;
            let byte = *record.map_readable().ok()?.get(index)?;
            return Some(Self::LengthPrefixed(usize::from(byte & 3) + 1));
        }
        match fields.name().as_str() {
            "video/x-h264" | "video/x-h265" | "video/mpeg" | "video/x-divx" | "video/x-h263" => {
                Some(Self::StartCodes)
            }
            "video/x-vp8" | "video/x-vp9" | "video/x-av1" => Some(Self::ArithmeticCode),
            "image/jpeg" | "image/png" | "video/x-prores" => Some(Self::Header),
            _ => None,
        }
    }

    fn is_corrupt(self, frame: &[u8]) -> bool {
        match self {
            Self::LengthPrefixed(size) => has_corrupt_nal_unit(frame, size),
            Self::StartCodes => has_hole(frame),
            Self::ArithmeticCode => {
                let mut runs = frame.split(|&byte| byte != 0);
                runs.any(|zeros| zeros.len() >= MIN_ARITHMETIC_HOLE_BYTES)
            }
            Self::Header => false,
        }
    }
}

fn has_hole(bytes: &[u8]) -> bool {
    ZeroRuns::default().find_hole(bytes).is_some()
}

fn has_corrupt_nal_unit(mut frame: &[u8], length_size: usize) -> bool {
    while let Some((length, rest)) = frame.split_at_checked(length_size) {
        let length = length.iter().fold(0, |n, &byte| n << 8 | usize::from(byte));
        match rest.split_at_checked(length) {
            Some((unit, after)) if !has_hole(unit) => frame = after,
            _ => return true,
        }
    }
    false
}

/// Counts the damaged frames that `element` gives, if it is a demuxer.
pub(super) fn watch(element: &gst::Element, damage: Arc<Damage>) {
    let factory = element.factory();
    let Some(factory) = factory.filter(|factory| factory.klass().contains("Demux")) else {
        return;
    };
    // These two give pieces of a stream, any of which may be padding alone.
    let gives_frames = !matches!(factory.name().as_str(), "tsdemux" | "mpegpsdemux");
    element.connect_pad_added(move |_, output| {
        let damage = damage.clone();
        output.add_probe(gst::PadProbeType::BUFFER, move |output, probe| {
            let syntax = output.current_caps().and_then(|caps| Syntax::of(&caps));
            let bytes = probe.buffer().and_then(|buffer| buffer.map_readable().ok());
            let (Some(syntax), Some(bytes)) = (syntax, bytes) else {
                return gst::PadProbeReturn::Ok;
            };
            let tail = bytes.iter().rev().take_while(|&&byte| byte == 0).count();
            if gives_frames && bytes.starts_with(&[0; 8]) {
                damage.corrupt.fetch_add(1, Ordering::Relaxed);
                // Some parsers and decoders stop at a frame without a header, so it is dropped.
                return gst::PadProbeReturn::Handled;
            } else if syntax.is_corrupt(&bytes) {
                damage.corrupt.fetch_add(1, Ordering::Relaxed);
            } else if gives_frames && tail >= MIN_ZEROED_TAIL_BYTES {
                damage.zeroed_tails.fetch_add(1, Ordering::Relaxed);
            }
            gst::PadProbeReturn::Ok
        });
    });
}
