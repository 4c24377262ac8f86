//! Chooses the video track in a camera's SDP, and corrects what rtspsrc would stumble over.

use gstreamer::{self as gst, glib};
use gstreamer_sdp::{SDPMediaRef, SDPMessageRef};

use crate::source::disconnect::DisconnectReason;
use crate::source::rtp::{Codec, SrtpKey, Track};

pub(super) struct Selection {
    pub index: u32,
    pub track: Track,
    /// The SETUP must ask for the SAVP profile, which rtspsrc no longer sees.
    pub hides_savp: bool,
}

/// The first track in a known codec, or else the first video track if its codec seems misnamed.
pub(super) fn select_video(sdp: &mut SDPMessageRef) -> Result<Selection, DisconnectReason> {
    let mut formats = Vec::new();
    for (index, media) in (0..).zip(sdp.medias()) {
        for payload_type in media
            .formats()
            .filter_map(|number| number.parse::<u8>().ok())
        {
            if let Some(caps) = media.caps_from_media(payload_type.into()) {
                formats.push((index, payload_type, caps));
            }
        }
    }
    let encoding = |caps: &gst::Caps| plain_name(text(caps, "encoding-name").unwrap_or_default());
    let known = formats
        .iter()
        .find(|(.., caps)| Codec::named(&encoding(caps)).is_some());
    let video = || {
        formats
            .iter()
            .find(|(.., caps)| text(caps, "media") == Some("video"))
    };
    let Some((index, payload_type, mut caps)) = known.or_else(video).cloned() else {
        return Err(no_video_track());
    };
    let name = encoding(&caps);
    let may_be_misnamed = !parameter_sets(&caps).is_empty()
        || ["264", "265", "AVC", "HEVC"]
            .iter()
            .any(|part| name.contains(*part));
    if Codec::named(&name).is_none() && !may_be_misnamed {
        return Err(DisconnectReason::no_usable_video(&name));
    }
    let _ = sdp.attributes_to_caps(caps.make_mut());
    // rtspsrc takes a multicast address to mean that the camera has no unicast.
    sdp.set_connection("IN", "IP4", "0.0.0.0", 0, 0);
    let is_aggregate = |control: Option<&str>| control.is_none_or(|url| url.trim() == "*");
    let has_session_url = !is_aggregate(sdp.attribute_val("control"));
    // rtspsrc crashes on a later track that has no URL, although it sets up none of them.
    for other in sdp.medias_mut().skip(index as usize + 1) {
        use_base_url(other);
    }
    let media = sdp.media_mut(index).ok_or_else(no_video_track)?;
    let _ = media.attributes_to_caps(caps.make_mut());
    while media.connections_len() > 0 && media.remove_connection(0).is_ok() {}
    let control = media.attribute_val("control");
    if is_aggregate(control) && (control.is_some() || !has_session_url) {
        use_base_url(media);
    }

    let requires_srtp = media
        .proto()
        .is_some_and(|profile| profile.contains("SAVP"));
    let offers = Vec::from_iter((0..).map_while(|nth| media.attribute_val_n("crypto", nth)));
    let offered_key = offers.iter().find_map(|offer| key_of_crypto(offer));
    // Under SAVP, rtspsrc needs the SRTP plugin and negotiates its own keys by MIKEY.
    let hides_savp = requires_srtp && offered_key.is_some();
    let key = offered_key.or_else(|| key_of_mikey(&caps));
    if key.is_none() && requires_srtp {
        return Err(DisconnectReason::Unsupported(
            "the camera requires SRTP, but offers no key for AES-CM with HMAC-SHA1; choose that \
             suite in the camera, or turn SRTP off"
                .into(),
        ));
    }
    let offers_srtp = !offers.is_empty();
    if hides_savp {
        media.set_proto("RTP/AVP");
    }
    let track = Track {
        payload_type,
        encoding: encoding(&caps),
        parameter_sets: parameter_sets(&caps),
        caps,
        key,
        offers_srtp,
        requires_srtp,
    };
    Ok(Selection {
        index,
        track,
        hides_savp,
    })
}

pub(super) fn no_video_track() -> DisconnectReason {
    DisconnectReason::Unsupported(
        "the camera describes no RTP video track; check the path in the URL, and that the camera \
         has this stream turned on"
            .into(),
    )
}

/// An empty control is resolved to the base URL (RFC 2326, appendix C.1.1).
fn use_base_url(media: &mut SDPMediaRef) {
    let stated = media
        .attributes()
        .position(|attribute| attribute.key() == "control");
    if let Some(index) = stated {
        let _ = media.remove_attribute(index as u32);
    }
    media.add_attribute("control", Some(""));
}

fn text<'a>(caps: &'a gst::Caps, field: &str) -> Option<&'a str> {
    caps.structure(0)?.get(field).ok()
}

/// A name from the camera, made safe to print.
fn plain_name(name: &str) -> String {
    name.chars()
        .filter(char::is_ascii_graphic)
        .take(32)
        .collect()
}

/// Those of either codec, since the SDP may name the wrong one.
fn parameter_sets(caps: &gst::Caps) -> Vec<Vec<u8>> {
    let fields = [
        "sprop-vps",
        "sprop-sps",
        "sprop-pps",
        "sprop-parameter-sets",
    ];
    let lists = fields.into_iter().filter_map(|field| text(caps, field));
    lists
        .flat_map(|list| list.split(','))
        .map(glib::base64_decode)
        .collect()
}

/// Reads `TAG SUITE inline:KEY[|LIFETIME][|MKI:LENGTH]` (RFC 4568, section 9.1).
fn key_of_crypto(offer: &str) -> Option<SrtpKey> {
    let mut words = offer.split_whitespace().skip(1);
    let (cipher, tag_bits) = words.next()?.split_once("_HMAC_SHA1_")?;
    let mut parts = words
        .next()?
        .strip_prefix("inline:")?
        .split(';')
        .next()?
        .split('|');
    let material = glib::base64_decode(parts.next()?);
    let mki_bytes = match parts.find_map(|part| part.split_once(':')) {
        Some((_, length)) => length.parse::<u8>().ok()?,
        None => 0,
    };
    let is_counter_mode = matches!(cipher, "AES_CM_128" | "AES_256_CM" | "AES_CM_256");
    SrtpKey::new(&material, tag_bytes(tag_bits)?, mki_bytes.into()).filter(|_| is_counter_mode)
}

/// The key that GStreamer has read from `a=key-mgmt` (RFC 4567).
fn key_of_mikey(caps: &gst::Caps) -> Option<SrtpKey> {
    let buffer = |field| caps.structure(0)?.get::<gst::Buffer>(field).ok();
    let tag_bytes = tag_bytes(text(caps, "srtp-auth")?.strip_prefix("hmac-sha1-")?)?;
    let mki_bytes = buffer("mki").map_or(0, |mki| mki.size());
    let material = buffer("srtp-key")?.into_mapped_buffer_readable().ok()?;
    let is_counter_mode = text(caps, "srtp-cipher")?.ends_with("-icm");
    SrtpKey::new(&material, tag_bytes, mki_bytes).filter(|_| is_counter_mode)
}

fn tag_bytes(bits: &str) -> Option<usize> {
    match bits {
        "80" => Some(10),
        "32" => Some(4),
        _ => None,
    }
}
