//! A logical volume on another node's drives, as a compute has it. The compute has no record: the
//! ClientMount says all that it needs, and the kernel remembers the rest.

use std::path::PathBuf;

use warren_api::dws::LvmDevice;

use super::sysfs;
use crate::Error;
use crate::mount::Medium;
use crate::pool::logical::is_name;
use crate::pool::lvm::report::has_group;
use crate::pool::{Logical, obstacle_to_lvm};
use crate::shell::Variables;

pub struct Attached {
    pub volume: Logical,
    /// Each drive's serial number, and the number and the GUID of the namespace on it.
    namespaces: Vec<(String, u32, String)>,
}

impl Attached {
    /// Nothing unless `device` names a volume and the namespaces that it lies on.
    pub fn of(device: &LvmDevice) -> Option<Self> {
        let mut volume = Logical::named(&device.volume_group, &device.logical_volume);
        let (lines, given) = (&mut volume.lines, device.activation.clone());
        (lines.vg_change.lock_start, lines.vg_change.lock_stop) =
            (given.lock_start, given.lock_stop);
        (lines.lv_change.activate, lines.lv_change.deactivate) = (given.activate, given.deactivate);
        let each = (device.nvme_info.iter()).map(|info| {
            Some((
                info.device_serial.clone(),
                info.namespace_id.parse().ok()?,
                info.namespace_guid.clone(),
            ))
        });
        let namespaces: Vec<_> = each.collect::<Option<_>>()?;
        let is_whole = is_name(&volume.group) && is_name(&volume.name) && !namespaces.is_empty();
        is_whole.then_some(Self { volume, namespaces })
    }

    pub fn activate(&self) -> Result<Medium, Error> {
        if self.volume.is_active() {
            return Ok(self.volume.medium());
        }
        if let Some(obstacle) = obstacle_to_lvm() {
            return Err(Error::Unservable(format!("this node cannot use the volume: {obstacle}")));
        }
        let each = self
            .namespaces
            .iter()
            .map(|(serial, id, guid)| sysfs::await_identified(serial, *id, guid));
        self.volume.activate(&self.variables(&each.collect::<Result<Vec<_>, _>>()?)?)
    }

    /// Does nothing while the volume is still mounted somewhere.
    pub fn deactivate(&self) -> Result<(), Error> {
        if !self.volume.medium().mount_points()?.is_empty() {
            return Ok(());
        }
        let each =
            self.namespaces.iter().filter_map(|(serial, id, _)| sysfs::namespace(serial, *id));
        let (devices, was_active) = (each.collect::<Vec<_>>(), self.volume.is_active());
        let variables = self.variables(&devices)?;
        self.volume.deactivate(&variables)?;
        if self.volume.is_group_active() || (devices.is_empty() && !was_active) {
            return Ok(());
        }
        // LVM cannot find a group whose namespaces have been taken away, and no retry would help.
        match self.volume.stop_locking(&variables) {
            Err(error) if matches!(has_group(&self.volume.group), Ok(false)) => {
                tracing::warn!("leaving a lock space as it is: {error}")
            }
            outcome => outcome?,
        }
        Ok(())
    }

    fn variables(&self, devices: &[PathBuf]) -> Result<Variables, Error> {
        self.volume.describe(Variables::default()).with_devices(devices)
    }
}
