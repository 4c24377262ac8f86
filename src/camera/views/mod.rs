//! The second stage of a camera: up to three views of each track go to its classifiers and to search.
//!
//! - `framing` judges a detection, and `choice` decides which to cut and which to use.
//! - `track` follows one track's views through the engine, and counts the votes.
//! - `users` has the classifiers and search.
//!
//! docs/internals/views.md has the design.

mod choice;
mod framing;
#[cfg(test)]
mod tests;
mod track;
mod users;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tokio::task::JoinSet;

use super::ids::IdGenerator;
use crate::attributes::Attributes;
use crate::engine::{Analyser, KeptFrames, Urgency};
use crate::object::{DetectorKind, EndReason, Observations};
use crate::track::{EndedTrack, Track};
use framing::Framing;
use track::{TrackViews, ViewOrigin};
pub use users::{ViewModels, ViewUsers};

/// The longest video time for which the end of a track waits for its last view's answers.
const END_WAIT: Duration = Duration::from_secs(3);
/// The same while a classifier has seen no view of the track, since the events that rules hold would
/// be lost. By then the engine has run or shed the view.
const FIRST_VOTE_WAIT: Duration = Duration::from_secs(12);

pub struct Views {
    users: ViewUsers,
    /// The least urgency of every view.
    urgency: Urgency,
    /// By the tracker's id.
    tracks: BTreeMap<u64, TrackViews>,
    /// The tracks whose ends wait, each with the video time of its end.
    ending: Vec<(EndedTrack, Duration)>,
    /// A track of a motion detector is due for a cut, for which the next frame must be kept.
    wants_motion_frame: bool,
    /// The last views of ended tracks, on their way to search.
    last_views: JoinSet<()>,
}

impl Views {
    pub fn new(urgency: Urgency) -> Self {
        Self {
            users: ViewUsers::default(),
            urgency,
            tracks: BTreeMap::new(),
            ending: Vec::new(),
            wants_motion_frame: false,
            last_views: JoinSet::new(),
        }
    }

    /// Tracks keep the answers of the classifiers that stay, and get new views for those that come.
    pub fn set_users(&mut self, users: ViewUsers) {
        self.users = users;
        for views in self.tracks.values_mut() {
            views.adapt_to(&self.users);
        }
    }

    pub fn frames_to_keep(&self) -> KeptFrames {
        if self.users.is_empty() {
            KeptFrames::None
        } else if self.wants_motion_frame {
            KeptFrames::All
        } else {
            KeptFrames::OfModels
        }
    }

    /// Takes in what the engine has finished, and returns the tracks whose attributes may have changed.
    pub fn advance(&mut self, time: Duration) -> Vec<(Track, Attributes)> {
        let mut changes = Vec::new();
        for views in self.tracks.values_mut() {
            views.advance(time, &self.users, self.urgency);
            if let Some(attributes) = views.take_attributes() {
                changes.push((views.track.clone(), attributes));
            }
        }
        changes
    }

    /// Has the engine cut those of `tracks` that the runs in `observations` show well. `time` and
    /// `timestamp` are those of the present frame.
    pub fn cut(
        &mut self,
        analyser: &Analyser,
        observations: &Observations,
        (time, timestamp): (Duration, Timestamp),
        tracks: &[Track],
        ids: &IdGenerator,
    ) {
        if self.users.is_empty() || observations.runs.is_empty() {
            return;
        }
        // A frame that waits to be cut holds a copy on the device, so a camera has few of them.
        if self.tracks.values().any(TrackViews::is_cutting) {
            return;
        }
        let mut runs = observations.runs.iter();
        if runs.any(|run| run.kind == DetectorKind::Motion) {
            self.wants_motion_frame = false;
        }
        for (index, run) in observations.runs.iter().enumerate() {
            let mut wanted = Vec::new();
            for track in tracks.iter().filter(|track| self.users.want(&track.label)) {
                let subject = || ids.subject(track.id, track.label.clone());
                let views = self.tracks.entry(track.id);
                let views = views.or_insert_with(|| TrackViews::new(track, subject(), &self.users));
                views.update(track, &self.users);
                if views.is_open()
                    && let Some(framing) = Framing::of(track, run, tracks, observations.size)
                    && views.wants_cut(time, &framing, &self.users)
                {
                    wanted.push((track.id, framing));
                }
            }
            if wanted.is_empty() {
                continue;
            }
            if !analyser.has_frame_of(index) {
                self.wants_motion_frame = true;
                continue;
            }
            let origin = ViewOrigin {
                asked: time,
                time: timestamp.checked_sub(run.age).unwrap_or(timestamp),
                size: observations.size,
            };
            let regions: Vec<_> = wanted.iter().map(|(_, framing)| framing.region).collect();
            let replies = analyser.cut_views(index, &regions);
            for ((id, framing), reply) in wanted.into_iter().zip(replies) {
                if let Some(views) = self.tracks.get_mut(&id) {
                    views.start_cut(framing, origin, reply);
                }
            }
        }
    }

    /// Whether an answer or the end of a track waits for a later frame.
    pub fn needs_frames(&self) -> bool {
        let awaits_vote = |views: &TrackViews| views.awaits_first_vote(&self.users);
        !self.ending.is_empty() || self.tracks.values().any(awaits_vote)
    }

    /// Waits until the engine has answered all that it was asked.
    pub async fn wait(&mut self) {
        for views in self.tracks.values_mut() {
            views.wait().await;
        }
    }

    /// The next [`Self::advance`] gives the models the last view of this track. [`Self::take_ended`]
    /// returns the track once its classifiers have answered.
    pub fn end(&mut self, time: Duration, ended: EndedTrack) {
        if let Some(views) = self.tracks.get_mut(&ended.track.id) {
            views.update(&ended.track, &self.users);
            views.end(match ended.reason {
                EndReason::Stopped => Urgency::Last,
                _ => Urgency::Low,
            });
        }
        self.ending.push((ended, time));
    }

    /// The ended tracks that wait no longer at video time `time`, in the order of their ends.
    pub fn take_ended(&mut self, time: Duration) -> Vec<EndedTrack> {
        let is_over = |(ended, end): &mut (EndedTrack, Duration)| {
            let mut classifiers = self.users.classifiers_of(&ended.track.label);
            let wait = match self.tracks.get(&ended.track.id) {
                Some(views) if views.awaits_first_vote(&self.users) => FIRST_VOTE_WAIT,
                Some(views) if views.is_pending() && classifiers.next().is_some() => END_WAIT,
                _ => Duration::ZERO,
            };
            time.saturating_sub(*end) >= wait
        };
        let over = self.ending.extract_if(.., is_over);
        let over: Vec<_> = over.map(|(ended, _)| ended).collect();
        for ended in &over {
            let views = self.tracks.remove(&ended.track.id);
            if let Some(views) = views.filter(TrackViews::is_pending) {
                self.finish_for_search(views);
            }
        }
        over
    }

    fn finish_for_search(&mut self, mut views: TrackViews) {
        let Some(users) = self.users.search_alone() else {
            return;
        };
        while self.last_views.try_join_next().is_some() {}
        self.last_views.spawn(async move {
            while views.is_pending() {
                views.wait().await;
                views.advance(Duration::ZERO, &users, Urgency::Low);
            }
        });
    }

    /// The tasks that give search the last views of ended tracks. Dropping them abandons those views.
    pub fn take_last_views(&mut self) -> JoinSet<()> {
        std::mem::take(&mut self.last_views)
    }
}
