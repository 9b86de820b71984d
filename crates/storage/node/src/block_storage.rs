//! NnfNodeBlockStorage: reserving space in the pool, attaching it to hosts, and releasing it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::MIB;
use warren_api::nnf::{
    BlockAccess, BlockAllocation, BlockAllocationStatus, FileSystemType, NnfNodeBlockStorage,
};
use warren_directive::capacity::LARGEST;
use warren_kit::{Meta, Pass, Result};
use warren_plan::names::{MOST_ALLOCATIONS_ON_A_NODE, finalizer};
use warren_plan::outcome::Step;
use warren_storage_common::status::publish;

use super::computes::Computes;
use super::mount::host_path;
use super::pool::{self, Kind, Pool, Turn, Wish};
use super::{Error, StorageAgent, audit, needs};

/// Twice the smallest device that ZFS accepts, as it first puts partitions on it.
const SMALLEST_ZFS_DEVICE: u64 = 128 * MIB;

pub async fn reconcile(
    node: &StorageAgent,
    pass: &Pass,
    mut block: Arc<NnfNodeBlockStorage>,
) -> Result<()> {
    let cache = &node.block_storages;
    let outcome: Step<Vec<BlockAllocationStatus>> = if block.is_deleting() {
        if !block.has_finalizer(finalizer::BLOCK_STORAGE) || !cache.confirm_deleting(&block).await?
        {
            return Ok(());
        }
        let freed = match cache.is_being_uninstalled().await? {
            true => Ok(()),
            false => free(node, pass, &block).await,
        };
        match freed {
            Ok(()) => {
                return cache.remove_finalizer(&block, finalizer::BLOCK_STORAGE).await.map(drop);
            }
            Err(error) => Err(error.into()),
        }
    } else {
        block = cache.add_finalizer(&block, finalizer::BLOCK_STORAGE).await?;
        node.reservations_shrunk.listen(pass);
        let (block, own, computes) =
            (block.clone(), node.agent.node.clone(), node.computes.now(pass));
        let serve = move |pool: &Pool| {
            reserve(pool, &block)?;
            cut_off(pool, &block, &own)?;
            let each = (0..block.spec.allocations.len())
                .map(|index| connect(pool, &block, index, &own, &computes));
            // A fault in one allocation must not leave a host attached to the next.
            each.collect::<Vec<_>>().into_iter().collect()
        };
        node.agent.on_pool(serve).await.map_err(Into::into)
    };

    let allocations = outcome.as_ref().ok().cloned();
    let lacks_a_host = |(status, wanted): (&BlockAllocationStatus, &BlockAllocation)| {
        wanted.access.iter().any(|host| !status.accesses.contains_key(host))
    };
    if allocations.iter().flatten().zip(&block.spec.allocations).any(lacks_a_host) {
        // Nothing announces that its link is up again.
        pass.retry();
    }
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

fn reserve(pool: &Pool, block: &NnfNodeBlockStorage) -> Result<(), Error> {
    let wanted = &block.spec.allocations;
    let earlier = block.status.as_ref().filter(|status| status.ready);
    if earlier.is_some_and(|earlier| earlier.allocations.len() != wanted.len()) {
        return Err(Error::Unservable(
            "the number of allocations cannot change once they are made".into(),
        ));
    }
    if earlier.is_some() && !pool.is_null() {
        return Ok(());
    }
    if let Some(contents) = &block.spec.contents {
        needs::check(pool, contents.file_system_type, contents.back_fs)?;
    }
    pool.reserve(&(0..wanted.len()).map(|index| wish(pool, block, index)).collect::<Vec<_>>())
}

/// The overhead is reserved along with the rest. Otherwise jobs that race could each get their
/// capacity, and none of them the room to make use of it.
fn wish(pool: &Pool, block: &NnfNodeBlockStorage, index: usize) -> Wish {
    let capacity = block.spec.allocations[index].capacity.clamp(1, LARGEST);
    let (id, object) = (pool::id(block.uid(), index), block.key().to_string());
    let bare = Wish { id, object, count: 1, each: pool.round_up(capacity), smallest_piece: 0 };
    let Some(contents) = &block.spec.contents else { return bare };
    let count = contents.count.clamp(1, MOST_ALLOCATIONS_ON_A_NODE) as u64;
    let each = needs::footprint(pool, contents.file_system_type, capacity.div_ceil(count));
    let smallest_piece = match contents.file_system_type {
        FileSystemType::Zfs | FileSystemType::Lustre => SMALLEST_ZFS_DEVICE,
        _ => 0,
    };
    Wish { count, each, smallest_piece, ..bare }
}

/// Takes away the mounts of abandoned computes, which on this machine is what detaching means.
fn cut_off(pool: &Pool, block: &NnfNodeBlockStorage, node: &str) -> Result<(), Error> {
    let is_here = |host: &str| host == node || pool.kind() != Kind::Nvme;
    for client in block
        .spec
        .clients
        .iter()
        .filter(|client| !client.abandoned_mounts.is_empty() && is_here(&client.host))
    {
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
                let _turn = Turn::at(&id);
                pool.rest(&id)?;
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

/// Has one allocation attached to the hosts on its list and to no others, and says how it stands.
fn connect(
    pool: &Pool,
    block: &NnfNodeBlockStorage,
    index: usize,
    node: &str,
    computes: &Computes,
) -> Result<BlockAllocationStatus, Error> {
    let (id, hosts) = (pool::id(block.uid(), index), &block.spec.allocations[index].access);
    // On the other pools every client is this machine, and there is nothing to attach.
    let separate = hosts.iter().filter(|host| *host != node && pool.kind() == Kind::Nvme);
    let reservation = pool.reservation(&id)?.ok_or_else(|| Error::Lost(block.key().to_string()))?;
    let indices = separate.map(|host| {
        let listed = || computes.iter().find(|(_, name)| *name == host).map(|(index, _)| index);
        let index = reservation.hosts.get(host).or_else(listed).ok_or_else(|| {
            Error::Unservable(format!(
                "{host} is not among this node's computes; list it in the SystemConfiguration"
            ))
        })?;
        Ok((host.clone(), *index))
    });
    let indices = indices.collect::<Result<BTreeMap<_, _>, Error>>()?;
    let connection = pool.connect(&id, &indices)?;

    let name = format!("{}-{index}", block.name());
    let is_down =
        |host: &String| indices.get(host).is_some_and(|i| connection.unreachable.contains(i));
    let accesses = hosts.iter().filter(|host| !is_down(host)).map(|host| {
        let paths = if host == node { connection.paths.clone() } else { Vec::new() };
        let access = BlockAccess::default().with_storage_group_id(format!("{name}-{host}"));
        (host.clone(), access.with_device_paths(paths))
    });
    let mut status = BlockAllocationStatus::default().with_capacity_allocated(reservation.bytes);
    status.accesses = accesses.collect();
    Ok(status.with_devices(connection.devices).with_storage_pool_id(name))
}
