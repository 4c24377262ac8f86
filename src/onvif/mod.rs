//! Finds ONVIF cameras, and asks them for the URLs of their streams.
//!
//! `discovery` is WS-Discovery, `soap` sends a request and logs in, and `device` has the requests of
//! the device and media services. The ONVIF Core Specification defines all three.

mod device;
mod discovery;
mod soap;
mod streams;
mod xml;

pub use device::{Device, device_url, query};
pub use discovery::{ProbeMatch, discover};
pub use soap::{Access, Error};
pub use streams::Stream;
