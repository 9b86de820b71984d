//! Which jobs have a live `warren run`. The cluster cannot tell them from jobs whose `warren run`
//! was killed, but a lock on a file ends with its process.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;

use warren_host::files::During;

use crate::{Error, Folder};

const EXTENSION: &str = "job";

/// A lock that marks a job as running until it is dropped.
pub struct RunLock {
    path: PathBuf,
    _lock: File,
}

impl RunLock {
    pub fn acquire(folder: &Folder, job: &str) -> Result<Self, Error> {
        let path = folder.join(format!("run/{job}.{EXTENSION}"));
        let lock = File::create(&path).during("create", &path)?;
        lock.lock().during("lock", &path)?;
        Ok(Self { path, _lock: lock })
    }
}

impl Drop for RunLock {
    fn drop(&mut self) {
        // Unlocked, a file that stays behind means nothing.
        fs::remove_file(&self.path).ok();
    }
}

pub fn running_jobs(folder: &Folder) -> Vec<String> {
    let paths =
        fs::read_dir(folder.join("run")).into_iter().flatten().flatten().map(|entry| entry.path());
    let held = paths.filter(|path| {
        path.extension().is_some_and(|extension| extension == EXTENSION)
            && File::open(path)
                .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    });
    held.filter_map(|path| Some(path.file_stem()?.to_str()?.to_owned())).collect()
}
