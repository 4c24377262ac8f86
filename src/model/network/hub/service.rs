//! The Hub cache of the installed service. `sudo sightd check` and `sudo sightd models` use it
//! too, so that they download for the service and not for root.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The `CacheDirectory` of deploy/sightd.service, whose `HF_HOME` is `hub` in it.
const CACHE_DIRECTORY: &str = "/var/cache/sightd";

pub struct ServiceCache {
    user: libc::uid_t,
    group: libc::gid_t,
}

impl ServiceCache {
    /// `None` unless the service is installed, and this process runs as root or as its user.
    pub fn find() -> Option<Self> {
        let folder = Path::new(CACHE_DIRECTORY).metadata().ok()?;
        let process = rustix::process::geteuid();
        (process.is_root() || process.as_raw() == folder.uid()).then(|| Self {
            user: folder.uid(),
            group: folder.gid(),
        })
    }

    pub fn folder(&self) -> PathBuf {
        Path::new(CACHE_DIRECTORY).join("hub/hub")
    }

    /// Until the guard is dropped, this thread accesses files as the service's user. The service
    /// then owns what is written, and root follows no link that the service has left in its cache.
    pub fn act_as_owner(&self) -> FileIdentity {
        // SAFETY: both calls take a number, and change the credentials of this thread alone.
        let (group, user) = unsafe { (libc::setfsgid(self.group), libc::setfsuid(self.user)) };
        FileIdentity {
            earlier_user: user.cast_unsigned(),
            earlier_group: group.cast_unsigned(),
            _not_send: PhantomData,
        }
    }
}

pub struct FileIdentity {
    earlier_user: libc::uid_t,
    earlier_group: libc::gid_t,
    _not_send: PhantomData<*const ()>,
}

impl Drop for FileIdentity {
    fn drop(&mut self) {
        // SAFETY: as in `act_as_owner`, and on the same thread.
        unsafe {
            libc::setfsuid(self.earlier_user);
            libc::setfsgid(self.earlier_group);
        }
    }
}
