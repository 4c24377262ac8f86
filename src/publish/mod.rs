//! Messages, and their way out. Nothing here ever makes a camera wait.

mod bus;
mod filter;
mod jsonl;
pub mod message;
mod remote;
mod rotation;
mod sinks;

pub use bus::{Bus, Inbox, Published, Subscription};
pub use filter::{Filter, Rate};
pub use jsonl::FileSettings;
pub use message::{Kind, Message};
pub use remote::{Endpoint, EndpointError, Order, Protocol, RemoteSettings};
pub use sinks::{Destination, PreparedSinks, SinkSettings, Sinks};
