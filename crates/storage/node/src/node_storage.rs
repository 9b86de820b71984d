//! NnfNodeStorage: making file systems on reserved space, enlarging them, and removing them.

use std::sync::Arc;

use futures::future::join_all;
use warren_api::nnf::{
    NnfNodeBlockStorage, NnfNodeStorage, NnfNodeStorageStatus, NodeAllocationStatus,
};
use warren_directive::capacity::LARGEST;
use warren_kit::{Key, Meta, Pass, Result};
use warren_plan::names::{MOST_ALLOCATIONS_ON_A_NODE, finalizer};
use warren_plan::outcome::{Fault, Step};
use warren_plan::storage::is_to_grow;
use warren_plan::wait::{Wait, blocker};
use warren_pool::{Error as PoolError, Kind, Pool, entry_id, split_id};
use warren_storage_common::status::publish;

use crate::volume::VolumeRequest;
use crate::{Error, StorageAgent, finalize, layout, provision};

pub async fn reconcile(
    node: &StorageAgent,
    pass: &Pass,
    mut wanted: Arc<NnfNodeStorage>,
) -> Result<()> {
    let cache = &node.node_storages;
    let outcome = if wanted.is_deleting() {
        let error =
            finalize(cache, &wanted, finalizer::NODE_STORAGE, remove(node, &wanted)).await?;
        let Some(error) = error else { return Ok(()) };
        Err(error.into())
    } else {
        wanted = cache.add_finalizer(&wanted, finalizer::NODE_STORAGE).await?;
        provide(node, pass, &wanted).await
    };
    let allocations = outcome.as_ref().ok().cloned();
    let growth = match allocations.is_some() && is_to_grow(&wanted) {
        true => grow(node, pass, &wanted).await,
        false => Ok(()),
    };
    let (served, outcome) = match outcome {
        Ok(_) => serve(node, pass, &wanted).await,
        Err(stall) => (None, Err(stall)),
    };
    publish(cache, pass, &wanted, outcome, |wanted, readiness| {
        wanted.status = served.or(wanted.status.take());
        let status = wanted.status.get_or_insert_default();
        status.error = readiness.error;
        if let Some(allocations) = allocations {
            (status.ready, status.allocations) = (true, allocations);
            status.sealed = wanted.spec.sealed;
            match growth {
                Ok(()) => {
                    status.capacity = status.capacity.max(wanted.spec.capacity);
                    (status.growth_error, status.failed_capacity) = (None, 0);
                }
                // An earlier failure stands, since it is what lets other jobs use the storage.
                Err(Error::Pool(PoolError::StillNeeded(_))) => {}
                Err(error) => {
                    (status.growth_error, status.failed_capacity) =
                        (Some(error.report()), wanted.spec.capacity)
                }
            }
        }
    })
    .await
}

/// Gives the status as a job-wide file system's engine leaves it, even if that fails.
async fn serve(
    node: &StorageAgent,
    pass: &Pass,
    wanted: &Arc<NnfNodeStorage>,
) -> (Option<NnfNodeStorageStatus>, Step) {
    let Some(engine) = layout::engine(wanted.spec.file_system_type) else { return (None, Ok(())) };
    engine.serve_every().into_iter().for_each(|pause| pass.wake_in(pause));
    let volumes = requests(node, wanted, 0..wanted.spec.count);
    let mut status = wanted.status.clone().unwrap_or_default();
    let serve = move |pool: &Pool| {
        let outcome = engine.serve(pool, &volumes, &mut status);
        Ok((Some(status), outcome))
    };
    let served = node.agent.on_pool_unlimited(serve).await;
    let (status, outcome) = served.unwrap_or_else(|error| (None, Err(error)));
    (status, outcome.map_err(Into::into))
}

async fn grow(node: &StorageAgent, pass: &Pass, wanted: &Arc<NnfNodeStorage>) -> Result<(), Error> {
    let grown = for_each(node, wanted, 0..wanted.spec.count, provision::grow).await;
    node.reservations_resized.fire();
    grown.inspect_err(|_| pass.retry())
}

