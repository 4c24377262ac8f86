//! Chooses the GStreamer element that decodes a stream: NVDEC or a software decoder.

use gstreamer::{self as gst, prelude::*};

use super::cuda_memory;
use super::settings::{Decode, DecodeSettings, Decoder};
use crate::frame::GpuTarget;
use crate::media::{self, element, nal_codec};
use crate::source::{DisconnectReason, StreamFormat};

pub(super) struct Selection {
    pub kind: Decoder,
    pub element: gst::Element,
    /// The CUDA context that NVDEC must work in.
    pub context: Option<gst::Context>,
}

pub(super) fn decoder(
    format: &StreamFormat,
    settings: &DecodeSettings,
    target: Option<&GpuTarget>,
) -> Result<Selection, DisconnectReason> {
    match nvdec(format, settings.decode, target) {
        Ok(selection) => Ok(selection),
        Err(why) if settings.decode == Decode::Nvdec => Err(DisconnectReason::Unsupported(
            format!("decode is \"nvdec\", but {why}"),
        )),
        Err(why) => {
            tracing::debug!(target: media::LOG_TARGET, "decoding in software: {why}");
            Ok(Selection {
                kind: Decoder::Software,
                element: software(&format.caps, settings.is_camera)?,
                context: None,
            })
        }
    }
}

/// NVDEC on the target's GPU, or why it cannot be used.
fn nvdec(
    format: &StreamFormat,
    decode: Decode,
    target: Option<&GpuTarget>,
) -> Result<Selection, String> {
    if decode == Decode::Software {
        return Err("the settings ask for it".into());
    }
    let target = target.ok_or("the back end is not CUDA")?;
    let codec = nal_codec(media::media_type(&format.caps))
        .ok_or("NVDEC is used only for H.264 and H.265")?;
    let context = cuda_memory::shared_context(target)?;
    // Each GPU has its own factory, but their numbers skip the GPUs that lack the codec.
    let factories = (0..=target.ordinal).rev().map(|number| match number {
        0 => format!("nv{codec}dec"),
        number => format!("nv{codec}device{number}dec"),
    });
    let element = factories
        .filter_map(|factory| element(&factory).ok())
        .find(|decoder| ordinal_of(decoder) == Some(target.ordinal))
        .ok_or_else(|| format!("GStreamer has no nv{codec}dec element for this GPU"))?;
    Ok(Selection {
        kind: Decoder::Nvdec,
        element,
        context: Some(context),
    })
}

/// The caps to give a decoder of this `kind`. NVDEC decodes these subsets of H.264's high profile,
/// but GStreamer 1.24.2 does not list them.
pub(super) fn caps_for(kind: Decoder, caps: &gst::Caps) -> gst::Caps {
    let profile = caps
        .structure(0)
        .and_then(|fields| fields.get("profile").ok());
    let mut caps_for_kind = caps.clone();
    if kind == Decoder::Nvdec && matches!(profile, Some("progressive-high" | "constrained-high")) {
        caps_for_kind.make_mut().set("profile", "high");
    }
    caps_for_kind
}

fn ordinal_of(decoder: &gst::Element) -> Option<u32> {
    let property = decoder.find_property("cuda-device-id")?;
    decoder.property_value(property.name()).get().ok()
}

/// The highest-ranked decoder that needs no hardware.
fn software(caps: &gst::Caps, is_camera: bool) -> Result<gst::Element, DisconnectReason> {
    let media_type = media::media_type(caps);
    if media_type == "video/x-raw" {
        return Ok(element("identity")?);
    }
    let fits = |factory: &gst::ElementFactory| match nal_codec(media_type) {
        // One decoder serves all the profiles that a stream may change to.
        Some(_) => factory.can_sink_any_caps(&gst::Caps::new_empty_simple(media_type)),
        None => factory.can_sink_all_caps(caps),
    };
    let factories = gst::ElementFactory::factories_with_type(
        gst::ElementFactoryType::DECODER,
        gst::Rank::MARGINAL,
    );
    let factory = factories
        .into_iter()
        .filter(|factory| !factory.klass().contains("Hardware") && fits(factory))
        // From 1.26 on, a bin for LCEVC enhancement layers outranks FFmpeg. It has threads and
        // queues of its own, and may hold a hardware decoder.
        .filter(|factory| !factory.name().contains("lcevc"))
        .filter(|factory| factory.can_src_any_caps(&gst::Caps::new_empty_simple("video/x-raw")))
        .max_by_key(|factory| (factory.rank(), factory.name()))
        .ok_or_else(|| {
            DisconnectReason::Unsupported(format!("GStreamer has no decoder for {media_type}"))
        })?;
    let decoder = factory.create().build()?;
    if is_camera && decoder.has_property("output-corrupt") {
        decoder.set_property("output-corrupt", false);
    }
    Ok(decoder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nvdec_is_told_that_progressive_high_is_high() {
        media::init().unwrap();
        let with = |profile| {
            gst::Caps::builder("video/x-h264")
                .field("profile", profile)
                .build()
        };
        assert_eq!(
            caps_for(Decoder::Nvdec, &with("progressive-high")),
            with("high")
        );
        for (kind, profile) in [
            (Decoder::Nvdec, "high-10"),
            (Decoder::Software, "progressive-high"),
        ] {
            assert_eq!(caps_for(kind, &with(profile)), with(profile));
        }
    }
}
