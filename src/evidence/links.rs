//! Links to an alert's pictures that need no token. Each is signed with HMAC-SHA256, and expires.

use std::fs::File;
use std::io::{self, Cursor, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use hmac::{Hmac, KeyInit, Mac};
use image::{ImageFormat, ImageResult, Rgb, RgbImage};
use jiff::Timestamp;
use sha2::Sha256;
use subtle::ConstantTimeEq;
use tempfile::NamedTempFile;
use uuid::Uuid;

use super::Medium;

/// The path of the picture that `sightd alerts test` links to.
pub const TEST_PICTURE_PATH: &str = "/links/test.jpg";
const KEY_FILE: &str = "link.key";
const KEY_BYTES: usize = 32;

/// The key is read for each link, so deleting its file revokes them all. The methods block.
#[derive(Clone)]
pub struct LinkSigner {
    state: PathBuf,
}

impl LinkSigner {
    pub(super) fn new(state: &Path) -> Self {
        Self {
            state: state.to_owned(),
        }
    }

    /// The path and the query of a link. The first link creates the key.
    pub fn link(&self, alert: Uuid, medium: Medium, expires: Timestamp) -> Result<String> {
        let key = match self.read_key() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.create_key()?,
            key => key?,
        };
        let (file, expires) = (medium.file_name(), expires.as_second());
        let signature = signature(&key, alert, medium, expires)?;
        Ok(format!(
            "/links/{alert}/{file}?expires={expires}&signature={signature}"
        ))
    }

    pub fn is_valid(&self, alert: Uuid, medium: Medium, expires: i64, presented: &str) -> bool {
        let Ok(key) = self.read_key() else {
            return false;
        };
        let is_same = |right: String| right.as_bytes().ct_eq(presented.as_bytes()).into();
        Timestamp::now().as_second() < expires
            && signature(&key, alert, medium, expires).is_ok_and(is_same)
    }

    fn read_key(&self) -> io::Result<[u8; KEY_BYTES]> {
        let key = std::fs::read(self.state.join(KEY_FILE))?.try_into();
        key.map_err(|_| {
            io::Error::other(format!("{KEY_FILE} in the state_dir is damaged; delete it"))
        })
    }

    fn create_key(&self) -> Result<[u8; KEY_BYTES]> {
        let mut key = [0; KEY_BYTES];
        File::open("/dev/urandom")?.read_exact(&mut key)?;
        let mut file = NamedTempFile::new_in(&self.state)?;
        file.write_all(&key)?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(self.state.join(KEY_FILE)) {
            Ok(_) => Ok(key),
            // Another sink was first.
            Err(_) => Ok(self.read_key()?),
        }
    }
}

/// The first 128 bits of the MAC, in hexadecimal.
fn signature(key: &[u8], alert: Uuid, medium: Medium, expires: i64) -> Result<String> {
    let mut mac = Hmac::<Sha256>::new_from_slice(key)?;
    mac.update(format!("{alert} {} {expires}", medium.name()).as_bytes());
    let bits: u128 = bytemuck::pod_read_unaligned(&mac.finalize().into_bytes()[..16]);
    Ok(format!("{bits:032x}"))
}

/// Colour bars, as a JPEG.
pub fn test_picture() -> ImageResult<Vec<u8>> {
    let bars = RgbImage::from_fn(320, 180, |x, _| {
        Rgb([1, 2, 0].map(|bit| if (x / 40) & (1 << bit) == 0 { 191 } else { 0 }))
    });
    let mut jpeg = Cursor::new(Vec::new());
    bars.write_to(&mut jpeg, ImageFormat::Jpeg)?;
    Ok(jpeg.into_inner())
}
