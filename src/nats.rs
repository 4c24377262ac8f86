//! Makes a JetStream stream that all the nodes of a fleet may want at the same moment.

use std::time::Duration;

use async_nats::jetstream::context::{CreateStreamError, CreateStreamErrorKind};
use async_nats::jetstream::{self, ErrorCode, stream};
use tokio::time::{Instant, sleep_until};

pub const REPLICAS: usize = 3;

const MAX_CREATE_DELAY: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Gives what `find` finds, or `None` once it is this client's turn to make it.
///
/// NATS can stop answering when several clients make one stream at once, so each waits a while for
/// another to do it. Long waits are far likelier than short ones, which keeps the first two apart
/// however many clients there are.
pub async fn find_before_turn<T, E, F>(find: impl Fn() -> F) -> Result<Option<T>, E>
where
    F: Future<Output = Result<Option<T>, E>>,
{
    const CROWD: f64 = 1000.0;
    let wait = MAX_CREATE_DELAY.mul_f64((1.0 + fastrand::f64() * (CROWD - 1.0)).log(CROWD));
    let turn = Instant::now() + wait;
    loop {
        match find().await? {
            None if Instant::now() < turn => {
                sleep_until(turn.min(Instant::now() + POLL_INTERVAL)).await
            }
            found => return Ok(found),
        }
    }
}

/// Makes it with [`REPLICAS`], or with one if that is refused for a reason that `one_will_do` for.
/// Says how many it has.
pub async fn create(
    jetstream: &jetstream::Context,
    config: stream::Config,
    one_will_do: fn(ErrorCode) -> bool,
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
        Err(CreateStreamErrorKind::JetStream(answer)) if one_will_do(answer.error_code()) => {
            with(1).await
        }
        _ => created,
    }
}
