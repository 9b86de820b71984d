//! Making a copy survive a crash, at the least cost.
//!
//! A small copy syncs its own files, so that it never waits for what others have written. A large
//! one syncs the whole file system once. That is trusted only on local file systems: elsewhere it
//! may not reach the server or report a late write error, so each file is synced as it is finished.

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use parking_lot::Mutex;
use rustix::fs::{Dev, fsync, syncfs};
use rustix::io::{Errno, Result, fcntl_dupfd_cloexec};

use crate::file_system::FileSystem;
use crate::inode::{Spot, Status};
use crate::pool;

/// The most files and folders that a small copy has.
const SMALL_COPY: usize = 64;
const SYNC_THREADS: usize = 16;

pub struct Durability {
    /// Set if syncing can be put off: the destination's device, and a folder on it. The folder is
    /// opened before anything is written, because `syncfs` reports only errors that came later.
    local: Option<(Dev, OwnedFd)>,
    /// What has been put off, or `None` once that is too much to list.
    unsynced: Mutex<Option<Vec<(OwnedFd, PathBuf)>>>,
}

impl Durability {
    pub fn new(destination: impl AsFd) -> Self {
        let local = || {
            let folder = Spot::new(&destination, ".").open_folder().ok()?;
            let device = Status::of(&folder).ok()?.identity.device;
            FileSystem::of(&folder).is_local().then_some((device, folder))
        };
        Self { local: local(), unsynced: Mutex::new(Some(Vec::new())) }
    }

    /// Syncs a finished file or folder on `device`, now or in [`Self::finish`].
    pub fn commit(
        &self,
        file: &OwnedFd,
        device: Dev,
        path: impl FnOnce() -> PathBuf,
    ) -> Result<()> {
        if self.local.as_ref().is_none_or(|(local, _)| *local != device) {
            return sync(file);
        }
        match &mut *self.unsynced.lock() {
            Some(files) if files.len() < SMALL_COPY => {
                files.push((fcntl_dupfd_cloexec(file, 0)?, path()));
            }
            unsynced => *unsynced = None,
        }
        Ok(())
    }

    /// Syncs what was put off. A failure of the file system as a whole has an empty path.
    pub fn finish(&self, report: impl Fn(Errno, PathBuf) + Sync) {
        let Some((_, folder)) = &self.local else { return };
        let unsynced = self.unsynced.lock().take();
        match unsynced {
            // Side by side, the files share their journal commits.
            Some(files) => pool::run(SYNC_THREADS, files, |(file, path), _| {
                sync(&file).unwrap_or_else(|errno| report(errno, path));
            }),
            None => syncfs(folder).unwrap_or_else(|errno| report(errno, PathBuf::new())),
        }
    }
}

/// Syncs the names in a folder that is held by path.
pub fn sync_names(folder: impl AsFd) -> Result<()> {
    match Spot::new(&folder, ".").open_folder() {
        // A drop box cannot be opened. Syncing what was put in it commits the name as well.
        Err(Errno::ACCESS) => Ok(()),
        opened => sync(&opened?),
    }
}

fn sync(file: &OwnedFd) -> Result<()> {
    match fsync(file) {
        // Some network file systems have nothing to sync for a folder, and say so.
        Err(Errno::INVAL | Errno::NOTSUP) => Ok(()),
        synced => synced,
    }
}
