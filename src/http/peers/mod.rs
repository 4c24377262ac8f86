//! `scope=fleet`: requests that the other nodes of a fleet answer too.
//!
//! The node that has the HTTP request checks the caller's rights. The others trust it as far as
//! they trust NATS, and give pictures only to a node that has the fleet's secret.

mod asking;
mod requests;

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::Response;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

pub use self::asking::{ask_all, ask_any, download, download_any, open, roster};
pub use self::requests::serve;
use super::{Api, ApiError};
use crate::fleet::Failure;
use crate::spec::Config;

/// The limit of questions that a node asks of the whole fleet at once, and of those that it answers
/// at once. Each holds its answers in memory. More wait for their turn.
const MAX_QUESTIONS: usize = 16;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// The node that answers.
    #[default]
    Local,
    /// All nodes of its fleet.
    Fleet,
}

/// Other parameters pass.
#[derive(Deserialize, JsonSchema)]
pub struct ScopeQuery {
    /// With `fleet`, the other nodes are asked too.
    #[serde(default)]
    pub scope: Scope,
}

/// A request whose answer the asking node reads, for example to merge it with others.
pub trait Question: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {
    /// Nodes of different releases know a request by it.
    const NAME: &'static str;
    /// Whether it may cross NATS only sealed, as anything made from pictures.
    const NEEDS_SECRET: bool = false;
    /// For a node that is slow. One that is dead or frozen fails sooner.
    const TIMEOUT: Duration = Duration::from_secs(10);
    type Answer: Serialize + DeserializeOwned + Send + 'static;

    fn answer(self, api: Arc<Api>) -> impl Future<Output = Result<Self::Answer, ApiError>> + Send;

    /// For [`ask_any`]: when the thing came to be. A node that was gone by then cannot have it.
    fn created(&self) -> Option<Timestamp> {
        None
    }
}

/// A request whose response, of any size, the asking node passes on.
pub trait Download: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {
    const NAME: &'static str;
    const NEEDS_SECRET: bool = true;

    fn respond(self, api: Arc<Api>) -> impl Future<Output = Result<Response, ApiError>> + Send;

    /// As [`Question::created`].
    fn created(&self) -> Option<Timestamp> {
        None
    }
}

pub struct Answers<A> {
    /// Each with its node's name, which is `None` without a fleet. This node's comes first.
    pub answers: Vec<(Option<String>, A)>,
    /// `None` with [`Scope::Local`].
    pub missing: Option<Vec<Missing>>,
}

/// A node whose part of a response is missing.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Missing {
    /// Null if the answering node is out of touch with the fleet, and may not know all its nodes.
    pub node: Option<String>,
    /// One word for why; docs/reference/api.md lists them.
    pub reason: &'static str,
    /// The same for people. Its wording may change.
    pub detail: String,
}

impl Missing {
    pub fn new(node: &str, failure: &Failure) -> Self {
        Self {
            node: Some(node.to_owned()),
            reason: failure.reason(),
            detail: format!("node {node} gave no answer, since {failure}"),
        }
    }

    pub fn out_of_touch(trouble: String) -> Self {
        let failure = Failure::Nats(trouble);
        Self {
            node: None,
            reason: failure.reason(),
            detail: format!("this node is out of touch with the fleet: {failure}"),
        }
    }
}

impl From<Vec<Missing>> for ApiError {
    fn from(missing: Vec<Missing>) -> Self {
        let details: Vec<_> = missing.into_iter().map(|one| one.detail).collect();
        Self(StatusCode::SERVICE_UNAVAILABLE, details.join("; "))
    }
}

pub struct Peers {
    /// This node's name, in a fleet.
    pub node: Option<String>,
    event_age: Duration,
    asking: Semaphore,
    answering: Arc<Semaphore>,
}

impl Peers {
    pub fn new(config: &Config) -> Self {
        Self {
            node: config.fleet.as_ref().map(|fleet| fleet.node.clone()),
            event_age: config.storage.events.age,
            asking: Semaphore::new(MAX_QUESTIONS),
            answering: Arc::new(Semaphore::new(MAX_QUESTIONS)),
        }
    }

    /// `since`, or without one the time before which this node's events have expired.
    pub fn since_or_retention(&self, since: Option<Timestamp>) -> Timestamp {
        let oldest = || Timestamp::now().checked_sub(self.event_age).ok();
        since.or_else(oldest).unwrap_or(Timestamp::MIN)
    }
}

/// Large answers take many milliseconds to read or to write.
async fn blocking<T: Send + 'static>(
    convert: impl FnOnce() -> serde_json::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    Ok(tokio::task::spawn_blocking(convert).await??)
}
