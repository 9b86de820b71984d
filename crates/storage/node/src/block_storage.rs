//! NnfNodeBlockStorage: reserving space in the pool, attaching it to hosts, and releasing it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use warren_api::nnf::{BlockAccess, BlockAllocation, BlockAllocationStatus, NnfNodeBlockStorage};
use warren_directive::capacity::LARGEST;
use warren_kit::{Meta, Pass, Result};
use warren_plan::mount_paths;
use warren_plan::names::{MOST_ALLOCATIONS_ON_A_NODE, finalizer};
use warren_plan::outcome::Step;
use warren_pool::{Error as PoolError, NamedLock, Pool, SpaceRequest, entry_id, split_id};
use warren_storage_common::status::publish;

use crate::computes::Computes;
use crate::reach::network::exports;
use crate::{Error, StorageAgent, audit, finalize, layout, reach};

pub async fn reconcile(
    node: &StorageAgent,
    pass: &Pass,
    mut block: Arc<NnfNodeBlockStorage>,
) -> Result<()> {
    let cache = &node.block_storages;
    let outcome: Step<Vec<BlockAllocationStatus>> = if block.is_deleting() {
        let destroy = free(node, pass, &block);
        let error = finalize(cache, &block, finalizer::BLOCK_STORAGE, destroy).await?;
        let Some(error) = error else { return Ok(()) };
        Err(error.into())
    } else {
        block = cache.add_finalizer(&block, finalizer::BLOCK_STORAGE).await?;
        node.reservations_resized.listen(pass);
        let (block, own, computes) =
            (block.clone(), node.agent.node.clone(), node.computes.now(pass));
        let fabrics = node.agent.fabrics.clone();
        if block.spec.clients.iter().any(|client| client.network.is_some()) {
            pass.wake_in(exports::LOOK_EVERY);
        }
        let serve = move |pool: &Pool| {
            reserve(pool, &block)?;
            exports::withdraw(pool, &block)?;
            cut_off(pool, &block, &own)?;
            let each = (0..block.spec.allocations.len())
                .map(|index| connect(pool, &block, index, &own, &computes));
            // A fault in one allocation must not leave a host attached to the next.
            let mut pieces = Vec::from_iter(each).into_iter().collect::<Result<Vec<_>, _>>()?;
            exports::provide(pool, &fabrics, (&own, &block), &mut pieces)?;
            Ok(pieces)
        };
        node.agent.on_pool(serve).await.map_err(Into::into)
    };

    let allocations = outcome.as_ref().ok().cloned();
    let lacks_a_host = |(status, wanted): (&BlockAllocationStatus, &BlockAllocation)| {
        wanted.access.iter().any(|host| !status.accesses.contains_key(host))
    };
    if allocations.iter().flatten().zip(&block.spec.allocations).any(lacks_a_host) {
        // Nothing announces that the host's link is up again.
        pass.retry();
    }
    publish(cache, pass, &block, outcome.map(drop), |block, readiness| {
        let generation = block.metadata.generation.unwrap_or_default();
        let status = block.status.get_or_insert_default();
        status.error = readiness.error;
        if let Some(allocations) = allocations {
            (status.ready, status.allocations) = (true, allocations);
            status.observed_generation = generation;
            status.pod_start_time = Some(node.started.clone());
        }
    })
    .await
}

fn reserve(pool: &Pool, block: &NnfNodeBlockStorage) -> Result<(), Error> {
    let wanted = &block.spec.allocations;
    let earlier = block.status.as_ref().filter(|status| status.ready);
    if earlier.is_some_and(|earlier| earlier.allocations.len() != wanted.len()) {
        let reason = "the number of allocations cannot change once they are made";
        return Err(Error::Unservable(reason.into()));
    }
    if earlier.is_some() && !pool.is_null() {
        return Ok(());
    }
    if let Some(contents) = &block.spec.contents {
        let content = contents.file_system_type;
        layout::driver(content).requirements(contents.back_fs).check(pool, content)?;
    }
    let requests = (0..wanted.len()).map(|index| space_request(pool, block, index));
    Ok(pool.reserve(&Vec::from_iter(requests))?)
}

