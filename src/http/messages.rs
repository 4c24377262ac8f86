//! `/api/v1/messages`: the bus, as server-sent events.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Extension, Query, State};
use axum::http::StatusCode;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use prometheus::IntGauge;
use schemars::JsonSchema;
use serde::de::value::{Error, StrDeserializer};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::peers::{Download, Scope};
use super::{Api, ApiError, ApiState, fleet_messages};
use crate::evidence::Medium;
use crate::message::Kind;
use crate::metrics::{Metrics, SinkCounters, SinkMetrics};
use crate::publish::{Bus, Filter, MessageReceiver, Rate, Subscription};
use crate::spec::Right;

const MAX_SUBSCRIBERS: usize = 128;
/// The capacity of each subscriber's queue.
const QUEUE_BYTES: usize = 2 << 20;
/// Proxies close a connection that stays silent for long.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub struct Subscribers {
    bus: Bus,
    slots: Arc<Semaphore>,
    count: IntGauge,
    /// All subscribers count as one sink, under a name that none in the config can have.
    metrics: SinkMetrics,
    closing: CancellationToken,
}

impl Subscribers {
    pub fn new(bus: Bus, metrics: &Metrics, closing: CancellationToken) -> Self {
        Self {
            bus,
            slots: Arc::new(Semaphore::new(MAX_SUBSCRIBERS)),
            count: metrics.subscribers.clone(),
            metrics: metrics.sink("/api/v1/messages"),
            closing,
        }
    }

    fn try_subscribe(&self, filter: Filter, right: Right) -> Option<Subscriber> {
        let slot = self.slots.clone().try_acquire_owned().ok()?;
        let counters = self.metrics.counters();
        let (subscription, receiver) = self.bus.subscribe(filter, QUEUE_BYTES, counters.clone());
        self.count.inc();
        Some(Subscriber {
            subscription: Some(subscription),
            receiver,
            right,
            counters,
            closing: self.closing.clone(),
            count: self.count.clone(),
            _slot: slot,
        })
    }
}

struct Subscriber {
    subscription: Option<Subscription>,
    receiver: MessageReceiver,
    right: Right,
    counters: SinkCounters,
    closing: CancellationToken,
    count: IntGauge,
    _slot: OwnedSemaphorePermit,
}

impl Subscriber {
    /// Once the server closes, this yields the messages that are still queued, and then `None`.
    async fn next_event(&mut self) -> Option<Event> {
        let message = tokio::select! {
            biased;
            () = self.closing.cancelled() => {
                self.subscription = None;
                self.receiver.next().await
            }
            message = self.receiver.next() => message,
        }?;
        self.counters.delivered.inc();
        if message.kind == Kind::Alert && self.right < Right::Pictures {
            return Some(Event::default().data(without_pictures(&message.json)));
        }
        Some(Event::default().data(&message.json))
    }
}

/// An alert's message without the paths of its pictures.
fn without_pictures(alert: &str) -> String {
    let mut fields: Map<String, Value> = serde_json::from_str(alert).unwrap_or_default();
    for medium in Medium::PICTURES {
        fields.remove(medium.name());
    }
    Value::Object(fields).to_string()
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.count.dec();
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    /// Only these types, separated by commas.
    types: Option<String>,
    /// Only these streams, separated by commas.
    streams: Option<String>,
    /// At most this many `frame` messages a second, for each stream.
    #[schemars(with = "Option<f64>")]
    max_fps: Option<Rate>,
    /// With `fleet`, the other nodes' too.
    #[serde(default)]
    scope: Scope,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Subscribe {
    choice: Choice,
    right: Right,
}

pub fn parse_kinds(types: &str) -> Result<BTreeSet<Kind>, ApiError> {
    let kind = |word| Kind::deserialize(StrDeserializer::new(word));
    types
        .split(',')
        .map(kind)
        .collect::<Result<_, Error>>()
        .map_err(|error| ApiError(StatusCode::BAD_REQUEST, format!("types: {error}")))
}

pub async fn subscribe(
    State(api): ApiState,
    Extension(right): Extension<Right>,
    Query(choice): Query<Choice>,
) -> Result<Response, ApiError> {
    let request = Subscribe { choice, right };
    let local = request.clone().respond(api.clone()).await?;
    Ok(match request.choice.scope {
        Scope::Local => local,
        Scope::Fleet => fleet_messages::merge(api, request, local),
    })
}

impl Download for Subscribe {
    const NAME: &'static str = "messages";
    const NEEDS_SECRET: bool = false;

    async fn respond(self, api: Arc<Api>) -> Result<Response, ApiError> {
        let Self { choice, right } = self;
        let filter = Filter {
            types: choice.types.as_deref().map(parse_kinds).transpose()?,
            streams: choice
                .streams
                .map(|all| all.split(',').map(str::to_owned).collect()),
            max_fps: choice.max_fps,
        };
        let subscriber = api
            .subscribers
            .try_subscribe(filter, right)
            .ok_or_else(|| {
                let reason = format!("the limit of {MAX_SUBSCRIBERS} subscribers is reached");
                ApiError(StatusCode::SERVICE_UNAVAILABLE, reason)
            })?;
        let events = stream::unfold(subscriber, |mut subscriber| async {
            Some((subscriber.next_event().await?, subscriber))
        });
        // A first comment tells the client at once that it is subscribed.
        let events = stream::iter([Event::DEFAULT_KEEP_ALIVE]).chain(events);
        let keep_alive = KeepAlive::new().interval(KEEP_ALIVE);
        Ok(Sse::new(events.map(Ok::<_, Infallible>))
            .keep_alive(keep_alive)
            .into_response())
    }
}
