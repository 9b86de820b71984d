//! The `memory` source: NUMA, swap, huge pages and NVDIMMs.

use super::devices::named;
use super::files::Files;
use super::found::Found;
use crate::notation::huge_pages;

const HUGE_PAGES: &str = "/sys/kernel/mm/hugepages";

pub fn scan(files: &Files, found: &mut Found) {
    if let Some(nodes) = files.list("/sys/bus/node/devices") {
        let is_numa = nodes.len() > 1;
        found.label_if("numa", is_numa);
        let facts = [("is_numa", is_numa.to_string()), ("node_count", nodes.len().to_string())];
        found.attributes("numa", facts);
    }

    if let Some(table) = files.text("/proc/swaps") {
        // The first row is the heading.
        let swaps = table.lines().filter(|row| !row.trim().is_empty()).count() > 1;
        found.label_if("swap", swaps);
        found.attributes("swap", [("enabled", swaps.to_string())]);
    }

    let modules = named(files, "/sys/bus/nd/devices", &["devtype", "mode"]).unwrap_or_default();
    found.label_if("nv.present", !modules.is_empty());
    found.label_if(
        "nv.dax",
        modules.iter().any(|it| it.get("devtype").is_some_and(|t| t == "nd_dax")),
    );
    found.instances("nv", modules);

    let pool = |name: String| {
        let (resource, _) = huge_pages(&name)?;
        Some((resource, files.number(&format!("{HUGE_PAGES}/{name}/nr_hugepages"))?))
    };
    let pools = Vec::from_iter(files.list(HUGE_PAGES).into_iter().flatten().filter_map(pool));
    let enabled = ("enabled".into(), pools.iter().any(|(_, count)| *count > 0).to_string());
    let counts = pools.into_iter().map(|(name, count)| (name, count.to_string()));
    found.attributes("hugepages", counts.chain([enabled]));
}
