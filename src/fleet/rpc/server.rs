//! The answering side: it starts calls, and hands out their replies chunk by chunk.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::{Client, Message, Subscriber};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use prost::bytes::Bytes;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

use super::wire::{Chunk, Request};
use super::{MAX_HOLD, Reply, Rpc};
use crate::fleet::Failure;
use crate::sync::lock;

/// With one chunk in flight for each connection of an HTTP port, the caller stays well below the
/// 64 MB at which NATS drops a slow consumer.
const MAX_CHUNK_BYTES: usize = 64 << 10;
const MAX_CALLS: usize = 1024;
/// Longer than the HTTP server waits for a client that reads nothing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(35);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);

struct Call {
    /// The handler has a task, since it may hold a lock that others wait for while nobody asks.
    handler: JoinSet<Reply>,
    /// Set once the handler has ended.
    body: Option<BoxStream<'static, Result<Bytes, Failure>>>,
    /// Taken from `body`, and not yet sent.
    unsent: Bytes,
}

struct OpenCall {
    call: Arc<tokio::sync::Mutex<Call>>,
    next_chunk: u64,
    last_request: Instant,
}

/// By their ids.
#[derive(Default)]
struct OpenCalls(Mutex<HashMap<String, OpenCall>>);

/// Ends with the subscription.
pub(super) async fn serve<F>(
    rpc: &Rpc,
    client: &Client,
    requests: Subscriber,
    handler: &impl Fn(String, Vec<u8>) -> F,
) where
    F: Future<Output = Reply> + Send + 'static,
{
    let (calls, inboxes) = (&OpenCalls::default(), &rpc.subject("reply."));
    let handle = |message: Message| async move {
        let request: Option<Request> = rpc.decode(&message.payload, &message.subject);
        if let Some(request) = request.as_ref().filter(|request| request.cancel) {
            lock(&calls.0).remove(&request.call);
            return;
        }
        // With any other subject, a caller could make this node write to the bucket.
        let Some(inbox) = message.reply.filter(|inbox| inbox.starts_with(inboxes)) else {
            return;
        };
        let mut payload = Vec::new();
        if let Some(request) = request {
            let purpose = request.reply_purpose();
            let limit = MAX_CHUNK_BYTES.min(client.max_payload() / 2);
            payload = rpc.encode(&calls.next_chunk(request, limit, handler).await, &purpose);
        }
        // If this fails, the caller times out.
        let _ = client.publish(inbox, payload.into()).await;
    };
    let expire = async {
        loop {
            sleep(EXPIRY_INTERVAL).await;
            lock(&calls.0).retain(|_, open| open.last_request.elapsed() < IDLE_TIMEOUT);
        }
    };
    tokio::select! {
        // Each call can hold one request, and there must be room to refuse or cancel others.
        () = requests.for_each_concurrent(2 * MAX_CALLS, handle) => {}
        () = expire => {}
    }
}

impl OpenCalls {
    async fn next_chunk<F>(
        &self,
        request: Request,
        limit: usize,
        handler: &impl Fn(String, Vec<u8>) -> F,
    ) -> Chunk
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        let id = request.call.clone();
        let call = match self.find_or_start(request, handler) {
            Ok(call) => call,
            Err(error) => return Chunk::failed(error),
        };
        let chunk = call.lock().await.read(limit).await;
        if chunk.is_last {
            lock(&self.0).remove(&id);
        }
        chunk
    }

    fn find_or_start<F>(
        &self,
        request: Request,
        handler: &impl Fn(String, Vec<u8>) -> F,
    ) -> Result<Arc<tokio::sync::Mutex<Call>>, &'static str>
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        let mut calls = lock(&self.0);
        match calls.get_mut(&request.call) {
            Some(open) if open.next_chunk == request.chunk => {
                open.next_chunk += 1;
                open.last_request = Instant::now();
                return Ok(open.call.clone());
            }
            None if request.chunk == 0 => {}
            _ => return Err("it has dropped the rest of its reply"),
        }
        if calls.len() >= MAX_CALLS {
            return Err("it is answering too many requests");
        }
        let mut task = JoinSet::new();
        task.spawn(handler(request.name, request.body));
        let call = Arc::new(tokio::sync::Mutex::new(Call {
            handler: task,
            body: None,
            unsent: Bytes::new(),
        }));
        let open = OpenCall {
            call: call.clone(),
            next_chunk: 1,
            last_request: Instant::now(),
        };
        calls.insert(request.call, open);
        Ok(call)
    }
}

