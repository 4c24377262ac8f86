//! Chooses a track's views: when a candidate is cut, and when the best candidate goes to the models.
//!
//! The first view is taken at once, so that rules and search have something to go by. The last is kept
//! for the track's best moment, which is known only once it has passed. All times are video times.

use std::time::Duration;

use super::framing::Framing;

pub const MAX_VIEWS: u32 = 3;
/// A candidate must be this many times as good as the one that it replaces, or as the best view.
const MIN_GAIN: f32 = 1.15;
/// A candidate with this gain over the best view is taken soon after the track's best moment.
const LARGE_GAIN: f32 = 1.5;
/// One with this gain is taken at once, while a classifier has no answer.
const URGENT_GAIN: f32 = 2.0;
/// The framing is still improving while it beats its own record by this factor.
const RECORD_GAIN: f32 = 1.03;
/// How long it must not have improved: after a large gain, and after a small one.
const SETTLE_TIMES: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(30)];
/// How long the first view may wait for its object to be clear of the edge and of others.
const CLEAR_WAIT: Duration = Duration::from_millis(600);
/// A second view votes even if it is no better: the best one between these times after the first.
const VOTE_WINDOW: [Duration; 2] = [Duration::from_millis(400), Duration::from_secs(1)];
const CUT_INTERVAL: Duration = Duration::from_millis(180);
/// Only a cut shows whether a view has become sharper. The pause between such probes doubles, as does
/// that after a view was shed, from the first of these to the second.
const BACKOFF: [Duration; 2] = [Duration::from_millis(400), Duration::from_secs(60)];
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);

/// What the classifiers that look at a track need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    /// There is none, and the views are for search.
    BestView,
    Votes,
    /// One has no answer.
    Answer,
}

pub struct Candidate<V> {
    pub view: V,
    pub quality: f32,
    pub is_clear: bool,
}

/// `V` is a view, of which this holds at most one.
pub struct ViewChoice<V> {
    candidate: Option<Candidate<V>>,
    /// How many views the models have seen, and the quality of the best.
    taken: u32,
    best: f32,
    /// When the latest view was taken, or else the first candidate was cut.
    since: Option<Duration>,
    /// The best framing since the latest view, and when it came.
    record: (f32, Duration),
    /// Of the latest cut.
    sharpness: f32,
    next_cut: Duration,
    next_probe: Duration,
    backoff: Duration,
}

impl<V> Default for ViewChoice<V> {
    fn default() -> Self {
        Self {
            candidate: None,
            taken: 0,
            best: 0.0,
            since: None,
            record: (0.0, Duration::ZERO),
            sharpness: 1.0,
            next_cut: Duration::ZERO,
            next_probe: Duration::ZERO,
            backoff: BACKOFF[0],
        }
    }
}

impl<V> ViewChoice<V> {
    pub fn is_complete(&self) -> bool {
        self.taken >= MAX_VIEWS
    }

    fn wants_vote(&self, demand: Demand) -> bool {
        self.taken == 1 && demand != Demand::BestView
    }

    /// The quality that a new candidate must exceed.
    fn bar(&self, demand: Demand) -> f32 {
        let best = if self.wants_vote(demand) {
            0.0
        } else {
            self.best
        };
        let candidate = self.candidate.as_ref().map(|one| one.quality);
        MIN_GAIN * candidate.unwrap_or(best)
    }

    /// Notes a detection of the track, and returns whether it is worth cutting.
    pub fn observe(&mut self, time: Duration, framing: &Framing, demand: Demand) -> bool {
        if framing.quality > RECORD_GAIN * self.record.0 {
            self.record = (framing.quality, time);
        }
        let sharpness = if time >= self.next_probe {
            1.0
        } else {
            self.sharpness
        };
        !self.is_complete()
            && time >= self.next_cut
            && framing.quality * sharpness > self.bar(demand)
    }

    /// Keeps a view that was cut at `time`, if it is the best candidate so far.
    pub fn offer(
        &mut self,
        time: Duration,
        framing: &Framing,
        (view, sharpness): (V, f32),
        demand: Demand,
    ) {
        let quality = framing.quality * sharpness;
        self.since.get_or_insert(time);
        self.sharpness = sharpness;
        self.next_cut = time + CUT_INTERVAL;
        if quality > self.bar(demand) {
            self.backoff = BACKOFF[0];
            self.candidate = Some(Candidate {
                view,
                quality,
                is_clear: framing.is_clear,
            });
        }
        self.next_probe = time + self.back_off();
    }

    fn back_off(&mut self) -> Duration {
        let pause = self.backoff;
        self.backoff = BACKOFF[1].min(2 * pause);
        pause
    }

    /// The candidate, if the models should see it now.
    pub fn take_due(&mut self, time: Duration, demand: Demand) -> Option<Candidate<V>> {
        let candidate = self.candidate.as_ref()?;
        let waited = time.saturating_sub(self.since?);
        let is_due = if self.taken == 0 {
            candidate.is_clear || waited >= CLEAR_WAIT
        } else if demand == Demand::Answer && candidate.quality >= URGENT_GAIN * self.best {
            true
        } else if self.wants_vote(demand) {
            waited >= VOTE_WINDOW[1]
        } else {
            let is_small = candidate.quality < LARGE_GAIN * self.best;
            time >= self.record.1 + SETTLE_TIMES[usize::from(is_small)]
        };
        self.candidate.take_if(|_| is_due)
    }

