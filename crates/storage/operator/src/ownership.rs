//! Making, finding and removing the objects that belong to an owner.

use std::sync::Arc;

use warren_api::dws::labels::OWNER_UID;
use warren_kit::{Cache, Meta, Object, Pass};
use warren_plan::nodes::{OnNode, await_removal};
use warren_plan::outcome::Step;
use warren_plan::ownership::disown;

/// Keeps Kubernetes from collecting the owner's objects of one kind once it has gone.
pub async fn let_go<K: Object>(
    cache: &Cache<K>,
    pass: &Pass,
    owner: &impl Object,
) -> warren_kit::Result<()> {
    for child in children(cache, pass, owner) {
        cache.update(&child, disown).await?;
    }
    Ok(())
}

/// Creates `wanted` unless its owner already has it.
pub async fn ensure<K: Object>(
    cache: &Cache<K>,
    pass: &Pass,
    wanted: K,
) -> warren_kit::Result<Arc<K>> {
    cache.apply(pass, OWNER_UID, wanted, |_, _| {}).await
}

/// [`ensure`] for many at once.
pub async fn ensure_all<K: Object>(
    cache: &Cache<K>,
    pass: &Pass,
    wanted: Vec<K>,
) -> warren_kit::Result<Vec<Arc<K>>> {
    warren_kit::finish_all(wanted.into_iter().map(|it| cache.apply(pass, OWNER_UID, it, |_, _| {})))
        .await
}

pub fn children<K: Object>(cache: &Cache<K>, pass: &Pass, owner: &impl Object) -> Vec<Arc<K>> {
    cache.labelled(pass, OWNER_UID, owner.uid())
}

/// Deletes the owner's objects of one kind, and returns those that have not gone yet.
pub async fn remove<K: Object>(
    cache: &Cache<K>,
    pass: &Pass,
    owner: &impl Object,
) -> warren_kit::Result<Vec<Arc<K>>> {
    cache.prune(pass, OWNER_UID, owner.uid(), |_| false).await
}

/// [`remove`] for objects that nodes have to act on first, which is their `task`.
pub async fn remove_from_nodes<K: OnNode>(
    cache: &Cache<K>,
    pass: &Pass,
    owner: &impl Object,
    task: &'static str,
) -> Step {
    let going = remove(cache, pass, owner).await?;
    await_removal(pass, task, &going)
}
