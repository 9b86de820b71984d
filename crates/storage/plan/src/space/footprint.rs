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
        // ZFS holds back a 32nd of a pool, and at least 128 MiB. It also uses only whole metaslabs.
        // One is up to an eighth of a small device, and then 512 MiB until that is under a 100th.
        FileSystemType::Zfs | FileSystemType::Lustre => {
            let metaslab = (capacity / 6).min(512 * MIB);
            capacity.saturating_add(capacity / 16 + 256 * MIB + metaslab)
        }
        _ => capacity.max(1),
    };
    device.checked_next_multiple_of(unit).unwrap_or(u64::MAX)
}

/// The largest capacity of an XFS that takes no more than `bytes`, or 0 if none is that small.
pub fn largest_xfs_in(bytes: u64, unit: u64) -> u64 {
    (0..63).rev().fold(0, |capacity, bit| {
        let larger = capacity | 1 << bit;
        if of_volume(FileSystemType::Xfs, larger, unit) <= bytes { larger } else { capacity }
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// What Lustre offers of a ZFS pool on a device of this size.
    fn offered(device: u64) -> u64 {
        let (usable, above) = (device - 5 * MIB, |bytes: u64| (bytes + 1).next_power_of_two());
        let metaslab = match usable / (512 * MIB) {
            ..16 => above(usable / 16),
            16..=200 => 512 * MIB,
            _ => above(usable / 200).min(16 << 30),
        };
        let pool = usable / metaslab * metaslab;
        pool - (pool / 32).max(128 * MIB) - pool / 128 - 16 * MIB
    }

    #[test]
    fn the_model_of_zfs_is_just_below_what_a_real_target_offered() {
        assert!((4_100_000_000..4_123_000_832).contains(&offered(4608 * MIB)));
    }

    proptest! {
        #[test]
        fn an_xfs_fits_just_if_it_is_no_larger_than_the_largest(
            bytes in 0..1_u64 << 42,
            unit in prop::sample::select(&[0, MIB, 4 * MIB][..]),
        ) {
            let (largest, takes) = (largest_xfs_in(bytes, unit), |it| of_volume(FileSystemType::Xfs, it, unit));
            prop_assert!((largest == 0 || takes(largest) <= bytes) && takes(largest + 1) > bytes);
        }

        #[test]
        fn a_lustre_target_offers_its_capacity(scale in 0..24, mebibytes in 1..1024_u64) {
            let capacity = (mebibytes * MIB) << scale;
            prop_assert!(offered(of_volume(FileSystemType::Lustre, capacity, MIB)) >= capacity);
        }
    }
}
