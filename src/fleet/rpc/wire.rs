//! The messages of a call, in Protocol Buffers. Nodes of different releases exchange them, so a
//! field may be added, but not changed.

use std::collections::BTreeMap;

use prost::Message;

use super::Rpc;
use crate::seal;

/// The first byte of a payload. A node replies with an empty payload to one that it cannot read.
const CLEAR: u8 = 0;
const SEALED: u8 = 1;

/// Asks for one chunk of a call's reply. The request for chunk 0 starts the call.
#[derive(Clone, PartialEq, Message)]
pub struct Request {
    /// Unique to the call.
    #[prost(string, tag = "1")]
    pub call: String,
    #[prost(uint64, tag = "2")]
    pub chunk: u64,
    /// Only the first request has `name` and `body`.
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(bytes = "vec", tag = "4")]
    pub body: Vec<u8>,
    /// The caller wants no more of the reply.
    #[prost(bool, tag = "5")]
    pub cancel: bool,
}

/// The status and the headers of a reply, as in HTTP.
#[derive(Clone, PartialEq, Message)]
pub struct Head {
    #[prost(uint32, tag = "1")]
    pub status: u32,
    #[prost(btree_map = "string, string", tag = "2")]
    pub headers: BTreeMap<String, String>,
    /// The body is the reason, as one line of text.
    #[prost(bool, tag = "3")]
    pub is_refusal: bool,
}

/// The next part of a reply. It is empty if the node has nothing new yet.
#[derive(Clone, PartialEq, Message)]
pub struct Chunk {
    #[prost(message, optional, tag = "1")]
    pub head: Option<Head>,
    #[prost(bytes = "vec", tag = "2")]
    pub data: Vec<u8>,
    #[prost(bool, tag = "3")]
    pub is_last: bool,
    /// Why the call ends early.
    #[prost(string, optional, tag = "4")]
    pub error: Option<String>,
}

impl Request {
    /// What its reply is sealed for, so that a recorded reply answers no other request.
    pub fn reply_purpose(&self) -> String {
        format!("reply {} {}", self.call, self.chunk)
    }
}

impl Chunk {
    pub fn failed(error: impl ToString) -> Self {
        Self {
            error: Some(error.to_string()),
            is_last: true,
            ..Self::default()
        }
    }
}

impl Rpc {
    pub(super) fn encode(&self, message: &impl Message, purpose: &str) -> Vec<u8> {
        let plain = message.encode_to_vec();
        match &self.settings.secret {
            Some(secret) => [&[SEALED][..], &seal::seal(secret, purpose, &plain)].concat(),
            None => [&[CLEAR][..], &plain].concat(),
        }
    }

    /// A node that has the secret accepts nothing in clear.
    pub(super) fn decode<M: Message + Default>(&self, payload: &[u8], purpose: &str) -> Option<M> {
        match (payload.split_first()?, &self.settings.secret) {
            ((&SEALED, sealed), Some(secret)) => {
                M::decode(seal::open(secret, purpose, sealed)?.as_slice()).ok()
            }
            ((&CLEAR, plain), None) => M::decode(plain).ok(),
            _ => None,
        }
    }
}