    /// The candidate, because its track has ended.
    pub fn take_last(&mut self) -> Option<Candidate<V>> {
        self.candidate.take()
    }

    /// The models have seen a view, which was taken at `time`.
    pub fn record_view(&mut self, time: Duration, quality: f32) {
        self.taken += 1;
        self.best = self.best.max(quality);
        self.since = Some(time);
        self.record = (0.0, time);
        self.next_cut = time + VOTE_WINDOW[0];
    }

    /// A view was shed, before or after it was cut.
    pub fn record_loss(&mut self, time: Duration) {
        self.next_cut = time + self.back_off().min(MAX_RETRY_DELAY);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::Rect;

    /// Each view, as the seconds at which it was cut and at which it was taken, and the number of cuts.
    /// `scene` gives the framing's quality and the sharpness at five detections per second. A framing
    /// under 0.1 is not clear.
    fn choose(
        seconds: u32,
        demand: Demand,
        scene: impl Fn(f32) -> (f32, f32),
    ) -> (Vec<[f32; 2]>, usize) {
        let (mut choice, mut views, mut cuts) = (ViewChoice::default(), Vec::new(), 0);
        for step in 0..seconds * 5 {
            let (time, second) = (Duration::from_millis(200) * step, step as f32 / 5.0);
            let (quality, sharpness) = scene(second);
            let framing = Framing {
                region: Rect::default(),
                quality,
                is_clear: quality >= 0.1,
            };
            if choice.observe(time, &framing, demand) {
                cuts += 1;
                choice.offer(time, &framing, (second, sharpness), demand);
            }
            if let Some(candidate) = choice.take_due(time, demand) {
                choice.record_view(time, candidate.quality);
                views.push([candidate.view, second]);
            }
        }
        views.extend(choice.take_last().map(|last| [last.view, seconds as f32]));
        (views, cuts)
    }

    #[test]
    fn an_unchanging_track_costs_one_view_or_two_votes_and_few_cuts() {
        let (views, cuts) = choose(600, Demand::BestView, |_| (0.5, 0.6));
        assert_eq!(views, [[0.0, 0.0]]);
        assert!(cuts < 20, "{cuts}");
        let (views, _) = choose(600, Demand::Votes, |_| (0.5, 0.6));
        assert_eq!(views, [[0.0, 0.0], [0.4, 1.0]]);
    }

    #[test]
    fn a_slow_approach_keeps_the_last_view_for_the_nearest_moment() {
        let passing = |second: f32| (0.9 - 0.02 * (second - 40.0).abs(), 1.0);
        for demand in [Demand::BestView, Demand::Votes] {
            let (views, _) = choose(80, demand, passing);
            let [cut, taken] = *views.last().unwrap();
            assert!(passing(cut).0 * MIN_GAIN >= 0.9, "{views:?}");
            assert!(views.len() <= 3 && taken < 46.0, "{views:?}");
        }
    }

    #[test]
    fn a_track_that_ends_at_its_best_gives_that_view_last() {
        let (views, _) = choose(4, Demand::Votes, |second| (0.1 + 0.2 * second, 1.0));
        assert_eq!(views.len(), 3);
        assert!(views[2][0] >= 3.2 && views[2][1] == 4.0, "{views:?}");
    }

    #[test]
    fn a_sharp_view_replaces_a_blurred_one_of_the_same_framing() {
        let focusing = |second| (0.5, if second < 2.0 { 0.3 } else { 1.0 });
        let (views, _) = choose(20, Demand::BestView, focusing);
        assert_eq!(views.len(), 2);
        assert!((2.0..4.0).contains(&views[1][0]), "{views:?}");
    }

    #[test]
    fn the_first_view_waits_only_briefly_for_its_object_to_be_clear() {
        let entering = |second| (if second < 0.3 { 0.05 } else { 0.5 }, 1.0);
        assert_eq!(choose(2, Demand::Votes, entering).0[0], [0.4, 0.4]);
        assert_eq!(choose(2, Demand::Votes, |_| (0.05, 1.0)).0[0], [0.0, 0.6]);
    }

    #[test]
    fn an_unsure_classifier_gets_a_much_better_view_at_once() {
        let nearing = |second| (if second < 10.0 { 0.2 } else { 0.5 }, 1.0);
        assert_eq!(choose(20, Demand::Answer, nearing).0[2], [10.0, 10.0]);
        assert_eq!(choose(20, Demand::Votes, nearing).0[2], [10.0, 15.0]);
    }

    #[test]
    fn no_scene_gets_more_than_three_views() {
        for seed in 0..50 {
            let random = |second: f32| {
                let mut rng = fastrand::Rng::with_seed(seed * 1000 + (second / 7.0) as u64);
                (0.01 + rng.f32(), 0.2 + 0.8 * rng.f32())
            };
            for demand in [Demand::BestView, Demand::Votes, Demand::Answer] {
                assert!((1..=3).contains(&choose(300, demand, random).0.len()));
            }
        }
    }
}
