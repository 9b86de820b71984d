//! What each type of storage needs of a node: devices, programs, kernel support, and room.

use bytesize::MIB;
use rustix::io::Errno;
use rustix::mount::{FsOpenFlags, fsopen};
use warren_api::nnf::{BackFs, FileSystemType};

use super::Error;
use super::command::is_installed;
use super::pool::{Kind, Pool, obstacle_to_lvm};

/// The smallest device that `mkfs.xfs` accepts.
const SMALLEST_FILE_SYSTEM: u64 = 300 * MIB;

/// Fails unless this node could make `content` in `pool`.
pub fn check(pool: &Pool, content: FileSystemType, back_fs: Option<BackFs>) -> Result<(), Error> {
    use FileSystemType::{Gfs2, Lustre, Xfs, Zfs};
    let lacks = |lack: String| Err(Error::Lacks { content, lack });
    if !pool.has_devices() {
        return match content {
            Zfs | Lustre if !pool.is_null() => lacks("its dir pool has no devices".into()),
            _ => Ok(()),
        };
    }
    let programs: &[_] = match content {
        Xfs => &["mkfs.xfs"],
        Gfs2 => &["mkfs.gfs2"],
        Zfs => &["zpool", "zfs"],
        Lustre if back_fs == Some(BackFs::Ldiskfs) => &["mkfs.lustre", "lctl"],
        Lustre => &["mkfs.lustre", "lctl", "zpool", "zfs"],
        _ => &[],
    };
    let missing = programs.iter().filter(|program| !is_installed(program));
    let mut missing: Vec<_> =
        missing.map(|program| format!("{program} is not installed")).collect();
    if pool.kind() == Kind::Nvme && !is_on_zfs(content, back_fs) {
        missing.extend(obstacle_to_lvm().map(String::from));
    }
    // The programs of the other two load their modules themselves.
    if matches!(content, Xfs | Gfs2) && !has_kernel_support(content) {
        missing.push(format!("its kernel has no {content}"));
    }
    if missing.is_empty() { Ok(()) } else { lacks(missing.join(", ")) }
}

/// Whether its user gets the device itself.
pub fn is_bare(content: FileSystemType) -> bool {
    matches!(content, FileSystemType::Raw | FileSystemType::Lvm)
}

pub fn is_on_zfs(content: FileSystemType, back_fs: Option<BackFs>) -> bool {
    content == FileSystemType::Zfs
        || (content == FileSystemType::Lustre && back_fs != Some(BackFs::Ldiskfs))
}

/// Turns the failure of a command into its cause, if that is a kernel without `content`.
pub fn blame_kernel(content: FileSystemType, error: Error) -> Error {
    if has_kernel_support(content) {
        return error;
    }
    Error::Lacks { content, lack: format!("its kernel has no {content} ({error})") }
}

/// Asking for the file system has the kernel load its module, even from inside a container.
fn has_kernel_support(content: FileSystemType) -> bool {
    !matches!(fsopen(content.as_str(), FsOpenFlags::FSOPEN_CLOEXEC), Err(Errno::NODEV))
}

/// How large a volume has to be so that `capacity` bytes can be written to it.
pub fn footprint(pool: &Pool, content: FileSystemType, capacity: u64) -> u64 {
    if !pool.has_devices() {
        return capacity.max(1);
    }
    let bytes = match content {
        // XFS keeps a log of 64 MiB, a reserve of up to 32 MiB, and about 0.7% for its own
        // trees. GFS2 with two journals needs less.
        FileSystemType::Xfs | FileSystemType::Gfs2 => {
            (with_margin(capacity) + 100 * MIB + capacity / 128).max(SMALLEST_FILE_SYSTEM)
        }
        // ZFS holds back a 32nd of a pool, and at least 128 MiB.
        FileSystemType::Zfs | FileSystemType::Lustre => capacity + capacity / 16 + 256 * MIB,
        _ => capacity.max(1),
    };
    pool.round_up(bytes.next_multiple_of(MIB))
}

/// `capacity` and room for the inodes and extent maps of the files that fill it.
pub fn with_margin(capacity: u64) -> u64 {
    capacity + capacity / 512 + 2 * MIB
}
