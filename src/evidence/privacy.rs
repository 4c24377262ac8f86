//! Which privacy masks apply to recorded video, across reloads.
//!
//! Video is recorded unmasked, and saved later. It gets every mask that has been in force since it
//! was recorded: adding a mask covers the video that waits, and removing one uncovers none of it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::decode::ColourOverrides;
use crate::frame::PictureSettings;
use crate::sync::lock;

/// Longer than a frame can stay in a GOP ring and then in an open clip.
const RETENTION: Duration = Duration::from_secs(600);

/// Clones share one stream's history.
#[derive(Clone, Default)]
pub(super) struct PictureHistory(Arc<Mutex<History>>);

#[derive(Default)]
struct History {
    current: PictureSettings,
    colours: ColourOverrides,
    /// Earlier settings that had masks, each with the time at which it was replaced.
    replaced: Vec<(Instant, PictureSettings)>,
    /// Counts the changes that may have hidden more of the frame.
    version: u64,
}

/// How to show some recorded video.
#[derive(Clone)]
pub(super) struct Rendering {
    pub picture: PictureSettings,
    pub colours: ColourOverrides,
    recorded: Instant,
    version: u64,
    history: PictureHistory,
}

impl PictureHistory {
    pub fn set(&self, settings: &PictureSettings, colours: ColourOverrides, now: Instant) {
        let mut history = lock(&self.0);
        history.colours = colours;
        if history.current == *settings {
            return;
        }
        history.version += u64::from(!settings.masks.is_empty());
        history.replaced.retain(|(at, _)| now - *at < RETENTION);
        let previous = std::mem::replace(&mut history.current, settings.clone());
        if !previous.masks.is_empty() {
            history.replaced.push((now, previous));
        }
    }

    /// It changes whenever more of the frame may have been hidden.
    fn version(&self) -> u64 {
        lock(&self.0).version
    }

    /// For video whose first frame arrived at `recorded`.
    pub fn rendering(&self, recorded: Instant) -> Rendering {
        let history = lock(&self.0);
        let mut picture = history.current.clone();
        for (replaced_at, settings) in &history.replaced {
            if *replaced_at >= recorded {
                picture.add_masks_of(settings);
            }
        }
        Rendering {
            picture,
            colours: history.colours,
            recorded,
            version: history.version,
            history: self.clone(),
        }
    }
}

impl Rendering {
    pub fn has_masks(&self) -> bool {
        !self.picture.masks.is_empty()
    }

    /// Takes in the changes that were made while the video waited.
    pub fn refreshed(&self) -> Self {
        let mut refreshed = self.history.rendering(self.recorded);
        refreshed.picture.add_masks_of(&self.picture);
        refreshed
    }

    /// The last check before video that was rendered in this way can be seen.
    pub fn check_masks(&self) -> Result<()> {
        ensure!(
            self.history.version() == self.version,
            "the privacy masks changed while it waited"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::PrivacyMask;

    #[test]
    fn video_gets_every_mask_since_it_was_recorded() {
        let (history, start) = (PictureHistory::default(), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        let set = |names: &[&str], second| {
            let mask = |name: &&str| PrivacyMask {
                name: (*name).to_owned(),
                points: Vec::new(),
            };
            let settings = PictureSettings {
                masks: names.iter().map(mask).collect(),
                ..PictureSettings::default()
            };
            history.set(&settings, ColourOverrides::default(), at(second));
        };
        let names = |rendering: Rendering| {
            Vec::from_iter(rendering.picture.masks.into_iter().map(|mask| mask.name))
        };

        let waiting = history.rendering(at(0));
        assert!(!waiting.has_masks() && waiting.check_masks().is_ok());
        set(&["door"], 10);
        assert!(waiting.check_masks().is_err());
        assert!(waiting.refreshed().check_masks().is_ok());
        set(&["window"], 20);
        set(&[], 30);
        assert_eq!(names(waiting.refreshed()), ["door", "window"]);
        assert_eq!(names(history.rendering(at(25))), ["window"]);
        assert!(!history.rendering(at(31)).has_masks());
    }
}
