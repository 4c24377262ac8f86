//! Records one stream's clips.

use std::io::{self, Seek};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use uuid::Uuid;

use super::clips::{Clip, ClipCutter, ClipSettings};
use super::privacy::{PictureHistory, Rendering};
use super::store::EvidenceStore;
use super::{Medium, mp4, reencode};
use crate::decode::{ColourOverrides, orientation_of};
use crate::frame::{Orientation, PictureSettings};
use crate::ingest::SourceSettings;
use crate::source::GopRing;
use crate::sync::lock;

/// Clones record the same stream.
#[derive(Clone)]
pub struct ClipRecorder {
    cutter: Arc<Mutex<ClipCutter>>,
    pictures: PictureHistory,
    store: EvidenceStore,
}

impl ClipRecorder {
    pub fn new(store: EvidenceStore) -> Self {
        Self {
            cutter: Arc::default(),
            pictures: PictureHistory::default(),
            store,
        }
    }

    /// With no settings, no video is kept for later events. Open clips are still completed.
    pub fn configure(&self, settings: Option<ClipSettings>) {
        self.cutter().configure(settings);
    }

    /// Sets how clips are turned and masked. New masks also apply to the video that is recorded
    /// already, and not yet saved.
    pub fn set_picture(&self, picture: &PictureSettings, source: &SourceSettings) {
        let colours = ColourOverrides {
            range: source.range,
            matrix: source.matrix,
        };
        self.pictures.set(picture, colours, Instant::now());
    }

    /// The GOP ring for the stream's next connection. The clips of the previous one end.
    pub fn new_ring(&self) -> GopRing {
        self.finish_clips();
        self.cutter().new_ring()
    }

    /// Gives a clip to an event whose frame was received `at` that time.
    pub fn add_event(&self, event: Uuid, at: Instant) {
        self.cutter().add_event(event, at);
    }

    /// Saves the clips that are complete. Call it for each analysed frame.
    pub fn poll(&self) {
        let complete = self.cutter().poll();
        self.save(complete);
    }

    /// Saves the open clips, as far as they have come.
    pub fn finish_clips(&self) {
        let ended = self.cutter().finish_clips();
        self.save(ended);
    }

    /// Keeps the video so far out of later clips, since the next frame will not continue it.
    pub fn clear_history(&self) {
        self.cutter().clear_history();
    }

    fn save(&self, clips: Vec<Clip>) {
        for clip in clips {
            let recorded = clip.frames.first().map(|frame| frame.info.arrived);
            let rendering = self
                .pictures
                .rendering(recorded.unwrap_or_else(Instant::now));
            if rendering.has_masks() {
                self.reencode(clip, rendering);
            } else {
                self.remux(clip, rendering);
            }
        }
    }

    fn remux(
        &self,
        Clip {
            events,
            frames,
            bytes,
        }: Clip,
        rendering: Rendering,
    ) {
        let stated = frames
            .first()
            .map_or(Orientation::UPRIGHT, |frame| orientation_of(&frame.format));
        let orientation = stated.then(rendering.picture.rotation);
        self.store.save(Medium::Clip, events, bytes, move |file| {
            rendering.check_masks()?;
            mp4::write(&frames, orientation, file)
        });
    }

    /// The unmasked frames never reach the disk: if this fails, there is no clip.
    fn reencode(
        &self,
        Clip {
            events,
            frames,
            bytes,
        }: Clip,
        rendering: Rendering,
    ) {
        let (store, saved_events) = (self.store.clone(), events.clone());
        let reencoded = self.store.encoding.run(bytes, move || {
            let rendering = rendering.refreshed();
            let mut encoded = reencode::masked_clip(&frames, &rendering)?;
            let bytes = encoded.metadata()?.len() as usize;
            store.save(Medium::Clip, saved_events, bytes, move |mut file| {
                rendering.check_masks()?;
                encoded.rewind()?;
                io::copy(&mut encoded, &mut file)?;
                Ok(())
            });
            Ok(())
        });
        let store = self.store.clone();
        tokio::spawn(async move {
            if let Err(error) = reencoded.await {
                let error = error.context("it cannot be re-encoded with its privacy masks");
                store.save(Medium::Clip, events, 0, move |_| Err(error));
            }
        });
    }

    fn cutter(&self) -> MutexGuard<'_, ClipCutter> {
        lock(&self.cutter)
    }
}
