//! Buffered reads at any offset of a file.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

pub struct Input {
    reader: BufReader<File>,
    position: u64,
    pub len: u64,
}

impl Input {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self {
            len: file.metadata()?.len(),
            reader: BufReader::new(file),
            position: 0,
        })
    }

    /// Returns `count` bytes, with zeros for those past the end of the file.
    pub fn read_at(&mut self, offset: u64, count: usize) -> io::Result<Vec<u8>> {
        let distance = offset.wrapping_sub(self.position).cast_signed();
        self.reader.seek_relative(distance)?;
        let mut bytes = vec![0; count];
        let available = self.len.saturating_sub(offset).min(count as u64);
        self.reader.read_exact(&mut bytes[..available as usize])?;
        self.position = offset + available;
        Ok(bytes)
    }
}
