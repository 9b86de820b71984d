//! The health of an NVMe drive, from its SMART log.

use warren_api::nnf::{DriveStatus, Health, ResourceStatus};
use warren_host::command::is_installed;

use super::cli::Smart;
use super::sysfs;
use crate::drives;

/// The critical warnings of an NVMe drive that is short of spare blocks, or too hot or cold.
const EARLY_WARNINGS: u64 = 0b11;
const READ_ONLY: u64 = 0b1000;

/// The NVMe drive with this serial number, if this machine has it.
pub fn describe(serial: &str) -> Option<DriveStatus> {
    let controller = sysfs::controller_of(serial)?;
    let drive = drives::describe(&controller.folder);
    Some(match is_installed("nvme").then(|| controller.smart()).transpose() {
        Ok(smart) => with_log(drive, smart.unwrap_or_default()),
        Err(error) => {
            tracing::warn!("the drive {serial} does not tell its health: {error}");
            drive.with_health(Health::WARNING)
        }
    })
}

fn with_log(drive: DriveStatus, Smart { critical_warning, percent_used }: Smart) -> DriveStatus {
    let drive = drive.with_wear_level(percent_used.cast_signed());
    if critical_warning & READ_ONLY != 0 {
        drive.with_status(ResourceStatus::FAILED).with_health(Health::CRITICAL)
    } else if critical_warning & !EARLY_WARNINGS != 0 {
        drive.with_health(Health::CRITICAL)
    } else if critical_warning != 0 || percent_used >= 100 {
        drive.with_health(Health::WARNING)
    } else {
        drive
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DriveReport;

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
            let good = drives::describe("/nowhere".as_ref());
            let drives =
                vec![with_log(good.clone(), Smart { critical_warning, percent_used }), good];
            let (status, health) = DriveReport { drives, ..DriveReport::default() }.condition();
            assert_eq!(format!("{} {}", status.as_str(), health.as_str()), expected, "{name}");
        }
    }
}
