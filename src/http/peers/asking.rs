//! Asks one node, any node or all nodes.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::timeout;

use super::{Answers, Download, Missing, Question, Scope, blocking};
use crate::fleet::{Failure, Reply, Roster};
use crate::http::{Api, ApiError};

const MAX_ANSWER_BYTES: usize = 64 << 20;
/// Until a response begins. It is longer than a snapshot may take.
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(20);
const NOT_JOINED: &str = "it is starting or stopping";

/// What a node has answered, which may be a refusal; or why it has not answered.
type Outcome<T> = Result<Result<T, ApiError>, Failure>;

/// This node's name, if it is in a fleet and `scope` asks for that.
fn own_node(api: &Api, scope: Scope) -> Option<&String> {
    api.peers.node.as_ref().filter(|_| scope == Scope::Fleet)
}

/// The other nodes that run, or ran after `since`. There are none without a fleet.
pub fn roster(api: &Api, scope: Scope, since: Timestamp) -> Roster {
    let is_wanted = own_node(api, scope).is_some();
    match &api.view.borrow().fleet {
        Some(fleet) if is_wanted => fleet.roster(since),
        _ => Roster {
            trouble: is_wanted.then(|| NOT_JOINED.into()),
            nodes: Vec::new(),
        },
    }
}

/// Asks this node and the [`roster`]. A node that fails is missing from the answers, but a mistake
/// in the question is an error, and so is any failure of a node that is asked alone.
pub async fn ask_all<Q: Question>(
    api: &Arc<Api>,
    scope: Scope,
    since: Timestamp,
    question: Q,
) -> Result<Answers<Q::Answer>, ApiError> {
    let Some(own) = own_node(api, scope) else {
        let answer = question.answer(api.clone()).await?;
        return Ok(Answers {
            answers: vec![(api.peers.node.clone(), answer)],
            missing: (scope == Scope::Fleet).then(Vec::new),
        });
    };
    let _turn = api.peers.asking.acquire().await;
    let Roster { trouble, nodes } = roster(api, scope, since);
    let question = &question;
    let local = async {
        match question.clone().answer(api.clone()).await {
            Err(error) if error.0.is_client_error() => Err(error),
            answer => Ok((own.clone(), Ok(answer))),
        }
    };
    let remote = nodes.into_iter().map(|(node, failure)| async move {
        let outcome = match failure {
            Some(failure) => Err(failure),
            None => ask_remote(api, &node, question).await,
        };
        (node, outcome)
    });
    let remote = join_all(remote);
    let (local, remote) = tokio::try_join!(local, async { Ok(remote.await) })?;

    let (mut answers, mut missing) = (Vec::new(), Vec::new());
    for (node, outcome) in [local].into_iter().chain(remote) {
        match outcome.and_then(|answer| answer.map_err(failure_of)) {
            Ok(answer) => answers.push((Some(node), answer)),
            Err(failure) => missing.push(Missing::new(&node, &failure)),
        }
    }
    missing.extend(trouble.map(Missing::out_of_touch));
    Ok(Answers {
        answers,
        missing: Some(missing),
    })
}

/// The answer of the node that has what `question` is about, with that node's name. A node says
/// with a 404 that it has not.
pub async fn ask_any<Q: Question>(
    api: &Arc<Api>,
    scope: Scope,
    question: Q,
) -> Result<(Option<String>, Q::Answer), ApiError> {
    let (local, question) = (question.clone().answer(api.clone()).await, &question);
    let remote = |node: String| async move { ask_remote(api, &node, question).await };
    find(api, scope, question.created(), local, remote).await
}

/// As [`ask_any`].
pub async fn download_any<D: Download>(
    api: &Arc<Api>,
    scope: Scope,
    download: D,
) -> Result<Response, ApiError> {
    let (local, download) = (download.clone().respond(api.clone()).await, &download);
    let remote = |node: String| async move { download_remote(api, &node, download).await };
    let (_, response) = find(api, scope, download.created(), local, remote).await?;
    Ok(response)
}

/// From `node`, which may be this one.
pub async fn download<D: Download>(
    api: &Arc<Api>,
    node: &str,
    download: D,
) -> Result<Response, ApiError> {
    if api.peers.node.as_deref() == Some(node) {
        return download.respond(api.clone()).await;
    }
    let outcome = download_remote(api, node, &download).await;
    outcome.map_err(|failure| vec![Missing::new(node, &failure)])?
}

/// The successful reply of another node, for a caller that reads its body itself.
pub async fn open<D: Download>(api: &Api, node: &str, download: &D) -> Result<Reply, Failure> {
    start_download(api, node, download)
        .await?
        .map_err(failure_of)
}

