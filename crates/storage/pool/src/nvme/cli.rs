//! A drive's management commands, by way of nvme-cli 2.

use std::collections::BTreeSet;

use bytesize::ByteSize;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use warren_host::command::{read_json, run_program};

use super::sysfs::{self, Controller};
use crate::device::{node_of, number};
use crate::{Error, Result};

/// How much a drive may add to the size that it is asked for.
const COARSEST_GRANULARITY: u64 = 8 << 30;

#[derive(Debug, Deserialize)]
pub struct Identity {
    #[serde(rename = "unvmcap", deserialize_with = "number")]
    pub free_bytes: u64,
    oacs: u64,
    cmic: u64,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Smart {
    #[serde(deserialize_with = "number")]
    pub critical_warning: u64,
    pub percent_used: u64,
}

#[derive(Debug, Deserialize)]
pub struct NamespaceIdentity {
    nsze: u64,
    flbas: usize,
    lbafs: Vec<BlockFormat>,
    #[serde(deserialize_with = "number")]
    nvmcap: u64,
    nguid: String,
    eui64: String,
}

#[derive(Debug, Deserialize)]
struct BlockFormat {
    ds: u32,
}

impl Identity {
    pub fn manages_namespaces(&self) -> bool {
        self.oacs & 0b1000 != 0
    }

    pub fn has_other_controllers(&self) -> bool {
        self.cmic & 0b10 != 0
    }
}

impl NamespaceIdentity {
    /// What the namespace takes from the drive, which may hand out space in larger pieces than it shows.
    pub fn bytes(&self) -> u64 {
        let format = self.lbafs.get(self.flbas & 0xf | (self.flbas >> 1) & 0x30);
        let block = format.and_then(|format| 1u64.checked_shl(format.ds)).unwrap_or(0);
        self.nsze.saturating_mul(block).max(self.nvmcap)
    }

    /// Empty if the drive gives the namespace no identifier.
    pub fn guid(&self) -> String {
        let given = [&self.nguid, &self.eui64].into_iter().find(|id| id.contains(|c| c != '0'));
        given.cloned().unwrap_or_default()
    }
}

impl Controller {
    pub fn identify(&self) -> Result<Identity> {
        self.ask("id-ctrl", &[])
    }

    pub fn smart(&self) -> Result<Smart> {
        self.ask("smart-log", &[])
    }

    /// Every namespace of the drive, attached or not.
    pub fn namespaces(&self) -> Result<BTreeSet<u32>> {
        Ok(column(&self.ask("list-ns", &["--all"])?, "nsid_list", "nsid"))
    }

    pub fn attached_namespaces(&self) -> Result<BTreeSet<u32>> {
        Ok(column(&self.ask("list-ns", &[])?, "nsid_list", "nsid"))
    }

    pub fn identify_namespace(&self, id: u32) -> Result<NamespaceIdentity> {
        self.ask("id-ns", &["--force", &format!("--namespace-id={id}")])
    }

    /// Every controller that the drive is known to have, online or not.
    pub fn siblings(&self) -> Result<BTreeSet<u16>> {
        Ok(&self.listed_siblings()? | &self.offline_siblings())
    }

    /// The drive's controllers that a host could use.
    pub fn online_siblings(&self) -> Result<BTreeSet<u16>> {
        Ok(&self.listed_siblings()? - &self.offline_siblings())
    }

    fn listed_siblings(&self) -> Result<BTreeSet<u16>> {
        Ok(column(&self.ask("list-ctrl", &[])?, "ctrl_list", "ctrl_id"))
    }

    fn offline_siblings(&self) -> BTreeSet<u16> {
        // Only a drive with virtual functions knows the command.
        offline(&self.ask::<Value>("list-secondary", &[]).unwrap_or_default())
    }

    pub fn holders(&self, namespace: u32) -> Result<BTreeSet<u16>> {
        let listed = self.ask("list-ctrl", &[&format!("--namespace-id={namespace}")])?;
        Ok(column(&listed, "ctrl_list", "ctrl_id"))
    }

