//! The fleet's key-value bucket, and what NATS's errors mean for it.

use std::error::Error as _;
use std::fmt::Display;
use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::context::{
    CreateStreamError, CreateStreamErrorKind, GetStreamError, GetStreamErrorKind,
};
use async_nats::jetstream::kv::{self, UpdateErrorKind};
use async_nats::jetstream::stream::{self, DiscardPolicy, LastRawMessageErrorKind};
use async_nats::jetstream::{self, ErrorCode};
use async_nats::{Client, ConnectError, ConnectErrorKind};
use futures_util::StreamExt;
use futures_util::stream::{BoxStream, unfold};
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::info;

use super::records::{Entry, Record, Write};
use super::{BEAT, Error, FleetSettings, SILENT_AFTER};

/// For a connection, and for an answer.
const PATIENCE: Duration = Duration::from_secs(2);
/// The client gives up a server at the third of these without a word from it.
const PING: Duration = Duration::from_millis(700);
const RECONNECT_STEP: Duration = Duration::from_millis(50);
const REPLICAS: usize = 3;

/// A connection. It changes to another server of the cluster by itself.
struct Nats {
    client: Client,
    jetstream: jetstream::Context,
    bucket: String,
}

fn unavailable(error: impl Display) -> Error {
    Error::Unavailable(format!("NATS does not serve the fleet's bucket: {error}"))
}

impl Nats {
    async fn connect(settings: &FleetSettings) -> Result<Self, Error> {
        let urls: Vec<_> = settings.servers.iter().map(ToString::to_string).collect();
        let place = format!("NATS at {}", urls.join(", "));
        let options = settings.servers[0]
            .nats_options()
            .name(format!("sightd {}", settings.node))
            .connection_timeout(PATIENCE)
            .ping_interval(PING)
            .reconnect_delay_callback(|attempt| RECONNECT_STEP * attempt.min(5) as u32);
        let client = options
            .connect(urls)
            .await
            .map_err(|error| match error.kind() {
                ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                    Error::Refused(format!(
                        "{place} refused the login; see `username` and `password` in [fleet]"
                    ))
                }
                _ if is_insecure(&error) => Error::Refused(format!(
                    "no secure connection to {place}: {error}; see `url`, `ca_file` and `tls_certificate` in [fleet]"
                )),
                _ => Error::Unavailable(format!("cannot reach {place}: {error}")),
            })?;
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(PATIENCE);
        Ok(Self {
            client,
            jetstream,
            bucket: settings.bucket.clone(),
        })
    }

    /// The client would queue a request until it is connected again, by when it is out of date.
    fn require_connection(&self) -> Result<(), Error> {
        match self.client.connection_state() {
            State::Connected => Ok(()),
            _ => Err(Error::Unavailable("the connection to NATS is lost".into())),
        }
    }

    async fn find(&self) -> Result<Option<kv::Store>, Error> {
        self.require_connection()?;
        let error = match self.jetstream.get_key_value(&self.bucket).await {
            Ok(store) if store.stream.cached_info().config.max_age.is_zero() => {
                return Ok(Some(store));
            }
            Ok(_) => {
                return Err(Error::Refused(format!(
                    "the bucket `{}` has a time limit, which would end leases; delete it, and sightd makes its own",
                    self.bucket
                )));
            }
            Err(error) => error,
        };
        let cause = error.source().and_then(|cause| cause.downcast_ref());
        let code = match cause.map(GetStreamError::kind) {
            Some(GetStreamErrorKind::JetStream(answer)) => Some(answer.error_code()),
            _ => None,
        };
        match code {
            Some(ErrorCode::STREAM_NOT_FOUND) => Ok(None),
            _ if !self.client.server_info().jetstream => Err(Error::Refused(
                "the NATS server has no JetStream; start it with `-js`, or give its config a `jetstream` block".into(),
            )),
            Some(ErrorCode::JETSTREAM_NOT_ENABLED_FOR_ACCOUNT) => Err(Error::Refused(
                "this NATS account has no JetStream; give it `jetstream: enabled`".into(),
            )),
            _ => Err(unavailable(error)),
        }
    }

    async fn find_or_create(&self) -> Result<kv::Store, Error> {
        let turn = Instant::now() + turn_to_create();
        loop {
            match self.find().await? {
                Some(store) => return Ok(store),
                None if Instant::now() >= turn => break,
                None => sleep_until(turn.min(Instant::now() + BEAT / 4)).await,
            }
        }
        let created = match self.create(REPLICAS).await {
            Err(error) if is_lone_server(&error) => self.create(1).await,
            created => created,
        };
        let replicas = created.map_err(|error| {
            unavailable(format_args!(
                "{error}; a cluster needs {REPLICAS} servers up to make it"
            ))
        })?;
        info!(bucket = self.bucket, replicas, "made the fleet's bucket");
        (self.find().await?).ok_or_else(|| unavailable("it was made, but is not there yet"))
    }

    /// A bucket is a stream with these settings. The client's own call for making one first asks for
    /// the account's limits, and cannot read them from NATS 2.9.
    async fn create(&self, replicas: usize) -> Result<usize, CreateStreamError> {
        let config = stream::Config {
            name: format!("KV_{}", self.bucket),
            description: Some("The nodes and the leases of a sightd fleet".into()),
            subjects: vec![format!("$KV.{}.>", self.bucket)],
            max_messages_per_subject: 1,
            num_replicas: replicas,
            discard: DiscardPolicy::New,
            // A watch does not tell of a key that is removed in these ways.
            deny_delete: true,
            deny_purge: true,
            ..stream::Config::default()
        };
        self.jetstream.create_stream(config).await.map(|_| replicas)
    }
}

