//! The NATS transport. Events go to JetStream, which deduplicates them by id; frames use core NATS.

use std::error::Error as _;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use async_nats::connection::State;
use async_nats::jetstream::context::{GetStreamByNameErrorKind, PublishError, PublishErrorKind};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, ErrorCode, stream};
use async_nats::{Client, Event, ServerError};
use tokio::sync::broadcast::{self, error::RecvError};
use tracing::{Span, info, warn};

use super::{MAX_IN_FLIGHT, Outcome, RemoteSettings, Transport, without_sources};
use crate::message::Kind;
use crate::nats::{create_stream, wait_for_other_creator};
use crate::publish::SerializedMessage;
use crate::store::EventRecord;

/// How long a JetStream stream that sightd creates keeps an event.
const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 3600);
/// How long that stream remembers an id, to drop a repeated event.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(10 * 60);
/// How often the state of the connection is checked.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub struct Nats {
    client: Client,
    jetstream: jetstream::Context,
    prefix: String,
    violations: Violations,
}

/// Permissions violations. The server reports them asynchronously, and never answers the request.
#[derive(Clone)]
struct Violations {
    /// The subjects of denied publications.
    publish: broadcast::Sender<String>,
    /// Whether the subscription to the client's inbox was denied, so that no acknowledgement arrives.
    is_inbox_denied: Arc<AtomicBool>,
}

impl Transport for Nats {
    const HAS_SESSION: bool = true;

    async fn open(settings: &RemoteSettings, client_id: &str) -> Result<Self> {
        let urls: Vec<_> = settings.servers.iter().map(ToString::to_string).collect();
        let violations = Violations {
            publish: broadcast::Sender::new(2 * MAX_IN_FLIGHT),
            is_inbox_denied: Arc::default(),
        };
        let reporter = violations.clone();
        let frame_warning = Once::new();
        let span = Span::current();
        let on_event = move |event: Event| {
            if let Event::ServerError(ServerError::Other(error)) = event {
                span.in_scope(|| reporter.report(&error, &frame_warning));
            }
            std::future::ready(())
        };
        let options = settings
            .endpoint()
            .nats_options()
            .name(client_id)
            .event_callback(on_event)
            // Without a limit the client would outlive this transport. Each server tried counts as one.
            .max_reconnects(urls.len());
        let client = options.connect(urls).await.map_err(without_sources)?;
        let nats = Self {
            jetstream: jetstream::new(client.clone()),
            client,
            prefix: settings.prefix.clone(),
            violations,
        };
        tokio::select! {
            provided = nats.ensure_stream() => provided?,
            error = nats.failure() => return Err(error),
        }
        Ok(nats)
    }

    async fn send(&self, event: &EventRecord) -> Result<Outcome> {
        let subject = self.subject(&event.stream, &event.kind);
        let message = PublishMessage::build()
            .message_id(event.id.to_string())
            .payload(event.json.clone().into());
        let publish = async {
            self.jetstream
                .send_publish(subject.clone(), message)
                .await?
                .await
        };
        match self.violations.unless_denied(&subject, publish).await {
            Ok(Ok(_)) => Ok(Outcome::Accepted),
            Ok(Err(error)) if is_too_large(&error) => Ok(Outcome::Refused(error.to_string())),
            Ok(Err(error)) => Err(without_sources(error)),
            Err(violation) => Ok(Outcome::Refused(violation.to_string())),
        }
    }

    async fn send_frame(&self, frame: &SerializedMessage) -> Result<Outcome> {
        let subject = self.subject(&frame.stream, frame.kind.name());
        match self
            .client
            .publish(subject, frame.json.clone().into())
            .await
        {
            Ok(()) => Ok(Outcome::Accepted),
            Err(error) => Ok(Outcome::Refused(error.to_string())),
        }
    }