/// Makes the volumes, seals them if that is asked for, and says what they are.
async fn provide(
    node: &StorageAgent,
    pass: &Pass,
    wanted: &Arc<NnfNodeStorage>,
) -> Step<Vec<NodeAllocationStatus>> {
    let (uid, count) = (wanted.uid().to_owned(), wanted.spec.count);
    make(node, pass, wanted).await?;
    if wanted.spec.sealed {
        let sealed = for_each(node, wanted, 0..count, provision::seal).await;
        node.reservations_resized.fire();
        sealed?;
    }
    let describe = move |pool: &Pool, index| {
        let volume = pool.volume(&entry_id(&uid, index))?;
        let logical = volume.and_then(|volume| volume.logical).unwrap_or_default();
        let status = NodeAllocationStatus::default().with_ready(true);
        Ok(status.with_volume_group(logical.group).with_logical_volume(logical.name))
    };
    let describe_all = move |pool: &Pool| (0..count).map(|index| describe(pool, index)).collect();
    Ok(node.agent.on_pool_unlimited(describe_all).await?)
}

async fn make(node: &StorageAgent, pass: &Pass, wanted: &Arc<NnfNodeStorage>) -> Step {
    let spec = &wanted.spec;
    if spec.count > MOST_ALLOCATIONS_ON_A_NODE || spec.capacity > LARGEST {
        return Err(Error::Unservable("the count or the capacity is too large".into()).into());
    }
    if wanted.status.as_ref().is_some_and(|status| status.ready) {
        return Ok(for_each(node, wanted, 0..spec.count, provision::restart).await?);
    }

    let key = spec.block_reference.as_ref().map_or_else(|| wanted.key(), Key::from);
    let block = node.block_storages.get(pass, &key).filter(|block| {
        !block.is_deleting() && block.status.as_ref().is_some_and(|status| status.ready)
    });
    let block = block.ok_or_else(|| Wait::Object(blocker::<NnfNodeBlockStorage>(&key)))?;
    let make = move |pool: &Pool, request: &VolumeRequest| {
        let piece = if request.object.spec.shared_allocation { 0 } else { request.index };
        provision::make(pool, request, entry_id(block.uid(), piece))
    };
    Ok(for_each(node, wanted, 0..spec.count, make).await?)
}

/// Removes the volumes that are on the pool's record, whatever the spec says by now.
async fn remove(node: &StorageAgent, wanted: &Arc<NnfNodeStorage>) -> Result<(), Error> {
    check_unlinked(node, wanted)?;
    let record = node.agent.record().await?;
    let own = record.volumes.keys().map(|id| split_id(id));
    let indices: Vec<_> = own.filter(|(uid, _)| *uid == wanted.uid()).map(|(_, i)| i).collect();
    for_each(node, wanted, indices, provision::remove).await
}

/// The pool refuses to remove a volume that is mounted, but cannot find the links that stand for
/// mounts without root.
fn check_unlinked(node: &StorageAgent, made: &NnfNodeStorage) -> Result<(), Error> {
    let clients = node.agent.client_mounts.all(&Pass::default());
    let mounts = clients.iter().flat_map(|client| &client.spec.mounts).filter(|mount| {
        let device = mount.device.device_reference.as_ref();
        device.is_some_and(|it| it.object_reference.uid.as_deref() == Some(made.uid()))
    });
    let mut paths = mounts.map(|mount| node.agent.path_of(mount));
    let may_be_linked = node.agent.pool.kind() == Kind::Dir;
    match paths.find(|path| may_be_linked && path.is_symlink() && path.exists()) {
        Some(link) => Err(PoolError::StillNeeded(format!("the link at {}", link.display())).into()),
        None => Ok(()),
    }
}

fn requests(
    node: &StorageAgent,
    wanted: &Arc<NnfNodeStorage>,
    indices: impl IntoIterator<Item = usize>,
) -> Vec<VolumeRequest> {
    let request = |index| VolumeRequest {
        object: wanted.clone(),
        index,
        node: node.agent.node.clone(),
        fabrics: node.agent.fabrics.clone(),
    };
    indices.into_iter().map(request).collect()
}

/// Does `work` for each volume. One's failure does not keep it from being tried on the others.
async fn for_each(
    node: &StorageAgent,
    wanted: &Arc<NnfNodeStorage>,
    indices: impl IntoIterator<Item = usize>,
    work: impl Fn(&Pool, &VolumeRequest) -> Result<(), Error> + Clone + Send + 'static,
) -> Result<(), Error> {
    let mut requests = requests(node, wanted, indices);
    let is_first_apart = layout::driver(wanted.spec.file_system_type).is_first_made_last();
    let rest = requests.split_off(if is_first_apart { requests.len().min(1) } else { 0 });
    let rounds = if wanted.is_deleting() { [requests, rest] } else { [rest, requests] };
    for round in rounds {
        let each = round.into_iter().map(|request| {
            let work = work.clone();
            node.agent.on_pool(move |pool| work(pool, &request))
        });
        join_all(each).await.into_iter().collect::<Result<(), Error>>()?;
    }
    Ok(())
}
