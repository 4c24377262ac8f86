//! Creates a JetStream stream that all nodes of a fleet may try to create at the same moment.

use std::time::Duration;

use async_nats::jetstream::context::{CreateStreamError, CreateStreamErrorKind};
use async_nats::jetstream::{self, ErrorCode, stream};
use tokio::time::{Instant, sleep_until};

pub const REPLICAS: usize = 3;

const MAX_CREATE_DELAY: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Polls `find` for a random time. `None` means that the caller should now create the stream.
///
/// NATS can stop answering when several clients create one stream at once, so each first waits for
/// another to do it. The density of the wait rises exponentially, which keeps the first two clients
/// apart however many there are.
pub async fn wait_for_other_creator<T, E, F>(find: impl Fn() -> F) -> Result<Option<T>, E>
where
    F: Future<Output = Result<Option<T>, E>>,
{
    const EXPECTED_CLIENTS: f64 = 1000.0;
    let wait = MAX_CREATE_DELAY
        .mul_f64((1.0 + fastrand::f64() * (EXPECTED_CLIENTS - 1.0)).log(EXPECTED_CLIENTS));
    let deadline = Instant::now() + wait;
    loop {
        match find().await? {
            None if Instant::now() < deadline => {
                sleep_until(deadline.min(Instant::now() + POLL_INTERVAL)).await
            }
            found => return Ok(found),
        }
    }
}

/// Creates the stream with [`REPLICAS`] replicas, or with one if that is refused with an error that
/// `allows_one_replica` accepts. Returns the number of replicas.
pub async fn create_stream(
    jetstream: &jetstream::Context,
    config: stream::Config,
    allows_one_replica: fn(ErrorCode) -> bool,
) -> Result<usize, CreateStreamError> {
    let with = async |num_replicas| {
        let config = stream::Config {
            num_replicas,
            ..config.clone()
        };
        jetstream.create_stream(config).await.map(|_| num_replicas)
    };
    let created = with(REPLICAS).await;
    match created.as_ref().map_err(CreateStreamError::kind) {
        Err(CreateStreamErrorKind::JetStream(answer))
            if allows_one_replica(answer.error_code()) =>
        {
            with(1).await
        }
        _ => created,
    }
}
