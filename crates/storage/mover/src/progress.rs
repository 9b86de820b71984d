//! Counters that one thread can read while others copy.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::FileType;

use crate::warnings::Warnings;

/// How far a copy has come. Share it by reference and read it at any time.
#[derive(Debug, Default)]
pub struct Progress {
    directories: AtomicU64,
    files: AtomicU64,
    links: AtomicU64,
    up_to_date: AtomicU64,
    bytes_copied: AtomicU64,
    bytes_found: AtomicU64,
    /// The walk's tasks that have yet to end.
    listings: AtomicU64,
    pub(crate) warnings: Mutex<Warnings>,
    is_stopped: AtomicBool,
}

/// A reading of [`Progress`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Folders finished, the top one included.
    pub directories: u64,
    /// Files finished. Each name of a hard-linked file counts, and so do special files.
    pub files: u64,
    /// Symbolic links finished.
    pub links: u64,
    /// Files that the destination had already. They count as nothing else.
    pub up_to_date: u64,
    /// Bytes finished. Holes and further names of a hard-linked file count as copied.
    pub bytes_copied: u64,
    /// Bytes that the walk has seen so far. It runs a bounded number of files ahead of the copy.
    pub bytes_found: u64,
    /// Whether the walk is still under way, so that `bytes_found` may grow.
    pub is_listing: bool,
}

impl Progress {
    /// The counts so far.
    pub fn totals(&self) -> Totals {
        Totals {
            // Read first, so that `bytes_found` is whole if this is false.
            is_listing: self.listings.load(Ordering::Acquire) > 0,
            directories: self.directories.load(Ordering::Relaxed),
            files: self.files.load(Ordering::Relaxed),
            links: self.links.load(Ordering::Relaxed),
            up_to_date: self.up_to_date.load(Ordering::Relaxed),
            // Read before `bytes_found`, so that a reading does not show more copied than found.
            bytes_copied: self.bytes_copied.load(Ordering::Acquire),
            bytes_found: self.bytes_found.load(Ordering::Relaxed),
        }
    }

    /// A few lines about what the user would not expect, such as links that lead nowhere.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.lock().lines()
    }

    /// Has the copy end soon. What is whole by then gets its name, and the rest is removed.
    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }

    /// Runs `copy`, and meanwhile gives `show` a reading every `interval`, on another thread.
    pub fn watch<T>(
        &self,
        interval: Duration,
        mut show: impl FnMut(Totals) + Send,
        copy: impl FnOnce() -> T,
    ) -> T {
        std::thread::scope(|scope| {
            let (_copying, ended) = mpsc::channel::<()>();
            scope.spawn(move || {
                while ended.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                    show(self.totals());
                }
            });
            copy()
        })
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed)
    }

    /// Forgets a pass over the copy, but for the `earlier` warnings, as another is about to begin.
    pub(crate) fn rewind(&self, earlier: &Warnings) {
        let Self { directories, files, links, up_to_date, bytes_copied, bytes_found, .. } = self;
        for counter in [directories, files, links, up_to_date, bytes_copied, bytes_found] {
            counter.store(0, Ordering::Relaxed);
        }
        self.warnings.lock().clone_from(earlier);
    }

    pub(crate) fn finished(&self, kind: FileType) {
        let counter = match kind {
            FileType::Directory => &self.directories,
            FileType::Symlink => &self.links,
            _ => &self.files,
        };
        counter.fetch_add(1, Ordering::Relaxed);
    }

    /// Counts what a copy would make as if it had.
    pub(crate) fn count_planned(&self, length: u64, kind: FileType) {
        self.found(length);
        self.copied(length);
        self.finished(kind);
    }

    pub(crate) fn left_alone(&self) {
        self.up_to_date.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn copied(&self, bytes: u64) {
        self.bytes_copied.fetch_add(bytes, Ordering::Release);
    }

    /// Takes back bytes that were copied in vain.
    pub(crate) fn lost(&self, bytes: u64) {
        self.copied(bytes.wrapping_neg());
    }

    pub(crate) fn listing_due(&self) {
        self.listings.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn listing_ended(&self) {
        self.listings.fetch_sub(1, Ordering::Release);
    }

    pub(crate) fn found(&self, bytes: u64) {
        self.bytes_found.fetch_add(bytes, Ordering::Relaxed);
    }
}
