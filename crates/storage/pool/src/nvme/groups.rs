//! The volume group on a reservation's namespaces, made and removed with a profile's lines.

use std::path::{Path, PathBuf};

use warren_api::nnf::CommandLines;
use warren_host::shell::Variables;

use super::plan;
use crate::logical::run_step;
use crate::lvm_report::{Group, Membership, memberships};
use crate::{Error, Logical, Record, Result, Volume};

/// The LVM lines of `profile`, or if it makes no group, lines that need no lock manager.
pub fn lines_for(profile: &CommandLines) -> CommandLines {
    let lines = CommandLines::default();
    if profile.vg_create.trim().is_empty() {
        // Marked to be skipped, so that no host activates another compute's volume by itself.
        let lv_create = "--zero n --activate n --setactivationskip y --size $LV_SIZE \
            --stripes $DEVICE_NUM --name $LV_NAME $VG_NAME";
        // A volume is never moved between devices, so their block sizes may differ.
        let vg_create = "--config devices/allow_mixed_block_sizes=1 --metadatasize 2m \
            --physicalextentsize 4m $VG_NAME $DEVICE_LIST";
        return lines
            .with_vg_create(vg_create)
            .with_lv_create(lv_create)
            .with_lv_remove("$VG_NAME/$LV_NAME")
            .with_vg_remove("$VG_NAME");
    }
    lines
        .with_pv_create(&profile.pv_create)
        .with_pv_remove(&profile.pv_remove)
        .with_vg_create(&profile.vg_create)
        .with_vg_change(profile.vg_change.clone())
        .with_vg_remove(&profile.vg_remove)
        .with_lv_create(&profile.lv_create)
        .with_lv_change(profile.lv_change.clone())
        .with_lv_remove(&profile.lv_remove)
}

/// Settles the name of the group of the volume `id`. A job that is given one node twice has two
/// reservations there whose groups would have the same name.
pub fn name_group(record: &mut Record, id: &str) -> Result<Option<Logical>> {
    let own = record.volumes.get(id).ok_or_else(|| Error::Lost(id.into()))?;
    let others = record.volumes.iter().filter(|(other, _)| *other != id).map(|(_, volume)| volume);
    let (siblings, unrelated): (Vec<_>, Vec<_>) =
        others.partition(|v| v.reservation == own.reservation);
    let names = |volumes: &[&Volume]| -> Vec<Logical> {
        volumes.iter().filter_map(|volume| volume.logical.clone()).collect()
    };
    let is_clash = |other: &&Volume| other.object != own.object || other.logical.is_none();
    if let Some(other) = siblings.iter().copied().find(is_clash) {
        return Err(Error::StillNeeded(format!("the NnfNodeStorage {}", other.object)));
    }
    let Some(mut logical) = own.logical.clone() else { return Ok(None) };
    let taken = names(&unrelated);
    let is_free = |group: &String| taken.iter().all(|other| other.group != *group);
    let unlike = || format!("{}_{}", logical.group, own.reservation);
    let shared = names(&siblings).into_iter().map(|sibling| sibling.group);
    logical.group = shared.chain([logical.group.clone()]).find(is_free).unwrap_or_else(unlike);
    record.volumes.entry(id.into()).and_modify(|own| own.logical = Some(logical.clone()));
    Ok(Some(logical))
}

/// One logical volume, with the devices of its group.
pub struct Stack<'a> {
    pub volume: &'a Logical,
    pub devices: Vec<PathBuf>,
    pub variables: Variables,
}

impl<'a> Stack<'a> {
    pub fn new(volume: &'a Logical, bytes: u64, devices: Vec<PathBuf>) -> Self {
        let variables = volume.variables().with_devices(&devices);
        Self { volume, devices, variables: variables.with("LV_SIZE", plan::size_for_lvm(bytes)) }
    }

    /// Makes whatever is missing.
    pub fn build(&self) -> Result<()> {
        let (lines, labelled) = (&self.volume.lines, self.labelled()?);
        if !labelled.iter().any(|device| device.group == self.volume.group) {
            for device in &self.devices {
                if !labelled.iter().any(|known| Path::new(&known.device) == device) {
                    self.on_device("pvcreate", &lines.pv_create, device)?;
                }
            }
            run_step("vgcreate", &lines.vg_create, &self.variables)?;
        }
        self.volume.start_locking(&self.variables)?;
        let group = Group::read(&self.volume.group)?;
        if group.volume(&self.volume.name).is_none() {
            run_step("lvcreate --yes", &lines.lv_create, &self.with_share(&group))?;
        }
        Ok(())
    }

    /// Removes the volume, and the group if that leaves it empty.
    pub fn dismantle(&self) -> Result<()> {
        let (lines, labelled) = (&self.volume.lines, self.labelled()?);
        let name = &self.volume.group;
        if labelled.iter().any(|device| device.group == *name) {
            self.volume.start_locking(&self.variables)?;
            let group = Group::read(name)?;
            if group.volume(&self.volume.name).is_some() {
                run_step("lvremove --yes", &lines.lv_remove, &self.with_share(&group))?;
            }
            // A volume whose name is in brackets is LVM's own.
            let mut others = group.logical.iter().filter(|other| !other.name.starts_with('['));
            if others.any(|other| other.name != self.volume.name) {
                return Ok(());
            }
            if lines.vg_remove.trim().is_empty() {
                return self.volume.stop_locking(&self.variables);
            }
            run_step("vgremove --yes", &lines.vg_remove, &self.variables)?;
        }
        let mut freed =
            labelled.iter().filter(|device| device.group.is_empty() || device.group == *name);
        freed
            .try_for_each(|d| self.on_device("pvremove --yes", &lines.pv_remove, d.device.as_ref()))
    }

    fn with_share(&self, group: &Group) -> Variables {
        let extents: Vec<_> = group.physical.iter().map(|device| device.extents).collect();
        self.variables
            .clone()
            .with("PERCENT_VG", plan::share_of_group(&extents, self.volume.sharers))
    }

    fn on_device(&self, program: &str, line: &str, device: &Path) -> Result<()> {
        run_step(program, line, &Variables::default().with_path("DEVICE", device))
    }

    /// The group's devices that are physical volumes already.
    fn labelled(&self) -> Result<Vec<Membership>> {
        let mut all = memberships()?;
        for known in &mut all {
            // LVM may know a device by one of its links.
            if let Ok(real) = std::fs::canonicalize(&known.device) {
                known.device = real.display().to_string();
            }
        }
        all.retain(|known| self.devices.iter().any(|device| Path::new(&known.device) == device));
        Ok(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;

    #[test]
    fn a_group_is_shared_only_within_its_reservation() {
        let mut record = Record::new(Kind::Nvme, 0);
        let mut add = |id: &str, object: &str, reservation: &str| {
            let (object, reservation) = (object.into(), reservation.into());
            let logical = Some(Logical::named("u_0", id));
            record
                .volumes
                .insert(id.into(), Volume { object, reservation, logical, ..Volume::default() });
            name_group(&mut record, id).map(|logical| logical.unwrap().group)
        };
        assert_eq!(add("a-0", "a", "r").unwrap(), "u_0");
        assert_eq!(add("b-0", "b", "s").unwrap(), "u_0_s");
        assert_eq!(add("a-1", "a", "r").unwrap(), "u_0");
        assert_eq!(add("b-1", "b", "s").unwrap(), "u_0_s");
        assert!(matches!(add("c-0", "c", "r"), Err(Error::StillNeeded(_))));
    }
}
