//! The results of analysing a frame, which are the tracker's input. Coordinates are in the camera's
//! pixels.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::geometry::{Rect, Similarity, Size, Vec2};

/// The limit on the boxes of one detector run, and on the tracks of one stream.
pub const MAX_OBJECTS: usize = 512;

pub type Label = Arc<str>;
/// The labels that have a threshold of their own.
pub type LabelThresholds = Arc<BTreeMap<Label, f32>>;

/// Whether a user who types `wanted` means `label`: case does not matter.
pub fn is_same_label(wanted: &str, label: &str) -> bool {
    wanted == label || wanted.to_lowercase() == label.to_lowercase()
}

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
    /// The stream moved to a GPU with less load.
    Rebalanced,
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

/// Colour histograms of the upper and the lower half of a box's central region, in sample counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Appearance(pub [[u8; Appearance::BINS]; 2]);

impl Appearance {
    /// Four levels of luma, by three of each chroma component.
    pub const BINS: usize = 36;
    /// The sum of each half's counts.
    pub const SAMPLES: usize = 128;
}

/// The optical flow inside a box, including camera motion.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BoxMotion {
    /// The median displacement since the previous frame.
    pub shift: Vec2,
    /// The median distance of the box's flow from `shift`: large where two motions share the box.
    pub spread: f32,
}

/// A detection, propagated by optical flow from the detector's frame to the current one.
#[derive(Clone, Debug, PartialEq)]
pub struct Measurement {
    pub detection: Detection,
    /// The largest of the run's regions in which the object reached the threshold, or else the one
    /// in which it scored highest. A much larger region is too coarse to show the object.
    pub region: Rect,
    /// How far the box was propagated.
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

/// One run of one detector. A run with no measurements still counts as a miss for its tracks.
#[derive(Clone, Debug, PartialEq)]
pub struct DetectorRun {
    /// The detector's index in the stream's list.
    pub detector: usize,
    pub kind: DetectorKind,
    /// The lowest score that starts a track. A lower-scoring detection can only continue one.
    pub threshold: f32,
    pub label_thresholds: LabelThresholds,
    /// The detector's latency: the video time from its frame to the current one.
    pub age: Duration,
    /// The parts of that frame which the detector looked at. It says nothing of the rest.
    pub regions: Vec<Rect>,
    pub measurements: Vec<Measurement>,
}

impl DetectorRun {
    /// The threshold for the label of `detection`.
    pub fn threshold_of(&self, detection: &Detection) -> f32 {
        let own = self.label_thresholds.get(&detection.label);
        own.copied().unwrap_or(self.threshold)
    }
}

/// The statistics of one tile of a frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Tile {
    /// Fine detail: the mean squared difference between neighbouring pixels, horizontal plus
    /// vertical.
    pub fine: f32,
    /// Coarse detail: the same at a quarter of the resolution.
    pub coarse: f32,
    /// The fraction of its pixels that differ at all from the previous frame's.
    pub changed: f32,
    pub strongly_changed: f32,
}

/// The image statistics from which camera health is judged.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Statistics {
    /// A [`GRID`](Self::GRID) of tiles, in row-major order.
    pub tiles: Vec<Tile>,
    pub thumbnail_size: Size,
    /// Luma, in rows without padding.
    pub thumbnail: Vec<u8>,
}

impl Statistics {
    pub const GRID: Size = Size::new(8, 6);
}

/// Everything that was measured on one frame.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observations {
    pub size: Size,
    /// How camera motion moved the scene since the previous frame.
    pub camera_motion: Similarity,
    /// The flow in each of the tracker's boxes, in order; `None` where it could not be measured.
    pub motions: Vec<Option<BoxMotion>>,
    /// The camera's pixels per pixel of the image in which flow is measured; 0 without flow.
    pub flow_scale: f32,
    /// The detector runs whose results arrived with this frame.
    pub runs: Vec<DetectorRun>,
    /// The detectors whose run was skipped because nothing has moved since their last one.
    pub unchanged_detectors: Vec<usize>,
    /// The detectors that have given no usable result for several seconds.
    pub failing_detectors: Vec<usize>,
    /// A detector reached its limit on objects, so `runs` may be incomplete.
    pub truncated: bool,
    pub statistics: Statistics,
    /// The output of the stream's custom kernel.
    pub values: Vec<f32>,
}
