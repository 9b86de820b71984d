//! How much of a pool storage takes, with its file system's overhead. The operator and the nodes
//! both go by this, so that a job which is let through also fits.

use bytesize::MIB;
use warren_api::nnf::FileSystemType;

/// The smallest device that `mkfs.xfs` accepts.
const SMALLEST_XFS: u64 = 300 * MIB;

/// `capacity` and room for the inodes and extent maps of the files that fill it.
pub fn with_margin(capacity: u64) -> u64 {
    capacity.saturating_add(capacity / 512 + 2 * MIB)
}

/// What a chunk server of a shared file system keeps free, since its master hears of its space a second late.
pub const CHUNK_RESERVE: u64 = 128 * MIB;

/// `capacity`, the reserve, the room for one chunk that a server needs to get any, and chunks' headers.
fn with_chunk_slack(capacity: u64) -> u64 {
    capacity.saturating_add(CHUNK_RESERVE + 64 * MIB + capacity / 64)
}

/// The bytes that a volume takes on which `capacity` bytes can be written. A pool whose `unit` is 0
/// has no devices, and so no overhead.
pub fn of_volume(content: FileSystemType, capacity: u64, unit: u64) -> u64 {
    if unit == 0 {
        return capacity.max(1);
    }
    let device = match content {
        // XFS keeps a log of 64 MiB, a reserve of up to 32 MiB, and about 0.7% for its own trees.
        // GFS2 with two journals needs less.
        FileSystemType::Xfs | FileSystemType::Gfs2 => {
            with_margin(capacity).saturating_add(100 * MIB + capacity / 128).max(SMALLEST_XFS)
        }
        FileSystemType::Shared => {
            return of_volume(FileSystemType::Xfs, with_chunk_slack(capacity), unit);
        }
        // ZFS holds back a 32nd of a pool, and at least 128 MiB.
        FileSystemType::Zfs | FileSystemType::Lustre => {
            capacity.saturating_add(capacity / 16 + 256 * MIB)
        }
        _ => capacity.max(1),
    };
    device.checked_next_multiple_of(unit).unwrap_or(u64::MAX)
}
