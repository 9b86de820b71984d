//! Comparing the pool's record with the cluster's objects.
//! What is half made is undone. What a job may have written
//! to is only reported, however the object that stood for it went missing.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use warren_api::nnf::{NnfNode, UnaccountedData};
use warren_host::process::Signal;
use warren_kit::{Cache, Key, Meta, Object, Pass};
use warren_plan::names::FREE_ANNOTATION;
use warren_plan::outcome::Step;
use warren_pool::{Pool, Record, split_id};

use crate::StorageAgent;

/// The very object that the record entry `id` was made for, if the cache has it.
pub fn object_of<K: Object>(cache: &Cache<K>, pass: &Pass, id: &str, name: &str) -> Option<Arc<K>> {
    cache.get(pass, &key_of(name)).filter(|object| object.uid() == split_id(id).0)
}

fn key_of(name: &str) -> Key {
    name.split_once('/').map_or(Key::global(name), |(namespace, name)| Key::new(namespace, name))
}

/// Whether the API server says that the object is gone. A cache's word is not enough for a removal.
async fn is_gone<K: Object>(cache: &Cache<K>, id: &str, name: &str) -> Step<bool> {
    let live = cache.fetch(&key_of(name)).await?;
    Ok(live.is_none_or(|object| object.uid() != split_id(id).0))
}

/// Whether the administrator has named `id` on `report`. What is not on record has no id.
pub fn is_to_be_freed(report: &NnfNode, id: &str) -> bool {
    let named = report.annotation(FREE_ANNOTATION).unwrap_or_default();
    !id.is_empty() && named.split(',').any(|word| word.trim() == id)
}

/// Undoes what is half made, frees what the administrator has named on `report`, and returns
/// what is left unaccounted for.
pub async fn run(node: &StorageAgent, pass: &Pass, report: &NnfNode) -> Step<Vec<UnaccountedData>> {
    let is_named = |id: &str| is_to_be_freed(report, id);
    let (pool, mut left) = (&node.agent.pool, Vec::new());
    let item = |id: &str, object: &str, bytes: u64| {
        UnaccountedData::default().with_id(id).with_object(object).with_bytes(bytes)
    };

    // The objects first: one that is removed meanwhile takes its volumes off the record first.
    let (made, blocks) = (node.node_storages.all(pass), node.block_storages.all(pass));
    let uids: HashSet<_> =
        made.iter().map(|o| o.uid()).chain(blocks.iter().map(|o| o.uid())).collect();
    let is_orphan = |id: &str| !uids.contains(split_id(id).0);
    let Record { volumes, reservations, .. } = node.agent.record().await?;
    let (mut emptied, mut occupied) = (Vec::new(), HashSet::new());
    for (id, volume) in volumes {
        if !is_orphan(&id) || object_of(&node.node_storages, pass, &id, &volume.object).is_some() {
            occupied.insert(volume.reservation);
            continue;
        }
        if (is_named(&id) || !volume.is_ready)
            && is_gone(&node.node_storages, &id, &volume.object).await?
        {
            let doomed = id.clone();
            match node.agent.on_pool(move |pool| discard(pool, &doomed)).await {
                Ok(()) => {
                    tracing::info!("removed the volume {id} of {}, which is gone", volume.object);
                    emptied.push(volume.reservation);
                    continue;
                }
                Err(error) => {
                    tracing::warn!("cannot remove the volume {id}: {error}");
                    pass.retry();
                }
            }
        }
        // Its ports may have gone to another file system.
        if let Some(server) = volume.server.clone().filter(|it| it.daemon.is_some())
            && is_gone(&node.node_storages, &id, &volume.object).await?
            && let Err(error) = node.agent.on_pool(move |_| Ok(server.stop(Signal::TERM)?)).await
        {
            tracing::warn!("cannot stop the server of {id}: {error}");
        }
        left.push(
            item(&id, &volume.object, volume.bytes).with_location(pool.location(&id, &volume)),
        );
        occupied.insert(volume.reservation);
    }

    for (id, reservation) in &reservations {
        if !is_orphan(id)
            || object_of(&node.block_storages, pass, id, &reservation.object).is_some()
            || occupied.contains(id)
        {
            continue;
        }
        if (is_named(id) || emptied.contains(id))
            && is_gone(&node.block_storages, id, &reservation.object).await?
        {
            let id = id.clone();
            node.agent.on_pool(move |pool| Ok(pool.release(&[id])?)).await?;
        } else {
            left.push(item(id, &reservation.object, reservation.bytes));
        }
    }

    // Listing a pool can be slow, and nothing unrecorded appears in it while an agent has it.
    if node.may_have_unrecorded.load(Ordering::Relaxed) {
        let unrecorded = node.agent.on_pool(|pool| Ok(pool.unrecorded()?)).await?;
        node.may_have_unrecorded.store(!unrecorded.is_empty(), Ordering::Relaxed);
        left.extend(unrecorded.into_iter().map(|at| UnaccountedData::default().with_location(at)));
    }
    Ok(left)
}

/// Unmounts too, as no ClientMount is left to do that. A mount that is in use stops the removal.
fn discard(pool: &Pool, id: &str) -> Result<(), super::Error> {
    pool.unmount(id)?;
    Ok(pool.discard(id)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_to_free_names_whole_ids() {
        let mut report = NnfNode::default();
        assert!(!is_to_be_freed(&report, ""));
        report.set_annotation(FREE_ANNOTATION, "a-10, b-0,");
        let named = ["a-10", "b-0", "a-1", ""].map(|id| is_to_be_freed(&report, id));
        assert_eq!(named, [true, true, false, false]);
    }
}
