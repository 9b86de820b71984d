//! A storage node that an administrator has given up. The operator answers in its agent's place, so
//! that no job waits for it: what was to go has gone, and what was to be done has failed.
//!
//! Nothing is destroyed. If the node returns, its pool has volumes that no object accounts for.

use std::collections::BTreeSet;
use std::sync::Arc;

use warren_api::dws::labels::{OWNER_NAME, OWNER_NAMESPACE, OWNER_UID};
use warren_api::dws::{
    Cause, ClientMount, ErrorType, MountState, MountStatus, Reason, ResourceError, Severity,
};
use warren_api::nnf::{NnfDataMovement, NnfNode, NnfNodeBlockStorage, NnfNodeStorage, NnfStorage};
use warren_api::node_namespace;
use warren_kit::{Cache, Key, Meta, Object, Pass, Result};
use warren_plan::layout::{Engine, Layout};
use warren_plan::moosefs;
use warren_plan::names::{ABANDONED_ANNOTATION, LEFT_OUT_ANNOTATION, finalizer};
use warren_plan::shares::{left_out, shares};
use warren_storage_common::client_mounts::{is_unmounted, is_wanted};
use warren_storage_common::ending::Ending;

use crate::Operator;
use crate::ownership::children;

/// Until the annotation has this value, the node's agent is only being asked whether it is there.
pub fn is_abandoned(report: &NnfNode) -> bool {
    report.annotation(ABANDONED_ANNOTATION) == Some("true")
}

pub async fn reconcile(operator: &Operator, pass: &Pass, report: Arc<NnfNode>) -> Result<()> {
    let (node, namespace) = (&report.spec.name, report.namespace());
    if !is_abandoned(&report) || namespace != node_namespace(node) {
        return Ok(());
    }
    let text = format!("the storage node {node} has been given up, with its data");
    let error = ResourceError::new(ErrorType::Internal, Severity::Fatal, &text);
    let error = error.with_reason(Reason::from(Cause::DataLost));

    for movement in within(&operator.movements, pass, namespace) {
        if !movement.is_finished() && !movement.is_deleting() {
            let fail = |it: &mut NnfDataMovement| {
                Ending::Refused(error.clone()).record(it.status.get_or_insert_default())
            };
            operator.movements.update_status_fields(&movement, fail).await?;
        }
    }
    for client in within(&operator.client_mounts, pass, namespace) {
        // The machine may be back as a compute, with mounts of other nodes' storage.
        let mut devices = client.spec.mounts.iter().flat_map(|it| &it.device.device_reference);
        let is_own = devices.any(|it| Key::from(&it.object_reference).namespace == namespace);
        if is_own || client.spec.job.is_none() && !is_wanted(&client) {
            answer_mount(operator, &client, &error).await?;
        }
    }
    for block in within(&operator.block_storages, pass, namespace) {
        operator.block_storages.update_status_fields(&block, |it| answer_block(it, &error)).await?;
    }
    leave_out(operator, pass, node).await?;
    for server in within(&operator.node_storages, pass, namespace) {
        let fail =
            |it: &mut NnfNodeStorage| it.status.get_or_insert_default().error = Some(error.clone());
        if server.spec.shared_server.is_some() {
            operator.node_storages.update_status_fields(&server, fail).await?;
        }
    }
    let_go(&operator.movements, pass, namespace, finalizer::MOVEMENT).await?;
    let_go(&operator.node_storages, pass, namespace, finalizer::NODE_STORAGE).await?;
    let_go(&operator.block_storages, pass, namespace, finalizer::BLOCK_STORAGE).await?;
    let_go(&operator.mgts, pass, namespace, finalizer::LUSTRE_MGT).await
}

fn within<K: Object>(cache: &Cache<K>, pass: &Pass, namespace: &str) -> Vec<Arc<K>> {
    cache.all(pass).into_iter().filter(|it| it.namespace() == namespace).collect()
}