/// The space for one allocation, with its file systems' overhead. Otherwise jobs that race could
/// each get their capacity, and none of them the room to make use of it.
fn space_request(pool: &Pool, block: &NnfNodeBlockStorage, index: usize) -> SpaceRequest {
    let capacity = block.spec.allocations[index].capacity.clamp(1, LARGEST);
    let (id, object) = (entry_id(block.uid(), index), block.key().to_string());
    let bare =
        SpaceRequest { id, object, count: 1, each: pool.round_up(capacity), smallest_piece: 0 };
    let Some(contents) = &block.spec.contents else { return bare };
    let count = contents.count.clamp(1, MOST_ALLOCATIONS_ON_A_NODE) as u64;
    let requirements = layout::driver(contents.file_system_type).requirements(contents.back_fs);
    let each = requirements.footprint(pool, capacity.div_ceil(count));
    SpaceRequest { count, each, smallest_piece: requirements.smallest_device, ..bare }
}

/// Takes away the mounts of abandoned computes, which on this machine is what detaching means.
fn cut_off(pool: &Pool, block: &NnfNodeBlockStorage, node: &str) -> Result<(), Error> {
    let clients = block.spec.clients.iter().filter(|client| !client.abandoned_mounts.is_empty());
    for client in clients.filter(|it| reach::exporter(pool).shares_machine(node, &it.host)) {
        let is_abandoned = |mounted: &PathBuf| {
            client.abandoned_mounts.iter().map(Path::new).any(|path| {
                // A simulated compute has its mounts in a folder of its name.
                let simulated = mount_paths::on_host(Some(client.host.as_ref()), path);
                mounted == path || mounted.ends_with(simulated)
            })
        };
        for (id, volume) in pool.snapshot()?.volumes {
            // All of a job's computes have the same path, and this machine may be another of them.
            if split_id(&volume.reservation).0 == block.uid() && split_id(&id).1 == client.index {
                let source = pool.source(&id)?;
                let mut abandoned = source.mount_points()?.into_iter().filter(is_abandoned);
                abandoned.try_for_each(|path| source.unmount(&path))?;
                let _lock = NamedLock::take(&id);
                pool.detach_if_idle(&id)?;
            }
        }
    }
    Ok(())
}

/// Releases the block's space, but for what holds a volume of no object. That is left unaccounted.
async fn free(node: &StorageAgent, pass: &Pass, block: &NnfNodeBlockStorage) -> Result<(), Error> {
    let record = node.agent.record().await?;
    let is_stranded = |reservation: &str| {
        let mut within = record.volumes.iter().filter(|(_, v)| v.reservation == reservation);
        within.any(|(id, volume)| {
            audit::object_of(&node.node_storages, pass, id, &volume.object).is_none()
        })
    };
    let own = record.reservations.keys().filter(|id| split_id(id).0 == block.uid());
    let ids: Vec<_> = own.filter(|id| !is_stranded(id)).cloned().collect();
    node.agent.on_pool(move |pool| Ok(pool.release(&ids)?)).await
}

/// Attaches one allocation to the hosts on its list and to no others, and says how it stands.
fn connect(
    pool: &Pool,
    block: &NnfNodeBlockStorage,
    index: usize,
    node: &str,
    computes: &Computes,
) -> Result<BlockAllocationStatus, Error> {
    let (id, hosts) = (entry_id(block.uid(), index), &block.spec.allocations[index].access);
    let reservation =
        pool.reservation(&id)?.ok_or_else(|| PoolError::Lost(block.key().to_string()))?;
    let exporter = reach::exporter(pool);
    let index_of = |host| computes.iter().find(|(_, name)| *name == host).map(|(index, _)| *index);
    let remote = hosts.iter().filter(|host| !exporter.shares_machine(node, host));
    let remote = Vec::from_iter(remote.map(|host| (host, index_of(host))));
    let connection = exporter.export(pool, &id, &remote)?;

    let name = format!("{}-{index}", block.name());
    let accesses = hosts.iter().filter(|host| !connection.unreachable.contains(host)).map(|host| {
        let paths = if host == node { connection.paths.clone() } else { Vec::new() };
        let access = BlockAccess::default().with_storage_group_id(format!("{name}-{host}"));
        (host.clone(), access.with_device_paths(paths))
    });
    let mut status = BlockAllocationStatus::default().with_capacity_allocated(reservation.bytes);
    status.accesses = accesses.collect();
    Ok(status.with_devices(connection.devices).with_storage_pool_id(name))
}
