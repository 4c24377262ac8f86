//! What a user can choose about the analysis of a stream.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::frame::PictureSettings;
use crate::geometry::Size;
use crate::infer::{CascadeSettings, ModelSettings, NetworkSettings};
use crate::ops::flow::Quality;
use crate::ops::hardware_flow::{Grid, Preset};
use crate::ops::luma_pyramid::downscale_factor;

/// By default, a frame of up to this many pixels is analysed at full size.
const MAX_UNSCALED_SIZE: Size = Size::new(960, 540);
/// By default, a larger frame is analysed at up to this many pixels: half the sides of DCI 4K.
const MAX_SCALED_SIZE: Size = Size::new(2048, 1080);

#[derive(Clone, Debug, PartialEq)]
pub struct StreamSettings {
    pub flow: FlowSettings,
    /// Flow and motion see the frame downscaled by a whole factor, to at most this many pixels.
    /// The default depends on the frame: see [`Self::downscale_factor`].
    pub max_size: Option<Size>,
    /// Under overload, a stream of priority 2 keeps twice the share of one of priority 1.
    pub priority: u32,
    /// The default is the GPU with the least load.
    pub gpu: Option<u32>,
    pub kernel: Option<KernelSource>,
    pub picture: PictureSettings,
}

impl Default for StreamSettings {
    fn default() -> Self {
        Self {
            flow: FlowSettings::default(),
            max_size: None,
            priority: 1,
            gpu: None,
            kernel: None,
            picture: PictureSettings::default(),
        }
    }
}

impl StreamSettings {
    /// By how much flow and motion see `frame` downscaled. The default halves every frame from 720p
    /// to 4K, since they lose a person who is under 20 pixels tall after downscaling.
    pub(super) fn downscale_factor(&self, frame: Size) -> u32 {
        match self.max_size {
            Some(max_size) => downscale_factor(frame, max_size),
            None if frame.area() <= MAX_UNSCALED_SIZE.area() => 1,
            None => downscale_factor(frame, MAX_SCALED_SIZE).max(2),
        }
    }
}

/// The source of a custom kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct KernelSource {
    /// For the compiler's messages.
    pub path: PathBuf,
    pub text: String,
}

/// A stream's `flow` table.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FlowSettings {
    pub engine: FlowEngine,
    /// For the hardware engine, as is `preset`.
    pub grid: Grid,
    pub preset: Preset,
    /// For sightd's own kernels.
    pub quality: Quality,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum FlowEngine {
    /// Dense flow, by sightd's own kernels.
    #[default]
    Kernels,
    /// Dense flow, by the GPU's optical flow engine.
    Hardware,
    /// The motion of tracked corners alone.
    Sparse,
}

/// When the results of cascades and networks are applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pacing {
    /// As soon as they are ready. A run is skipped while the last one is unfinished.
    Live,
    /// This much video time after their frame, whatever the wait: every run gives the same output.
    Lag(Duration),
}

#[derive(Clone, Debug, PartialEq)]
pub struct DetectorSettings {
    /// Runs per second of video time. The default is every frame for motion, and 5 for the others.
    pub fps: Option<f32>,
    /// Skips the runs of a cascade or a network while nothing in the image moves.
    pub skip_still: bool,
    pub method: DetectorMethod,
}

impl DetectorSettings {
    pub fn network(&self) -> Option<&NetworkSettings> {
        match &self.method {
            DetectorMethod::Network(network) => Some(network),
            _ => None,
        }
    }

    /// The settings that identify its model; `None` for motion. A change to the rest needs no load.
    pub fn model(&self) -> Option<ModelSettings> {
        match &self.method {
            DetectorMethod::Motion(_) => None,
            DetectorMethod::Cascade(cascade) => Some(cascade.model_settings()),
            DetectorMethod::Network(network) => Some(network.model_settings()),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum DetectorMethod {
    Motion(MotionSettings),
    Cascade(CascadeSettings),
    Network(NetworkSettings),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MotionSettings {
    /// How many grey levels a pixel must differ from the background by, besides its own noise.
    pub threshold: f32,
    /// The smallest object, as a fraction of the image's area.
    pub min_area: f32,
    /// How long something that has stopped is still an object, before it becomes background.
    pub hold: Duration,
}

impl Default for MotionSettings {
    fn default() -> Self {
        Self {
            threshold: 24.0,
            min_area: 0.0,
            hold: Duration::from_secs(20),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_up_to_4k_are_at_most_halved_unless_max_size_is_set() {
        let sizes = [
            (960, 540),
            (1280, 720),
            (1920, 1080),
            (4096, 2160),
            (7680, 4320),
        ];
        let factors = |max_size| {
            let settings = StreamSettings {
                max_size,
                ..StreamSettings::default()
            };
            sizes.map(|(width, height)| settings.downscale_factor(Size::new(width, height)))
        };
        assert_eq!(factors(None), [1, 2, 2, 2, 4]);
        assert_eq!(factors(Some(Size::new(960, 540))), [1, 2, 2, 5, 8]);
    }
}
