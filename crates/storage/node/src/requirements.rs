//! What a type of storage needs of a node: devices, programs, kernel support, and room.

use bytesize::MIB;
use warren_api::nnf::FileSystemType;
use warren_host::command::is_installed;
use warren_plan::space::footprint;
use warren_pool::content::has_kernel_support;
use warren_pool::{Error, Kind, Pool, obstacle_to_lvm};

const PACKAGES: [(&str, &str); 5] = [
    ("mfsmaster", "moosefs-master"),
    ("mfschunkserver", "moosefs-chunkserver"),
    ("mfsmount", "moosefs-client"),
    ("nft", "nftables"),
    ("ip", "iproute2"),
];

#[derive(Clone, Copy)]
pub struct Requirements {
    pub programs: &'static [&'static str],
    /// Whether the kernel has to know the file system before `programs` run.
    pub needs_kernel_support: bool,
    /// Whether a `dir` pool's folder cannot stand in for a device.
    pub needs_device: bool,
    /// Whether the storage lies on a ZFS pool, which can span drives without LVM.
    pub is_on_zfs: bool,
    /// The smallest device that is of use to the storage.
    pub smallest_device: u64,
    /// The type whose overhead it has.
    pub sized_as: FileSystemType,
}

impl Requirements {
    pub const NONE: Self = Self {
        programs: &[],
        needs_kernel_support: false,
        needs_device: false,
        is_on_zfs: false,
        smallest_device: 0,
        sized_as: FileSystemType::Raw,
    };

    /// Fails unless this node could make `content` in `pool`.
    pub fn check(&self, pool: &Pool, content: FileSystemType) -> Result<(), Error> {
        let mut missing = Vec::new();
        if pool.has_devices() {
            missing.extend(lacking(self.programs));
            if pool.kind() == Kind::Nvme && !self.is_on_zfs {
                missing.extend(obstacle_to_lvm().map(String::from));
            }
            if self.needs_kernel_support && !has_kernel_support(content) {
                missing.push(format!("its kernel has no {content}"));
            }
        } else if self.needs_device && !pool.is_null() {
            missing.push("its dir pool has no devices".into());
        }
        if missing.is_empty() {
            Ok(())
        } else {
            Err(Error::Lacks { content, lack: missing.join(", ") })
        }
    }

    /// How large a volume in `pool` has to be so that `capacity` bytes can be written to it.
    pub fn footprint(&self, pool: &Pool, capacity: u64) -> u64 {
        footprint::of_volume(self.sized_as, capacity, device_unit(pool))
    }
}

/// Says of each of `programs` that this node lacks that it does.
pub fn lacking(programs: &[&str]) -> impl Iterator<Item = String> {
    programs.iter().filter(|program| !is_installed(program)).map(|program| {
        let package = PACKAGES.iter().find(|(own, _)| own == program);
        let advice = package.map(|(_, package)| format!(" (it is in the package {package})"));
        format!("{program} is not installed{}", advice.unwrap_or_default())
    })
}

/// The bytes in which `pool` measures out devices, or 0 if it has none.
pub fn device_unit(pool: &Pool) -> u64 {
    if pool.has_devices() { pool.round_up(MIB) } else { 0 }
}
