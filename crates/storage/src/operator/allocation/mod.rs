//! NnfStorage: has each node reserve its share, then make its file systems, and undoes that.

pub mod layout;

use std::sync::Arc;

use warren_api::dws::labels::OWNER_UID;
use warren_api::dws::{ErrorType, Severity};
use warren_api::nnf::labels::{PINNED_STORAGE_PROFILE_NAME, PINNED_STORAGE_PROFILE_NAMESPACE};
use warren_api::nnf::{AllocationSetStatus, CommandLines, NnfNodeStorage, NnfStorage};
use warren_kit::{Key, Meta, Pass, Result};

use self::layout::Share;
use super::Operator;
use super::access::lock;
use super::ownership::{OnNode, remove_from_nodes};
use crate::names::finalizer;
use crate::outcome::{Fault, Stall, Step, await_child, await_nodes, hold, publish, release};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("the pinned NnfStorageProfile {0} is missing")]
    NoProfile(Key),
    #[error("the NnfNodeStorage {0} was deleted, and its data with it")]
    Lost(Key),
}

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        (ErrorType::Internal, Severity::Fatal)
    }
}

pub async fn reconcile(operator: &Operator, pass: &Pass, storage: Arc<NnfStorage>) -> Result<()> {
    let cache = &operator.nnf_storages;
    let (storage, outcome) = if storage.is_deleting() {
        match dismantle(operator, pass, &storage).await {
            Ok(()) => return release(cache, &storage, finalizer::STORAGE).await,
            stalled => (storage, stalled),
        }
    } else {
        let storage = hold(cache, &storage, finalizer::STORAGE).await?;
        let outcome = build(operator, pass, &storage).await;
        (storage, outcome)
    };
    let sets = count(operator, pass, &storage);
    publish(cache, pass, &storage, outcome, |storage, verdict| {
        let status = storage.status.get_or_insert_default();
        // It stays ready, as that is also the record that there has been data to lose.
        status.ready |= verdict.ready;
        (status.allocation_sets, status.waiting_for, status.error) =
            (sets, verdict.waiting_for, verdict.error);
    })
    .await
}

/// Succeeds once `storage` can be used.
pub fn await_made(storage: &NnfStorage) -> Step {
    let status = storage.status.clone().unwrap_or_default();
    await_child(storage, status.ready, status.error, &status.waiting_for)
}

async fn build(operator: &Operator, pass: &Pass, storage: &NnfStorage) -> Step {
    let shares = layout::shares(storage)?;
    if storage.status.as_ref().is_some_and(|status| status.ready) {
        // Making it again would hand the job an empty file system as if nothing had happened.
        let is_gone = |share: &&Share| operator.node_storages.get(pass, &share.key).is_none();
        if let Some(lost) = shares.iter().find(is_gone) {
            return Err(Error::Lost(lost.key.clone()).into());
        }
    }

    let wanted = shares.iter().map(Share::block_storage).collect();
    let blocks = operator.block_storages.apply_all(pass, OWNER_UID, wanted, |_, _| {}).await?;
    let reports = blocks.iter().map(|b| b.report(b.status.as_ref().is_some_and(|s| s.ready)));
    await_nodes(pass, "reserve space", reports)?;

    let commands = commands(operator, pass, storage)?;
    let wanted = shares.iter().map(|share| share.node_storage(&commands)).collect();
    let made = operator.node_storages.apply_all(pass, OWNER_UID, wanted, |_, _| {}).await?;
    let is_made = |n: &NnfNodeStorage| {
        n.status.as_ref().is_some_and(|status| status.ready && status.error.is_none())
    };
    await_nodes(pass, "make file systems", made.iter().map(|n| n.report(is_made(n))))
}

/// Storage that was made by hand may have no profile, and then gets plain commands.
fn commands(operator: &Operator, pass: &Pass, storage: &NnfStorage) -> Result<CommandLines, Error> {
    let Some(name) = storage.label(PINNED_STORAGE_PROFILE_NAME) else {
        return Ok(CommandLines::default());
    };
    let key = Key::new(
        storage.label(PINNED_STORAGE_PROFILE_NAMESPACE).unwrap_or(storage.namespace()),
        name,
    );
    let profile = operator.storage_profiles.get(pass, &key).ok_or(Error::NoProfile(key))?;
    Ok(profile.data.xfs_storage.commandlines.clone())
}

async fn dismantle(operator: &Operator, pass: &Pass, storage: &NnfStorage) -> Step {
    if let Some(holder) = lock::holder(operator, pass, storage) {
        return Err(Stall::Waiting(format!("the NnfAccess {holder} to unmount")));
    }
    remove_from_nodes(&operator.node_storages, pass, storage, "remove file systems").await?;
    remove_from_nodes(&operator.block_storages, pass, storage, "free space").await
}

fn count(operator: &Operator, pass: &Pass, storage: &NnfStorage) -> Vec<AllocationSetStatus> {
    let shares = layout::shares(storage).unwrap_or_default();
    let sets = storage.spec.allocation_sets.iter().map(|set| {
        let mut status = AllocationSetStatus::default().with_ready(!shares.is_empty());
        for share in shares.iter().filter(|share| std::ptr::eq(share.set, set)) {
            let block = operator.block_storages.get(pass, &share.key);
            let pieces = block.iter().flat_map(|b| &b.status).flat_map(|s| &s.allocations);
            status.allocation_count += pieces.filter(|piece| piece.capacity_allocated > 0).count();
            let made = operator.node_storages.get(pass, &share.key);
            status.ready &= made.is_some_and(|made| made.status.as_ref().is_some_and(|s| s.ready));
        }
        status
    });
    sets.collect()
}
