//! The metrics of views on one device, and of classifiers.

use std::sync::Arc;

use prometheus::{IntCounter, IntCounterVec, Opts, Registry, Result};

use super::detector::Pool;
use super::series::{Series, registered};

/// Why a view was not cut, or not run through a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShedReason {
    Overload,
    Memory,
    Stale,
    Failed,
}

#[derive(Clone)]
pub struct ViewMetrics {
    pub cut: IntCounter,
    pub runs: IntCounter,
    /// By [`ShedReason`].
    shed: [IntCounter; 4],
}

impl ViewMetrics {
    /// `opts` adds the device's labels to a name and a help text.
    pub fn new(
        registry: &Registry,
        opts: impl Fn(&'static str, &'static str) -> Opts,
    ) -> Result<Self> {
        let counter = |name, help| registered(registry, IntCounter::with_opts(opts(name, help)));
        let shed = opts(
            "sightd_views_shed_total",
            "Views that were wanted, but were not cut or did not reach a model.",
        );
        let shed = registered(registry, IntCounterVec::new(shed, &["reason"]))?;
        Ok(Self {
            cut: counter(
                "sightd_views_cut_total",
                "Crops of tracks that were cut as candidates for their best views.",
            )?,
            runs: counter(
                "sightd_view_runs_total",
                "Views that a classifier's network or an embedding model ran on.",
            )?,
            shed: ["overload", "memory", "stale", "failed"]
                .map(|reason| shed.with_label_values(&[reason])),
        })
    }

    pub fn shed(&self, reason: ShedReason, views: usize) {
        self.shed[reason as usize].inc_by(views as u64);
    }
}

pub struct ClassifierFamilies {
    votes: IntCounterVec,
    counters: Pool<String, ClassifierMetrics>,
}

pub struct ClassifierMetrics {
    pub sure: Series<IntCounter>,
    pub unsure: Series<IntCounter>,
}

impl ClassifierFamilies {
    pub fn new(registry: &Registry) -> Result<Self> {
        let opts = Opts::new(
            "sightd_classifier_votes_total",
            "Votes among a track's views, of which there is one for each new view.",
        );
        let votes = IntCounterVec::new(opts, &["classifier", "result"]);
        Ok(Self {
            votes: registered(registry, votes)?,
            counters: Pool::new(),
        })
    }

    pub fn classifier(&self, name: &str) -> Arc<ClassifierMetrics> {
        self.counters.get(name.to_owned(), || ClassifierMetrics {
            sure: Series::new(&self.votes, &[name, "sure"]),
            unsure: Series::new(&self.votes, &[name, "unsure"]),
        })
    }
}
