//! What the engine assumes about a kind of file system.

use std::os::fd::AsFd;
use std::thread::available_parallelism;

use rustix::fs::fstatfs;

const EXT4: u32 = 0xef53;
const XFS: u32 = 0x5846_5342;
const BTRFS: u32 = 0x9123_683e;
const ZFS: u32 = 0x2fc1_2fc1;
const TMPFS: u32 = 0x0102_1994;

#[derive(Clone, Copy)]
pub struct FileSystem(Option<u32>);

impl FileSystem {
    pub fn of(file: impl AsFd) -> Self {
        Self(fstatfs(file).ok().map(|status| status.f_type as u32))
    }

    /// Whether the file system is known to answer without asking a server.
    pub fn is_local(self) -> bool {
        matches!(self.0, Some(EXT4 | XFS | BTRFS | ZFS | TMPFS))
    }

    /// Whether large writes are faster around the page cache. Elsewhere that would cost
    /// compression, or a round trip for each write.
    pub fn favours_direct_writes(self) -> bool {
        matches!(self.0, Some(EXT4 | XFS))
    }
}

/// How finely the work is cut, and for how many threads.
pub struct Tuning {
    pub threads: usize,
    pub batch_names: usize,
}

impl Tuning {
    /// With a server at either end, threads mostly wait, and even a modest folder has to occupy
    /// many. Between local file systems, more than a couple for each core only spin on locks.
    pub fn between(source: FileSystem, destination: FileSystem) -> Self {
        if source.is_local() && destination.is_local() {
            let threads = available_parallelism().map_or(4, |cores| (2 * cores.get()).clamp(4, 16));
            Self { threads, batch_names: 128 }
        } else {
            Self { threads: 48, batch_names: 4 }
        }
    }
}
