//! NnfNodeBlockStorage: reserving space in the pool, and releasing it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use warren_api::nnf::{BlockAccess, BlockAllocationStatus, BlockContents, NnfNodeBlockStorage};
use warren_kit::{Meta, Pass, Result};

use super::mount::host_path;
use super::pool::{self, Pool, Reservation};
use super::{Error, StorageAgent, audit, needs};
use crate::directive::capacity::LARGEST;
use crate::names::{MOST_ALLOCATIONS_ON_A_NODE, finalizer};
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
        let freed = match cache.is_being_uninstalled().await? {
            true => Ok(()),
            false => free(node, pass, &block).await,
        };
        match freed {
            Ok(()) => return release(cache, &block, finalizer::BLOCK_STORAGE).await,
            Err(error) => Err(error.into()),
        }
    } else {
        block = hold(cache, &block, finalizer::BLOCK_STORAGE).await?;
        let block = block.clone();
        let serve = move |pool: &Pool| {
            let reserved = reserve(pool, &block)?;
            cut_off(pool, &block).map(|()| reserved)
        };
        node.agent.on_pool(serve).await.map_err(Into::into)
    };

    let allocations = outcome.as_ref().ok().map(|reserved| describe(&block, reserved));
    publish(cache, pass, &block, outcome.map(drop), |block, verdict| {
        let generation = block.metadata.generation.unwrap_or_default();
        let status = block.status.get_or_insert_default();
        status.error = verdict.error;
        if let Some(allocations) = allocations {
            (status.ready, status.allocations) = (true, allocations);
            status.observed_generation = generation;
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
        if let Some(contents) = &block.spec.contents {
            needs::check(pool, contents.file_system_type, contents.back_fs)?;
        }
        let reservations = wanted.iter().map(|allocation| Reservation {
            object: block.key().to_string(),
            bytes: with_overhead(pool, block.spec.contents.as_ref(), allocation.capacity),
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

/// The overhead is reserved along with the rest. Otherwise jobs that race could each get their
/// capacity, and none of them the room to make use of it.
fn with_overhead(pool: &Pool, contents: Option<&BlockContents>, capacity: u64) -> u64 {
    let capacity = capacity.clamp(1, LARGEST);
    let Some(contents) = contents else { return pool.round_up(capacity) };
    let count = contents.count.clamp(1, MOST_ALLOCATIONS_ON_A_NODE) as u64;
    needs::footprint(pool, contents.file_system_type, capacity.div_ceil(count))
        .saturating_mul(count)
}

/// Takes away the mounts of abandoned computes, which on this machine is what detaching means.
fn cut_off(pool: &Pool, block: &NnfNodeBlockStorage) -> Result<(), Error> {
    for client in block.spec.clients.iter().filter(|client| !client.abandoned_mounts.is_empty()) {
        let is_abandoned = |mounted: &PathBuf| {
            client.abandoned_mounts.iter().map(Path::new).any(|path| {
                // A simulated compute has its mounts in a folder of its name.
                mounted == path || mounted.ends_with(host_path(Some(client.host.as_ref()), path))
            })
        };
        for (id, volume) in pool.snapshot()?.volumes {
            if pool::split_id(&volume.reservation).0 == block.uid() {
                let medium = pool.medium(&id)?;
                let mut abandoned = medium.mount_points()?.into_iter().filter(is_abandoned);
                abandoned.try_for_each(|path| medium.unmount(&path))?;
            }
        }
    }
    Ok(())
}

/// Space that holds a volume of no object stays reserved, and is reported as unaccounted.
async fn free(node: &StorageAgent, pass: &Pass, block: &NnfNodeBlockStorage) -> Result<(), Error> {
    let record = node.agent.on_pool(Pool::snapshot).await?;
    let is_stranded = |reservation: &str| {
        let mut within = record.volumes.iter().filter(|(_, v)| v.reservation == reservation);
        within.any(|(id, volume)| {
            audit::object_of(&node.node_storages, pass, id, &volume.object).is_none()
        })
    };
    let own = record.reservations.keys().filter(|id| pool::split_id(id).0 == block.uid());
    let ids: Vec<_> = own.filter(|id| !is_stranded(id)).cloned().collect();
    node.agent.on_pool(move |pool| pool.release(&ids)).await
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
