//! Short ways to an object's metadata, where absent and empty mean the same.

use std::fmt::{self, Debug, Display};

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::table::Table;

/// A kind of Kubernetes object whose type is known at compile time.
pub trait Object:
    k8s_openapi::Resource
    + Clone
    + Debug
    + PartialEq
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    /// A kind may hold its labels and annotations apart from this, so ask [`Meta`] for those.
    fn metadata(&self) -> &ObjectMeta;
    fn metadata_mut(&mut self) -> &mut ObjectMeta;

    fn set_metadata(&mut self, metadata: ObjectMeta) {
        *self.metadata_mut() = metadata;
    }

    fn labels_and_annotations(&self) -> (&impl Table, &impl Table) {
        (&self.metadata().labels, &self.metadata().annotations)
    }

    fn labels_and_annotations_mut(&mut self) -> (&mut impl Table, &mut impl Table) {
        let ObjectMeta { labels, annotations, .. } = self.metadata_mut();
        (labels, annotations)
    }
}

impl<K> Object for K
where
    K: k8s_openapi::Metadata<Ty = ObjectMeta>
        + Clone
        + Debug
        + PartialEq
        + Serialize
        + DeserializeOwned
        + Send
        + Sync
        + 'static,
{
    fn metadata(&self) -> &ObjectMeta {
        k8s_openapi::Metadata::metadata(self)
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        k8s_openapi::Metadata::metadata_mut(self)
    }
}

/// Names one object of a kind. The namespace is empty for kinds that have none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn global(name: impl Into<String>) -> Self {
        Self::new("", name)
    }

    /// Metadata with this name and nothing else.
    pub fn metadata(&self) -> ObjectMeta {
        let namespace = Some(self.namespace.clone()).filter(|namespace| !namespace.is_empty());
        ObjectMeta { namespace, name: Some(self.name.clone()), ..ObjectMeta::default() }
    }

    /// A reference to the object of kind `K` that has this name.
    pub fn reference<K: Object>(&self) -> ObjectReference {
        let ObjectMeta { namespace, name, .. } = self.metadata();
        ObjectReference { kind: Some(K::KIND.into()), namespace, name, ..Default::default() }
    }
}

impl From<&ObjectReference> for Key {
    fn from(reference: &ObjectReference) -> Self {
        Self::new(text(&reference.namespace), text(&reference.name))
    }
}

impl From<&ObjectMeta> for Key {
    fn from(metadata: &ObjectMeta) -> Self {
        Self::new(text(&metadata.namespace), text(&metadata.name))
    }
}

impl Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(formatter, "{}", self.name),
            namespace => write!(formatter, "{namespace}/{}", self.name),
        }
    }
}

pub trait Meta: Object {
    fn key(&self) -> Key {
        self.metadata().into()
    }

    fn name(&self) -> &str {
        text(&self.metadata().name)
    }

    fn namespace(&self) -> &str {
        text(&self.metadata().namespace)
    }

    fn uid(&self) -> &str {
        text(&self.metadata().uid)
    }

    /// A reference that has Kubernetes collect its holder once this object has gone.
    fn as_owner(&self) -> OwnerReference {
        OwnerReference {
            api_version: Self::API_VERSION.into(),
            kind: Self::KIND.into(),
            name: self.name().into(),
            uid: self.uid().into(),
            ..OwnerReference::default()
        }
    }

    /// A controller reference: from the owner that manages the holder, and waits for it to go.
    fn as_controller(&self) -> OwnerReference {
        OwnerReference { block_owner_deletion: Some(true), ..self.as_unblocked_controller() }
    }

    /// Like [`Self::as_controller`], but a deletion in the foreground does not wait for the holder.
    fn as_unblocked_controller(&self) -> OwnerReference {
        OwnerReference { controller: Some(true), ..self.as_owner() }
    }

    fn owners(&self) -> &[OwnerReference] {
        self.metadata().owner_references.as_deref().unwrap_or_default()
    }

    /// The owner that manages this object.
    fn controller(&self) -> Option<&OwnerReference> {
        self.owners().iter().find(|owner| owner.controller == Some(true))
    }

    fn is_owned_by(&self, uid: &str) -> bool {
        self.owners().iter().any(|owner| owner.uid == uid)
    }

    /// Makes `owner` the object's only owner.
    fn set_owner(&mut self, owner: OwnerReference) {
        self.metadata_mut().owner_references = Some(vec![owner]);
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.labels_and_annotations().0.value(key)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.labels_and_annotations().1.value(key)
    }

    fn label_keys(&self) -> impl Iterator<Item = &str> {
        self.labels_and_annotations().0.keys()
    }

    fn annotation_keys(&self) -> impl Iterator<Item = &str> {
        self.labels_and_annotations().1.keys()
    }

    fn finalizers(&self) -> &[String] {
        self.metadata().finalizers.as_deref().unwrap_or_default()
    }

    fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers().iter().any(|held| held == finalizer)
    }

    fn is_deleting(&self) -> bool {
        self.metadata().deletion_timestamp.is_some()
    }

    fn set_label(&mut self, key: &str, value: impl Into<String>) {
        self.labels_and_annotations_mut().0.set(key, value.into());
    }

    fn set_annotation(&mut self, key: &str, value: impl Into<String>) {
        self.labels_and_annotations_mut().1.set(key, value.into());
    }

    fn remove_label(&mut self, key: &str) {
        self.labels_and_annotations_mut().0.unset(key);
    }

    fn remove_annotation(&mut self, key: &str) {
        self.labels_and_annotations_mut().1.unset(key);
    }

    fn add_finalizer(&mut self, finalizer: &str) {
        if !self.has_finalizer(finalizer) {
            self.metadata_mut().finalizers.get_or_insert_default().push(finalizer.into());
        }
    }

    fn remove_finalizer(&mut self, finalizer: &str) {
        if let Some(finalizers) = &mut self.metadata_mut().finalizers {
            finalizers.retain(|held| held != finalizer);
        }
    }
}

impl<K: Object> Meta for K {}

fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}
