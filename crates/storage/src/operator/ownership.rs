//! Whose an object is, and taking an owner's objects away.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use warren_api::dws::labels::{self, OWNER_KIND, OWNER_NAME, OWNER_NAMESPACE, OWNER_UID};
use warren_api::dws::{ClientMount, ResourceError, Severity};
use warren_api::nnf::{NnfDataMovement, NnfLustreMGT, NnfNodeBlockStorage, NnfNodeStorage};
use warren_kit::{Cache, Key, Meta, Object, Pass};

use crate::names::NODE_ANNOTATION;
use crate::outcome::{NodeReport, Step, await_nodes};

/// An object that holds all of its metadata in one place, where the API's own helpers look.
pub trait Owner: Object + k8s_openapi::Metadata<Ty = ObjectMeta> {}

impl<K: Object + k8s_openapi::Metadata<Ty = ObjectMeta>> Owner for K {}

/// Metadata for an object that belongs to `owner` and carries no other label.
pub fn owned_by<K: Owner>(owner: &K, key: &Key) -> ObjectMeta {
    // A reference across namespaces would read as dangling, and get the child collected.
    let reference = (key.namespace == owner.namespace()).then(|| owner.as_controller());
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
    let metadata = object.metadata_mut();
    metadata.owner_references = None;
    if let Some(labels) = &mut metadata.labels {
        labels.retain(|key, _| {
            ![OWNER_KIND, OWNER_NAME, OWNER_NAMESPACE, OWNER_UID].contains(&&**key)
        });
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
    await_removal(pass, task, &remove(cache, pass, owner).await?)
}

/// Succeeds if nothing is `remaining`, and otherwise says which nodes have yet to do `task`.
pub fn await_removal<K: OnNode>(pass: &Pass, task: &'static str, remaining: &[Arc<K>]) -> Step {
    let reports = remaining
        .iter()
        .map(|object| NodeReport { error: of_removal(object.error()), ..object.report(false) });
    await_nodes(pass, task, reports)
}

/// Drops a fatal error. No removal fails for good, so it is left over from making the object,
/// and a scheduler that saw it again would give up on Teardown too.
pub fn of_removal(error: Option<&ResourceError>) -> Option<&ResourceError> {
    error.filter(|error| error.severity != Severity::Fatal)
}

/// A kind that lies in a node's namespace, and that the node's agent acts on.
pub trait OnNode: Object {
    fn error(&self) -> Option<&ResourceError>;

    fn node(&self) -> &str {
        self.annotation(NODE_ANNOTATION).unwrap_or(self.namespace())
    }

    /// Notes which node this is for, if the namespace does not say.
    fn for_node(mut self, node: &str) -> Self {
        if self.namespace() != node {
            self.set_annotation(NODE_ANNOTATION, node);
        }
        self
    }

    fn report(&self, done: bool) -> NodeReport<'_> {
        NodeReport { node: self.node(), done, error: self.error() }
    }
}

impl OnNode for NnfNodeBlockStorage {
    fn error(&self) -> Option<&ResourceError> {
        self.status.as_ref()?.error.as_ref()
    }
}

impl OnNode for NnfNodeStorage {
    fn error(&self) -> Option<&ResourceError> {
        self.status.as_ref()?.error.as_ref()
    }
}

impl OnNode for NnfLustreMGT {
    fn error(&self) -> Option<&ResourceError> {
        self.status.as_ref()?.error.as_ref()
    }
}

impl OnNode for ClientMount {
    fn error(&self) -> Option<&ResourceError> {
        self.status.as_ref()?.error.as_ref()
    }

    fn node(&self) -> &str {
        &self.spec.node
    }
}

impl OnNode for NnfDataMovement {
    /// How a copy ended has no bearing on anything else that is asked of it.
    fn error(&self) -> Option<&ResourceError> {
        None
    }
}
