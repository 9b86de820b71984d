//! NnfStorage: has each node reserve its share, then make its file systems, and undoes that.

mod dismantle;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use warren_api::dws::{Cause, ErrorType, Reason, Severity};
use warren_api::nnf::{
    AllocationSetStatus, LustreTargetSpec, NnfNodeBlockStorage, NnfStorage, NnfStorageStatus,
};
use warren_kit::{Key, Meta, Pass, Result};
use warren_plan::datasets::{self, DATASET_LABEL};
use warren_plan::layout::Layout;
use warren_plan::names::finalizer;
use warren_plan::nodes::{OnNode, await_nodes};
use warren_plan::outcome::{Fault, Stall, Step};
use warren_plan::planner::Planner;
use warren_plan::shares::{Share, shares};
use warren_storage_common::status::publish;

use super::Operator;
use crate::file_systems::{Site, profile_of};
use crate::ownership::ensure_all;
use crate::{job_wide, lock, sealing};

#[derive(Debug, thiserror::Error)]
#[error("the NnfNodeStorage {0} was deleted, and its data with it")]
struct Lost(Key);

impl Fault for Lost {
    fn class(&self) -> (ErrorType, Severity) {
        (ErrorType::Internal, Severity::Fatal)
    }

    fn reason(&self) -> Reason {
        Cause::DataLost.into()
    }
}

pub async fn reconcile(
    operator: &Operator,
    pass: &Pass,
    mut storage: Arc<NnfStorage>,
) -> Result<()> {
    let cache = &operator.nnf_storages;
    let mut status = storage.status.clone().unwrap_or_default();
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
        let tidy = |planner: &Planner| datasets::tidy(planner, &storage);
        if storage.label(DATASET_LABEL).is_some()
            && let Err(Stall::Api(error)) = operator.carry_out(pass, (cache, &*storage), tidy).await
        {
            return Err(error);
        }
        // What has just been deleted needs no building.
        if cache.get(pass, &storage.key()).is_none_or(|now| now.is_deleting()) {
            return Ok(());
        }
        build(operator, pass, &storage, &mut status).await
    };
    if outcome.is_ok() {
        note_made(&mut status, &storage);
    }
    status.allocation_sets = count(operator, pass, &storage);
    publish(cache, pass, &storage, outcome, |storage, readiness| {
        let status = status
            .with_ready(readiness.ready)
            .with_waiting_for(readiness.waiting_for)
            .with_reason(readiness.reason);
        storage.status = Some(status.with_error(readiness.error));
    })
    .await
}

fn note_made(status: &mut NnfStorageStatus, storage: &NnfStorage) {
    let shares = shares(storage).unwrap_or_default();
    let mut made: BTreeSet<_> = status.made.drain(..).collect();
    made.extend(shares.iter().map(|share| share.key.to_string()));
    status.made.extend(made);
}

async fn build(
    operator: &Operator,
    pass: &Pass,
    storage: &NnfStorage,
    status: &mut NnfStorageStatus,
) -> Step {
    let shares = shares(storage)?;
    // Making it again would hand the job an empty file system as if nothing had happened.
    let is_lost = |share: &&Share| {
        operator.node_storages.get(pass, &share.key).is_none()
            && status.made.contains(&share.key.to_string())
    };
    if let Some(lost) = shares.iter().find(is_lost) {
        return Err(Lost(lost.key.clone()).into());
    }

    let takes_more = |share: &Share| match operator.node_storages.get(pass, &share.key) {
        Some(made) => made.spec.capacity < share.capacity(),
        None => operator.block_storages.get(pass, &share.key).is_none(),
    };
    if shares.iter().any(takes_more) {
        let make_room = |planner: &Planner| datasets::make_room(planner, storage);
        operator.carry_out(pass, (&operator.nnf_storages, storage), make_room).await?;
    }
    let wanted = shares.iter().map(Share::block_storage).collect();
    let blocks = ensure_all(&operator.block_storages, pass, wanted).await?;
    let is_reserved = |block: &NnfNodeBlockStorage| block.status.as_ref().is_some_and(|s| s.ready);
    let reserved =
        await_nodes(pass, "reserve space", blocks.iter().map(|b| b.report(is_reserved(b))));

    let profile = profile_of(operator, pass, storage)?;
    let site = Site { operator, pass, storage, shares: &shares, profile: &profile };
    if let Layout::JobWide(engine) = Layout::of_storage(storage) {
        reserved?;
        return job_wide::build(engine, &site, status).await;
    }
    // No node waits for another, so that a scheduler can tell which of them are at fault.
    let due: HashSet<_> = blocks.iter().filter(|b| is_reserved(b)).map(|b| b.key()).collect();
    reserved.and(site.make(|share| due.contains(&share.key), &LustreTargetSpec::default()).await)
}

fn count(operator: &Operator, pass: &Pass, storage: &NnfStorage) -> Vec<AllocationSetStatus> {
    let shares = shares(storage).unwrap_or_default();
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
