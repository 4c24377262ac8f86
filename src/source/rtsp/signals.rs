//! Helpers for GObject signals that have no typed bindings.

use gstreamer::glib;

/// A signal's argument. Index 0 is the object that emits the signal.
pub(super) fn argument<'a, T: glib::value::FromValue<'a>>(
    values: &'a [glib::Value],
    index: usize,
) -> Option<T> {
    values.get(index)?.get().ok()
}
