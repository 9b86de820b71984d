//! Space that a `dir` pool sets aside for warren's own steps. Nothing stops a job from filling the
//! disk, and saving or freeing its storage then still takes a new record and a few mount points.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use bytesize::MIB;
use rustix::fs::{FallocateFlags, fallocate, statvfs};
use warren_host::files::{During, if_present};

use crate::{Kind, Pool, Result};

const FOLDER: &str = "warren-reserve";
/// The headroom is spent in slices, as a job that is still writing takes whatever becomes free.
const SLICES: u64 = 8;
const SLICE_BYTES: u64 = 2 * MIB;
const SLICE_FILES: u64 = 8;

impl Pool {
    /// Spends a slice if the disk is full. A step that has no room all the same says so itself.
    pub fn make_headroom(&self) {
        if self.kind() == Kind::Dir
            && self.has_room(SLICE_BYTES / 2, SLICE_FILES / 2) == Some(false)
        {
            self.slices().rfind(|slice| slice.exists()).map(fs::remove_dir_all);
        }
    }

    /// Makes up the slices that are missing, as far as there is plenty of room.
    pub fn refill_headroom(&self) {
        for slice in self.slices().filter(|slice| self.kind() == Kind::Dir && !slice.exists()) {
            if self.has_room(4 * SLICE_BYTES, 4 * SLICE_FILES) == Some(true)
                && let Err(error) = make(&slice)
            {
                tracing::debug!("cannot set space aside in {}: {error}", slice.display());
            }
        }
    }

    pub fn remove_headroom(&self) -> Result<()> {
        let reserve = self.folder.join(FOLDER);
        Ok(if_present(fs::remove_dir_all(&reserve)).map(drop).during("remove", &reserve)?)
    }

    fn slices(&self) -> impl DoubleEndedIterator<Item = PathBuf> {
        (0..SLICES).map(|index| self.folder.join(FOLDER).join(index.to_string()))
    }

    /// A file system that makes inodes as it needs them says that it has none.
    fn has_room(&self, bytes: u64, files: u64) -> Option<bool> {
        let usage = statvfs(&self.folder).ok()?;
        let has_inodes = usage.f_files == 0 || usage.f_favail >= files;
        Some(has_inodes && usage.f_bavail * usage.f_frsize >= bytes)
    }
}

fn make(slice: &Path) -> io::Result<()> {
    fs::create_dir_all(slice)?;
    for index in 0..SLICE_FILES {
        let file = File::create(slice.join(index.to_string()))?;
        fallocate(file, FallocateFlags::empty(), 0, SLICE_BYTES / SLICE_FILES)?;
    }
    Ok(())
}
