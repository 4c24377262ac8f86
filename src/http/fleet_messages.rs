//! `/api/v1/messages?scope=fleet`: the server-sent events of all nodes, in one stream.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::response::Response;
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{Stream, StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc::{self, Sender};
use tokio::task::JoinSet;
use tokio::time::{interval, sleep};

use super::Api;
use super::messages::Subscribe;
use super::peers::{self, Missing, Scope};
use crate::fleet::{Failure, Roster, SHOW_LOST_FOR};

/// How soon a new node is followed, and a failed one tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// Behind this short queue, a slow reader fills its queue on each node, which counts the losses.
const QUEUE_CHUNKS: usize = 16;

/// Adds the other nodes' events to the `local` response. The result ends when that does.
pub fn merge(api: Arc<Api>, request: Subscribe, local: Response) -> Response {
    let (head, body) = local.into_parts();
    let (sender, receiver) = mpsc::channel(QUEUE_CHUNKS);
    let mut task = JoinSet::new();
    task.spawn(async move {
        tokio::select! {
            _ = relay(body.into_data_stream(), &sender) => {}
            never = follow_all(&api, &request, &sender) => match never {},
        }
    });
    let chunks = stream::unfold((receiver, task), |(mut receiver, task)| async move {
        let chunk = receiver.recv().await?;
        Some((Ok::<_, Infallible>(chunk), (receiver, task)))
    });
    Response::from_parts(head, Body::from_stream(chunks))
}

/// Passes on whole events only, so that those of two nodes never mix.
async fn relay<E>(
    mut body: impl Stream<Item = Result<Bytes, E>> + Unpin,
    sender: &Sender<Bytes>,
) -> Result<(), E> {
    let mut pending = Vec::new();
    while let Some(chunk) = body.try_next().await? {
        pending.extend_from_slice(&chunk);
        if let Some(end) = memchr::memmem::rfind(&pending, b"\n\n") {
            let rest = pending.split_off(end + 2);
            let whole = std::mem::replace(&mut pending, rest);
            let _ = sender.send(whole.into()).await;
        }
    }
    Ok(())
}

fn running_nodes(api: &Api) -> Roster {
    peers::roster(api, Scope::Fleet, Timestamp::MAX)
}

async fn follow_all(api: &Api, request: &Subscribe, sender: &Sender<Bytes>) -> Infallible {
    // Whether each node that was followed or named as missing has a follower now.
    let (mut followed, mut followers) = (BTreeMap::new(), FuturesUnordered::new());
    // A lost node gets no follower, but may only be cut off, and still be running its cameras.
    let since = Timestamp::now() - SHOW_LOST_FOR;
    for (node, failure) in peers::roster(api, Scope::Fleet, since).nodes {
        if failure == Some(Failure::Lost) {
            let missing = json!(Missing::new(&node, &Failure::Lost));
            let _ = sender.send(notice("missing", missing)).await;
            followed.insert(node, false);
        }
    }
    let (mut ticks, mut is_out_of_touch) = (interval(RETRY_INTERVAL), false);
    loop {
        tokio::select! {
            Some(node) = followers.next() => {
                followed.insert(node, false);
            }
            _ = ticks.tick() => {}
        }
        let Roster { trouble, nodes } = running_nodes(api);
        for (node, _) in nodes {
            let earlier = followed.insert(node.clone(), true);
            if earlier != Some(true) {
                followers.push(follow(api, node, earlier.is_some(), request, sender));
            }
        }
        if trouble.is_some() != is_out_of_touch {
            is_out_of_touch = trouble.is_some();
            let change = match trouble {
                Some(trouble) => notice("missing", json!(Missing::out_of_touch(trouble))),
                None => notice("resumed", json!({ "node": null })),
            };
            // The followers are not polled meanwhile, so this must not wait behind one of them.
            if sender.try_send(change).is_err() {
                is_out_of_touch = !is_out_of_touch;
            }
        }
    }
}

/// Returns `node` once it is stopped or lost. `is_missing` says that the client was told so.
async fn follow(
    api: &Api,
    node: String,
    mut is_missing: bool,
    request: &Subscribe,
    sender: &Sender<Bytes>,
) -> String {
    while running_nodes(api).nodes.iter().any(|one| one.0 == node) {
        let failure = match peers::open(api, &node, request).await {
            Ok(reply) => {
                if std::mem::take(&mut is_missing) {
                    let _ = sender
                        .send(notice("resumed", json!({ "node": node })))
                        .await;
                }
                let ended = relay(reply.body, sender).await;
                ended.err().unwrap_or(Failure::Stopped)
            }
            Err(failure) => failure,
        };
        if !std::mem::replace(&mut is_missing, true) {
            let missing = json!(Missing::new(&node, &failure));
            let _ = sender.send(notice("missing", missing)).await;
        }
        sleep(RETRY_INTERVAL).await;
    }
    node
}

/// An event with a name, which a browser's `onmessage` does not get.
fn notice(name: &str, data: Value) -> Bytes {
    format!("event: {name}\ndata: {data}\n\n").into()
}
