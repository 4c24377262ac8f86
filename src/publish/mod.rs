//! Messages, and their way out. Nothing here ever makes a camera wait.

mod bus;
mod filter;
mod jsonl;
mod remote;
mod rotation;
mod sinks;

pub use bus::{Bus, MessageReceiver, SerializedMessage, Subscription};
pub use filter::{Filter, Rate};
pub use jsonl::FileSettings;
pub use remote::{DeliveryOrder, RemoteSettings};
pub use sinks::{Destination, PreparedSinks, SinkSettings, Sinks};
