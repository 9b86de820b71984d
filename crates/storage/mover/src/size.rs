//! Whether a source can fit into a job's storage.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rustix::fs::fstatvfs;

use crate::ends::Source;
use crate::error::Error;
use crate::inode::Status;
use crate::scan::{Next, scan};

/// How long a copy is put off to measure its source. Most sources fit, and some take minutes to list.
const FIRST_LOOK: Duration = Duration::from_millis(500);

/// The bytes of a file system, as they were before the copy.
#[derive(Clone, Copy)]
pub struct Room {
    size: u64,
    free: u64,
}

impl Room {
    pub fn of(folder: &OwnedFd) -> Option<Self> {
        let it = fstatvfs(folder).ok().filter(|it| it.f_blocks > 0)?;
        Some(Self { size: it.f_blocks * it.f_frsize, free: it.f_bavail * it.f_frsize })
    }

    /// Fails if a quick look shows that `source` cannot fit, whatever it replaces.
    pub fn check(self, source: &Source) -> Result<(), Error> {
        let began = Instant::now();
        let needed = bytes_of(source, |so_far| so_far > self.size || began.elapsed() < FIRST_LOOK);
        if self.could_hold(needed) { Ok(()) } else { Err(self.too_small(&source.end.path, needed)) }
    }

    pub fn could_hold(self, bytes: u64) -> bool {
        bytes <= self.size
    }

    /// Gives both sizes in place of `error`, if the copy ran out of space for that reason.
    pub fn explain(self, error: Error, source: &Source) -> Error {
        let needed = error.is_lack_of_space().then(|| bytes_of(source, |_| true));
        needed.filter(|it| *it > self.free).map_or(error, |it| self.too_small(&source.end.path, it))
    }

    pub fn too_small(self, source: &Path, needed: u64) -> Error {
        Error::too_large(source, needed, self.free)
    }
}

/// The least that a copy of `source` takes, counted for as long as the sum so far `goes_on`.
fn bytes_of(source: &Source, goes_on: impl Fn(u64) -> bool + Sync) -> u64 {
    let share = |it: &Status| it.length.min(it.allocated) / u64::from(it.names.max(1));
    let sum = AtomicU64::new(share(&source.status));
    if source.status.is_folder() {
        scan(&source.view, source.end.at(), None, |visit| {
            let bytes = share(&visit.seen.status);
            let so_far = sum.fetch_add(bytes, Ordering::Relaxed) + bytes;
            if goes_on(so_far) { Next::Enter } else { Next::Stop(()) }
        });
    }
    sum.into_inner()
}