async fn let_go<K: Object>(
    cache: &Cache<K>,
    pass: &Pass,
    namespace: &str,
    finalizer: &str,
) -> Result<()> {
    for object in within(cache, pass, namespace).iter().filter(|it| it.is_deleting()) {
        cache.remove_finalizer(object, finalizer).await?;
    }
    Ok(())
}

/// An unmount that is owed is abandoned as a dead compute's is, which tells its job.
async fn answer_mount(
    operator: &Operator,
    client: &Arc<ClientMount>,
    error: &ResourceError,
) -> Result<()> {
    let cache = &operator.client_mounts;
    if is_wanted(client) {
        let fail = |client: &mut ClientMount| {
            let status = client.status.get_or_insert_default();
            status.mounts = vec![
                MountStatus::default().with_state(MountState::Mounted);
                client.spec.mounts.len()
            ];
            (status.all_ready, status.error) = (false, Some(error.clone()));
        };
        cache.update_status_fields(client, fail).await?;
    } else if !is_unmounted(client) && client.label(OWNER_UID).is_some() {
        cache.update(client, |it| it.set_annotation(ABANDONED_ANNOTATION, "true")).await?;
    } else if client.is_deleting() && !has_process(client) {
        cache.remove_finalizer(client, finalizer::CLIENT_MOUNT).await?;
    }
    Ok(())
}

/// A shared file system's client is a process with a firewall. Only its object says so, which
/// therefore stays for an agent that returns.
fn has_process(client: &ClientMount) -> bool {
    !is_unmounted(client) && client.spec.mounts.iter().any(|mount| mount.device.shared.is_some())
}

fn answer_block(block: &mut NnfNodeBlockStorage, error: &ResourceError) {
    let status = block.status.get_or_insert_default();
    status.observed_generation = block.metadata.generation.unwrap_or_default();
    status.error = (!status.ready).then(|| error.clone());
    let accesses = status.allocations.iter_mut().flat_map(|piece| piece.accesses.values_mut());
    accesses.flat_map(|access| &mut access.exports).for_each(|export| export.abandoned = true);
}

/// Kept results on the other nodes can then still be saved, and a shared file system that has two copies
/// goes on. The node's part leaves the storage, or freeing that after its return would destroy what
/// was never saved.
async fn leave_out(operator: &Operator, pass: &Pass, node: &str) -> Result<()> {
    for part in within(&operator.node_storages, pass, &node_namespace(node)) {
        let owner =
            [OWNER_NAMESPACE, OWNER_NAME].map(|label| part.label(label).unwrap_or_default());
        let storage = operator.nnf_storages.get(pass, &Key::new(owner[0], owner[1]));
        let has_others =
            |it: &NnfStorage| shares(it).is_ok_and(|all| all.iter().any(|it| it.node != node));
        let can_spare = |it: &Arc<NnfStorage>| match Layout::of_storage(it) {
            Layout::PerCompute => it.spec.sealed && has_others(it),
            Layout::JobWide(Engine::MooseFs) => {
                moosefs::can_spare(it, &children(&operator.node_storages, pass, &**it), node)
            }
            Layout::JobWide(Engine::Lustre) => false,
        };
        let Some(storage) = storage.filter(can_spare) else { continue };
        let nodes = BTreeSet::from_iter(left_out(&storage).chain([node]));
        let leave_out = |it: &mut NnfStorage| {
            it.set_annotation(LEFT_OUT_ANNOTATION, Vec::from_iter(nodes).join(","))
        };
        operator.nnf_storages.update(&storage, leave_out).await?;
        // The finalizers go first, or an agent that returned in between would act on the deletion.
        if let Some(block) = operator.block_storages.get(pass, &part.key()) {
            operator.block_storages.remove_finalizer(&block, finalizer::BLOCK_STORAGE).await?;
            operator.block_storages.delete(&block).await?;
        }
        operator.node_storages.remove_finalizer(&part, finalizer::NODE_STORAGE).await?;
        operator.node_storages.delete(&part).await?;
    }
    Ok(())
}
