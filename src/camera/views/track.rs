//! One track's views on their way through the engine, and what the models have said of them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{MaybeDone, maybe_done};
use jiff::Timestamp;
use tokio::sync::oneshot;

use super::choice::{Candidate, Demand, MAX_VIEWS, ViewChoice};
use super::framing::Framing;
use super::users::{SearchEntry, ViewUsers};
use crate::attributes::Attributes;
use crate::engine::{Classifier, Urgency, View, ViewModel, ViewOutput, ViewRequest};
use crate::frame::PictureSettings;
use crate::geometry::{Rect, Size};
use crate::message::Subject;
use crate::object::Label;
use crate::search::THUMBNAIL_SIDE;
use crate::track::Track;

type Reply<T> = MaybeDone<oneshot::Receiver<T>>;

/// The frame that a view is cut from.
#[derive(Clone, Copy)]
pub struct ViewOrigin {
    /// The video time at which the cut was asked for.
    pub asked: Duration,
    /// By the clock of the stream's events.
    pub time: Timestamp,
    pub size: Size,
}

/// A track has one of these at a time, which bounds the engine's queues.
enum Pending {
    Cut(Framing, ViewOrigin, Reply<View>),
    Run(Run),
}

/// A view that the models have been given.
struct Run {
    began: Duration,
    quality: f32,
    /// In fractions of the picture.
    region: Rect,
    time: Timestamp,
    /// Of the models whose replies have not been taken in.
    outputs: Vec<(ViewModel, Reply<ViewOutput>)>,
    /// At least one model has run the view, and not shed it.
    was_seen: bool,
}

struct Votes {
    classifier: Classifier,
    /// The quality and the probabilities of each of the best views.
    views: Vec<(f32, Vec<f32>)>,
    answer: Option<Label>,
}

pub struct TrackViews {
    /// As of the latest detection.
    pub track: Track,
    subject: Subject,
    /// What its views are cut under. New masks end the track, but reach `users` before its last view.
    picture: Arc<PictureSettings>,
    choice: ViewChoice<(View, ViewOrigin)>,
    pending: Option<Pending>,
    votes: Vec<Votes>,
    /// What search was last given.
    entry: Option<SearchEntry>,
    /// Once the track has ended, that of its last view.
    end_urgency: Option<Urgency>,
    has_new_answers: bool,
}

impl TrackViews {
    pub fn new(track: &Track, subject: Subject, users: &ViewUsers) -> Self {
        Self {
            track: track.clone(),
            subject,
            picture: users.picture.clone(),
            choice: ViewChoice::default(),
            pending: None,
            votes: Vec::new(),
            entry: None,
            end_urgency: None,
            has_new_answers: false,
        }
    }

    /// Follows the track's box and label.
    pub fn update(&mut self, track: &Track, users: &ViewUsers) {
        self.track.clone_from(track);
        if self.subject.label != track.label {
            self.subject.label = track.label.clone();
            self.adapt_to(users);
            if let Some(entry) = &self.entry {
                users.submit(&self.subject, &self.picture, entry);
            }
        }
    }

    /// Drops the answers of the classifiers that `users` lacks, and starts over if one of `users`
    /// has yet to see the track.
    pub fn adapt_to(&mut self, users: &ViewUsers) {
        let before = self.votes.len();
        self.votes
            .retain(|votes| users.classifiers.contains(&votes.classifier));
        self.has_new_answers |= self.votes.len() < before;
        let search = users.search_model(&self.track.label);
        self.entry
            .take_if(|entry| search.is_some_and(|model| *model != entry.model));
        if self.is_unseen(users) {
            self.choice = ViewChoice::default();
        }
    }

    /// Whether search or a classifier has yet to see the track.
    fn is_unseen(&self, users: &ViewUsers) -> bool {
        let is_searched = users.search_model(&self.track.label).is_some();
        self.lacks_vote(users) || (is_searched && self.entry.is_none())
    }

    fn lacks_vote(&self, users: &ViewUsers) -> bool {
        let mut classifiers = users.classifiers_of(&self.track.label);
        classifiers.any(|one| self.votes_of(one).is_none())
    }