/// The first result that is no 404. The others are asked at once, so a frozen node delays only a
/// request for what no other node has.
async fn find<T, F: Future<Output = Outcome<T>>>(
    api: &Api,
    scope: Scope,
    created: Option<Timestamp>,
    local: Result<T, ApiError>,
    remote: impl Fn(String) -> F,
) -> Result<(Option<String>, T), ApiError> {
    let (mut pending, mut missing) = (FuturesUnordered::new(), Vec::new());
    let not_found = match (local, own_node(api, scope)) {
        (Err(error), _) if error.0 == StatusCode::NOT_FOUND => error,
        (Err(error), Some(own)) if error.0.is_server_error() => {
            missing.push(Missing::new(own, &Failure::Failed(error.1.clone())));
            error
        }
        (found, _) => return found.map(|found| (api.peers.node.clone(), found)),
    };
    let Roster { trouble, nodes } = roster(api, scope, api.peers.since_or_retention(created));
    for (node, failure) in nodes {
        match failure {
            Some(failure) => missing.push(Missing::new(&node, &failure)),
            None => {
                let asked = remote(node.clone());
                pending.push(async move { (node, asked.await) });
            }
        }
    }
    while let Some((node, outcome)) = pending.next().await {
        let failure = match outcome {
            Ok(Ok(found)) => return Ok((Some(node), found)),
            Ok(Err(error)) if error.0 == StatusCode::NOT_FOUND => continue,
            Ok(Err(error)) if error.0.is_client_error() => return Err(error),
            Ok(Err(error)) => failure_of(error),
            Err(failure) => failure,
        };
        missing.push(Missing::new(&node, &failure));
    }
    missing.extend(trouble.map(Missing::out_of_touch));
    Err(if missing.is_empty() {
        not_found
    } else {
        missing.into()
    })
}

fn failure_of(ApiError(_, reason): ApiError) -> Failure {
    Failure::Failed(reason)
}

fn unreadable(error: impl std::fmt::Display) -> Failure {
    Failure::Failed(format!("its answer cannot be read: {error}"))
}

async fn ask_remote<Q: Question>(api: &Api, node: &str, question: &Q) -> Outcome<Q::Answer> {
    let asked = async {
        let json = match call(api, node, (Q::NAME, Q::NEEDS_SECRET), question).await? {
            Ok(reply) => read(reply).await?,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let answer = blocking(move || serde_json::from_slice(&json)).await;
        answer.map(Ok).map_err(unreadable)
    };
    let outcome = timeout(Q::TIMEOUT, asked).await;
    outcome.unwrap_or(Err(Failure::Timeout))
}

async fn start_download<D: Download>(api: &Api, node: &str, download: &D) -> Outcome<Reply> {
    let called = call(api, node, (D::NAME, D::NEEDS_SECRET), download);
    let outcome = timeout(DOWNLOAD_TIMEOUT, called).await;
    outcome.unwrap_or(Err(Failure::Timeout))
}

async fn download_remote<D: Download>(api: &Api, node: &str, download: &D) -> Outcome<Response> {
    let Reply { head, body } = match start_download(api, node, download).await? {
        Ok(reply) => reply,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let mut response = Response::builder().status(head.status as u16);
    for (name, value) in head.headers {
        response = response.header(name, value);
    }
    let response = response.body(Body::from_stream(body));
    response.map(Ok).map_err(unreadable)
}

async fn call(
    api: &Api,
    node: &str,
    (name, needs_secret): (&str, bool),
    request: &impl Serialize,
) -> Outcome<Reply> {
    let fleet = api.view.borrow().fleet.clone();
    let fleet = fleet.ok_or_else(|| Failure::Nats("this node is starting or stopping".into()))?;
    let rpc = fleet.rpc().clone();
    drop(fleet);
    if needs_secret && !rpc.is_sealed() {
        return Err(Failure::NoSecret);
    }
    let body = serde_json::to_vec(request).map_err(|error| Failure::Failed(error.to_string()))?;
    let reply = rpc.call(node, name, body).await?;
    if !reply.head.is_refusal {
        return Ok(Ok(reply));
    }
    let status = StatusCode::from_u16(reply.head.status as u16).map_err(unreadable)?;
    let reason = String::from_utf8_lossy(&read(reply).await?).into_owned();
    Ok(Err(ApiError(status, reason)))
}

async fn read(mut reply: Reply) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    while let Some(chunk) = reply.body.try_next().await? {
        if bytes.len() + chunk.len() > MAX_ANSWER_BYTES {
            let limit = MAX_ANSWER_BYTES >> 20;
            return Err(Failure::Failed(format!("its answer is over {limit} MB")));
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}
