//! A SystemConfiguration from the agents that report in, for sites that write none.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use warren_api::dws::{
    AttachedCompute, ComputeNode, StorageNode, SystemConfiguration, node_of_storage, storage_names,
};
use warren_api::nnf::NnfNode;
use warren_api::node_namespace;
use warren_api::site::NvmeHost;
use warren_kit::{Meta, Pass, Result};
use warren_plan::names::{DERIVED_GENERATION, STORAGE_NODE_TYPE, is_derived, system_key};

use crate::Operator;

/// For users' containers and shared file systems. They lie below Kubernetes' node ports and the kernel's ephemeral ones.
const PORTS: &str = "19000-19999";

pub async fn reconcile(operator: &Operator, pass: &Pass) -> Result<()> {
    let existing = operator.systems.get(pass, &system_key());
    let generation = existing.as_ref().and_then(|system| system.metadata.generation).unwrap_or(0);
    if !existing.as_deref().is_none_or(is_derived) {
        return Ok(());
    }
    let nodes = storage_nodes(&operator.nnf_nodes.all(pass), operator.settings.is_for_flux);
    let ports = vec![IntOrString::String(PORTS.into())];
    let external = external_computes(&operator.nvme_hosts.all(pass), &nodes);
    let is_current = |it: &Arc<SystemConfiguration>| {
        it.spec.storage_nodes == nodes
            && it.spec.external_compute_nodes == external
            && !it.spec.ports.is_empty()
    };
    if nodes.is_empty() || existing.as_ref().is_some_and(is_current) {
        return Ok(());
    }
    let derive = |system: &mut SystemConfiguration| {
        (system.spec.storage_nodes, system.spec.ports) = (nodes, ports);
        system.spec.external_compute_nodes = external;
        system.set_annotation(DERIVED_GENERATION, (generation + 1).to_string());
    };
    let blank = SystemConfiguration::default().with_metadata(system_key().metadata());
    operator.systems.create_or_update(existing, blank, derive).await.map(drop)
}

/// The computes that have no flash but what they reach over the network.
fn external_computes(hosts: &[Arc<NvmeHost>], nodes: &[StorageNode]) -> Vec<ComputeNode> {
    let attached = nodes.iter().flat_map(|node| &node.computes_access).map(|it| &*it.name);
    let known: HashSet<_> =
        nodes.iter().map(|node| node_of_storage(&node.name)).chain(attached).collect();
    let own = hosts.iter().filter(|host| host.namespace() == node_namespace(&host.spec.node));
    let names: BTreeSet<_> =
        own.map(|host| &*host.spec.node).filter(|it| !known.contains(it)).collect();
    names.into_iter().map(|name| ComputeNode::default().with_name(name)).collect()
}

fn storage_nodes(reports: &[Arc<NnfNode>], is_for_flux: bool) -> Vec<StorageNode> {
    // An agent can write only in its own namespace, and so cannot speak for another node.
    let own =
        reports.iter().filter(|report| report.namespace() == node_namespace(&report.spec.name));
    let reported = own.filter_map(|report| Some((&report.spec.name, report.status.as_ref()?)));
    let nodes = reported.collect::<BTreeMap<_, _>>().into_iter().map(|(name, status)| {
        let named = status.servers.iter().filter(|server| !server.hostname.is_empty());
        let computes = named.filter_map(|server| {
            let index = server.id.parse::<usize>().ok()?.checked_sub(1)?;
            Some(AttachedCompute::default().with_name(&server.hostname).with_index(index))
        });
        let computes = Vec::from_iter(computes);
        let [own_name, pool_name] = storage_names(name);
        let is_compute = computes.iter().any(|compute| compute.name == own_name);
        StorageNode::default()
            .with_name(if is_for_flux && is_compute { pool_name } else { own_name })
            .with_node_type(STORAGE_NODE_TYPE)
            .with_computes_access(computes)
    });
    nodes.collect()
}
