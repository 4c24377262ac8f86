//! Runs one GStreamer element on the caller's thread, with no pipeline around it.

use std::sync::mpsc;

use gstreamer::{self as gst, prelude::*};

use crate::media::{self, InputPad, MediaError};

pub(super) struct InlineElement {
    element: gst::Element,
    input: InputPad,
    output: gst::Pad,
    buffers: mpsc::Receiver<gst::Buffer>,
}

impl InlineElement {
    pub fn start(element: gst::Element, caps: &gst::Caps) -> Result<Self, MediaError> {
        let (sender, buffers) = mpsc::channel();
        let output = gst::Pad::builder(gst::PadDirection::Sink)
            .chain_function(move |_, _, buffer| {
                let _ = sender.send(buffer);
                Ok(gst::FlowSuccess::Ok)
            })
            .event_function(|_, _, _| true)
            .query_function(|_, _, query| match query.view_mut() {
                gst::QueryViewMut::Caps(query) => {
                    let any = query.filter_owned().unwrap_or_else(gst::Caps::new_any);
                    query.set_result(&any);
                    true
                }
                gst::QueryViewMut::AcceptCaps(query) => {
                    query.set_result(true);
                    true
                }
                _ => false,
            })
            .build();
        output.set_active(true)?;
        let unusable = || MediaError::Installation(format!("{} does not start", element.name()));
        let linked = media::pad(&element, "src")?.link(&output);
        linked.map_err(|_| unusable())?;
        let mut input = InputPad::new(&element, true)?;
        let started = element.set_state(gst::State::Playing);
        started.map_err(|_| unusable())?;
        input.start(caps);
        Ok(Self {
            element,
            input,
            output,
            buffers,
        })
    }

    /// Returns the last buffer that the element made of this one. Input that it refuses gives none.
    pub fn process(&self, buffer: gst::Buffer) -> Option<gst::Buffer> {
        let _ = self.input.push(buffer);
        self.buffers.try_iter().last()
    }

    pub fn output_caps(&self) -> Option<gst::Caps> {
        self.output.current_caps()
    }
}

impl Drop for InlineElement {
    fn drop(&mut self) {
        let _ = self.element.set_state(gst::State::Null);
    }
}