impl Call {
    /// All that is ready, up to `limit` bytes. If nothing is, it waits for up to [`MAX_HOLD`].
    async fn read(&mut self, limit: usize) -> Chunk {
        let (mut chunk, deadline) = (Chunk::default(), Instant::now() + MAX_HOLD);
        let body = match &mut self.body {
            Some(body) => body,
            none => match timeout_at(deadline, self.handler.join_next()).await {
                Ok(Some(Ok(Reply { head, body }))) => {
                    chunk.head = Some(head);
                    none.insert(body)
                }
                Ok(_) => return Chunk::failed("a bug in sightd stopped its reply"),
                Err(_) => return chunk,
            },
        };
        while chunk.data.len() < limit {
            if self.unsent.is_empty() {
                let next = if chunk.head.is_none() && chunk.data.is_empty() {
                    timeout_at(deadline, body.next()).await.ok()
                } else {
                    body.next().now_or_never()
                };
                match next {
                    Some(Some(Ok(bytes))) => self.unsent = bytes,
                    Some(Some(Err(failure))) => return Chunk::failed(failure),
                    Some(None) => {
                        chunk.is_last = true;
                        break;
                    }
                    None => break,
                }
            }
            let count = self.unsent.len().min(limit - chunk.data.len());
            chunk.data.extend_from_slice(&self.unsent.split_to(count));
        }
        chunk
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;

    use super::*;
    use crate::fleet::Head;

    fn request(call: usize, chunk: u64) -> Request {
        Request {
            call: call.to_string(),
            chunk,
            ..Request::default()
        }
    }

    async fn digits(_: String, _: Vec<u8>) -> Reply {
        let pieces = ["012", "", "3456789"].map(|piece| Ok(Bytes::from(piece)));
        Reply {
            head: Head::default(),
            body: stream::iter(pieces).boxed(),
        }
    }

    #[tokio::test]
    async fn a_reply_comes_in_chunks_and_a_repeated_request_takes_none() {
        let calls = OpenCalls::default();
        for (number, data) in [(0, "0123"), (1, "4567"), (2, "89")] {
            if number > 0 {
                let repeated = calls.next_chunk(request(7, number - 1), 4, &digits).await;
                assert!(repeated.error.is_some() && repeated.data.is_empty());
            }
            let chunk = calls.next_chunk(request(7, number), 4, &digits).await;
            assert_eq!(chunk.data, data.as_bytes());
            assert_eq!(chunk.head.is_some(), number == 0);
            assert_eq!(chunk.is_last, number == 2);
        }
        assert!(lock(&calls.0).is_empty());
    }

    #[tokio::test]
    async fn a_slow_handler_gives_empty_chunks_meanwhile() {
        let never = |_, _| std::future::pending();
        let calls = OpenCalls::default();
        let chunk = calls.next_chunk(request(0, 0), 4, &never).await;
        assert_eq!(chunk, Chunk::default());
    }

    #[tokio::test]
    async fn a_call_past_the_limit_is_refused() {
        let calls = OpenCalls::default();
        for call in 0..=MAX_CALLS {
            let chunk = calls.next_chunk(request(call, 0), 4, &digits).await;
            assert_eq!(chunk.error.is_some(), call == MAX_CALLS);
        }
    }
}
