//! Answers the other nodes. The list in [`respond`] is all that they can ask for.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use axum::response::Response;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;

use super::{Download, Question, blocking};
use crate::fleet::{Failure, Head, Reply};
use crate::http::search::questions::{ByExample, ByText, GetExample, GetThumbnail};
use crate::http::{
    Api, ApiError, counts, event_pages, events, evidence, messages, stream_list, streams,
};

struct Request {
    api: Arc<Api>,
    body: Vec<u8>,
    /// Whether the asking node has shown that it has the fleet's secret.
    is_sealed: bool,
}

async fn respond(name: &str, request: Request) -> Result<Response, ApiError> {
    match name {
        stream_list::ListStreams::NAME => request.answer::<stream_list::ListStreams>().await,
        streams::LivePicture::NAME => request.download::<streams::LivePicture>().await,
        messages::Subscribe::NAME => request.download::<messages::Subscribe>().await,
        event_pages::FindEvents::NAME => request.answer::<event_pages::FindEvents>().await,
        events::GetEvent::NAME => request.answer::<events::GetEvent>().await,
        evidence::GetFile::NAME => request.download::<evidence::GetFile>().await,
        counts::SumCounts::NAME => request.answer::<counts::SumCounts>().await,
        ByText::NAME => request.answer::<ByText>().await,
        ByExample::NAME => request.answer::<ByExample>().await,
        GetExample::NAME => request.answer::<GetExample>().await,
        GetThumbnail::NAME => request.download::<GetThumbnail>().await,
        _ => Err(not_understood(format_args!("{name:?}"))),
    }
}

/// Runs from when the node has joined its fleet.
pub async fn serve(api: Arc<Api>) {
    let mut view = api.view.clone();
    let joined = view.wait_for(|view| view.fleet.is_some()).await.ok();
    let rpc = joined.and_then(|view| Some(view.fleet.as_ref()?.rpc().clone()));
    let Some(rpc) = rpc else { return };
    let is_sealed = rpc.is_sealed();
    let handler = |name: String, body| {
        let request = Request {
            api: api.clone(),
            body,
            is_sealed,
        };
        async move { to_reply(respond(&name, request).await) }
    };
    match rpc.run(handler).await {}
}

fn not_understood(what: impl std::fmt::Display) -> ApiError {
    let reason = format!("its release of sightd does not know the request: {what}");
    ApiError(StatusCode::NOT_IMPLEMENTED, reason)
}

impl Request {
    fn parse<T: DeserializeOwned>(&self, needs_secret: bool) -> Result<T, ApiError> {
        if needs_secret && !self.is_sealed {
            return Err(ApiError(
                StatusCode::FORBIDDEN,
                Failure::NoSecret.to_string(),
            ));
        }
        serde_json::from_slice(&self.body).map_err(not_understood)
    }

    async fn answer<Q: Question>(self) -> Result<Response, ApiError> {
        let question: Q = self.parse(Q::NEEDS_SECRET)?;
        let turn = self.api.peers.answering.clone().acquire_owned().await;
        let answer = question.answer(self.api).await?;
        let json = blocking(move || serde_json::to_vec(&answer)).await;
        let json = Bytes::from(json.map_err(ApiError::internal)?);
        // The turn lasts until the answer is sent, so that it bounds the memory too.
        let body = stream::iter([json]).map(move |json| {
            let _ = &turn;
            Ok::<_, Failure>(json)
        });
        Ok(Response::new(Body::from_stream(body)))
    }

    async fn download<D: Download>(self) -> Result<Response, ApiError> {
        let download: D = self.parse(D::NEEDS_SECRET)?;
        download.respond(self.api).await
    }
}

fn to_reply(response: Result<Response, ApiError>) -> Reply {
    let mut head = Head::default();
    let (status, body) = match response {
        Ok(response) => {
            for (name, value) in response.headers() {
                let value = String::from_utf8_lossy(value.as_bytes());
                head.headers.insert(name.to_string(), value.into_owned());
            }
            (response.status(), response.into_body())
        }
        Err(ApiError(status, reason)) => {
            head.is_refusal = true;
            (status, Body::from(reason))
        }
    };
    head.status = status.as_u16().into();
    let body = body.into_data_stream();
    let body = body.map_err(|error| Failure::Failed(error.to_string()));
    Reply {
        head,
        body: body.boxed(),
    }
}
