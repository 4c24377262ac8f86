//! What the analysis of a frame hands to the tracker. Coordinates are the camera's own pixels.

use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::geometry::{Rect, Similarity, Size, Vec2};

/// The most boxes that one detector reports, and the most tracks that a stream follows, at a time.
pub const MAX_OBJECTS: usize = 512;

pub type Label = Arc<str>;

/// Why a track or a stay in a zone ended. With any reason but `left` and `lost`, the object may
/// still be there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EndReason {
    /// The object moved out of the zone, or out of the picture.
    Left,
    /// The detector no longer finds the object.
    Lost,
    /// The video was interrupted, or the detector kept failing.
    Outage,
    /// A reload changed the stream or the zone.
    Reconfigured,
    /// This node of a fleet no longer has the camera's lease.
    HandedOver,
    /// sightd was stopped, a reload removed the stream, or `analyze` read its last frame.
    Stopped,
    /// sightd was killed or crashed, and sent this message at its next start.
    Crashed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Detection {
    pub label: Label,
    /// From 0 to 1.
    pub score: f32,
    pub rect: Rect,
}

/// Colour histograms of the upper and the lower half of a box's middle, in sample counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Appearance(pub [[u8; Appearance::BINS]; 2]);

impl Appearance {
    /// Four levels of luma, by three of each chroma component.
    pub const BINS: usize = 36;
    /// What each half's counts add up to.
    pub const SAMPLES: usize = 128;
}

/// What optical flow measured inside a box. It includes the camera's own motion.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BoxMotion {
    /// The median displacement since the previous frame.
    pub shift: Vec2,
    /// The median distance of the box's flow from `shift`: large where two motions share the box.
    pub spread: f32,
}

/// A detection, moved up to the present frame.
#[derive(Clone, Debug, PartialEq)]
pub struct Measurement {
    pub detection: Detection,
    /// How far flow moved the box from where the detector saw it.
    pub carried: Vec2,
    pub motion: Option<BoxMotion>,
    pub appearance: Option<Appearance>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DetectorKind {
    Motion,
    Cascade,
    Network,
}

/// One run of one detector. With no sightings it still says that the detector looked.
#[derive(Clone, Debug, PartialEq)]
pub struct DetectorRun {
    /// The detector's place in the stream's list.
    pub detector: usize,
    pub kind: DetectorKind,
    /// The least score that starts a track. Weaker sightings only continue one.
    pub threshold: f32,
    /// How long before the present frame the detector's frame was.
    pub age: Duration,
    /// The parts of that frame which the detector looked at. It says nothing of the rest.
    pub regions: Vec<Rect>,
    pub measurements: Vec<Measurement>,
}

/// One part of a picture.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Tile {
    /// The mean squared difference between neighbouring pixels, across plus down.
    pub fine: f32,
    /// The same at a quarter of the size.
    pub coarse: f32,
    /// The share of its pixels that differ at all from the previous frame's.
    pub changed: f32,
    pub strongly_changed: f32,
}

/// What a picture looks like as a whole.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Statistics {
    /// [`GRID`](Self::GRID) of them, in reading order.
    pub tiles: Vec<Tile>,
    pub thumbnail_size: Size,
    /// Luma, in rows without padding.
    pub thumbnail: Vec<u8>,
}

impl Statistics {
    pub const GRID: Size = Size::new(8, 6);
}

/// All that was measured on one frame.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observations {
    pub size: Size,
    /// How the camera's own motion moved the scene since the previous frame.
    pub camera_motion: Similarity,
    /// One entry for each box that was to be followed, in order; `None` where flow has no answer.
    pub motions: Vec<Option<BoxMotion>>,
    /// The detector runs whose results arrived with this frame.
    pub runs: Vec<DetectorRun>,
    /// The detectors whose run was skipped because nothing has moved since their last one.
    pub unchanged_detectors: Vec<usize>,
    /// The detectors that have given no usable result for several seconds.
    pub failing_detectors: Vec<usize>,
    /// A detector reached its limit of objects, so there may be more than `runs` shows.
    pub truncated: bool,
    pub statistics: Statistics,
    /// What the stream's own kernel wrote.
    pub values: Vec<f32>,
}
