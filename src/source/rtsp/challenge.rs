//! Reports the authentication challenges and redirects that rtspsrc receives, before it acts on them.
//!
//! rtspsrc has no signal for responses. It does create one instance of each registered
//! `GstRTSPExtension` for itself, and passes every response to that. The Rust bindings lack this
//! interface.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::CStr;
use std::ptr;
use std::sync::LazyLock;

use gstreamer::glib::translate::{FromGlibPtrContainer, from_glib_borrow};
use gstreamer::{self as gst, glib, prelude::*, subclass::prelude::*};
use gstreamer_rtsp::{RTSPAuthCredential, RTSPAuthMethod, ffi};

use crate::media::{MediaError, element};

pub(super) enum Response {
    /// The camera asks for credentials.
    Challenge { offers_digest: bool },
    /// The `Location` of a redirect.
    Redirect(String),
}

type Listener = Box<dyn Fn(&gst::Element, Response) + Send + Sync>;

thread_local! {
    /// The extension of the rtspsrc that this thread is creating.
    static CREATED: RefCell<Option<Extension>> = const { RefCell::new(None) };
}

/// Creates an rtspsrc, which calls `listener` on its own thread.
pub(super) fn rtspsrc(
    listener: impl Fn(&gst::Element, Response) + Send + Sync + 'static,
) -> Result<gst::Element, MediaError> {
    // rtspsrc lists the extensions once, as its class is initialised.
    static REGISTERED: LazyLock<Result<(), glib::BoolError>> = LazyLock::new(|| {
        let rank = gst::Rank::MARGINAL;
        gst::Element::register(None, "sightdchallenge", rank, Extension::static_type())
    });
    REGISTERED.clone()?;
    let source = element("rtspsrc")?;
    let unused =
        || MediaError::Installation("this GStreamer's rtspsrc does not load extensions".into());
    let extension = CREATED.take().ok_or_else(unused)?;
    let listening = (source.downgrade(), Box::new(listener) as Listener);
    extension.imp().listener.get_or_init(|| listening);
    Ok(source)
}

glib::wrapper! {
    pub struct RtspExtension(Interface<ffi::GstRTSPExtension, ffi::GstRTSPExtensionInterface>);

    match fn {
        type_ => || ffi::gst_rtsp_extension_get_type(),
    }
}

glib::wrapper! {
    pub struct Extension(ObjectSubclass<imp::Extension>)
        @extends gst::Element, gst::Object, @implements RtspExtension;
}

// SAFETY: `after_send` has the signature of its slot, and the interface allows the others to be null.
unsafe impl IsImplementable<imp::Extension> for RtspExtension {
    fn interface_init(interface: &mut glib::Interface<Self>) {
        interface.as_mut().after_send = Some(after_send);
    }
}

unsafe extern "C" fn after_send(
    extension: *mut ffi::GstRTSPExtension,
    _request: *mut ffi::GstRTSPMessage,
    response: *mut ffi::GstRTSPMessage,
) -> ffi::GstRTSPResult {
    // SAFETY: rtspsrc passes a live instance of the interface and the response that it has just
    // received. It keeps both until this returns.
    let (extension, response) = unsafe {
        let extension = from_glib_borrow::<_, RtspExtension>(extension);
        (extension, read(response))
    };
    if let Some(response) = response
        && let Some(extension) = extension.downcast_ref::<Extension>()
        && let Some((source, listener)) = extension.imp().listener.get()
        && let Some(source) = source.upgrade()
    {
        listener(&source, response);
    }
    ffi::GST_RTSP_OK
}

/// # Safety
///
/// `message` must point to a valid message.
unsafe fn read(message: *mut ffi::GstRTSPMessage) -> Option<Response> {
    let mut code = 0;
    // SAFETY: The message is valid, and the results that are null are optional.
    unsafe {
        ffi::gst_rtsp_message_parse_response(message, &mut code, ptr::null_mut(), ptr::null_mut())
    };
    match code {
        300..=399 => {
            let (field, mut value) = (ffi::GST_RTSP_HDR_LOCATION, ptr::null_mut());
            // SAFETY: The value stays null, or is a C string that the message owns.
            let location = unsafe {
                ffi::gst_rtsp_message_get_header(message, field, &mut value, 0);
                (!value.is_null()).then(|| CStr::from_ptr(value))?
            };
            Some(Response::Redirect(location.to_string_lossy().into_owned()))
        }
        // rtspsrc also answers a challenge that comes with "404 Not Found".
        401 | 404 => {
            let field = ffi::GST_RTSP_HDR_WWW_AUTHENTICATE;
            // SAFETY: The result is null, or a null-terminated array that the caller owns.
            let offers: glib::PtrSlice<RTSPAuthCredential> = unsafe {
                let offers = ffi::gst_rtsp_message_parse_auth_credentials(message, field);
                FromGlibPtrContainer::from_glib_full(offers)
            };
            let offers_digest = offers.iter().any(|o| o.scheme() == RTSPAuthMethod::Digest);
            (!offers.is_empty()).then_some(Response::Challenge { offers_digest })
        }
        _ => None,
    }
}

mod imp {
    use std::sync::OnceLock;

    use super::*;

    #[derive(Default)]
    pub struct Extension {
        pub(super) listener: OnceLock<(glib::WeakRef<gst::Element>, Listener)>,
    }

    #[glib::object_subclass]
    impl ObjectSubclass for Extension {
        const NAME: &'static str = "SightdChallengeExtension";
        type Type = super::Extension;
        type ParentType = gst::Element;
        type Interfaces = (RtspExtension,);
    }

    impl ObjectImpl for Extension {
        fn constructed(&self) {
            self.parent_constructed();
            CREATED.set(Some(self.obj().clone()));
        }
    }

    impl GstObjectImpl for Extension {}

    impl ElementImpl for Extension {
        fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
            static METADATA: LazyLock<gst::subclass::ElementMetadata> = LazyLock::new(|| {
                gst::subclass::ElementMetadata::new(
                    "RTSP challenge listener",
                    "Network/Extension/Protocol",
                    "Reports authentication challenges and redirects",
                    "sightd",
                )
            });
            Some(&METADATA)
        }
    }
}