    /// The drive chooses the new namespace's number.
    pub fn create(&self, bytes: u64, is_shared: bool) -> Result<()> {
        let with_blocks_of = |size: u64| {
            let (blocks, sharing) = (bytes.div_ceil(size), u8::from(is_shared));
            let options =
                format!("--nsze={blocks} --ncap={blocks} --block-size={size} --nmic={sharing}");
            self.tell("create-ns", &options.split(' ').collect::<Vec<_>>())
        };
        let says = |outcome: &Result<()>, words: &str| matches!(outcome, Err(Error::Command(error)) if error.printed(words));
        let mut outcome = with_blocks_of(4096);
        if says(&outcome, "block size") {
            outcome = with_blocks_of(512);
        }
        let lack = if says(&outcome, "insufficient capacity") {
            format!("no room for {}", ByteSize(bytes))
        } else if says(&outcome, "identifier unavailable") {
            "as many namespaces as it can".into()
        } else {
            return outcome;
        };
        Err(Error::DrivesFull(format!("the drive {} has {lack}", self.serial)))
    }

    /// The namespace that the drive has gained since `before`, if there is just one and it is such
    /// as [`Self::create`] would have made for `bytes`.
    pub fn new_namespace(
        &self,
        before: &BTreeSet<u32>,
        bytes: u64,
    ) -> Result<Option<(u32, NamespaceIdentity)>> {
        let [id] = Vec::from_iter(&self.namespaces()? - before)[..] else { return Ok(None) };
        let found = self.identify_namespace(id)?;
        let sizes = bytes..=bytes.saturating_add(COARSEST_GRANULARITY);
        Ok((sizes.contains(&found.bytes()) && self.holders(id)?.is_empty()).then_some((id, found)))
    }

    pub fn detach_and_delete(&self, namespace: u32) -> Result<()> {
        self.detach(namespace, &self.holders(namespace)?)?;
        sysfs::await_departure(&self.serial, namespace)?;
        self.tell("delete-ns", &[&format!("--namespace-id={namespace}")])
    }

    pub fn attach(&self, namespace: u32, controllers: &BTreeSet<u16>) -> Result<()> {
        self.change_holders("attach-ns", namespace, controllers)
    }

    pub fn detach(&self, namespace: u32, controllers: &BTreeSet<u16>) -> Result<()> {
        self.change_holders("detach-ns", namespace, controllers)
    }

    fn change_holders(&self, verb: &str, namespace: u32, ids: &BTreeSet<u16>) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let list = ids.iter().map(u16::to_string).collect::<Vec<_>>().join(",");
        self.tell(verb, &[&format!("--namespace-id={namespace}"), &format!("--controllers={list}")])
    }

    fn ask<T: DeserializeOwned>(&self, verb: &str, options: &[&str]) -> Result<T> {
        let device = node_of(&self.folder).display().to_string();
        Ok(read_json("nvme", &[&[verb, &device], options, &["--output-format=json"]].concat())?)
    }

    fn tell(&self, verb: &str, options: &[&str]) -> Result<()> {
        let device = node_of(&self.folder).display().to_string();
        Ok(run_program("nvme", &[&[verb, &device], options].concat()).map(drop)?)
    }
}

/// One field of each row of a list, which is left out when it is empty.
fn column<T: TryFrom<u64> + Ord>(listing: &Value, list: &str, field: &str) -> BTreeSet<T> {
    let rows = listing[list].as_array().into_iter().flatten();
    rows.filter_map(|row| row[field].as_u64()?.try_into().ok()).collect()
}

fn offline(secondaries: &Value) -> BTreeSet<u16> {
    let rows = secondaries["secondary-controllers"].as_array().into_iter().flatten();
    let offline = rows.filter(|row| row["secondary-controller-state"] == 0);
    offline
        .filter_map(|row| row["secondary-controller-identifier"].as_u64()?.try_into().ok())
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn numbers_are_read_in_each_of_their_spellings() {
        for warning in [json!(8), json!("8"), json!({ "value": 8, "ro": 1 })] {
            let log = json!({ "critical_warning": warning, "percent_used": 3 });
            assert_eq!(from_value::<Smart>(log).unwrap().critical_warning, 8);
        }
        assert!(from_value::<Identity>(json!({ "unvmcap": "1,0", "oacs": 8, "cmic": 0 })).is_err());
    }

    #[test]
    fn a_namespace_counts_for_what_it_takes_from_the_drive() {
        let namespace = |nvmcap: &str, nguid: &str| {
            let formats = json!([{ "ds": 9 }, { "ds": 12 }]);
            let fields = json!({ "nsze": 10, "flbas": 0x11, "lbafs": formats, "nvmcap": nvmcap,
                "nguid": nguid, "eui64": "0e" });
            let namespace: NamespaceIdentity = from_value(fields).unwrap();
            (namespace.bytes(), namespace.guid())
        };
        assert_eq!(namespace("0", "0000"), (40960, "0e".into()));
        assert_eq!(namespace("65536", "00a0"), (65536, "00a0".into()));
    }
}
