//! What the engine assumes about a kind of file system.

use std::os::fd::AsFd;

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

    /// Whether it is known to answer without asking a server.
    pub fn is_local(self) -> bool {
        matches!(self.0, Some(EXT4 | XFS | BTRFS | ZFS | TMPFS))
    }

    /// Whether large writes are faster around the page cache. Elsewhere that would cost
    /// compression, or a round trip for each write.
    pub fn favours_direct_writes(self) -> bool {
        matches!(self.0, Some(EXT4 | XFS))
    }
}
