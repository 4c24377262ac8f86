//! Reads a response's bytes, with or without the chunked coding (RFC 9112, section 7.1).

use std::io::{self, BufRead, BufReader, Read};

use gio::prelude::*;

const BUFFER_BYTES: usize = 64 << 10;
const MAX_CHUNK_LINE_BYTES: u64 = 256;

/// A connection whose reads end when the session is cancelled.
pub(super) struct Socket {
    stream: gio::IOStream,
    cancellable: gio::Cancellable,
}

impl Socket {
    pub fn reader(stream: gio::IOStream, cancellable: gio::Cancellable) -> BufReader<Self> {
        BufReader::with_capacity(
            BUFFER_BYTES,
            Self {
                stream,
                cancellable,
            },
        )
    }
}

impl Read for Socket {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let read = self
            .stream
            .input_stream()
            .read(bytes, Some(&self.cancellable));
        read.map_err(io::Error::other)
    }
}

pub(super) struct Body<R> {
    input: R,
    is_chunked: bool,
    /// The bytes until the end of the chunk or of the body.
    left: u64,
}

impl<R: BufRead> Body<R> {
    pub fn chunked(input: R) -> Self {
        Self {
            input,
            is_chunked: true,
            left: 0,
        }
    }

    pub fn until_closed(input: R) -> Self {
        Self {
            input,
            is_chunked: false,
            left: u64::MAX,
        }
    }

    fn start_chunk(&mut self) -> io::Result<()> {
        // An empty line ends the previous chunk.
        let mut lines = self.input.by_ref().take(MAX_CHUNK_LINE_BYTES).lines();
        let line = lines.find(|line| !line.as_ref().is_ok_and(String::is_empty));
        let line = line.ok_or(io::ErrorKind::UnexpectedEof)??;
        let size = line.split(';').next().unwrap_or_default().trim();
        self.left = u64::from_str_radix(size, 16).map_err(io::Error::other)?;
        self.is_chunked = self.left > 0;
        Ok(())
    }
}

impl<R: BufRead> BufRead for Body<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.left == 0 && self.is_chunked {
            self.start_chunk()?;
        }
        if self.left == 0 {
            return Ok(&[]);
        }
        let bytes = self.input.fill_buf()?;
        Ok(&bytes[..self.left.min(bytes.len() as u64) as usize])
    }

    fn consume(&mut self, count: usize) {
        self.left -= count as u64;
        self.input.consume(count);
    }
}

impl<R: BufRead> Read for Body<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(bytes)?;
        self.consume(count);
        Ok(count)
    }
}
