//! A logical volume on another node's drives, as a compute has it. The compute has no record: it
//! is told all that it needs, and the kernel remembers the rest.

use super::sysfs;
use crate::logical::is_name;
use crate::lvm_report::has_group;
use crate::mount::MountSource;
use crate::{Error, Logical, Result, obstacle_to_lvm};

pub struct RemoteVolume {
    pub volume: Logical,
    /// Each drive's serial number, and the number and the GUID of the namespace on it.
    namespaces: Vec<(String, u32, String)>,
}

impl RemoteVolume {
    /// Gives nothing unless the volume has valid names, and lies on at least one namespace.
    pub fn new(volume: Logical, namespaces: Vec<(String, u32, String)>) -> Option<Self> {
        let is_whole = is_name(&volume.group) && is_name(&volume.name) && !namespaces.is_empty();
        is_whole.then_some(Self { volume, namespaces })
    }

    pub fn activate(&self) -> Result<MountSource> {
        if self.volume.is_active() {
            return Ok(self.volume.source());
        }
        if let Some(obstacle) = obstacle_to_lvm() {
            return Err(Error::Unservable(format!("this node cannot use the volume: {obstacle}")));
        }
        let mut devices = Vec::new();
        for (serial, id, guid) in &self.namespaces {
            devices.push(sysfs::await_identified(serial, *id, guid)?);
        }
        self.volume.activate(&self.volume.variables().with_devices(&devices))
    }

    /// Does nothing while the volume is still mounted somewhere.
    pub fn deactivate(&self) -> Result<()> {
        if !self.volume.source().mount_points()?.is_empty() {
            return Ok(());
        }
        let each =
            self.namespaces.iter().filter_map(|(serial, id, _)| sysfs::namespace(serial, *id));
        let (devices, was_active) = (each.collect::<Vec<_>>(), self.volume.is_active());
        let variables = self.volume.variables().with_devices(&devices);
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
}