    fn votes_of(&self, classifier: &Classifier) -> Option<&Votes> {
        let mut votes = self.votes.iter();
        votes.find(|votes| votes.classifier == *classifier)
    }

    fn has_answer_of(&self, classifier: &Classifier) -> bool {
        self.votes_of(classifier)
            .is_some_and(|votes| votes.answer.is_some())
    }

    fn demand(&self, users: &ViewUsers) -> Demand {
        let mut demand = Demand::BestView;
        for classifier in users.classifiers_of(&self.track.label) {
            if !self.has_answer_of(classifier) {
                return Demand::Answer;
            }
            demand = Demand::Votes;
        }
        demand
    }

    pub fn is_pending(&self) -> bool {
        self.pending.is_some()
    }

    pub fn awaits_first_vote(&self, users: &ViewUsers) -> bool {
        self.is_pending() && self.lacks_vote(users)
    }

    pub fn is_cutting(&self) -> bool {
        matches!(self.pending, Some(Pending::Cut(..)))
    }

    /// Whether a detection of the track could be worth cutting.
    pub fn is_open(&self) -> bool {
        !self.is_pending() && !self.choice.is_complete()
    }

    pub fn wants_cut(&mut self, time: Duration, framing: &Framing, users: &ViewUsers) -> bool {
        let demand = self.demand(users);
        self.choice.observe(time, framing, demand)
    }

    pub fn start_cut(
        &mut self,
        framing: Framing,
        origin: ViewOrigin,
        view: oneshot::Receiver<View>,
    ) {
        self.pending = Some(Pending::Cut(framing, origin, maybe_done(view)));
    }

    /// From now on, [`Self::advance`] gives the last candidate to the models.
    pub fn end(&mut self, urgency: Urgency) {
        self.end_urgency = Some(urgency);
    }

    /// Waits for every pending reply, which [`Self::advance`] then takes in.
    pub async fn wait(&mut self) {
        match &mut self.pending {
            Some(Pending::Cut(_, _, view)) => view.await,
            Some(Pending::Run(run)) => {
                for (_, output) in &mut run.outputs {
                    output.await;
                }
            }
            None => {}
        }
    }

    /// Receives each reply that has come, so that a slow model does not delay a fast one's answer.
    fn poll(&mut self) {
        match &mut self.pending {
            Some(Pending::Cut(_, _, view)) => {
                view.now_or_never();
            }
            Some(Pending::Run(run)) => {
                for (_, output) in &mut run.outputs {
                    output.now_or_never();
                }
            }
            None => {}
        }
    }

    /// Takes in the engine's replies that have come, and gives the models a view if one is due, with
    /// at least `urgency`. Never blocks.
    pub fn advance(&mut self, time: Duration, users: &ViewUsers, urgency: Urgency) {
        // Offline, a reply counts only once it has been waited for, however soon it came.
        if urgency != Urgency::Offline {
            self.poll();
        }
        match self.pending.take() {
            Some(Pending::Cut(framing, origin, MaybeDone::Done(Ok(view)))) => {
                let (sharpness, demand) = (view.sharpness, self.demand(users));
                let cut = ((view, origin), sharpness);
                self.choice.offer(origin.asked, &framing, cut, demand);
            }
            Some(Pending::Cut(_, _, MaybeDone::Done(Err(_)))) => self.choice.record_loss(time),
            Some(Pending::Run(run)) => self.take_outputs(time, run, users),
            waiting => self.pending = waiting,
        }
        if self.is_pending() {
            return;
        }
        let demand = self.demand(users);
        let candidate = if self.end_urgency.is_some() {
            self.choice.take_last()
        } else {
            self.choice.take_due(time, demand)
        };
        if let Some(candidate) = candidate {
            let urgency = self.end_urgency.unwrap_or(urgency).max(urgency);
            self.start_run(time, candidate, users, urgency);
        }
    }

