//! The condition of a pool's drives.

use std::collections::BTreeSet;
use std::path::Path;

use warren_api::nnf::{DriveStatus, Health, ResourceStatus};

use super::device::attribute;
use super::nvme::Smart;

/// The critical warnings of an NVMe drive that is short of spare blocks, or too hot or cold.
const EARLY_WARNINGS: u64 = 0b11;
const READ_ONLY: u64 = 0b1000;

#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// Their capacities say only how they compare. See [`Self::drives_of`].
    pub drives: Vec<DriveStatus>,
    /// The indices of the computes whose link is up, if computes have links.
    pub links: Option<BTreeSet<usize>>,
    /// Whether the rest is old, because the pool did not answer.
    pub has_failed: bool,
}

impl Survey {
    pub fn unanswered(self) -> Self {
        Self { has_failed: true, ..self }
    }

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

/// A drive that answers, from its folder in sysfs and, for NVMe, its own log.
pub fn describe(folder: &Path, smart: Option<Smart>) -> DriveStatus {
    let either = |names: [&str; 2]| names.map(|name| attribute(folder, name)).concat();
    let (status, health) = judge(smart.unwrap_or_default());
    DriveStatus::default()
        .with_model(attribute(folder, "model"))
        .with_serial_number(attribute(folder, "serial"))
        .with_firmware_version(either(["firmware_rev", "rev"]))
        .with_slot(attribute(folder, "address"))
        .with_wear_level(smart.map_or(0, |smart| smart.percent_used.cast_signed()))
        .with_status(status)
        .with_health(health)
}

fn judge(Smart { critical_warning, percent_used }: Smart) -> (ResourceStatus, Health) {
    if critical_warning & READ_ONLY != 0 {
        (ResourceStatus::FAILED, Health::CRITICAL)
    } else if critical_warning & !EARLY_WARNINGS != 0 {
        (ResourceStatus::READY, Health::CRITICAL)
    } else if critical_warning != 0 || percent_used >= 100 {
        (ResourceStatus::READY, Health::WARNING)
    } else {
        (ResourceStatus::READY, Health::OK)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_node_is_as_well_as_its_worst_drive() {
        let cases = [
            ("nearly worn", 0, 99, "Ready OK"),
            ("worn", 0, 100, "Ready Warning"),
            ("hot", 0b10, 0, "Ready Warning"),
            ("unreliable", 0b101, 0, "Ready Critical"),
            ("read-only", 0b1000, 0, "Failed Critical"),
        ];
        for (name, critical_warning, percent_used, expected) in cases {
            let logs = [Some(Smart { critical_warning, percent_used }), None];
            let drives = logs.map(|smart| describe("/nowhere".as_ref(), smart)).into();
            let (status, health) = Survey { drives, ..Survey::default() }.condition();
            assert_eq!(format!("{} {}", status.as_str(), health.as_str()), expected, "{name}");
        }
    }

    proptest! {
        #[test]
        fn the_drives_add_up_to_the_pool(sizes in prop::collection::vec(1..1u64 << 50, 1..20), total: u64) {
            let drives = sizes.iter().map(|&size| DriveStatus::default().with_capacity(size)).collect();
            let survey = Survey { drives, ..Survey::default() };
            let parts = |total| survey.drives_of(total).iter().map(|d| d.capacity).collect::<Vec<_>>();
            prop_assert_eq!(parts(total).iter().sum::<u64>(), total);
            prop_assert_eq!(parts(sizes.iter().sum()), sizes);
        }
    }
}
