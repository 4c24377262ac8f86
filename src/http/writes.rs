//! The routes that read, write and delete a stream's or an alert's keys. The daemon makes the change.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Extension, Path, Query, State};
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::clients::Client;
use super::refusal::{JsonBody, Refusal};
use super::{Api, ApiState};
use crate::spec::{
    Action, Change, Config, Edit, EditError, Keys, Precondition, Right, Section, limits,
};

/// The writes that may wait for the daemon.
pub const QUEUE_LEN: usize = 64;

pub struct WriteRequest {
    pub edit: Arc<Edit>,
    pub is_dry_run: bool,
    pub client: IpAddr,
    pub reply: oneshot::Sender<Result<Written, EditError>>,
}

impl WriteRequest {
    pub fn answer(self, result: Result<Written, EditError>) {
        let _ = self.reply.send(result);
    }
}

pub struct Written {
    /// The config that now runs, or after a dry run the one that would.
    pub config: Arc<Config>,
    pub changes: Vec<Change>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Checks the request and answers as usual, but changes nothing.
    dry_run: bool,
    #[serde(rename = "scope")]
    #[schemars(skip)]
    _scope: Option<WriteScope>,
}

/// A write always reaches the whole fleet. A client may say so, but may not ask for less.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum WriteScope {
    Fleet,
}

pub async fn get(
    State(api): ApiState,
    Extension(section): Extension<Section>,
    Extension(right): Extension<Right>,
    Path(name): Path<String>,
) -> Result<Response, Refusal> {
    show(&*api.running_config()?, section, &name, right)
}

pub async fn put(
    State(api): ApiState,
    Extension(section): Extension<Section>,
    Extension(client): Extension<Client>,
    Path(name): Path<String>,
    Query(options): Query<Options>,
    headers: HeaderMap,
    JsonBody(keys): JsonBody<Keys>,
) -> Result<Response, Refusal> {
    let edit = edit_of_one(section, &name, Some(keys), &headers);
    let Written { config, changes } = submit(&api, edit, &options, &client).await?;
    let mut response = show(&config, section, &name, Right::Write)?;
    if changes
        .iter()
        .any(|change| change.action == Action::Created)
    {
        *response.status_mut() = StatusCode::CREATED;
    }
    Ok(response)
}

pub async fn delete(
    State(api): ApiState,
    Extension(section): Extension<Section>,
    Extension(client): Extension<Client>,
    Path(name): Path<String>,
    Query(options): Query<Options>,
    headers: HeaderMap,
) -> Result<StatusCode, Refusal> {
    let edit = edit_of_one(section, &name, None, &headers);
    submit(&api, edit, &options, &client).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewStreams {
    streams: Vec<NewStream>,
    /// Gives a stream that exists the listed keys, and keeps its others. Without it, that is an error.
    #[serde(default)]
    replace: bool,
}

#[derive(Deserialize, JsonSchema)]
struct NewStream {
    name: String,
    #[serde(flatten)]
    keys: Keys,
}

/// The names of the streams, by what happened to them.
#[derive(Default, Serialize, JsonSchema)]
pub struct AddedStreams {
    created: Vec<String>,
    replaced: Vec<String>,
    unchanged: Vec<String>,
}

pub async fn add_streams(
    State(api): ApiState,
    Extension(client): Extension<Client>,
    Query(options): Query<Options>,
    JsonBody(NewStreams { streams, replace }): JsonBody<NewStreams>,
) -> Result<Json<AddedStreams>, Refusal> {
    if streams.len() > limits::STREAMS {
        let reason = format!("the limit is {} streams", limits::STREAMS);
        return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
    }
    // Of two with one name, the later is the mistake.
    let indices: HashMap<_, _> = streams
        .iter()
        .map(|one| one.name.clone())
        .zip(0..)
        .collect();
    let streams = streams
        .into_iter()
        .map(|one| (one.name, one.keys))
        .collect();
    let written = submit(&api, Edit::Many { streams, replace }, &options, &client).await;
    let written = written.map_err(|mut refusal| {
        for error in refusal
            .errors
            .iter_mut()
            .filter(|error| error.section == "streams")
        {
            error.index = indices.get(&error.name).copied();
        }
        refusal
    })?;
    let mut added = AddedStreams::default();
    for Change { name, action, .. } in written.changes {
        match action {
            Action::Created => added.created.push(name),
            Action::Replaced | Action::Deleted => added.replaced.push(name),
            Action::Unchanged => added.unchanged.push(name),
        }
    }
    Ok(Json(added))
}

fn show(config: &Config, section: Section, name: &str, right: Right) -> Result<Response, Refusal> {
    let mut view = config.view(section, name).ok_or(EditError::NotFound)?;
    if right < Right::Write {
        view.keys.remove("username");
    }
    Ok(([(header::ETAG, view.info.etag.clone())], Json(view)).into_response())
}

async fn submit(
    api: &Api,
    edit: Edit,
    options: &Options,
    client: &Client,
) -> Result<Written, Refusal> {
    let unavailable = |reason| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason);
    let (reply, answer) = oneshot::channel();
    let request = WriteRequest {
        edit: Arc::new(edit),
        is_dry_run: options.dry_run,
        client: client.address,
        reply,
    };
    let writes = api.view.borrow().writes.clone();
    let writes = writes.ok_or_else(|| unavailable("sightd is not ready"))?;
    let sent = writes.try_send(request);
    sent.map_err(|_| unavailable("too many writes are waiting; try again"))?;
    Ok(answer
        .await
        .map_err(|_| unavailable("sightd is stopping"))??)
}

fn edit_of_one(section: Section, name: &str, keys: Option<Keys>, headers: &HeaderMap) -> Edit {
    Edit::One {
        section,
        name: name.to_owned(),
        keys,
        precondition: Precondition {
            if_match: entity_tags(headers, header::IF_MATCH),
            if_none_match: entity_tags(headers, header::IF_NONE_MATCH),
        },
    }
}

/// A proxy that compresses a response marks its tag as weak, and a shell removes the quotes.
fn entity_tags(headers: &HeaderMap, name: HeaderName) -> Option<Vec<String>> {
    let values = headers.get_all(&name).into_iter();
    let tags = values.flat_map(|value| value.to_str().unwrap_or_default().split(','));
    let tags = tags.map(|tag| {
        tag.trim()
            .trim_start_matches("W/")
            .trim_matches('"')
            .to_owned()
    });
    headers.contains_key(&name).then(|| tags.collect())
}