    /// Runs each model once, however many classifiers share it with search.
    fn start_run(
        &mut self,
        began: Duration,
        candidate: Candidate<(View, ViewOrigin)>,
        users: &ViewUsers,
        urgency: Urgency,
    ) {
        let ((view, origin), quality) = (candidate.view, candidate.quality);
        let is_best = self.entry.as_ref().is_none_or(|old| quality > old.quality);
        let search = users.search_model(&self.track.label).filter(|_| is_best);
        let classifiers = users.classifiers_of(&self.track.label);
        let mut outputs: Vec<(ViewModel, _)> = Vec::new();
        for model in classifiers.map(Classifier::model).chain(search) {
            if outputs.iter().all(|(running, _)| running != model) {
                let output = model.run(ViewRequest {
                    view: view.clone(),
                    urgency: urgency.max(self.urgency_for(model, users)),
                    priority: users.priority,
                    thumbnail_side: (search == Some(model)).then_some(THUMBNAIL_SIDE),
                });
                outputs.push((model.clone(), maybe_done(output)));
            }
        }
        if outputs.is_empty() {
            return self.choice.record_view(began, quality);
        }
        self.pending = Some(Pending::Run(Run {
            began,
            quality,
            region: view.region.scaled(origin.size.scale_to(Size::new(1, 1))),
            time: origin.time,
            outputs,
            was_seen: false,
        }));
    }

    fn urgency_for(&self, model: &ViewModel, users: &ViewUsers) -> Urgency {
        let mut classifiers = users.classifiers_of(&self.track.label);
        if classifiers.any(|one| one.model() == model && !self.has_answer_of(one)) {
            Urgency::Unanswered
        } else {
            Urgency::Low
        }
    }

    /// `run` stays pending until each of its models has replied or shed the view.
    fn take_outputs(&mut self, time: Duration, mut run: Run, users: &ViewUsers) {
        for (model, reply) in std::mem::take(&mut run.outputs) {
            match reply {
                MaybeDone::Done(Ok(output)) => {
                    run.was_seen = true;
                    self.add_output(&run, model, output, users);
                }
                MaybeDone::Done(Err(_)) => {}
                waiting => run.outputs.push((model, waiting)),
            }
        }
        if !run.outputs.is_empty() {
            self.pending = Some(Pending::Run(run));
        } else if run.was_seen && !self.is_unseen(users) {
            self.choice.record_view(run.began, run.quality);
        } else {
            self.choice.record_loss(time);
        }
    }

    fn add_output(&mut self, run: &Run, model: ViewModel, output: ViewOutput, users: &ViewUsers) {
        let ViewOutput { values, thumbnail } = output;
        let label = self.track.label.clone();
        for classifier in users.classifiers_of(&label) {
            if *classifier.model() == model {
                self.add_vote(classifier, run.quality, &values);
            }
        }
        let shown = (run.region, run.time);
        let entry =
            thumbnail.and_then(|image| SearchEntry::new(model, values, &image, run.quality, shown));
        if let Some(entry) = entry {
            users.submit(&self.subject, &self.picture, &entry);
            self.entry = Some(entry);
        }
    }

    fn add_vote(&mut self, classifier: &Classifier, quality: f32, output: &[f32]) {
        let known = self.votes.iter().position(|v| v.classifier == *classifier);
        let index = known.unwrap_or_else(|| {
            self.votes.push(Votes {
                classifier: classifier.clone(),
                views: Vec::new(),
                answer: None,
            });
            self.votes.len() - 1
        });
        let votes = &mut self.votes[index];
        let probabilities = classifier.probabilities(output);
        votes.views.push((quality, probabilities));
        // A view that another model shed is taken again, however often.
        votes.views.sort_by(|a, b| b.0.total_cmp(&a.0));
        votes.views.truncate(MAX_VIEWS as usize);
        votes.answer = classifier.vote(&votes.views);
        self.has_new_answers = true;
    }

    /// Its attributes, if they may have changed since the last call.
    pub fn take_attributes(&mut self) -> Option<Attributes> {
        let answer = |votes: &Votes| Some((votes.classifier.name().clone(), votes.answer.clone()?));
        let answers = self.votes.iter().filter_map(answer);
        std::mem::take(&mut self.has_new_answers).then(|| answers.collect())
    }
}
