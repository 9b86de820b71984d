//! What placement needs to know of the cluster besides its Storages.

use std::collections::{HashMap, HashSet};

use warren_api::dws::ComputeNode;
use warren_api::nnf::NODE_NAME;
use warren_kit::{Meta, Pass};
use warren_plan::names::{on_node, system_key};

use super::Operator;
use super::allocation::layout::{is_lustre, is_mgt};
use super::placement::{Error, Inventory};

pub fn external_computes(operator: &Operator, pass: &Pass) -> HashSet<String> {
    let system = operator.systems.get(pass, &system_key());
    let computes = system.iter().flat_map(|system| &system.spec.external_compute_nodes);
    computes.map(|compute| compute.name.clone()).collect()
}

/// The storage nodes that run a Lustre management server, or are about to.
pub fn nodes_with_mgt(operator: &Operator, pass: &Pass) -> HashSet<String> {
    let mut storages = operator.nnf_storages.all(pass);
    storages.retain(|storage| is_lustre(storage));
    let sets = storages.iter().flat_map(|storage| &storage.spec.allocation_sets);
    let with_mgt = sets.filter(|set| set.target_type.is_some_and(is_mgt));
    with_mgt.filter_map(|set| Some(set.nodes.first()?.name.clone())).collect()
}

/// A SystemConfiguration may attach any compute, but the agent knows whom its pool can serve.
pub fn check_served(
    operator: &Operator,
    pass: &Pass,
    inventory: &Inventory,
    computes: &[ComputeNode],
) -> Result<(), Error> {
    for ComputeNode { name, .. } in computes {
        let Some(node) = inventory.node_of(name) else { continue };
        let report = operator.nnf_nodes.get(pass, &on_node(node, NODE_NAME));
        let served = report.as_ref().and_then(|report| report.status.as_ref());
        if served.is_some_and(|status| !status.servers.iter().any(|host| host.hostname == *name)) {
            return Err(Error::OtherMachine { compute: name.clone(), node: node.into() });
        }
    }
    Ok(())
}

/// What jobs hold or are about to, by storage node. The nodes' own reports are seconds behind.
pub fn promised_bytes(operator: &Operator, pass: &Pass) -> HashMap<String, u64> {
    let mut promised = HashMap::<_, u64>::new();
    for servers in operator.servers.all(pass) {
        let was_built = servers.status.as_ref().is_some_and(|status| status.ready);
        let storage = operator.nnf_storages.get(pass, &servers.key());
        if was_built && storage.is_none() {
            continue;
        }
        if was_built && storage.is_some_and(|storage| storage.spec.sealed) {
            // It will never need more than its nodes say that it has now.
            let sets = servers.status.iter().flat_map(|status| &status.allocation_sets);
            for (node, held) in sets.flat_map(|set| &set.storage) {
                let sum = promised.entry(node.clone()).or_default();
                *sum = sum.saturating_add(held.allocation_size);
            }
            continue;
        }
        for set in &servers.spec.allocation_sets {
            for node in &set.storage {
                let sum = promised.entry(node.name.clone()).or_default();
                *sum = sum.saturating_add(
                    set.allocation_size.saturating_mul(node.allocation_count as u64),
                );
            }
        }
    }
    promised
}
