//! Messages, and their way out. Nothing here ever makes a camera wait.

mod bus;
mod filter;
mod jsonl;
pub mod message;
mod sinks;

pub use bus::{Bus, Inbox, Published, Subscription};
pub use filter::{Filter, Rate};
pub use message::{Kind, Message};
pub use sinks::{Destination, PreparedSinks, SinkSettings, Sinks};
