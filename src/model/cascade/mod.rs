//! Reads a Haar cascade from an OpenCV XML file.

mod xml;

use std::path::Path;

use anyhow::{Context, Result};

pub use crate::ops::cascade::Cascade;

/// Six times the size of the largest cascade that OpenCV ships.
const MAX_FILE_BYTES: u64 = 16 << 20;

impl Cascade {
    pub fn open(path: &Path) -> Result<Self> {
        let text = crate::text::read(path, MAX_FILE_BYTES)?;
        Self::parse(&text).with_context(|| format!("cannot use the cascade {}", path.display()))
    }

    /// Parses the XML format that OpenCV has written since version 2.4.
    pub fn parse(text: &str) -> Result<Self> {
        xml::read(text)
    }
}
