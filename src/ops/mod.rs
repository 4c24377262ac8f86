//! Each operator's parameters and contract. The back ends implement them.
//!
//! An operator is a trait over a [`Queue`]. It takes a batch of jobs whose pictures may differ in
//! size, gets its output and scratch from the caller, and never waits for the device.

pub mod background;
pub mod blobs;
pub mod camera;
pub mod cascade;
pub mod components;
pub mod custom;
pub mod decode;
pub mod fast;
pub mod field;
pub mod flow;
pub mod follow;
pub mod hardware_flow;
pub mod letterbox;
pub mod lucas_kanade;
pub mod median;
mod memory;
pub mod morphology;
pub mod prepare;
mod queue;
pub mod sparse;
pub mod stage;
pub mod statistics;
pub mod tensor;

pub use memory::{Buffer, Image, List, ListTicket, Picture, require_same_size};
pub use queue::{Element, Error, Queue, Result, Ticket, require};

/// Declares [`Backend`] as the sum of the operators.
macro_rules! backend {
    ($($operator:path,)*) => {
        /// A queue that has every operator: the one trait between the CPU and CUDA.
        pub trait Backend: $($operator +)* Sized {}

        impl<Q: $($operator +)* Sized> Backend for Q {}
    };
}

backend! {
    stage::Timeline,
    prepare::Prepare,
    hardware_flow::HardwareFlow,
    cascade::Haar,
    tensor::Lend,
    letterbox::Letterbox,
    decode::Decode,
    sparse::SparseFlow,
    camera::CameraMotion,
    lucas_kanade::LucasKanade,
    fast::Fast,
    morphology::Morphology,
    median::Median,
    flow::Flow,
    background::Background,
    components::Components,
    blobs::Blobs,
    follow::Follow,
    custom::Custom,
    statistics::TileStatistics,
}