    async fn failure(&self) -> Error {
        while self.client.connection_state() == State::Connected {
            if self.violations.is_inbox_denied.load(Relaxed) {
                return anyhow!("permissions violation: this user may not subscribe to _INBOX.>");
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        anyhow!("the connection ended")
    }
}

impl Violations {
    /// Handles the text of an `-ERR`, such as `Permissions Violation for Publish to "a.b"`.
    fn report(&self, error: &str, frame_warning: &Once) {
        let Some(subject) = error.split('"').nth(1) else {
            return;
        };
        if error.starts_with("Permissions Violation for Subscription") {
            self.is_inbox_denied.store(true, Relaxed);
        } else if error.starts_with("Permissions Violation for Publish") {
            if subject.rsplit('.').next() == Some(Kind::Frame.name()) {
                frame_warning.call_once(|| warn!("the server drops frames: {error}"));
            } else {
                // Sending fails only when no request is waiting.
                let _ = self.publish.send(subject.to_owned());
            }
        }
    }

    /// Runs `request`, but fails as soon as the server denies a publication to `subject`.
    async fn unless_denied<T>(&self, subject: &str, request: impl Future<Output = T>) -> Result<T> {
        let mut denials = self.publish.subscribe();
        let denied = async {
            loop {
                match denials.recv().await {
                    Ok(denied) if denied == subject => return,
                    Ok(_) | Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => std::future::pending::<()>().await,
                }
            }
        };
        tokio::select! {
            answer = request => Ok(answer),
            () = denied => Err(anyhow!("permissions violation: this user may not publish to {subject}")),
        }
    }
}

/// Whether the message exceeds the limit of the server or that of the JetStream stream.
fn is_too_large(error: &PublishError) -> bool {
    let answer = error
        .source()
        .and_then(|source| source.downcast_ref::<jetstream::Error>());
    error.kind() == PublishErrorKind::MaxPayloadExceeded
        || answer
            .is_some_and(|answer| answer.error_code() == ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM)
}

impl Nats {
    fn subject(&self, stream: &str, kind: &str) -> String {
        format!("{}.{stream}.{kind}", self.prefix)
    }

    /// Creates a JetStream stream for the events unless one exists. If the user may not list
    /// streams, one is assumed to exist, and publishing shows whether it does.
    async fn ensure_stream(&self) -> Result<()> {
        let find = || async {
            let found = self.jetstream.stream_by_subject(self.subject("*", "*"));
            let found = self
                .violations
                .unless_denied("$JS.API.STREAM.NAMES", found)
                .await;
            let is_missing = matches!(found, Ok(Err(error)) if error.kind() == GetStreamByNameErrorKind::NotFound);
            anyhow::Ok((!is_missing).then_some(()))
        };
        let name = self.prefix.replace('.', "_").to_uppercase();
        if wait_for_other_creator(find).await?.is_none() {
            let config = stream::Config {
                name: name.clone(),
                subjects: self.event_subjects(),
                max_age: MAX_AGE,
                duplicate_window: DUPLICATE_WINDOW,
                ..stream::Config::default()
            };
            // Whatever the reason for refusing three replicas, one is better than no delivery.
            let creation = create_stream(&self.jetstream, config, |_| true);
            let subject = format!("$JS.API.STREAM.CREATE.{name}");
            let created = self.violations.unless_denied(&subject, creation).await;
            let replicas = created
                .and_then(|created| created.map_err(without_sources))
                .map_err(|error| anyhow!("cannot make the JetStream stream {name}: {error}"))?;
            info!(replicas, "made the JetStream stream {name}");
        } else if let Err(error) = self.add_new_subjects(&name).await {
            warn!("cannot add the subjects of new types to the JetStream stream {name}: {error}");
        }
        Ok(())
    }

    fn event_subjects(&self) -> Vec<String> {
        let subjects = Kind::EVENTS.map(|kind| self.subject("*", kind.name()));
        subjects.into()
    }

    /// A stream that an earlier release created lacks the types that were added since, whose events
    /// would never be acknowledged. A stream with any other subject is the user's, and is left alone.
    async fn add_new_subjects(&self, name: &str) -> Result<()> {
        let subject = format!("$JS.API.STREAM.INFO.{name}");
        let found = self.jetstream.get_stream(name);
        let Ok(Ok(stream)) = self.violations.unless_denied(&subject, found).await else {
            return Ok(());
        };
        let (mut config, wanted) = (stream.cached_info().config.clone(), self.event_subjects());
        let is_own = config.subjects.iter().all(|known| wanted.contains(known));
        if is_own && (1..wanted.len()).contains(&config.subjects.len()) {
            config.subjects = wanted;
            let subject = format!("$JS.API.STREAM.UPDATE.{name}");
            let update = self.jetstream.update_stream(config);
            let updated = self.violations.unless_denied(&subject, update).await?;
            updated.map_err(without_sources)?;
        }
        Ok(())
    }
}