/// NATS 2.9 can stop answering when several clients make one stream at once, so each node waits a
/// while for another to do it. Long waits are far likelier than short ones, which keeps the first two
/// apart however many nodes there are.
fn turn_to_create() -> Duration {
    const CROWD: f64 = 1000.0;
    PATIENCE.mul_f64((1.0 + fastrand::f64() * (CROWD - 1.0)).log(CROWD))
}

fn is_lone_server(error: &CreateStreamError) -> bool {
    matches!(
        error.kind(),
        CreateStreamErrorKind::JetStream(answer)
            if answer.error_code() == ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED
    )
}

/// The client reports a certificate that it does not trust as invalid data.
fn is_insecure(error: &ConnectError) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref());
    error.kind() == ConnectErrorKind::Tls
        || cause.map(io::Error::kind) == Some(io::ErrorKind::InvalidData)
}

pub(super) struct Bucket {
    nats: Nats,
    store: kv::Store,
}

impl Bucket {
    /// Makes the bucket if it is missing.
    pub async fn open(settings: &FleetSettings) -> Result<Self, Error> {
        let nats = Nats::connect(settings).await?;
        let store = nats.find_or_create().await?;
        Ok(Self { nats, store })
    }

    pub async fn find(settings: &FleetSettings) -> Result<Option<Self>, Error> {
        let nats = Nats::connect(settings).await?;
        Ok(nats.find().await?.map(|store| Self { nats, store }))
    }

    /// Makes it again if NATS has lost it.
    pub async fn restore(&self) -> Result<(), Error> {
        self.nats.find_or_create().await.map(drop)
    }

    pub async fn delete(self) -> Result<(), Error> {
        let deleted = self
            .nats
            .jetstream
            .delete_key_value(&self.nats.bucket)
            .await;
        deleted.map(drop).map_err(unavailable)
    }

    /// The revision of its newest key at that time, or 0 if it had none.
    pub fn revision_when_found(&self) -> u64 {
        let state = &self.store.stream.cached_info().state;
        if state.messages == 0 {
            0
        } else {
            state.last_sequence
        }
    }

    /// Each key's latest change, and then all that follow, until something may have been missed.
    ///
    /// The client would go on by itself after a reconnect, although the server may have lost changes
    /// or the whole bucket. And it is slow to notice that the server which fed it is gone, whereas
    /// here every node writes once a beat.
    pub async fn entries(&self) -> Result<BoxStream<'static, Result<Entry, Error>>, Error> {
        self.nats.require_connection()?;
        let statistics = self.nats.client.statistics();
        let connects = move || statistics.connects.load(Ordering::Relaxed);
        let (first_connect, mut latest) = (connects(), 0);
        let watch = self
            .store
            .watch_all_from_revision(1)
            .await
            .map_err(unavailable)?;
        let next = async |mut watch: kv::Watch| {
            let entry = match timeout(BEAT * SILENT_AFTER, watch.next()).await {
                Ok(entry) => entry?.map(translate).map_err(unavailable),
                Err(_) => Err(unavailable("its changes have stopped coming")),
            };
            Some((entry, watch))
        };
        let unbroken = move |entry: Result<Entry, Error>| {
            let entry = entry?;
            let has_risen = std::mem::replace(&mut latest, entry.revision) < entry.revision;
            let is_unbroken = has_risen && connects() == first_connect;
            is_unbroken
                .then_some(entry)
                .ok_or_else(|| unavailable("its changes broke off"))
        };
        Ok(unfold(watch, next).map(unbroken).boxed())
    }

    /// The key's present revision and value. It asks the leader, since a replica may be behind.
    pub async fn read(&self, key: &str) -> Result<(u64, Option<Record>), Error> {
        let subject = format!("{}{key}", self.store.prefix);
        match self
            .store
            .stream
            .get_last_raw_message_by_subject(&subject)
            .await
        {
            Ok(message) => Ok((message.sequence, Record::parse(key, &message.payload))),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok((0, None)),
            Err(error) => Err(unavailable(error)),
        }
    }

    /// Gives a revision that the bucket has now reached, or `None` if another write came first.
    pub async fn write(&self, Write { record, revision }: Write) -> Result<Option<u64>, Error> {
        self.nats.require_connection()?;
        let written = match record.value() {
            Some(value) => {
                self.store
                    .update(record.key(), value.into(), revision)
                    .await
            }
            None => {
                let deleted = self
                    .store
                    .delete_expect_revision(record.key(), Some(revision));
                deleted.await.map(|()| revision + 1)
            }
        };
        match written {
            Ok(revision) => Ok(Some(revision)),
            Err(error) if error.kind() == UpdateErrorKind::WrongLastRevision => Ok(None),
            // The client's own words for this kind speak of reading.
            Err(error) if error.kind() == UpdateErrorKind::Other => Err(error
                .source()
                .map_or_else(|| unavailable(&error), unavailable)),
            Err(error) => Err(unavailable(error)),
        }
    }
}

fn translate(entry: kv::Entry) -> Entry {
    Entry {
        revision: entry.revision,
        written: Timestamp::from_nanosecond(entry.created.unix_timestamp_nanos())
            .unwrap_or_default(),
        record: Record::parse(&entry.key, &entry.value),
    }
}
