//! NUMA nodes as sysfs shows them. A file that is missing or garbled costs only its own figure.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::ops::RangeInclusive;

use super::Error;
use crate::machine::Machine;
use crate::notation::{cpu_list, huge_pages};

const NODES: &str = "/sys/devices/system/node";

/// Each NUMA node by its number. The numbers can have gaps.
pub(super) type Hardware = BTreeMap<i64, NumaNode>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct NumaNode {
    pub cpus: Vec<RangeInclusive<u32>>,
    /// To each node, in order of number.
    pub distances: Vec<i64>,
    /// Bytes of `memory`, `hugepages-2Mi` and so on.
    pub memory: BTreeMap<String, u64>,
}

impl NumaNode {
    pub(super) fn has_cpu(&self, cpu: i64) -> bool {
        u32::try_from(cpu).is_ok_and(|cpu| self.cpus.iter().any(|range| range.contains(&cpu)))
    }

    pub(super) fn cpu_count(&self) -> u64 {
        self.cpus.iter().map(|range| u64::from(range.end() - range.start()) + 1).sum()
    }
}

pub(super) fn read(machine: &Machine) -> Result<Hardware, Error> {
    let names = match machine.list(NODES) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        names => names.map_err(|cause| Error::file(NODES, cause))?,
    };
    let hardware: Hardware = names
        .iter()
        .filter_map(|name| {
            let folder = format!("{NODES}/{name}");
            Some((name.strip_prefix("node")?.parse().ok()?, read_node(machine, &folder)))
        })
        .collect();
    if !hardware.is_empty() {
        return Ok(hardware);
    }
    // A kernel built without NUMA. The kubelet calls the whole machine node 0.
    let path = "/sys/devices/system/cpu/online";
    let online = machine.read(path).map_err(|cause| Error::file(path, cause))?;
    let node = NumaNode {
        cpus: cpu_list(&online).unwrap_or_default(),
        distances: vec![10],
        memory: read_memory(machine, "/proc/meminfo", "/sys/kernel/mm/hugepages"),
    };
    Ok([(0, node)].into())
}

fn read_node(machine: &Machine, folder: &str) -> NumaNode {
    let text = |name| machine.read(format!("{folder}/{name}")).unwrap_or_default();
    let distances: Result<_, _> = text("distance").split_whitespace().map(str::parse).collect();
    NumaNode {
        cpus: cpu_list(&text("cpulist")).unwrap_or_default(),
        distances: distances.unwrap_or_default(),
        memory: read_memory(machine, &format!("{folder}/meminfo"), &format!("{folder}/hugepages")),
    }
}

fn read_memory(machine: &Machine, meminfo: &str, hugepages: &str) -> BTreeMap<String, u64> {
    let total = machine.read(meminfo).ok().and_then(|text| {
        let kib: u64 = text.split_once("MemTotal:")?.1.split_whitespace().next()?.parse().ok()?;
        Some(("memory".into(), kib.checked_mul(1024)?))
    });
    let pages = machine.list(hugepages).unwrap_or_default().into_iter().filter_map(|name| {
        let (resource, kib) = huge_pages(&name)?;
        let count = machine.read(format!("{hugepages}/{name}/nr_hugepages")).ok()?.parse().ok()?;
        Some((resource, kib.checked_mul(1024)?.checked_mul(count)?))
    });
    total.into_iter().chain(pages).collect()
}
