//! Alerts: the events that someone should hear of, at most one per cooldown for each stream.
//!
//! An alert is an event too. It is stored in the same commit as the event that raised it, and the
//! store keeps its cooldown. Sinks wait for its picture when they send it.

mod message;
mod schedule;
mod settings;
#[cfg(test)]
mod tests;
mod trigger;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;

use crate::attributes::{Attributes, Match};
use crate::message::{Body, Message, Object};
use crate::metrics::{AlertMetrics, Metrics};
use crate::store::{Cooldown, EventStore};
use crate::sync::lock;
use message::Cause;
pub use message::example;
pub use schedule::{Day, TimeOfDay, Window};
pub use settings::AlertSettings;
pub use trigger::AlertTrigger;

/// The alerts of the running config, and their cooldowns. All cameras share it.
#[derive(Clone)]
pub struct Alerts {
    state: Arc<Mutex<State>>,
    store: EventStore,
    metrics: Arc<Metrics>,
}

struct State {
    configured: BTreeMap<Arc<str>, (AlertSettings, AlertMetrics)>,
    /// By the names of the alert and of the stream.
    cooldowns: HashMap<(Arc<str>, Arc<str>), Cooldown>,
}

/// What becomes of an event that an alert has selected.
enum Outcome {
    Raised(Box<Message>),
    /// Its object lacks an attribute, for which it may wait this long.
    Unanswered(Duration),
    Dropped,
}

impl Alerts {
    /// Continues the cooldowns that `store` has saved.
    pub fn new(store: EventStore, metrics: Arc<Metrics>) -> Self {
        let state = State {
            configured: BTreeMap::new(),
            cooldowns: store.take_cooldowns(),
        };
        Self {
            state: Arc::new(Mutex::new(state)),
            store,
            metrics,
        }
    }

    /// Applies from the next event on. An alert that keeps its name keeps its cooldowns.
    pub fn configure(&self, alerts: &BTreeMap<String, AlertSettings>) {
        let mut state = lock(&self.state);
        let mut old = std::mem::take(&mut state.configured);
        for (name, settings) in alerts {
            let metrics = match old.remove(name.as_str()) {
                Some((_, metrics)) => metrics,
                None => self.metrics.alert(name),
            };
            let alert = (settings.clone(), metrics);
            state.configured.insert(name.as_str().into(), alert);
        }
    }

    /// The name and the least stay of each alert that selects `event`. An alert does not select a
    /// `track_updated` if the attributes that the track had `before` matched its filter already.
    fn selecting(&self, event: &Message, before: Option<&Attributes>) -> Vec<(Arc<str>, f64)> {
        let matched_before = |settings: &AlertSettings| {
            let filter = &settings.attributes;
            before.is_some_and(|before| !filter.is_empty() && filter.test(before) == Match::Yes)
        };
        let state = lock(&self.state);
        let alerts = state.configured.iter();
        alerts
            .filter(|(_, (settings, _))| settings.selects(event) && !matched_before(settings))
            .map(|(name, (settings, _))| (name.clone(), settings.min_stay.as_secs_f64()))
            .collect()
    }

    fn count_unanswered(&self, name: &str) {
        if let Some((_, metrics)) = lock(&self.state).configured.get(name) {
            metrics.unanswered.inc();
        }
    }

    /// Raises the alert `name`, unless its schedule, its attributes or its cooldown prevent that.
    fn raise(&self, name: &Arc<str>, cause: Cause, now: Timestamp) -> Outcome {
        let state = &mut *lock(&self.state);
        let Some((settings, metrics)) = state.configured.get(name) else {
            return Outcome::Dropped;
        };
        // A reload may have changed the alert while an object's stay grew long enough.
        if !settings.selects(cause.event) || !settings.is_scheduled(now) {
            return Outcome::Dropped;
        }
        let test = |object: &Object| settings.attributes.test(&object.attributes);
        match cause.object.map_or(Match::Yes, test) {
            Match::Yes => {}
            Match::No => return Outcome::Dropped,
            Match::Unknown => return Outcome::Unanswered(settings.attribute_wait),
        }
        let key = (name.clone(), cause.origin.stream.clone());
        // The distance is absolute, so that a clock that is set back cannot silence the alert.
        if let Some(cooldown) = state.cooldowns.get(&key)
            && now.duration_since(cooldown.began).unsigned_abs() < settings.cooldown
        {
            self.store.extend_incident(cooldown.incident, now);
            metrics.grouped.inc();
            return Outcome::Dropped;
        }
        let event = message::alert(name, settings, cause, now);
        let cooldown = Cooldown {
            incident: event.id,
            began: now,
        };
        state.cooldowns.insert(key, cooldown);
        metrics.raised.inc();
        Outcome::Raised(Box::new(Body::Alert(event).into()))
    }
}
