//! Where the driver has no NVDEC, as in a simulator, an element of the same name stands in for it.

use std::sync::OnceLock;

use gstreamer::{self as gst, glib, prelude::*, subclass::prelude::*};
use sightd::internals::backend::cuda::Device;

use crate::decoders::wrap;

glib::wrapper! {
    pub struct FakeDecoder(ObjectSubclass<FakeDecoderBin>) @extends gst::Bin, gst::Element, gst::Object;
}

#[derive(Default)]
pub struct FakeDecoderBin;

#[glib::object_subclass]
impl ObjectSubclass for FakeDecoderBin {
    const NAME: &'static str = "NvdecStandIn";
    type Type = FakeDecoder;
    type ParentType = gst::Bin;
}

/// The one GPU that has a decoder.
static DECODING_GPU: OnceLock<u32> = OnceLock::new();

impl ObjectImpl for FakeDecoderBin {
    fn properties() -> &'static [glib::ParamSpec] {
        static ALL: OnceLock<[glib::ParamSpec; 1]> = OnceLock::new();
        ALL.get_or_init(|| {
            [glib::ParamSpecUInt::builder("cuda-device-id")
                .read_only()
                .build()]
        })
    }

    fn property(&self, _id: usize, _spec: &glib::ParamSpec) -> glib::Value {
        DECODING_GPU.wait().to_value()
    }

    fn constructed(&self) {
        self.parent_constructed();
        let parts =
            "avdec_h264 ! videoconvert ! video/x-raw,format=NV12,width=[48,4096] ! cudaupload";
        wrap(self.obj().upcast_ref(), parts);
    }
}

impl GstObjectImpl for FakeDecoderBin {}

impl ElementImpl for FakeDecoderBin {
    fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
        static METADATA: std::sync::LazyLock<gst::subclass::ElementMetadata> =
            std::sync::LazyLock::new(|| {
                gst::subclass::ElementMetadata::new("Stand-in", "Hardware", "Uploads", "sightd")
            });
        Some(&METADATA)
    }
}

impl BinImpl for FakeDecoderBin {}

pub fn device() -> Device {
    device_with_decoder(0)
}

pub fn device_with_decoder(ordinal: u32) -> Device {
    let device = Device::open(ordinal, None).unwrap();
    DECODING_GPU.get_or_init(|| {
        if sightd::internals::ingest::check_nvdec().is_err() {
            gst::Element::register(
                None,
                "nvh264dec",
                gst::Rank::NONE,
                FakeDecoder::static_type(),
            )
            .unwrap();
        }
        ordinal
    });
    device
}
