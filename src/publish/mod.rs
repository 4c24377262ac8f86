//! Messages, and their way out. Nothing here ever makes a camera wait.

mod bus;
mod filter;
mod jsonl;
pub mod message;
mod remote;
mod rotation;
mod sinks;

pub use bus::{Bus, MessageReceiver, SerializedMessage, Subscription};
pub use filter::{Filter, Rate};
pub use jsonl::FileSettings;
pub use message::{Kind, Message};
pub use remote::{DeliveryOrder, Endpoint, EndpointError, Protocol, RemoteSettings};
pub use sinks::{Destination, PreparedSinks, SinkSettings, Sinks};
