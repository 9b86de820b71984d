//! Storage: a storage node's size and condition, for schedulers.

use std::sync::Arc;

use warren_api::dws::labels::STORAGE_TYPE;
use warren_api::dws::{ResourceStatus, Storage, StorageMode, StorageState, node_of_storage};
use warren_api::nnf::{NODE_NAME, NnfNode, NodeState};
use warren_kit::{Key, Meta, Pass, Result};
use warren_plan::names::{STORAGE_NODE_TYPE, on_node, system_key};

use super::abandoned::is_abandoned;
use super::condition::{self, Observed};
use crate::Operator;

pub async fn reconcile(operator: &Operator, pass: &Pass, storage: Arc<Storage>) -> Result<()> {
    if storage.label(STORAGE_TYPE) != Some(STORAGE_NODE_TYPE) {
        return Ok(());
    }
    let is_disabled = storage.spec.state == StorageState::Disabled;
    if storage.spec.mode != StorageMode::Live {
        if is_disabled {
            let disable = |storage: &mut Storage| {
                storage.status.get_or_insert_default().status = Some(ResourceStatus::Disabled);
            };
            operator.storages.update_status_fields(&storage, disable).await?;
        }
        return Ok(());
    }

    let name = node_of_storage(storage.name());
    let mut report = operator.nnf_nodes.get(pass, &on_node(name, NODE_NAME));
    // First, since the status that is written next is the only record that this is due.
    if let Some(fenced) = report.as_ref().filter(|_| condition::was_just_enabled(&storage)) {
        let lift = |report: &mut NnfNode| report.status.iter_mut().for_each(|s| s.fenced = false);
        report = Some(operator.nnf_nodes.update_status_fields(fenced, lift).await?);
    }

    let system = operator.systems.get(pass, &system_key());
    let listed =
        system.iter().flat_map(|s| &s.spec.storage_nodes).filter(|n| n.name == storage.name());
    let node = |name: &str| operator.nodes.get(pass, &Key::global(name));
    let own = node(name);
    let taints = own.iter().flat_map(|own| &own.spec).flat_map(|spec| &spec.taints).flatten();
    let status = condition::describe(Observed {
        name,
        is_disabled,
        is_abandoned: report.as_deref().is_some_and(is_abandoned),
        drain_reason: storage.spec.drain_reason.as_deref(),
        is_node_disabled: report.as_ref().is_some_and(|it| it.spec.state == NodeState::Disable),
        report: report.as_ref().and_then(|report| report.status.as_ref()),
        taints: taints.map(|taint| taint.key.as_str()).collect(),
        computes: listed.flat_map(|node| &node.computes_access).collect(),
        // A compute need not be in Kubernetes at all, so only a Node that says so is offline.
        is_offline: &|name| node(name).is_some_and(|node| !node.is_ready()),
    });
    operator.storages.update_status(pass, &storage, |s| s.status = Some(status)).await.map(drop)
}
