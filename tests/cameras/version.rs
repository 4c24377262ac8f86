//! `tests/newer-gstreamer.sh` swaps GStreamer through the library path, which could fail in silence.

use gstreamer::{self as gst, prelude::*};

#[test]
fn gstreamer_and_its_rtsp_plugin_are_of_the_expected_version() {
    gst::init().unwrap();
    let (major, minor, ..) = gst::version();
    let loaded = format!("{major}.{minor}");
    let plugin = gst::ElementFactory::find("rtspsrc")
        .unwrap()
        .plugin()
        .unwrap();
    assert!(plugin.version().starts_with(&loaded), "{loaded}");
    if let Ok(expected) = std::env::var("SIGHTD_EXPECTED_GSTREAMER") {
        assert_eq!(loaded, expected);
    }
}
