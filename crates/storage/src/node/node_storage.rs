//! NnfNodeStorage: making file systems on reserved space, and removing them.

use std::sync::Arc;

use futures::future::join_all;
use warren_api::nnf::{FileSystemType, NnfNodeStorage, NodeAllocationStatus};
use warren_kit::{Key, Meta, Pass, Result};

use super::pool::{self, Volume};
use super::{Error, StorageAgent, volume};
use crate::directive::capacity::LARGEST;
use crate::names::{MOST_ALLOCATIONS_ON_A_NODE, finalizer};
use crate::outcome::{Stall, Step, hold, publish, release};

pub async fn reconcile(
    node: &StorageAgent,
    pass: &Pass,
    mut wanted: Arc<NnfNodeStorage>,
) -> Result<()> {
    let cache = &node.node_storages;
    let outcome = if wanted.is_deleting() {
        if !wanted.has_finalizer(finalizer::NODE_STORAGE)
            || !cache.confirm_deleting(&wanted).await?
        {
            return Ok(());
        }
        match remove(node, &wanted).await {
            Ok(()) => return release(cache, &wanted, finalizer::NODE_STORAGE).await,
            Err(error) => Err(error.into()),
        }
    } else {
        wanted = hold(cache, &wanted, finalizer::NODE_STORAGE).await?;
        make(node, pass, &wanted).await
    };
    publish(cache, pass, &wanted, outcome, |wanted, verdict| {
        let status = wanted.status.get_or_insert_default();
        status.error = verdict.error;
        if verdict.ready {
            let made = NodeAllocationStatus::default().with_ready(true);
            (status.ready, status.allocations) = (true, vec![made; wanted.spec.count]);
        }
    })
    .await
}

async fn make(node: &StorageAgent, pass: &Pass, wanted: &Arc<NnfNodeStorage>) -> Step {
    let spec = &wanted.spec;
    if spec.file_system_type != FileSystemType::Xfs {
        return Err(Error::Unservable(format!("{} is not supported", spec.file_system_type)).into());
    }
    if spec.count > MOST_ALLOCATIONS_ON_A_NODE || spec.capacity > LARGEST {
        return Err(Error::Unservable("the count or the capacity is too large".into()).into());
    }
    let ids: Vec<_> = (0..spec.count).map(|index| pool::id(wanted.uid(), index)).collect();

    if wanted.status.as_ref().is_some_and(|status| status.ready) {
        let name = wanted.key().to_string();
        let check = move |pool: &pool::Pool| {
            for id in ids.iter().filter(|_| !pool.is_null()) {
                pool.volume(id)?
                    .filter(|volume| volume.is_ready)
                    .ok_or_else(|| Error::Lost(name.clone()))?;
            }
            Ok(())
        };
        return Ok(node.agent.on_pool(check).await?);
    }

    let key = spec.block_reference.as_ref().map_or_else(|| wanted.key(), Key::from);
    let block = node.block_storages.get(pass, &key).filter(|block| {
        !block.is_deleting() && block.status.as_ref().is_some_and(|status| status.ready)
    });
    let block = block.ok_or_else(|| Stall::Waiting(format!("the NnfNodeBlockStorage {key}")))?;
    let each = ids.into_iter().enumerate().map(|(index, id)| {
        let volume = Volume {
            object: wanted.key().to_string(),
            reservation: pool::id(block.uid(), if spec.shared_allocation { 0 } else { index }),
            bytes: spec.capacity,
            is_ready: false,
        };
        let wanted = wanted.clone();
        node.agent.on_pool(move |pool| volume::make(pool, &id, volume, &wanted.spec))
    });
    Ok(join_all(each).await.into_iter().collect::<Result<(), Error>>()?)
}

/// Goes by the pool's record, whatever the spec says by now.
async fn remove(node: &StorageAgent, wanted: &Arc<NnfNodeStorage>) -> Result<(), Error> {
    let uid = wanted.uid().to_owned();
    let ids = node.agent.on_pool(move |pool| pool.volumes_of(&uid)).await?;
    let each = ids.into_iter().map(|id| {
        let wanted = wanted.clone();
        node.agent.on_pool(move |pool| volume::remove(pool, &id, &wanted.spec))
    });
    join_all(each).await.into_iter().collect()
}
