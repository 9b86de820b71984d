//! The condition of a pool's drives.

use std::collections::BTreeSet;
use std::path::Path;

use warren_api::nnf::{DriveStatus, Health, ResourceStatus};

use crate::device::attribute;

#[derive(Clone, Debug, Default)]
pub struct DriveReport {
    /// The drives' capacities say only how they compare. See [`Self::drives_of`].
    pub drives: Vec<DriveStatus>,
    /// The indices of the computes whose link is up, if computes have links.
    pub links: Option<BTreeSet<usize>>,
    /// Whether the other fields are old, because the pool did not answer.
    pub has_failed: bool,
}

impl DriveReport {
    /// The drives, each with its part of a pool of `total` bytes. Schedulers add the parts up, so
    /// space that the pool cannot give must not be in them.
    pub fn drives_of(&self, total: u64) -> Vec<DriveStatus> {
        let mut weight: u128 = self.drives.iter().map(|drive| u128::from(drive.capacity)).sum();
        let mut left = total;
        let each = self.drives.iter().map(|drive| {
            let own = u128::from(drive.capacity);
            let part = (u128::from(left) * own).checked_div(weight).unwrap_or(0) as u64;
            (left, weight) = (left - part, weight - own);
            drive.clone().with_capacity(part)
        });
        each.collect()
    }

    /// The node's status and health, which follow its worst drive's.
    pub fn condition(&self) -> (ResourceStatus, Health) {
        // One failure may be no more than a busy lock, and is no reason to turn jobs away.
        let mut health = if self.has_failed { Health::CRITICAL } else { Health::OK };
        let mut status = ResourceStatus::READY;
        for drive in &self.drives {
            status.update_if_worse(&drive.status);
            health.update_if_worse(&drive.health);
        }
        (status, health)
    }
}

/// A drive that answers, from its folder in sysfs.
pub fn describe(folder: &Path) -> DriveStatus {
    let either = |names: [&str; 2]| names.map(|name| attribute(folder, name)).concat();
    DriveStatus::default()
        .with_model(attribute(folder, "model"))
        .with_serial_number(attribute(folder, "serial"))
        .with_firmware_version(either(["firmware_rev", "rev"]))
        .with_slot(attribute(folder, "address"))
        .with_status(ResourceStatus::READY)
        .with_health(Health::OK)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_drives_add_up_to_the_pool(sizes in prop::collection::vec(1..1u64 << 50, 1..20), total: u64) {
            let drives = sizes.iter().map(|&size| DriveStatus::default().with_capacity(size)).collect();
            let inspect_drives = DriveReport { drives, ..DriveReport::default() };
            let parts = |total| inspect_drives.drives_of(total).iter().map(|d| d.capacity).collect::<Vec<_>>();
            prop_assert_eq!(parts(total).iter().sum::<u64>(), total);
            prop_assert_eq!(parts(sizes.iter().sum()), sizes);
        }
    }
}
