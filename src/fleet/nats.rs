//! Connects to NATS, finds or creates the fleet's bucket, and turns failures into messages for the
//! operator.

use std::error::Error as _;
use std::fmt::Display;
use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::context::{GetStreamError, GetStreamErrorKind};
use async_nats::jetstream::stream::{self, DiscardPolicy};
use async_nats::jetstream::{self, ErrorCode, kv};
use async_nats::{Client, ConnectError, ConnectErrorKind, ConnectOptions};
use tracing::info;

use super::server_error::{LastServerError, refused_login};
use super::{Error, FleetSettings};
use crate::backoff::ExponentialBackoff;
use crate::nats::{REPLICAS, create_stream, wait_for_other_creator};

/// The timeout of connecting, and of each request.
const TIMEOUT: Duration = Duration::from_secs(2);
/// The client drops a server after three of these intervals without a reply.
const PING_INTERVAL: Duration = Duration::from_millis(700);
const RECONNECT_BACKOFF: ExponentialBackoff =
    ExponentialBackoff::new(Duration::from_millis(50), Duration::from_millis(250));

/// A connection to NATS. The client fails over to another server of the cluster by itself.
pub(super) struct Nats {
    client: Client,
    jetstream: jetstream::Context,
    bucket: String,
    server_error: LastServerError,
}

pub(super) fn unavailable(error: impl Display) -> Error {
    Error::Unavailable(format!("NATS does not serve the fleet's bucket: {error}"))
}

/// The login and the timeouts of each of a node's connections.
pub(super) fn options(settings: &FleetSettings) -> ConnectOptions {
    settings.servers[0]
        .nats_options()
        .name(format!("sightd {}", settings.node))
        .connection_timeout(TIMEOUT)
        .ping_interval(PING_INTERVAL)
        .reconnect_delay_callback(|attempt| {
            RECONNECT_BACKOFF.delay(attempt.saturating_sub(1) as u32)
        })
}

pub(super) async fn connect(
    settings: &FleetSettings,
    options: ConnectOptions,
) -> Result<Client, Error> {
    let urls: Vec<_> = settings.servers.iter().map(ToString::to_string).collect();
    let servers = format!("NATS at {}", urls.join(", "));
    let connected = options.connect(urls).await;
    connected.map_err(|error| match error.kind() {
        ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
            refused_login(&servers)
        }
        _ if is_insecure(&error) => Error::Refused(format!(
            "no secure connection to {servers}: {error}; see `url`, `ca_file` and `tls_certificate` in [fleet]"
        )),
        _ => Error::Unavailable(format!("cannot reach {servers}: {error}")),
    })
}

impl Nats {
    pub async fn connect(settings: &FleetSettings) -> Result<Self, Error> {
        let server_error = LastServerError::default();
        let recorder = server_error.clone();
        let options = options(settings).event_callback(move |event| {
            recorder.record(event);
            async {}
        });
        let client = connect(settings, options).await?;
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(TIMEOUT);
        Ok(Self {
            client,
            jetstream,
            bucket: settings.bucket.clone(),
            server_error,
        })
    }

    /// Wraps the error of a failed request with its likely cause.
    pub fn explain(&self, error: impl Display) -> Error {
        self.server_error.or(Error::Unavailable(format!(
            "NATS does not serve the fleet's bucket, as when a cluster elects a leader or lacks most of its servers ({error})"
        )))
    }

    /// Fails while disconnected. The client would queue a request until it reconnects, when the
    /// request is out of date.
    pub fn require_connection(&self) -> Result<(), Error> {
        match self.client.connection_state() {
            State::Connected => Ok(()),
            _ => Err(self
                .server_error
                .or(Error::Unavailable("the connection to NATS is lost".into()))),
        }
    }

    /// The size of the largest message that the server takes, with its headers.
    pub fn max_payload(&self) -> usize {
        self.client.server_info().max_payload
    }

    pub async fn find(&self) -> Result<Option<kv::Store>, Error> {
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
            _ => Err(self.explain(error)),
        }
    }

    pub async fn find_or_create(&self) -> Result<kv::Store, Error> {
        if let Some(store) = wait_for_other_creator(|| self.find()).await? {
            return Ok(store);
        }
        let is_lone_server = |code| code == ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED;
        let created = create_stream(&self.jetstream, self.stream_config(), is_lone_server).await;
        let replicas = created.map_err(|error| {
            self.server_error.or(unavailable(format_args!(
                "{error}; a cluster needs {REPLICAS} servers up to make it"
            )))
        })?;
        info!(bucket = self.bucket, replicas, "made the fleet's bucket");
        self.find()
            .await?
            .ok_or_else(|| unavailable("it was made, but is not there yet"))
    }

    pub async fn delete(&self) -> Result<(), Error> {
        let deleted = self.jetstream.delete_key_value(&self.bucket).await;
        deleted.map_err(|error| self.explain(error))?;
        Ok(())
    }

    /// Returns a function that tells whether the client has stayed on the current connection.
    pub fn same_connection_check(&self) -> impl Fn() -> bool + use<> {
        let statistics = self.client.statistics();
        let connects = move || statistics.connects.load(Ordering::Relaxed);
        let so_far = connects();
        move || connects() == so_far
    }

    /// The settings of the JetStream stream behind the bucket. The client's own call for creating a
    /// bucket first reads the account's limits, which fails on NATS 2.9.
    fn stream_config(&self) -> stream::Config {
        stream::Config {
            name: format!("KV_{}", self.bucket),
            description: Some("The nodes and the leases of a sightd fleet".into()),
            subjects: vec![format!("$KV.{}.>", self.bucket)],
            max_messages_per_subject: 1,
            discard: DiscardPolicy::New,
            // A watch does not report a key that is removed in these ways.
            deny_delete: true,
            deny_purge: true,
            ..stream::Config::default()
        }
    }
}

/// Whether TLS failed. The client reports an untrusted certificate as invalid data.
fn is_insecure(error: &ConnectError) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref());
    error.kind() == ConnectErrorKind::Tls
        || cause.map(io::Error::kind) == Some(io::ErrorKind::InvalidData)
}
