//! `/api/v1/messages`: the bus, as server-sent events.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use prometheus::IntGauge;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::{ApiError, ApiState};
use crate::message::Kind;
use crate::metrics::{Metrics, SinkCounters, SinkMetrics};
use crate::publish::{Bus, Filter, MessageReceiver, Rate, Subscription};

const MAX_SUBSCRIBERS: usize = 128;
/// In bytes, for each subscriber.
const QUEUE_BYTES: usize = 2 << 20;
/// Proxies close a connection that stays silent for long.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const COMMENT: &str = ":\n\n";

pub struct Subscribers {
    bus: Bus,
    seats: Arc<Semaphore>,
    count: IntGauge,
    /// All subscribers count as one sink, under a name that none in the config can have.
    metrics: SinkMetrics,
    closing: CancellationToken,
}

impl Subscribers {
    pub fn new(bus: Bus, metrics: &Metrics, closing: CancellationToken) -> Self {
        Self {
            bus,
            seats: Arc::new(Semaphore::new(MAX_SUBSCRIBERS)),
            count: metrics.subscribers.clone(),
            metrics: metrics.sink("/api/v1/messages"),
            closing,
        }
    }

    fn admit(&self, filter: Filter) -> Option<Subscriber> {
        let seat = self.seats.clone().try_acquire_owned().ok()?;
        let counters = self.metrics.counters();
        let (subscription, inbox) = self.bus.subscribe(filter, QUEUE_BYTES, counters.clone());
        self.count.inc();
        Some(Subscriber {
            subscription: Some(subscription),
            inbox,
            counters,
            closing: self.closing.clone(),
            count: self.count.clone(),
            _seat: seat,
        })
    }
}

struct Subscriber {
    subscription: Option<Subscription>,
    inbox: MessageReceiver,
    counters: SinkCounters,
    closing: CancellationToken,
    count: IntGauge,
    _seat: OwnedSemaphorePermit,
}

impl Subscriber {
    /// Once the server closes, this gives what is still queued, and then nothing.
    async fn next_chunk(&mut self) -> Option<String> {
        let batch = tokio::select! {
            biased;
            () = self.closing.cancelled() => {
                self.subscription = None;
                self.inbox.next_batch().await
            }
            batch = self.inbox.next_batch() => batch,
            () = tokio::time::sleep(KEEP_ALIVE) => return Some(COMMENT.into()),
        };
        self.counters.delivered.inc_by(batch.len() as u64);
        let parts = (batch.iter()).flat_map(|message| ["data: ", &message.json, "\n\n"]);
        (!batch.is_empty()).then(|| parts.collect())
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.count.dec();
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    /// Only these types, separated by commas.
    types: Option<String>,
    /// Only these streams, separated by commas.
    streams: Option<String>,
    /// At most this many `frame` messages a second, for each stream.
    #[schemars(with = "Option<f64>")]
    max_fps: Option<Rate>,
}

pub fn kinds(types: &str) -> Result<BTreeSet<Kind>, ApiError> {
    let kind = |word| Kind::deserialize(StrDeserializer::new(word));
    (types.split(',').map(kind).collect::<Result<_, Error>>())
        .map_err(|error| ApiError(StatusCode::BAD_REQUEST, format!("types: {error}")))
}

pub async fn subscribe(
    State(api): ApiState,
    Query(choice): Query<Choice>,
) -> Result<impl IntoResponse, ApiError> {
    let filter = Filter {
        types: choice.types.as_deref().map(kinds).transpose()?,
        streams: (choice.streams).map(|all| all.split(',').map(str::to_owned).collect()),
        max_fps: choice.max_fps,
    };
    let subscriber = api.subscribers.admit(filter).ok_or_else(|| {
        let why = format!("the limit of {MAX_SUBSCRIBERS} subscribers is reached");
        ApiError(StatusCode::SERVICE_UNAVAILABLE, why)
    })?;
    let chunks = stream::unfold(subscriber, |mut subscriber| async {
        Some((subscriber.next_chunk().await?, subscriber))
    });
    // The first comment tells the client at once that it is subscribed.
    let chunks = stream::iter([COMMENT.to_owned()]).chain(chunks);
    let body = Body::from_stream(chunks.map(Ok::<_, Infallible>));
    Ok(([(header::CONTENT_TYPE, "text/event-stream")], body))
}
