//! A logical volume, and making its device come and go.

use std::fs::File;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use warren_api::nnf::CommandLines;
use warren_host::command::{is_installed, or_else, run_line, run_program};
use warren_host::shell::Variables;

use crate::mount::{MountSource, may_mount};
use crate::{Result, device};

const ACTIVATE: &str = "--activate y --ignoreactivationskip $VG_NAME/$LV_NAME";
const DEACTIVATE: &str = "--activate n $VG_NAME/$LV_NAME";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Logical {
    pub group: String,
    pub name: String,
    /// How many volumes are to divide the group among them.
    #[serde(default)]
    pub sharers: usize,
    /// The LVM lines that the volume is made and removed with.
    #[serde(default)]
    pub lines: CommandLines,
}

/// Why this process could not use LVM, if it could not.
pub fn obstacle_to_lvm() -> Option<&'static str> {
    // Opening the control device has the kernel load the module.
    let has_mapper = || {
        File::open("/dev/mapper/control").is_ok()
            || Path::new("/sys/class/misc/device-mapper").exists()
    };
    if !may_mount() {
        Some("LVM needs root")
    } else if !is_installed("lvm") {
        Some("lvm is not installed (it is in the package lvm2)")
    } else if !has_mapper() {
        Some("the kernel has no device-mapper (the module dm_mod)")
    } else {
        None
    }
}

/// Whether LVM would take `name` for a name, and not for an option or a path.
pub fn is_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "+_.-".contains(c);
    !matches!(name, "" | "." | "..") && !name.starts_with('-') && name.chars().all(is_allowed)
}

/// Runs `program` with a profile's `line` for its arguments, unless there is none.
pub fn run_step(program: &str, line: &str, variables: &Variables) -> Result<()> {
    if line.trim().is_empty() {
        return Ok(());
    }
    Ok(run_line(&format!("{program} {line}"), variables)?)
}

impl Logical {
    pub fn named(group: &str, name: &str) -> Self {
        Self { group: group.into(), name: name.into(), ..Self::default() }
    }

    /// The volume as LVM's commands name it.
    pub fn path(&self) -> String {
        format!("{}/{}", self.group, self.name)
    }

    pub fn device(&self) -> PathBuf {
        Path::new("/dev/mapper").join(self.group_prefix() + &self.name.replace('-', "--"))
    }

    pub fn source(&self) -> MountSource {
        if self.is_active() { MountSource::Device(self.device()) } else { MountSource::Nothing }
    }

    pub fn is_active(&self) -> bool {
        self.device().exists()
    }

    /// Whether any volume of its group is active.
    pub fn is_group_active(&self) -> bool {
        device::entries("/dev/mapper").iter().any(|device| self.is_of_group(device))
    }

    /// `$VG_NAME` and `$LV_NAME`.
    pub fn variables(&self) -> Variables {
        Variables::default().with("VG_NAME", &self.group).with("LV_NAME", &self.name)
    }

    pub fn start_locking(&self, variables: &Variables) -> Result<()> {
        run_step("vgchange", &self.lines.vg_change.lock_start, variables)
    }

    pub fn stop_locking(&self, variables: &Variables) -> Result<()> {
        run_step("vgchange", &self.lines.vg_change.lock_stop, variables)
    }

    pub fn activate(&self, variables: &Variables) -> Result<MountSource> {
        if !self.is_active() {
            self.start_locking(variables)?;
            run_step("lvchange", or_else(&self.lines.lv_change.activate, ACTIVATE), variables)?;
        }
        let event = format!("{} to appear", self.device().display());
        device::wait_for(&event, || self.is_active().then(|| MountSource::Device(self.device())))
    }

    pub fn deactivate(&self, variables: &Variables) -> Result<()> {
        if !self.is_active() {
            return Ok(());
        }
        let line = or_else(&self.lines.lv_change.deactivate, DEACTIVATE);
        let outcome = run_step("lvchange", line, variables);
        // LVM cannot help once the drives have gone. Neither removes a device that is open.
        if self.is_active() {
            let (device, how) = (self.device(), Path::new("remove"));
            run_program("dmsetup", &[how, &device])
                .map_err(|e| outcome.err().unwrap_or(e.into()))?;
        }
        Ok(())
    }

    fn group_prefix(&self) -> String {
        self.group.replace('-', "--") + "-"
    }

    fn is_of_group(&self, device: &Path) -> bool {
        let name = device.file_name().unwrap_or_default().to_string_lossy();
        // The volume that holds sanlock's leases is active for as long as the lock space runs.
        let rest = name.strip_prefix(&self.group_prefix());
        rest.is_some_and(|rest| !rest.starts_with('-') && rest != "lvmlock")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_is_told_from_those_of_groups_with_like_names() {
        let volume = Logical::named("a-b_0", "lv-1");
        assert_eq!(volume.device(), Path::new("/dev/mapper/a--b_0-lv--1"));
        let cases = [("a-b_0", "lv-2", true), ("a-b_0-c", "lv", false), ("a-b_0_1", "lv", false)];
        for (group, name, expected) in cases {
            assert_eq!(volume.is_of_group(&Logical::named(group, name).device()), expected);
        }
    }
}
