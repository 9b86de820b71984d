//! NnfNodeBlockStorage: reserving space in the pool, and releasing it.

use std::collections::BTreeMap;
use std::sync::Arc;

use warren_api::nnf::{BlockAccess, BlockAllocationStatus, NnfNodeBlockStorage};
use warren_kit::{Meta, Pass, Result};

use super::pool::{self, Pool, Reservation};
use super::{Error, StorageAgent};
use crate::names::finalizer;
use crate::outcome::{Step, hold, publish, release};

pub async fn reconcile(
    node: &StorageAgent,
    pass: &Pass,
    mut block: Arc<NnfNodeBlockStorage>,
) -> Result<()> {
    let cache = &node.block_storages;
    let outcome: Step<Vec<u64>> = if block.is_deleting() {
        if !block.has_finalizer(finalizer::BLOCK_STORAGE) || !cache.confirm_deleting(&block).await?
        {
            return Ok(());
        }
        let uid = block.uid().to_owned();
        match node.agent.on_pool(move |pool| pool.release(&uid)).await {
            Ok(()) => return release(cache, &block, finalizer::BLOCK_STORAGE).await,
            Err(error) => Err(error.into()),
        }
    } else {
        block = hold(cache, &block, finalizer::BLOCK_STORAGE).await?;
        let block = block.clone();
        node.agent.on_pool(move |pool| reserve(pool, &block)).await.map_err(Into::into)
    };

    let allocations = outcome.as_ref().ok().map(|reserved| describe(&block, reserved));
    publish(cache, pass, &block, outcome.map(drop), |block, verdict| {
        let status = block.status.get_or_insert_default();
        status.error = verdict.error;
        if let Some(allocations) = allocations {
            (status.ready, status.allocations) = (true, allocations);
            status.pod_start_time = Some(node.started.clone());
        }
    })
    .await
}

/// Returns the bytes that each allocation has.
fn reserve(pool: &Pool, block: &NnfNodeBlockStorage) -> Result<Vec<u64>, Error> {
    let wanted = &block.spec.allocations;
    let ids: Vec<_> = (0..wanted.len()).map(|index| pool::id(block.uid(), index)).collect();
    let earlier = block.status.as_ref().filter(|status| status.ready);
    if earlier.is_some_and(|earlier| earlier.allocations.len() != wanted.len()) {
        return Err(Error::Unservable(
            "the number of allocations cannot change once they are made".into(),
        ));
    }
    if earlier.is_none() || pool.is_null() {
        let reservations = wanted.iter().map(|allocation| Reservation {
            object: block.key().to_string(),
            bytes: allocation.capacity.max(1),
        });
        pool.reserve(ids.iter().cloned().zip(reservations).collect())?;
    }
    let reserved = |id: &String| {
        let reservation =
            pool.reservation(id)?.ok_or_else(|| Error::Lost(block.key().to_string()))?;
        Ok(reservation.bytes)
    };
    ids.iter().map(reserved).collect()
}

/// Every client is on this machine, so there is nothing to attach and each one has access.
fn describe(block: &NnfNodeBlockStorage, reserved: &[u64]) -> Vec<BlockAllocationStatus> {
    let allocations = block.spec.allocations.iter().zip(reserved).enumerate();
    let statuses = allocations.map(|(index, (allocation, &bytes))| {
        let id = format!("{}-{index}", block.name());
        let access = |host: &String| {
            (host.clone(), BlockAccess::default().with_storage_group_id(format!("{id}-{host}")))
        };
        BlockAllocationStatus::default()
            .with_accesses(allocation.access.iter().map(access).collect::<BTreeMap<_, _>>())
            .with_capacity_allocated(bytes)
            .with_storage_pool_id(id)
    });
    statuses.collect()
}
