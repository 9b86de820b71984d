//! Making a copy survive a crash, at the least cost.
//!
//! A small copy syncs its own files, so that it never waits for what others have written. A large
//! one syncs the whole file system, as it goes and at its end. That is trusted only on local file
//! systems: elsewhere it may not reach the server or report a late write error, so each file's data
//! is synced before the file is marked as finished, and each folder once it is full. The same
//! goes for a kernel whose `syncfs` keeps write errors to itself.

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use rustix::fs::{Advice, Dev, fadvise, fsync, syncfs};
use rustix::io::{Errno, Result, fcntl_dupfd_cloexec};
use warren_host::kernel::Version;

use crate::file_system::FileSystem;
use crate::inode::{PathAt, Status};
use crate::threads;

/// The most files and folders that a small copy has.
const SMALL_COPY: usize = 64;
const SYNC_THREADS: usize = 2;
/// Flushes begin early, since the kernel writes back with one thread that is best kept busy.
const FILES_BETWEEN_FLUSHES: usize = 2048;
/// Before this, `syncfs` succeeds even if data could not be written back.
const SYNCFS_REPORTS_ERRORS: Version = Version(5, 8);

pub struct Durability {
    /// Set if syncing can be put off: the destination's device, and a folder on it. The folder is
    /// opened before anything is written, because `syncfs` reports only errors that came later.
    local: Option<(Dev, OwnedFd)>,
    /// What has been put off, or `None` once that is too much to list.
    unsynced: Mutex<Option<Vec<(OwnedFd, PathBuf)>>>,
    unflushed: AtomicUsize,
    flushing: Mutex<()>,
    has_failed: AtomicBool,
}

impl Durability {
    /// A copy that `resumes` answers for what an earlier process left unsynced too.
    pub fn new(destination: impl AsFd, resumes: bool) -> Self {
        let local = || {
            let folder = PathAt::new(&destination, ".").open_folder().ok()?;
            let device = Status::of(&folder).ok()?.identity.device;
            let is_trusted =
                FileSystem::of(&folder).is_local() && SYNCFS_REPORTS_ERRORS.unmet().is_none();
            is_trusted.then_some((device, folder))
        };
        Self {
            local: local(),
            unsynced: Mutex::new((!resumes).then(Vec::new)),
            unflushed: AtomicUsize::new(0),
            flushing: Mutex::new(()),
            has_failed: AtomicBool::new(false),
        }
    }

    /// Whether files on `device` may be marked as finished before they are synced.
    pub fn is_deferred(&self, device: Dev) -> bool {
        self.local.as_ref().is_some_and(|(local, _)| *local == device)
    }

    /// Syncs a finished file or folder on `device`, now or in [`Self::sync_deferred`].
    pub fn commit(
        &self,
        file: &OwnedFd,
        device: Dev,
        path: impl FnOnce() -> PathBuf,
    ) -> Result<()> {
        if !self.is_deferred(device) {
            return sync(file);
        }
        self.unflushed.fetch_add(1, Ordering::Relaxed);
        match &mut *self.unsynced.lock() {
            Some(files) if files.len() < SMALL_COPY => {
                files.push((fcntl_dupfd_cloexec(file, 0)?, path()));
            }
            unsynced => {
                *unsynced = None;
                return Ok(());
            }
        }
        // This starts the writing, so that the files' syncs can share one journal commit.
        let _ = fadvise(file, 0, None, Advice::DontNeed);
        Ok(())
    }

    /// Writes back what has gathered, if that is enough and no other thread is at it.
    pub fn flush_if_due(&self) -> Result<()> {
        if let Some((_, folder)) = &self.local
            && self.unflushed.load(Ordering::Relaxed) >= FILES_BETWEEN_FLUSHES
            && let Some(_turn) = self.flushing.try_lock()
        {
            self.unflushed.store(0, Ordering::Relaxed);
            syncfs(folder).inspect_err(|_| self.has_failed.store(true, Ordering::Relaxed))?;
        }
        Ok(())
    }

    /// Whether files that were marked as finished may have been lost.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    /// Syncs what was put off. A failure of the file system as a whole has an empty path.
    pub fn sync_deferred(&self, report: impl Fn(Errno, PathBuf) + Sync) {
        let Some((_, folder)) = &self.local else { return };
        // An error is told only once, so a flush that is under way has to end first.
        let _turn = self.flushing.lock();
        let fail = |errno, path| {
            self.has_failed.store(true, Ordering::Relaxed);
            report(errno, path);
        };
        let unsynced = self.unsynced.lock().replace(Vec::new());
        match unsynced {
            Some(files) => threads::run(SYNC_THREADS, files, |(file, path), _| {
                sync(&file).unwrap_or_else(|errno| fail(errno, path));
            }),
            None => syncfs(folder).unwrap_or_else(|errno| fail(errno, PathBuf::new())),
        }
    }
}

/// Syncs the names in a folder that is held by path.
pub fn sync_names(folder: impl AsFd) -> Result<()> {
    match PathAt::new(&folder, ".").open_folder() {
        // A drop box cannot be opened. What is put in it is synced, and that commits its name.
        Err(Errno::ACCESS) => Ok(()),
        opened => sync(&opened?),
    }
}

pub fn sync(file: &OwnedFd) -> Result<()> {
    match fsync(file) {
        // Some network file systems have nothing to sync for a folder, and say so.
        Err(Errno::INVAL | Errno::NOTSUP) => Ok(()),
        synced => synced,
    }
}
