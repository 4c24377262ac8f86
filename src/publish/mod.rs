//! Delivery of messages: the bus that fans them out, and the sinks that write them to files,
//! brokers and webhooks. Publishing never blocks a camera.

mod bus;
mod filter;
mod jsonl;
mod pictures;
mod remote;
mod rotation;
mod sinks;

pub use bus::{Bus, CameraSamples, MessageReceiver, SerializedMessage, Subscription};
pub use filter::{Filter, Rate};
pub use jsonl::FileSettings;
pub use remote::{
    Attach, DeliveryOrder, LinkSettings, PayloadSettings, RemoteSettings, RenderError, Template,
    ValueSettings,
};
pub use sinks::{Destination, PreparedSinks, SinkSettings, Sinks};
