//! NnfStorage: has each node reserve its share, then make its file systems, and undoes that.

mod dismantle;
pub mod layout;
mod lustre;
pub mod mgs;
pub mod sealing;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use warren_api::dws::{ErrorType, Severity};
use warren_api::nnf::labels::{PINNED_STORAGE_PROFILE_NAME, PINNED_STORAGE_PROFILE_NAMESPACE};
use warren_api::nnf::{
    AllocationSetStatus, LustreTargetSpec, NnfNodeBlockStorage, NnfNodeStorage, NnfStorage,
    NnfStorageProfileData, NnfStorageStatus,
};
use warren_kit::{Key, Meta, Pass, Result};
use warren_plan::names::finalizer;
use warren_plan::outcome::{Fault, Step, await_child, await_nodes};
use warren_storage_common::status::publish;

use self::layout::{Share, is_lustre};
use super::Operator;
use super::access::lock;
use super::on_node::OnNode;
use super::ownership::{children, ensure_all, held_up_by};

#[derive(Debug, thiserror::Error)]
pub enum Error {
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

pub async fn reconcile(
    operator: &Operator,
    pass: &Pass,
    mut storage: Arc<NnfStorage>,
) -> Result<()> {
    let cache = &operator.nnf_storages;
    let mut status = storage.status.clone().unwrap_or_default();
    if status.ready && status.made.is_empty() {
        // An earlier release kept no list, and let `ready` stand for all of them.
        note_made(&mut status, &storage);
    }
    let outcome = if storage.is_deleting() {
        match dismantle::dismantle(operator, pass, &storage).await {
            Ok(()) => {
                let let_go = |storage: &mut NnfStorage| {
                    lock::forget_vanished(operator, pass, storage);
                    storage.remove_finalizer(finalizer::STORAGE);
                };
                return cache.update(&storage, let_go).await.map(drop);
            }
            stalled => stalled,
        }
    } else {
        storage = cache.add_finalizer(&storage, finalizer::STORAGE).await?;
        sealing::begin_if_due(operator, pass, &storage).await?;
        build(operator, pass, &storage, &mut status).await
    };
    if outcome.is_ok() {
        note_made(&mut status, &storage);
    }
    status.allocation_sets = count(operator, pass, &storage);
    publish(cache, pass, &storage, outcome, |storage, verdict| {
        let status = status.with_ready(verdict.ready).with_waiting_for(verdict.waiting_for);
        storage.status = Some(status.with_error(verdict.error));
    })
    .await
}

fn note_made(status: &mut NnfStorageStatus, storage: &NnfStorage) {
    let shares = layout::shares(storage).unwrap_or_default();
    let mut made: BTreeSet<_> = status.made.drain(..).collect();
    made.extend(shares.iter().map(|share| share.key.to_string()));
    status.made.extend(made);
}

/// Whether `storage` has ever been ready, and so may hold data.
pub fn was_made(storage: &NnfStorage) -> bool {
    storage.status.as_ref().is_some_and(|status| status.ready || !status.made.is_empty())
}

/// Succeeds once `storage` can be used.
pub fn await_made(storage: &NnfStorage) -> Step {
    let status = storage.status.clone().unwrap_or_default();
    await_child(storage, status.ready, status.error, &status.waiting_for)
}

/// Succeeds if nothing is `remaining`, and otherwise says what holds up the first.
pub fn await_gone(remaining: &[Arc<NnfStorage>]) -> Step {
    remaining.iter().try_for_each(|storage| {
        let status = storage.status.clone().unwrap_or_default();
        held_up_by(&**storage, status.error.as_ref(), &status.waiting_for)
    })
}

async fn build(
    operator: &Operator,
    pass: &Pass,
    storage: &NnfStorage,
    status: &mut NnfStorageStatus,
) -> Step {
    let shares = layout::shares(storage)?;
    // Making it again would hand the job an empty file system as if nothing had happened.
    let is_lost = |share: &&Share| {
        operator.node_storages.get(pass, &share.key).is_none()
            && status.made.contains(&share.key.to_string())
    };
    if let Some(lost) = shares.iter().find(is_lost) {
        return Err(Error::Lost(lost.key.clone()).into());
    }

    let wanted = shares.iter().map(Share::block_storage).collect();
    let blocks = ensure_all(&operator.block_storages, pass, wanted).await?;
    let is_reserved = |block: &NnfNodeBlockStorage| block.status.as_ref().is_some_and(|s| s.ready);
    let reserved =
        await_nodes(pass, "reserve space", blocks.iter().map(|b| b.report(is_reserved(b))));

    let profile = profile_of(operator, pass, storage)?;
    let site = Site { operator, pass, storage, shares: &shares, profile: &profile };
    if is_lustre(storage) {
        reserved?;
        return lustre::build(&site, status).await;
    }
    // No node waits for another, so that a scheduler can tell which of them are at fault.
    let due: HashSet<_> = blocks.iter().filter(|b| is_reserved(b)).map(|b| b.key()).collect();
    reserved.and(site.make(|share| due.contains(&share.key), &LustreTargetSpec::default()).await)
}

/// The nodes of `storage` that lack a file system of it, or that it has left out.
pub fn unready_nodes<'a>(
    operator: &Operator,
    pass: &Pass,
    storage: &'a NnfStorage,
) -> BTreeSet<&'a str> {
    let made = children(&operator.node_storages, pass, storage);
    let made: HashSet<_> = made.iter().filter(|it| is_made(it)).map(|it| it.key()).collect();
    let shares = layout::shares(storage).unwrap_or_default();
    let lacking = shares.iter().filter(|share| !made.contains(&share.key));
    lacking.map(|share| share.node).chain(layout::left_out(storage)).collect()
}

fn is_made(made: &NnfNodeStorage) -> bool {
    made.status.as_ref().is_some_and(|status| status.ready && status.error.is_none())
}

/// Storage that is being built.
struct Site<'a> {
    operator: &'a Operator,
    pass: &'a Pass,
    storage: &'a NnfStorage,
    shares: &'a [Share<'a>],
    profile: &'a NnfStorageProfileData,
}

impl Site<'_> {
    /// Succeeds once the shares that are due have their file systems.
    async fn make(&self, is_due: impl Fn(&Share) -> bool, lustre: &LustreTargetSpec) -> Step {
        let due = self.shares.iter().filter(|share| is_due(share));
        let wanted = due.map(|share| share.node_storage(self.profile, lustre)).collect();
        let made = ensure_all(&self.operator.node_storages, self.pass, wanted).await?;
        await_file_systems(self.pass, &made)
    }
}

pub fn await_file_systems(pass: &Pass, made: &[Arc<NnfNodeStorage>]) -> Step {
    await_nodes(pass, "make file systems", made.iter().map(|n| n.report(is_made(n))))
}

/// Storage that was made by hand may have no profile, and then gets plain commands.
pub fn profile_of(
    operator: &Operator,
    pass: &Pass,
    storage: &NnfStorage,
) -> Result<NnfStorageProfileData, Error> {
    let Some(name) = storage.label(PINNED_STORAGE_PROFILE_NAME) else {
        return Ok(NnfStorageProfileData::default());
    };
    let namespace = storage.label(PINNED_STORAGE_PROFILE_NAMESPACE).unwrap_or(storage.namespace());
    let key = Key::new(namespace, name);
    Ok(operator.storage_profiles.get(pass, &key).ok_or(Error::NoProfile(key))?.data.clone())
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
