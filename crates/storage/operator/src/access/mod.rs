//! NnfAccess: attaches storage to its clients and has each of them mount it, and undoes that.

mod abandon;
mod attachment;
pub mod lock;
mod mounting;
pub mod plan;

use std::collections::BTreeMap;
use std::sync::Arc;

use warren_api::dws::labels::OWNER_UID;
use warren_api::dws::{ClientMount, MountState, Workflow};
use warren_api::nnf::{NnfAccess, NnfAccessStatus};
use warren_kit::{Key, Meta, Pass, Result, finish_all};
use warren_plan::names::finalizer;
use warren_plan::outcome::{NodeReport, Step, await_nodes};
use warren_storage_common::client_mounts::{await_processes, progress};
use warren_storage_common::status::publish;

use self::mounting::mount;
use super::Operator;
use super::on_node::await_removal;
use super::ownership::{children, held_up_by, of_removal};

pub async fn reconcile(operator: &Operator, pass: &Pass, mut access: Arc<NnfAccess>) -> Result<()> {
    let (state, outcome) = if access.is_deleting() {
        match remove(operator, pass, &access).await {
            Ok(()) => {
                return operator
                    .accesses
                    .remove_finalizer(&access, finalizer::ACCESS)
                    .await
                    .map(drop);
            }
            stalled => (MountState::Unmounted, stalled),
        }
    } else {
        access = operator.accesses.add_finalizer(&access, finalizer::ACCESS).await?;
        match access.spec.desired_state {
            MountState::Mounted => (MountState::Mounted, mount(operator, pass, &access).await),
            _ => (MountState::Unmounted, unmount(operator, pass, &access).await),
        }
    };
    let is_mounted = state == MountState::Mounted && outcome.is_ok();
    let link_target = (is_mounted && !access.spec.mount_path.is_empty())
        .then(|| common_link_target(operator, pass, &access))
        .flatten();
    publish(&operator.accesses, pass, &access, outcome, |access, verdict| {
        let status = NnfAccessStatus::default().with_state(state).with_ready(verdict.ready);
        let status = status.with_link_target(link_target.unwrap_or_default());
        access.status =
            Some(status.with_waiting_for(verdict.waiting_for).with_error(verdict.error));
    })
    .await
}

/// Points the job's `variables` at its storage itself wherever their paths are only links to it,
/// which `cp -a` and `tar` would save in place of the data.
pub fn resolve_links(
    operator: &Operator,
    pass: &Pass,
    job: &Workflow,
    variables: &mut BTreeMap<String, String>,
) {
    for access in children(&operator.accesses, pass, job) {
        let Some(status) = access.status.as_ref().filter(|it| !it.link_target.is_empty()) else {
            continue;
        };
        let linked = variables.values_mut().filter(|path| **path == access.spec.mount_path);
        linked.for_each(|path| path.clone_from(&status.link_target));
    }
}

fn common_link_target(operator: &Operator, pass: &Pass, access: &NnfAccess) -> Option<String> {
    let clients = children(&operator.client_mounts, pass, access);
    let mounts = clients.iter().flat_map(|client| &client.status).flat_map(|status| &status.mounts);
    let mut targets = mounts.map(|mount| &mount.link_target);
    targets.next().filter(|first| targets.all(|target| target == *first)).cloned()
}

/// Succeeds if nothing is `remaining`, and otherwise says what holds up the first.
pub fn await_gone(remaining: &[Arc<NnfAccess>]) -> Step {
    remaining.iter().try_for_each(|access| {
        let status = access.status.clone().unwrap_or_default();
        held_up_by(&**access, status.error.as_ref(), &status.waiting_for)
    })
}

/// Works from the ClientMounts alone, so that it does not matter what else has been deleted.
async fn unmount(operator: &Operator, pass: &Pass, access: &NnfAccess) -> Step {
    let clients = children(&operator.client_mounts, pass, access);
    let clients = finish_all(clients.iter().map(|client| {
        operator
            .client_mounts
            .update(client, |client| client.spec.desired_state = MountState::Unmounted)
    }))
    .await?;
    let clients = abandon::sift(operator, pass, access, clients).await?;
    await_processes(pass, &clients)?;
    let reports = clients.iter().map(|client| {
        let report = progress(client, MountState::Unmounted);
        NodeReport { error: of_removal(report.error), ..report }
    });
    await_nodes(pass, "unmount", reports)?;
    let_go(operator, pass, access).await
}

async fn remove(operator: &Operator, pass: &Pass, access: &NnfAccess) -> Step {
    drop_clients(operator, pass, access, |_| false).await?;
    let_go(operator, pass, access).await
}

/// Succeeds once the clients that `keep` turns down have unmounted, and their objects have gone.
async fn drop_clients(
    operator: &Operator,
    pass: &Pass,
    access: &NnfAccess,
    keep: impl Fn(&ClientMount) -> bool,
) -> Step {
    let going = operator.client_mounts.prune(pass, OWNER_UID, access.uid(), keep).await?;
    let going = abandon::sift(operator, pass, access, going).await?;
    await_processes(pass, &going)?;
    await_removal(pass, "unmount", &going)
}

/// Nothing that follows depends on a node having detached its clients, so that is not awaited.
async fn let_go(operator: &Operator, pass: &Pass, access: &NnfAccess) -> Step {
    let storage = operator.nnf_storages.get(pass, &Key::from(&access.spec.storage_reference));
    let Some(storage) = storage.filter(|storage| lock::is_held_by(storage, access)) else {
        return Ok(());
    };
    let blocks = children(&operator.block_storages, pass, &*storage);
    let detach = |block| operator.block_storages.update(block, |b| attachment::set(b, access, &[]));
    finish_all(blocks.iter().map(detach)).await?;
    lock::give_up(operator, &storage, access).await
}
