//! `/api/v1/streams/{name}/`: a stream's live snapshots.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::peers::{self, Download, Scope};
use super::{Api, ApiError, ApiState};
use crate::analysis::SnapshotRequest;
use crate::camera::{CameraView, EncodedSnapshot};
use crate::message::Frame;
use crate::multipart::Form;

/// Longer than the pause between two frames of any camera that counts as up.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(15);

/// Other parameters pass, since viewers add their own to get past caches.
#[derive(Deserialize, JsonSchema)]
pub struct Scale {
    /// In pixels. The default, and the most, is the camera's own.
    width: Option<NonZeroU32>,
    /// With `fleet`, the stream may be another node's.
    #[serde(default)]
    scope: Scope,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Layers {
    /// In pixels. The default, and the most, is the camera's own.
    width: Option<NonZeroU32>,
    /// Adds the optical flow.
    flow: bool,
    /// Adds the motion mask, if the stream has a motion detector.
    mask: bool,
    /// Adds the corners.
    corners: bool,
    /// Keeps the stream awake for the next 5 s, as does any of the three above. Without that, an
    /// idle stream gives its latest decoded keyframe.
    wake: bool,
    /// With `fleet`, the stream may be another node's.
    scope: Scope,
}

/// The parts of a view, all of one frame.
#[derive(JsonSchema)]
pub struct Parts<'a> {
    /// The frame's message, without `v` and `type`.
    frame: &'a Frame,
    #[schemars(with = "String", extend("contentMediaType" = "image/jpeg"))]
    picture: &'a [u8],
    /// Hue is direction, and brightness speed.
    #[schemars(with = "String", extend("contentMediaType" = "image/jpeg"))]
    #[schemars(default, skip_serializing_if = "Option::is_none")]
    flow: Option<&'a [u8]>,
    /// White where something moves.
    #[schemars(with = "String", extend("contentMediaType" = "image/png"))]
    #[schemars(default, skip_serializing_if = "Option::is_none")]
    mask: Option<&'a [u8]>,
    /// Each is x and y, in the camera's own pixels.
    #[schemars(default, skip_serializing_if = "Option::is_none")]
    corners: Option<&'a [[u32; 2]]>,
}

impl Parts<'_> {
    fn to_form(&self) -> serde_json::Result<Form> {
        let frame = serde_json::to_vec(self.frame)?;
        let corners = self.corners.map(serde_json::to_vec).transpose()?;
        let mut form = Form::default();
        for (name, media_type, content) in [
            ("frame", "application/json", Some(frame.as_slice())),
            ("picture", "image/jpeg", Some(self.picture)),
            ("flow", "image/jpeg", self.flow),
            ("mask", "image/png", self.mask),
            ("corners", "application/json", corners.as_deref()),
        ] {
            let Some(content) = content else { continue };
            form.add(name, Some(name), media_type, content);
        }
        Ok(form)
    }
}

pub async fn snapshot(
    State(api): ApiState,
    Path(stream): Path<String>,
    Query(Scale { width, scope }): Query<Scale>,
) -> Result<Response, ApiError> {
    let form = PictureForm::Jpeg { width };
    ask_owner(&api, scope, LivePicture { stream, form }).await
}

pub async fn view(
    State(api): ApiState,
    Path(stream): Path<String>,
    Query(layers): Query<Layers>,
) -> Result<Response, ApiError> {
    let (scope, form) = (layers.scope, PictureForm::View(layers));
    ask_owner(&api, scope, LivePicture { stream, form }).await
}

async fn ask_owner(
    api: &Arc<Api>,
    scope: Scope,
    picture: LivePicture,
) -> Result<Response, ApiError> {
    let name = &picture.stream;
    if scope == Scope::Local || find(api, name).is_some() {
        return picture.respond(api.clone()).await;
    }
    let fleet = api.view.borrow().fleet.clone();
    match fleet.and_then(|fleet| fleet.assignment(name)) {
        Some(assignment) => {
            let node = assignment
                .node
                .ok_or_else(|| unavailable(name, "has no node"))?;
            match peers::download(api, &node, picture.clone()).await {
                Err(error) if error.0 == StatusCode::NOT_FOUND => {
                    Err(unavailable(name, "is moving to another node"))
                }
                response => response,
            }
        }
        None => picture.respond(api.clone()).await,
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LivePicture {
    stream: String,
    form: PictureForm,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum PictureForm {
    Jpeg { width: Option<NonZeroU32> },
    View(Layers),
}

impl Download for LivePicture {
    const NAME: &'static str = "picture";

    async fn respond(self, api: Arc<Api>) -> Result<Response, ApiError> {
        let (api, name) = (&api, &self.stream);
        let (media_type, body) = match self.form {
            PictureForm::Jpeg { width } => {
                let snapshot = next_snapshot(api, name, request_of_width(width), false).await?;
                ("image/jpeg".to_owned(), snapshot.jpeg.clone())
            }
            PictureForm::View(layers) => next_view(api, name, layers).await?.finish(),
        };
        Ok(([(header::CONTENT_TYPE, media_type)], body).into_response())
    }
}

async fn next_view(api: &Api, name: &str, layers: Layers) -> Result<Form, ApiError> {
    let request = SnapshotRequest {
        flow: layers.flow,
        mask: layers.mask,
        corners: layers.corners,
        ..request_of_width(layers.width)
    };
    let wake = layers.wake || layers.flow || layers.mask || layers.corners;
    let snapshot = next_snapshot(api, name, request, wake).await?;
    let parts = Parts {
        frame: &snapshot.frame,
        picture: &snapshot.jpeg,
        flow: snapshot.flow.as_deref(),
        mask: snapshot.mask.as_deref(),
        corners: snapshot.corners.as_deref(),
    };
    parts.to_form().map_err(ApiError::internal)
}

fn unavailable(stream: &str, reason: &str) -> ApiError {
    ApiError(
        StatusCode::SERVICE_UNAVAILABLE,
        format!("{stream} {reason}"),
    )
}

fn request_of_width(width: Option<NonZeroU32>) -> SnapshotRequest {
    width.map_or(SnapshotRequest::FULL, |width| {
        SnapshotRequest::of_width(width.get())
    })
}

async fn next_snapshot(
    api: &Api,
    name: &str,
    request: SnapshotRequest,
    wake: bool,
) -> Result<Arc<EncodedSnapshot>, ApiError> {
    let unknown = || {
        ApiError(
            StatusCode::NOT_FOUND,
            format!("no stream is called {name:?}"),
        )
    };
    let CameraView {
        status,
        snapshots,
        viewers,
        ..
    } = find(api, name).ok_or_else(unknown)?;
    if !status.is_up() {
        return Err(unavailable(name, "is not up"));
    }
    if !wake && let Some(kept) = viewers.kept(request) {
        return Ok(kept);
    }
    let next = snapshots.next(request);
    viewers.ask(wake);
    let snapshot = tokio::time::timeout(SNAPSHOT_TIMEOUT, next).await;
    let snapshot = snapshot
        .ok()
        .flatten()
        .ok_or_else(|| unavailable(name, "gave no picture"))?;
    viewers.keep(request, &snapshot);
    Ok(snapshot)
}

fn find(api: &Api, name: &str) -> Option<CameraView> {
    let streams = &api.view.borrow().streams;
    let index = streams.binary_search_by(|stream| stream.name.as_str().cmp(name));
    index.ok().map(|index| streams[index].clone())
}
