//! Storage: a storage node's size and condition, for schedulers.

use std::sync::Arc;

use warren_api::dws::labels::STORAGE_TYPE;
use warren_api::dws::{
    AccessProtocol, AttachedNode, ResourceStatus, Storage, StorageMedium, StorageMode,
    StorageState, StorageStatus,
};
use warren_api::nnf::{NODE_NAME, NnfNodeStatus};
use warren_kit::heartbeat::is_ready;
use warren_kit::{Key, Meta, Pass, Result};

use super::system_key;
use crate::names::{STORAGE_NODE_TYPE, on_node};
use crate::operator::Operator;

pub async fn reconcile(operator: &Operator, pass: &Pass, storage: Arc<Storage>) -> Result<()> {
    if storage.label(STORAGE_TYPE) != Some(STORAGE_NODE_TYPE) {
        return Ok(());
    }
    let node = storage.name();
    let mut status = if storage.spec.mode == StorageMode::Live {
        let report = operator.nnf_nodes.get(pass, &on_node(node, NODE_NAME));
        let system = operator.systems.get(pass, &system_key());
        let listed = system.iter().flat_map(|s| &s.spec.storage_nodes).filter(|n| n.name == node);
        let computes = listed.flat_map(|node| &node.computes_access).map(|c| c.name.as_str());
        // A compute need not be in Kubernetes at all, so only a Node that says so is offline.
        let is_offline = |name: &str| {
            operator.nodes.get(pass, &Key::global(name)).is_some_and(|node| !is_ready(&node))
        };
        describe(
            node,
            report.as_ref().and_then(|report| report.status.as_ref()),
            computes,
            is_offline,
        )
    } else {
        storage.status.clone().unwrap_or_default()
    };
    if storage.spec.state == StorageState::Disabled {
        status.status = Some(ResourceStatus::Disabled);
        status.message = "an administrator has disabled it".into();
    } else if storage.spec.mode != StorageMode::Live {
        return Ok(());
    }
    operator
        .storages
        .update_status(pass, &storage, |storage| storage.status = Some(status))
        .await?;
    Ok(())
}

fn describe<'a>(
    node: &str,
    report: Option<&NnfNodeStatus>,
    computes: impl Iterator<Item = &'a str>,
    is_offline: impl Fn(&str) -> bool,
) -> StorageStatus {
    let (condition, message) = match report {
        None => (ResourceStatus::NotPresent, "its agent has not reported in"),
        Some(_) if is_offline(node) => {
            (ResourceStatus::Offline, "its Kubernetes Node is not Ready")
        }
        Some(report) => (report.status.to_dws(), ""),
    };
    let attached = |name: &str, status| AttachedNode::default().with_name(name).with_status(status);
    let mut status = StorageStatus::default()
        .with_status(condition)
        .with_message(message)
        .with_medium(StorageMedium::Nvme)
        .with_capacity(report.map_or(0, |report| report.capacity + report.capacity_allocated));
    status.access.protocol = Some(AccessProtocol::Pcie);
    status.access.servers = vec![attached(node, condition)];
    status.access.computes = computes
        .map(|name| {
            attached(
                name,
                if is_offline(name) { ResourceStatus::Offline } else { ResourceStatus::Ready },
            )
        })
        .collect();
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_is_down_still_shows_its_total_size_and_its_computes() {
        let report = NnfNodeStatus::default()
            .with_status(warren_api::nnf::ResourceStatus::READY)
            .with_capacity(70u64)
            .with_capacity_allocated(30u64);
        let status = describe("a", Some(&report), ["a0", "a1"].into_iter(), |name| name != "a0");
        assert_eq!((status.status, status.capacity), (Some(ResourceStatus::Offline), 100));
        let computes: Vec<_> =
            status.access.computes.iter().map(|c| (c.name.as_str(), c.status)).collect();
        assert_eq!(
            computes,
            [("a0", Some(ResourceStatus::Ready)), ("a1", Some(ResourceStatus::Offline))]
        );
    }
}
