//! Reads the text files that users write: bounded in size, UTF-8, with or without a byte order
//! mark.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {problem}", path.display())]
pub struct Error {
    path: PathBuf,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is larger than the limit of {}", indicatif::BinaryBytes(*.0))]
    TooLarge(u64),
    #[error("it is not UTF-8 text; save it as UTF-8")]
    NotUtf8(Vec<u8>),
    #[error("it is not a regular file, but a pipe, a device or a folder")]
    NotRegular,
}

impl Error {
    /// The ASCII characters of a file that is in another encoding, such as Latin-1 or UTF-16.
    pub fn ascii(&self) -> Option<String> {
        let Problem::NotUtf8(bytes) = &self.problem else {
            return None;
        };
        let ascii = bytes.iter().filter(|byte| (1..0x80).contains(*byte));
        Some(ascii.map(|&byte| char::from(byte)).collect())
    }
}

/// Reads a UTF-8 file of at most `limit` bytes, without its byte order mark.
///
/// Line endings are unchanged; [`str::lines`] accepts LF and CRLF. A pipe or a device is refused,
/// since reading one can block forever.
pub fn read(path: &Path, limit: u64) -> Result<String, Error> {
    read_opened(open_regular(path), path, limit)
}

/// [`read`] for a file named on the command line, which may be a pipe such as `/dev/stdin`.
pub fn read_argument(path: &Path, limit: u64) -> Result<String, Error> {
    read_opened(File::open(path).map_err(Problem::Io), path, limit)
}

/// [`read_argument`] for a file whose encoding the caller knows.
pub fn read_argument_bytes(path: &Path, limit: u64) -> Result<Vec<u8>, Error> {
    let file = File::open(path).map_err(Problem::Io);
    let bytes = file.and_then(|file| read_bytes(file, limit));
    bytes.map_err(|problem| Error {
        path: path.to_owned(),
        problem,
    })
}

fn open_regular(path: &Path) -> Result<File, Problem> {
    // Without this flag, opening a named pipe waits for a writer.
    let mut options = File::options();
    let file = options
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)?;
    if !file.metadata()?.is_file() {
        return Err(Problem::NotRegular);
    }
    Ok(file)
}

fn read_opened(file: Result<File, Problem>, path: &Path, limit: u64) -> Result<String, Error> {
    let text = file.and_then(|file| read_utf8(file, limit));
    text.map_err(|problem| Error {
        path: path.to_owned(),
        problem,
    })
}

fn read_bytes(source: impl Read, limit: u64) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::new();
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(Problem::TooLarge(limit));
    }
    Ok(bytes)
}

fn read_utf8(source: impl Read, limit: u64) -> Result<String, Problem> {
    let bytes = read_bytes(source, limit)?;
    let mut text = String::from_utf8(bytes).map_err(|e| Problem::NotUtf8(e.into_bytes()))?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drops_a_byte_order_mark() {
        assert_eq!(read_utf8("\u{feff}é\r\n".as_bytes(), 7).unwrap(), "é\r\n");
    }

    #[test]
    fn refuses_utf16_and_endless_input() {
        let utf16 = read_utf8(&b"\xff\xfea\0"[..], 100);
        assert!(matches!(utf16, Err(Problem::NotUtf8(_))));
        let endless = read_utf8(io::repeat(b'a'), 100);
        assert!(matches!(endless, Err(Problem::TooLarge(100))));
    }
}
