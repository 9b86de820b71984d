//! What LVM says of a volume group.

use serde::Deserialize;
use warren_host::command::read_json;

use crate::device::number;
use crate::{Error, Result};

#[derive(Debug, Default)]
pub struct Group {
    pub extent_bytes: u64,
    pub physical: Vec<PhysicalVolume>,
    pub logical: Vec<LogicalVolume>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct PhysicalVolume {
    #[serde(rename = "pv_name")]
    pub device: String,
    #[serde(rename = "pv_uuid")]
    pub uuid: String,
    #[serde(rename = "pv_attr")]
    pub flags: String,
    #[serde(rename = "pv_pe_count", deserialize_with = "number")]
    pub extents: u64,
    #[serde(rename = "pv_pe_alloc_count", deserialize_with = "number")]
    pub used_extents: u64,
}

#[derive(Debug, Deserialize)]
pub struct LogicalVolume {
    #[serde(rename = "lv_name")]
    pub name: String,
    #[serde(rename = "lv_size", deserialize_with = "number")]
    pub bytes: u64,
    #[serde(rename = "lv_tags")]
    tags: String,
}

#[derive(Deserialize)]
struct Reports<T> {
    report: Vec<T>,
}

#[derive(Deserialize)]
struct FullReport {
    vg: Vec<Summary>,
    pv: Vec<PhysicalVolume>,
    lv: Vec<LogicalVolume>,
}

#[derive(Deserialize)]
struct Summary {
    #[serde(deserialize_with = "number")]
    vg_extent_size: u64,
}

#[derive(Deserialize)]
struct Memberships {
    pv: Vec<Membership>,
}

/// A device that LVM has labelled.
#[derive(Deserialize)]
pub struct Membership {
    #[serde(rename = "pv_name")]
    pub device: String,
    /// Empty if the device is in no group.
    #[serde(rename = "vg_name")]
    pub group: String,
}

/// Unlike asking for the group by name, this tells one that is not there from a failure.
pub fn has_group(name: &str) -> Result<bool> {
    Ok(memberships()?.iter().any(|member| member.group == name))
}

/// Every physical volume on this machine.
pub fn memberships() -> Result<Vec<Membership>> {
    let arguments = ["pvs", "--reportformat=json", "--options=pv_name,vg_name"];
    let reports: Reports<Memberships> = read_json("lvm", &arguments)?;
    Ok(reports.report.into_iter().flat_map(|report| report.pv).collect())
}

impl Group {
    /// Reads the group in one command, so that its parts agree.
    pub fn read(name: &str) -> Result<Self> {
        let options = "fullreport --reportformat=json --units=b --nosuffix \
            --configreport=vg --options=vg_extent_size \
            --configreport=pv --options=pv_name,pv_uuid,pv_attr,pv_pe_count,pv_pe_alloc_count \
            --configreport=lv --options=lv_name,lv_size,lv_tags \
            --configreport=seg --options=segtype --configreport=pvseg --options=pvseg_start";
        let arguments: Vec<_> = options.split_whitespace().chain([name]).collect();
        let report = read_json::<Reports<FullReport>>("lvm", &arguments)?.report.pop();
        let group = report.and_then(|FullReport { vg, pv, lv }| {
            let extent_bytes = vg.first()?.vg_extent_size;
            (extent_bytes > 0).then_some(Self { extent_bytes, physical: pv, logical: lv })
        });
        group.ok_or_else(|| Error::Device(format!("LVM says nothing of the volume group {name}")))
    }

    pub fn volume(&self, name: &str) -> Option<&LogicalVolume> {
        self.logical.iter().find(|volume| volume.name == name)
    }

    pub fn free_bytes(&self) -> u64 {
        self.physical.iter().map(PhysicalVolume::free_extents).sum::<u64>() * self.extent_bytes
    }
}

impl PhysicalVolume {
    pub fn is_missing(&self) -> bool {
        self.flags.contains('m')
    }

    /// The extents that LVM would hand out.
    pub fn free_extents(&self) -> u64 {
        let is_open = self.flags.starts_with('a') && !self.is_missing();
        if is_open { self.extents.saturating_sub(self.used_extents) } else { 0 }
    }
}

impl LogicalVolume {
    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.split(',').any(|own| own == tag)
    }
}
