//! The parameter sets in force, and the caps that they describe.

use std::collections::BTreeMap;

use gstreamer as gst;

use super::syntax::{NalCodec, START_CODE, SetKind};
use crate::media::{MediaError, element};
use crate::source::inline::InlineElement;

/// No real parameter set comes near this.
const MAX_SET_BYTES: usize = 8 << 10;

#[derive(Default)]
pub(super) struct ParameterSets(BTreeMap<(SetKind, u8), Vec<u8>>);

impl ParameterSets {
    /// Returns whether the set is new or differs from the one that it replaces.
    pub fn insert(&mut self, codec: NalCodec, kind: SetKind, unit: &[u8]) -> bool {
        let id = codec.set_id(kind, unit);
        let Some(id) = id.filter(|_| unit.len() <= MAX_SET_BYTES) else {
            return false;
        };
        self.0.insert((kind, id), unit.to_vec()).as_deref() != Some(unit)
    }

    /// All the sets, followed by `frame`.
    pub fn before(&self, frame: &[u8]) -> Vec<u8> {
        let sets = self.0.values().flat_map(|set| [&START_CODE[..], set]);
        Vec::from_iter(sets.chain([frame])).concat()
    }

    /// The caps of `frame`, or `None` if the sets that it needs are missing or broken.
    pub fn caps(&self, codec: NalCodec, frame: &[u8]) -> Result<Option<gst::Caps>, MediaError> {
        let name = codec.name();
        let access_units = gst::Caps::builder(format!("video/x-{name}"))
            .field("stream-format", "byte-stream")
            .field("alignment", "au")
            .build();
        let parser = InlineElement::start(element(&format!("{name}parse"))?, &access_units)?;
        let parsed = parser.process(gst::Buffer::from_slice(self.before(frame)));
        let has_size = |caps: &gst::Caps| caps.iter().any(|fields| fields.has_field("width"));
        Ok(parsed.and(parser.output_caps()).filter(has_size))
    }
}
