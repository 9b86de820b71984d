//! Whose an object is. An owner finds its objects by a label with its UID.

use k8s_openapi::Resource;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use warren_api::dws::labels::{OWNER_KIND, OWNER_NAME, OWNER_NAMESPACE, OWNER_UID};
use warren_api::dws::{PersistentStorageInstance as Instance, labels};
use warren_meta::{Key, Meta, Object};

/// An object that holds all of its metadata in one place, where the API's own helpers look.
pub trait Owner: Object + k8s_openapi::Metadata<Ty = ObjectMeta> {}

impl<K: Object + k8s_openapi::Metadata<Ty = ObjectMeta>> Owner for K {}

/// Metadata for an object that belongs to `owner` and carries no other label. The parts of
/// persistent storage are protected from garbage collection from the start.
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

/// Metadata for an object that belongs to `parent`, shares its labels, and is created with its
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

pub fn hand_to<K: Object>(object: &mut K, owner: &impl Owner) {
    let owned = owned_by(owner, &object.key());
    let metadata = object.metadata_mut();
    metadata.owner_references = owned.owner_references;
    metadata.labels.get_or_insert_default().extend(owned.labels.into_iter().flatten());
}
