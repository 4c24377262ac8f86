//! Lets sightd read and change rtspsrc's requests, its responses and its SDP.
//!
//! rtspsrc has no signal for responses. It does create one instance of each registered
//! `GstRTSPExtension` for itself, and passes every message to that. The Rust bindings lack this
//! interface.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::sync::{Arc, LazyLock};

use gstreamer::glib::translate::{IntoGlib, from_glib_borrow};
use gstreamer::{self as gst, glib, prelude::*, subclass::prelude::*};
use gstreamer_rtsp::{RTSPHeaderField, RTSPMethod, ffi};
use gstreamer_sdp::SDPMessageRef;

use crate::media::{MediaError, element};
use crate::source::status::Status;

/// Its methods run on rtspsrc's own thread.
pub(super) trait Listener: Send + Sync {
    fn before_request(&self, request: &mut Message);
    fn after_response(&self, source: &gst::Element, response: &mut Message);
    fn before_setup(&self, source: &gst::Element, sdp: &mut SDPMessageRef);
}

thread_local! {
    /// The extension of the rtspsrc that this thread is creating.
    static CREATED: RefCell<Option<Extension>> = const { RefCell::new(None) };
}

pub(super) fn rtspsrc(listener: Arc<dyn Listener>) -> Result<gst::Element, MediaError> {
    // rtspsrc lists the extensions once, as its class is initialised.
    static REGISTERED: LazyLock<Result<(), glib::BoolError>> = LazyLock::new(|| {
        let rank = gst::Rank::MARGINAL;
        gst::Element::register(None, "sightdextension", rank, Extension::static_type())
    });
    REGISTERED.clone()?;
    let source = element("rtspsrc")?;
    // A scan inside this process initialises that class before anything can be registered.
    let unused = || {
        MediaError::Installation(
            "GStreamer scanned its plugins inside sightd, which leaves RTSP unusable; unset \
             GST_REGISTRY_FORK, or set GST_PLUGIN_SCANNER to the path of gst-plugin-scanner, and \
             restart sightd"
                .into(),
        )
    };
    let extension = CREATED.take().ok_or_else(unused)?;
    extension
        .imp()
        .listener
        .get_or_init(|| (source.downgrade(), listener));
    Ok(source)
}

/// A request or a response, which rtspsrc has lent for the time of one call.
pub(super) struct Message<'a>(&'a mut ffi::GstRTSPMessage);

impl Message<'_> {
    /// A request's method and URI.
    pub fn request_line(&mut self) -> (RTSPMethod, &str, Vec<u8>) {
        let (mut method, mut uri) = (ffi::GST_RTSP_INVALID, ptr::null());
        // SAFETY: The results that are null are optional. Each string stays null, or is static or
        // owned by the message.
        unsafe {
            ffi::gst_rtsp_message_parse_request(self.0, &mut method, &mut uri, ptr::null_mut());
            let name = str::from_utf8(bytes_of(ffi::gst_rtsp_method_as_text(method)));
            (
                RTSPMethod::from_bits_truncate(method),
                name.unwrap_or_default(),
                bytes_of(uri).to_vec(),
            )
        }
    }

    /// Turns a request into one of `method` without a body.
    pub fn make_empty_request(&mut self, method: RTSPMethod) {
        self.set_header(RTSPHeaderField::ContentType, None);
        // SAFETY: A null body is valid with the size zero.
        unsafe { ffi::gst_rtsp_message_take_body(self.0, ptr::null_mut(), 0) };
        self.0.type_data.request.method = method.into_glib();
    }

    /// A response's status.
    pub fn status(&mut self) -> Status {
        let (mut code, mut phrase) = (0, ptr::null());
        // SAFETY: The version is optional. The phrase stays null, or is owned by the message.
        let phrase = unsafe {
            ffi::gst_rtsp_message_parse_response(self.0, &mut code, &mut phrase, ptr::null_mut());
            bytes_of(phrase)
        };
        Status::new(
            code.try_into().unwrap_or_default(),
            &String::from_utf8_lossy(phrase),
        )
    }

    /// The values of the headers of this name, joined by commas.
    pub fn header(&self, field: RTSPHeaderField) -> Vec<u8> {
        let value = |index| {
            let mut value = ptr::null_mut();
            // SAFETY: The value stays null, or is owned by the message.
            unsafe {
                ffi::gst_rtsp_message_get_header(&*self.0, field.into_glib(), &mut value, index);
                (!value.is_null()).then(|| bytes_of(value))
            }
        };
        Vec::from_iter((0..).map_while(value)).join(&b',')
    }

    pub fn text(&self, field: RTSPHeaderField) -> String {
        String::from_utf8_lossy(&self.header(field)).into_owned()
    }

    /// Replaces or removes the headers of this name.
    pub fn set_header(&mut self, field: RTSPHeaderField, value: Option<Vec<u8>>) {
        const ALL: i32 = -1;
        // SAFETY: The message is valid, and copies the value.
        unsafe {
            ffi::gst_rtsp_message_remove_header(self.0, field.into_glib(), ALL);
            if let Some(value) = value.and_then(|value| CString::new(value).ok()) {
                ffi::gst_rtsp_message_add_header(self.0, field.into_glib(), value.as_ptr());
            }
        }
    }
}

