//! NnfAccess: attaches storage to its clients and has each of them mount it, and undoes that.

pub mod lock;
mod plan;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::try_join_all;
use warren_api::dws::labels::OWNER_UID;
use warren_api::dws::{ClientMount, ErrorType, MountState, Severity};
use warren_api::nnf::{AccessTarget, NnfAccess, NnfAccessStatus, NnfStorage};
use warren_kit::{Key, Meta, Pass, Result};

use self::plan::Assignment;
use super::Operator;
use super::allocation::{self, layout};
use super::ownership::{OnNode, children, of_removal, remove_from_nodes};
use super::placement::Inventory;
use crate::names::{finalizer, storage_of};
use crate::outcome::{Fault, NodeReport, Step, await_nodes, hold, publish, release};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("the {0} {1} does not exist")]
    Missing(&'static str, Key),
    #[error("an access must have target single and a clientReference, or target all and none")]
    UnsupportedTarget,
}

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        match self {
            Self::Missing(..) => (ErrorType::Internal, Severity::Major),
            Self::UnsupportedTarget => (ErrorType::Internal, Severity::Fatal),
        }
    }
}

pub async fn reconcile(operator: &Operator, pass: &Pass, mut access: Arc<NnfAccess>) -> Result<()> {
    let (state, outcome) = if access.is_deleting() {
        match remove(operator, pass, &access).await {
            Ok(()) => return release(&operator.accesses, &access, finalizer::ACCESS).await,
            stalled => (MountState::Unmounted, stalled),
        }
    } else {
        access = hold(&operator.accesses, &access, finalizer::ACCESS).await?;
        match access.spec.desired_state {
            MountState::Mounted => (MountState::Mounted, mount(operator, pass, &access).await),
            _ => (MountState::Unmounted, unmount(operator, pass, &access).await),
        }
    };
    publish(&operator.accesses, pass, &access, outcome, |access, verdict| {
        let status = NnfAccessStatus::default().with_state(state).with_ready(verdict.ready);
        access.status =
            Some(status.with_waiting_for(verdict.waiting_for).with_error(verdict.error));
    })
    .await
}

async fn mount(operator: &Operator, pass: &Pass, access: &NnfAccess) -> Step {
    let key = Key::from(&access.spec.storage_reference);
    let storage = operator.nnf_storages.get(pass, &key).ok_or(Error::Missing("NnfStorage", key))?;
    allocation::await_made(&storage)?;
    let shares = layout::shares(&storage)?;
    let allocations = layout::allocations(&shares);

    let computes;
    let assignment = match (access.spec.target, &access.spec.client_reference) {
        (AccessTarget::All, None) => plan::to_storage_nodes(&allocations),
        (AccessTarget::Single, Some(reference)) => {
            let key = Key::from(reference);
            computes = operator.computes.get(pass, &key).ok_or(Error::Missing("Computes", key))?;
            let listed: BTreeSet<_> = computes.data.iter().map(|compute| &compute.name).collect();
            // A dropped compute lets go of its allocation before another can be given it.
            let is_listed = |client: &ClientMount| listed.contains(&client.spec.node);
            let dropped =
                operator.client_mounts.prune(pass, OWNER_UID, access.uid(), is_listed).await?;
            await_nodes(pass, "unmount", dropped.iter().map(|client| client.report(false)))?;

            let storages =
                shares.iter().filter_map(|s| operator.storages.get(pass, &storage_of(s.node)));
            let storages: Vec<_> = storages.collect();
            let existing = children(&operator.client_mounts, pass, access);
            plan::to_computes(&allocations, &computes.data, &Inventory::new(&storages), &existing)?
        }
        _ => return Err(Error::UnsupportedTarget.into()),
    };

    lock::take(operator, pass, &storage, access).await?;
    attach(operator, pass, &storage, &assignment).await?;
    if !access.spec.make_client_mounts {
        return Ok(());
    }
    let mut wanted = Vec::new();
    for (client, allocations) in &assignment {
        let mounts = allocations.iter().map(|allocation| {
            let made = operator.node_storages.get(pass, allocation.share);
            let made =
                made.ok_or_else(|| Error::Missing("NnfNodeStorage", allocation.share.clone()))?;
            Ok(plan::mount(access, allocation, &made))
        });
        let mounts = mounts.collect::<Result<_, Error>>()?;
        wanted.push(plan::client_mount(access, &storage, client, mounts));
    }
    // Only the state follows. The mounts stay as they are, being the record of what to undo.
    let remount = |client: &mut ClientMount, _| client.spec.desired_state = MountState::Mounted;
    let clients = operator.client_mounts.apply_all(pass, OWNER_UID, wanted, remount).await?;
    await_nodes(pass, "mount", clients.iter().map(|client| progress(client, MountState::Mounted)))
}

async fn attach(
    operator: &Operator,
    pass: &Pass,
    storage: &NnfStorage,
    assignment: &Assignment<'_>,
) -> Step {
    let mut clients = BTreeMap::<&Key, Vec<_>>::new();
    for (client, allocations) in assignment {
        for allocation in allocations {
            clients.entry(allocation.share).or_default().push((*client, allocation.index_in_share));
        }
    }
    let blocks = children(&operator.block_storages, pass, storage);
    let blocks = try_join_all(blocks.iter().map(|block| {
        let clients = clients.get(&block.key()).map_or(&[][..], Vec::as_slice);
        operator.block_storages.update(block, |block| plan::attach(block, clients))
    }))
    .await?;
    if assignment.is_empty() {
        // Nothing that follows depends on a node having detached its clients.
        return Ok(());
    }
    await_nodes(
        pass,
        "attach devices",
        blocks.iter().map(|block| block.report(plan::is_attached(block))),
    )
}

/// Works from the ClientMounts alone, so that it does not matter what else has been deleted.
async fn unmount(operator: &Operator, pass: &Pass, access: &NnfAccess) -> Step {
    let clients = children(&operator.client_mounts, pass, access);
    let clients = try_join_all(clients.iter().map(|client| {
        operator
            .client_mounts
            .update(client, |client| client.spec.desired_state = MountState::Unmounted)
    }))
    .await?;
    let reports = clients.iter().map(|client| {
        let report = progress(client, MountState::Unmounted);
        NodeReport { error: of_removal(report.error), ..report }
    });
    await_nodes(pass, "unmount", reports)?;
    let_go(operator, pass, access).await
}

async fn remove(operator: &Operator, pass: &Pass, access: &NnfAccess) -> Step {
    remove_from_nodes(&operator.client_mounts, pass, access, "unmount").await?;
    let_go(operator, pass, access).await
}

async fn let_go(operator: &Operator, pass: &Pass, access: &NnfAccess) -> Step {
    let storage = operator.nnf_storages.get(pass, &Key::from(&access.spec.storage_reference));
    match storage.filter(|storage| lock::is_held_by(storage, access)) {
        Some(storage) => {
            attach(operator, pass, &storage, &Assignment::new()).await?;
            lock::give_up(operator, &storage, access).await
        }
        None => Ok(()),
    }
}

/// A status that describes the other state counts for nothing, its error included.
fn progress(client: &ClientMount, state: MountState) -> NodeReport<'_> {
    let current = client.status.as_ref().filter(|status| {
        status.mounts.len() == client.spec.mounts.len()
            && status.mounts.iter().all(|m| m.state == state)
    });
    NodeReport {
        node: client.node(),
        done: current.is_some_and(|status| status.all_ready)
            && !(client.is_deleting() && state == MountState::Mounted),
        error: current.and_then(|status| status.error.as_ref()),
    }
}
