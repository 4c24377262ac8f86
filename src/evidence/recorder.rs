//! Records one stream's clips, and takes the snapshots of its main stream.

use std::collections::HashMap;
use std::io::{self, Seek};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use tracing::warn;
use uuid::Uuid;

use super::clips::{Clip, ClipCutter, ClipSettings, Video};
use super::expected::Expectation;
use super::main_stream::{self, Moment};
use super::privacy::{PictureHistory, Rendering};
use super::store::EvidenceStore;
use super::{Medium, event_offsets, mp4, reencode};
use crate::analysis::RawSnapshot;
use crate::decode::{ColourOverrides, orientation_of};
use crate::frame::{Orientation, PictureSettings};
use crate::ingest::SourceSettings;
use crate::log_throttle::LogThrottle;
use crate::source::{EncodedFrame, GopRing};
use crate::sync::lock;

static SNAPSHOT_LOG: LogThrottle = LogThrottle::per_minute();

/// Clones record the same stream.
#[derive(Clone)]
pub struct ClipRecorder {
    cutter: Arc<Mutex<ClipCutter>>,
    /// By the events of the open clips.
    expectations: Arc<Mutex<HashMap<Uuid, Expectation>>>,
    pictures: PictureHistory,
    store: EvidenceStore,
}

impl ClipRecorder {
    pub fn new(store: EvidenceStore) -> Self {
        Self {
            cutter: Arc::default(),
            expectations: Arc::default(),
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

    /// A handle for saving the pictures of `events`, which are made with the present masks. It
    /// drops those that are not yet written when a reload adds or changes a mask.
    pub fn store_for_pictures(&self, events: Vec<Uuid>) -> EvidenceStore {
        let rendering = self.pictures.rendering(Instant::now());
        self.store.expecting(events).rendered_as(rendering)
    }

    /// Sets the ring that the main stream's present connection fills.
    pub fn set_main_ring(&self, ring: Option<GopRing>) {
        self.cutter().set_main_ring(ring);
    }

    /// The main stream's picture `at` a moment. `None` if there is no main stream, if it does not
    /// have that frame, or if the masks do not fit it.
    pub async fn main_picture(self, at: Moment) -> Option<RawSnapshot> {
        let ring = self.cutter().main_ring()?;
        let frames = main_stream::frames_until(&ring, at).await?;
        let rendering = self.pictures.rendering(at.arrived);
        if !main_stream::is_usable(&frames[0], &rendering.picture, at.size) {
            return None;
        }
        let bytes = frames.iter().map(EncodedFrame::bytes).sum();
        let decoded = self.store.decoding.run(bytes, move || {
            let picture = main_stream::picture_of_last(&frames, &rendering)?;
            rendering.check_masks()?;
            Ok(picture)
        });
        match decoded.await {
            Ok(picture) => Some(picture),
            Err(error) => {
                if SNAPSHOT_LOG.allows() {
                    warn!("a snapshot comes from `url`, since `evidence_url` gave none: {error:#}");
                }
                None
            }
        }
    }

    /// Gives a clip to an event `at` that moment.
    pub fn add_event(&self, event: Uuid, at: Moment) {
        lock(&self.expectations).insert(event, self.store.expect_clip(event));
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
        let rendering_of = |video: &Video| {
            let recorded = video.frames.first().map(|frame| frame.info.arrived);
            self.pictures
                .rendering(recorded.unwrap_or_else(Instant::now))
        };
        for clip in clips {
            let main = clip.main.filter(|main| {
                main_stream::is_usable(&main.frames[0], &rendering_of(main).picture, clip.size)
            });
            let video = main.unwrap_or(clip.analysed);
            let rendering = rendering_of(&video);
            let expectation = |event| lock(&self.expectations).remove(event);
            let expectations = clip.events.iter().filter_map(expectation).collect();
            let store = self.store.holding(expectations);
            if rendering.has_masks() {
                Self::reencode(store, clip.events, video, rendering);
            } else {
                Self::remux(&store, clip.events, video, rendering);
            }
        }
    }

    fn remux(store: &EvidenceStore, events: Vec<Uuid>, video: Video, rendering: Rendering) {
        let stated = video
            .frames
            .first()
            .map_or(Orientation::UPRIGHT, |frame| orientation_of(&frame.format));
        let orientation = stated.then(rendering.picture.rotation);
        let store = store.rendered_as(rendering);
        store.save(Medium::Clip, events, video.bytes, move |file| {
            mp4::write(&video.frames, orientation, file)?;
            event_offsets::append(file, &video.offsets)
        });
    }

    /// The unmasked frames never reach the disk: if this fails, there is no clip.
    fn reencode(store: EvidenceStore, events: Vec<Uuid>, video: Video, rendering: Rendering) {
        let (saver, saved_events) = (store.clone(), events.clone());
        let reencoded = store.encoding.run(video.bytes, move || {
            let rendering = rendering.refreshed();
            let mut encoded = reencode::masked_clip(&video.frames, &rendering)?;
            let bytes = encoded.metadata()?.len() as usize;
            let store = saver.rendered_as(rendering);
            store.save(Medium::Clip, saved_events, bytes, move |mut file| {
                encoded.rewind()?;
                io::copy(&mut encoded, &mut file)?;
                event_offsets::append(file, &video.offsets)
            });
            Ok(())
        });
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::frame::PrivacyMask;
    use crate::metrics::Metrics;
    use crate::store::{EventStore, Retention};

    #[tokio::test]
    async fn a_snapshot_that_is_not_written_when_a_mask_is_added_is_dropped() {
        let (folder, metrics) = (tempfile::tempdir().unwrap(), Metrics::new().unwrap());
        let retention = Retention {
            age: Duration::from_secs(3600),
            bytes: 1 << 30,
        };
        let events = EventStore::open(folder.path(), retention, metrics.store.clone()).unwrap();
        let counters = metrics.evidence.clone();
        let store = EvidenceStore::open(folder.path(), retention, events.clock(), counters);
        let recorder = ClipRecorder::new(store.unwrap());
        let save = |event, while_writing: Box<dyn FnOnce() + Send>| {
            let store = recorder.store_for_pictures(vec![event]);
            store.save(Medium::Snapshot, vec![event], 0, move |_| {
                while_writing();
                Ok(())
            });
        };
        let history = recorder.pictures.clone();
        let add_mask = move || {
            let mask = PrivacyMask {
                name: "window".into(),
                points: Vec::new(),
            };
            let settings = PictureSettings {
                masks: vec![mask],
                ..PictureSettings::default()
            };
            history.set(&settings, ColourOverrides::default(), Instant::now());
        };

        let [unmasked, masked] = [1, 2].map(Uuid::from_u128);
        save(unmasked, Box::new(add_mask));
        recorder.store.flush().await;
        save(masked, Box::new(|| {}));
        recorder.store.flush().await;
        let exists = |event| recorder.store.path(event, Medium::Snapshot).exists();
        assert_eq!([unmasked, masked].map(exists), [false, true]);
        let failures = metrics.evidence.failures.with_label_values(&["snapshot"]);
        assert_eq!(failures.get(), 1);
    }
}
