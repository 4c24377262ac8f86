//! The operators' parameters and contracts, which the back ends implement.
//!
//! An operator is a trait over a [`CommandQueue`]. It takes a batch of jobs whose images may differ
//! in size, writes to output and scratch memory that the caller owns, and never waits for the
//! device.

pub mod background;
pub mod blobs;
pub mod box_flow;
pub mod camera_motion;
pub mod cascade;
pub mod components;
mod crop;
pub mod custom;
pub mod fast;
pub mod flow;
pub mod flow_field;
pub mod hardware_flow;
pub mod letterbox;
pub mod lucas_kanade;
pub mod luma_pyramid;
pub mod median;
mod memory;
pub mod morphology;
pub mod nms;
mod queue;
pub mod sparse_flow;
pub mod stage;
pub mod statistics;
pub mod tensor;
pub mod view;
pub mod warp;

pub use crop::Crop;
pub use memory::{Buffer, DeviceFrame, Image, List, ListReadback, require_same_size};
pub use queue::{CommandQueue, Element, Error, Readback, Result, require};

/// Declares [`Backend`] with every operator as a supertrait.
macro_rules! backend {
    ($($operator:path,)*) => {
        /// A command queue that implements every operator. Code that runs on both the CPU and CUDA
        /// is generic over this.
        pub trait Backend: $($operator +)* Sized {}

        impl<Q: $($operator +)* Sized> Backend for Q {}
    };
}

backend! {
    stage::StageTimer,
    warp::Warp,
    luma_pyramid::LumaPyramid,
    hardware_flow::HardwareFlow,
    cascade::HaarCascade,
    tensor::TensorInterop,
    letterbox::Letterbox,
    nms::Nms,
    sparse_flow::SparseFlow,
    camera_motion::CameraMotion,
    lucas_kanade::LucasKanade,
    fast::Fast,
    morphology::Morphology,
    median::Median,
    flow::Flow,
    background::Background,
    components::Components,
    blobs::Blobs,
    box_flow::BoxFlow,
    custom::CustomStage,
    statistics::TileStatistics,
    view::CutViews,
}
