//! The calling side. It asks for one chunk at a time, so a slow reader holds no more than that.

use std::sync::Arc;

use async_nats::{Client, RequestErrorKind};
use futures_util::{StreamExt, stream};
use prost::bytes::Bytes;
use tokio::runtime::Handle;
use tokio::time::timeout;
use uuid::Uuid;

use super::wire::{Chunk, Request};
use super::{REQUEST_TIMEOUT, Reply, Rpc};
use crate::fleet::Failure;

impl Rpc {
    /// Waits for as long as `node` keeps saying that it is working. Dropping the future or the
    /// reply cancels the call.
    pub async fn call(
        self: &Arc<Self>,
        node: &str,
        name: &str,
        body: Vec<u8>,
    ) -> Result<Reply, Failure> {
        let mut call = Call {
            rpc: self.clone(),
            subject: self.subject_of(node),
            next: Request {
                call: Uuid::now_v7().to_string(),
                name: name.to_owned(),
                body,
                ..Request::default()
            },
            has_ended: false,
        };
        let (head, first) = loop {
            match call.next_chunk().await? {
                Some(Chunk {
                    head: Some(head),
                    data,
                    ..
                }) => break (head, data),
                Some(_) => {}
                None => return Err(Failure::Failed("its reply is empty".into())),
            }
        };
        let rest = stream::try_unfold(call, |mut call| async move {
            let chunk = call.next_chunk().await?;
            Ok::<_, Failure>(chunk.map(|chunk| (Bytes::from(chunk.data), call)))
        });
        let body = stream::iter([Ok(Bytes::from(first))]).chain(rest).boxed();
        Ok(Reply { head, body })
    }
}

struct Call {
    rpc: Arc<Rpc>,
    subject: String,
    next: Request,
    has_ended: bool,
}

impl Call {
    async fn next_chunk(&mut self) -> Result<Option<Chunk>, Failure> {
        if self.has_ended {
            return Ok(None);
        }
        let (rpc, client) = (&self.rpc, self.rpc.client()?);
        let payload = rpc.encode(&self.next, &self.subject);
        let reply = request(&client, self.subject.clone(), payload).await;
        // The other node is not to blame if this one has lost NATS meanwhile.
        let reply = reply.map_err(|failure| rpc.client().err().unwrap_or(failure))?;
        let chunk: Option<Chunk> = rpc.decode(&reply, &self.next.reply_purpose());
        let chunk = chunk.ok_or(Failure::Secret)?;
        self.has_ended = chunk.is_last;
        self.next = Request {
            call: std::mem::take(&mut self.next.call),
            chunk: self.next.chunk + 1,
            ..Request::default()
        };
        match chunk.error {
            Some(error) => Err(Failure::Failed(error)),
            None => Ok(Some(chunk)),
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if !self.has_ended
            && let Ok(client) = self.rpc.client()
            && let Ok(runtime) = Handle::try_current()
        {
            self.next.cancel = true;
            let payload = self.rpc.encode(&self.next, &self.subject).into();
            let subject = std::mem::take(&mut self.subject);
            // If this is lost, the other node ends the call once it has been idle for long.
            runtime.spawn(async move {
                let _ = timeout(REQUEST_TIMEOUT, client.publish(subject, payload)).await;
            });
        }
    }
}

pub(super) async fn request(
    client: &Client,
    subject: String,
    payload: Vec<u8>,
) -> Result<Bytes, Failure> {
    // The client's shared inbox would keep an entry for good for each request that gets no reply.
    let request = async_nats::Request::new()
        .inbox(client.new_inbox())
        .payload(payload.into());
    match timeout(REQUEST_TIMEOUT, client.send_request(subject, request)).await {
        Ok(Ok(reply)) => Ok(reply.payload),
        Ok(Err(error)) if error.kind() == RequestErrorKind::NoResponders => {
            Err(Failure::NotListening)
        }
        Ok(Err(error)) => Err(Failure::Nats(format!("NATS took no request: {error}"))),
        Err(_) => Err(Failure::Timeout),
    }
}
