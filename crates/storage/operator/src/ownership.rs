//! Whose an object is, and taking an owner's objects away.

use std::sync::Arc;

use k8s_openapi::Resource;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use warren_api::dws::labels::{self, OWNER_KIND, OWNER_NAME, OWNER_NAMESPACE, OWNER_UID};
use warren_api::dws::{PersistentStorageInstance as Instance, ResourceError, Severity};
use warren_kit::{Cache, Key, Meta, Object, Pass};
use warren_plan::outcome::{Step, await_child};

/// An object that holds all of its metadata in one place, where the API's own helpers look.
pub trait Owner: Object + k8s_openapi::Metadata<Ty = ObjectMeta> {}

impl<K: Object + k8s_openapi::Metadata<Ty = ObjectMeta>> Owner for K {}

/// Metadata for an object that belongs to `owner` and carries no other label. The parts of
/// persistent storage are [protected](protect) from the start.
pub fn owned_by<K: Owner>(owner: &K, key: &Key) -> ObjectMeta {
    // A reference across namespaces would read as dangling, and get the child collected.
    let has_reference = key.namespace == owner.namespace() && K::KIND != Instance::KIND;
    let reference = has_reference.then(|| owner.as_controller());
    ObjectMeta {
        labels: Some(labels::owned_by(owner)),
        owner_references: reference.map(|reference| vec![reference]),
        ..key.metadata()
    }
}

/// Metadata for an object that belongs to `parent`, shares its labels, and is born with its
/// finalizer.
pub fn child_of<K: Owner>(parent: &K, key: &Key, finalizer: &str) -> ObjectMeta {
    ObjectMeta {
        labels: Some(labels::inherited_from(parent)),
        finalizers: Some(vec![finalizer.into()]),
        ..owned_by(parent, key)
    }
}

/// Leaves `object` with no owner, so that it outlives the one that it had.
pub fn disown<K: Object>(object: &mut K) {
    object.metadata_mut().owner_references = None;
    for label in [OWNER_KIND, OWNER_NAME, OWNER_NAMESPACE, OWNER_UID] {
        object.remove_label(label);
    }
}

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

/// Leaves the removal of the owner's objects of one kind to its finalizer alone. A deletion in the
/// foreground would have Kubernetes delete them first, whatever they hold and whoever uses them.
pub async fn protect<K: Object>(
    cache: &Cache<K>,
    pass: &Pass,
    owner: &impl Object,
) -> warren_kit::Result<()> {
    for child in children(cache, pass, owner) {
        cache.update(&child, |child| child.metadata_mut().owner_references = None).await?;
    }
    Ok(())
}

pub fn hand_to<K: Object>(object: &mut K, owner: &impl Owner) {
    let owned = owned_by(owner, &object.key());
    let metadata = object.metadata_mut();
    metadata.owner_references = owned.owner_references;
    metadata.labels.get_or_insert_default().extend(owned.labels.into_iter().flatten());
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

/// Passes on what holds up a child that is being deleted, and that another controller tends.
pub fn held_up_by(child: &impl Object, error: Option<&ResourceError>, waiting_for: &str) -> Step {
    await_child(child, false, of_removal(error).cloned(), waiting_for)
}

/// Drops a fatal error. No removal fails for good, so it is left over from making the object,
/// and a scheduler that saw it again would give up on Teardown too.
pub fn of_removal(error: Option<&ResourceError>) -> Option<&ResourceError> {
    error.filter(|error| error.severity != Severity::Fatal)
}