/// # Safety
///
/// `text` must be null, or a C string that lives for `'a`.
unsafe fn bytes_of<'a>(text: *const c_char) -> &'a [u8] {
    if text.is_null() {
        return &[];
    }
    // SAFETY: The caller guarantees it.
    unsafe { CStr::from_ptr(text) }.to_bytes()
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

// SAFETY: Each function has the signature of its slot, and the interface allows the others to be null.
unsafe impl IsImplementable<imp::Extension> for RtspExtension {
    fn interface_init(interface: &mut glib::Interface<Self>) {
        let slots = interface.as_mut();
        slots.before_send = Some(before_send);
        slots.after_send = Some(after_send);
        slots.parse_sdp = Some(parse_sdp);
    }
}

/// # Safety
///
/// `extension` must be a live instance of the interface.
unsafe fn notify(
    extension: *mut ffi::GstRTSPExtension,
    call: impl FnOnce(&dyn Listener, &gst::Element),
) -> ffi::GstRTSPResult {
    // SAFETY: The caller guarantees it.
    let extension = unsafe { from_glib_borrow::<_, RtspExtension>(extension) };
    if let Some(extension) = extension.downcast_ref::<Extension>()
        && let Some((source, listener)) = extension.imp().listener.get()
        && let Some(source) = source.upgrade()
    {
        call(listener.as_ref(), &source);
    }
    ffi::GST_RTSP_OK
}

unsafe extern "C" fn before_send(
    extension: *mut ffi::GstRTSPExtension,
    request: *mut ffi::GstRTSPMessage,
) -> ffi::GstRTSPResult {
    // SAFETY: rtspsrc passes its extension, and a request that nothing else uses during the call.
    unsafe {
        notify(extension, |listener, _| {
            listener.before_request(&mut Message(&mut *request))
        })
    }
}

unsafe extern "C" fn after_send(
    extension: *mut ffi::GstRTSPExtension,
    _request: *mut ffi::GstRTSPMessage,
    response: *mut ffi::GstRTSPMessage,
) -> ffi::GstRTSPResult {
    // SAFETY: rtspsrc passes its extension, and a response that nothing else uses during the call.
    unsafe {
        notify(extension, |listener, source| {
            listener.after_response(source, &mut Message(&mut *response))
        })
    }
}

unsafe extern "C" fn parse_sdp(
    extension: *mut ffi::GstRTSPExtension,
    sdp: *mut gstreamer_sdp::ffi::GstSDPMessage,
    _properties: *mut gst::ffi::GstStructure,
) -> ffi::GstRTSPResult {
    // SAFETY: rtspsrc passes its extension, and an SDP that nothing else uses during the call.
    // `SDPMessageRef` is a transparent wrapper.
    unsafe {
        notify(extension, |listener, source| {
            listener.before_setup(source, &mut *sdp.cast())
        })
    }
}

mod imp {
    use std::sync::OnceLock;

    use super::*;

    #[derive(Default)]
    pub struct Extension {
        pub(super) listener: OnceLock<(glib::WeakRef<gst::Element>, Arc<dyn Listener>)>,
    }

    #[glib::object_subclass]
    impl ObjectSubclass for Extension {
        const NAME: &'static str = "SightdRtspExtension";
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
                    "RTSP message listener",
                    "Network/Extension/Protocol",
                    "Passes RTSP messages to sightd",
                    "sightd",
                )
            });
            Some(&METADATA)
        }
    }
}
