//! What the engine assumes about a kind of file system.

use std::os::fd::AsFd;
use std::thread::available_parallelism;

use rustix::fs::fstatfs;

const EXT4: u32 = 0xef53;
const XFS: u32 = 0x5846_5342;
const BTRFS: u32 = 0x9123_683e;
const ZFS: u32 = 0x2fc1_2fc1;
const TMPFS: u32 = 0x0102_1994;
const LUSTRE: u32 = 0x0bd0_0bd0;
const FUSE: u32 = 0x6573_5546;

/// MooseFS takes one more write at a time for each this much that is free. It turns the rest away,
/// and they sleep before they try again.
const ROOM_FOR_EACH_WRITE: u64 = 640 << 20;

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

    pub fn is_lustre(self) -> bool {
        self.0 == Some(LUSTRE)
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

    /// For asking after every file's status, which costs a server far less than a copy does.
    pub fn to_ask(source: FileSystem) -> Self {
        let usual = Self::between(source, source);
        Self { threads: usual.threads * if source.is_local() { 1 } else { 4 }, ..usual }
    }

    /// Has one of `shares` that write to `destination` use no more threads than that has room for.
    pub fn within_room(self, destination: impl AsFd, shares: u32) -> Self {
        let status = fstatfs(destination).ok();
        let fuse = status.filter(|it| it.f_type as u32 == FUSE && it.f_blocks > 0);
        let free = fuse.map(|it| it.f_bavail.saturating_mul(it.f_bsize as u64));
        Self { threads: free.map_or(self.threads, |free| self.writers(free, shares)), ..self }
    }

    fn writers(&self, free: u64, shares: u32) -> usize {
        let room = free / ROOM_FOR_EACH_WRITE / u64::from(shares.max(1));
        (room + 1).min(self.threads as u64) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_file_system_gets_few_writers_and_a_large_one_all() {
        let tuning = Tuning { threads: 48, batch_names: 4 };
        let cases = [(0, 1), (2 << 30, 1), (2 << 30, 4), (40 << 30, 4), (1 << 40, 4)];
        assert_eq!(cases.map(|(free, shares)| tuning.writers(free, shares)), [1, 4, 1, 17, 48]);
    }
}
