//! Finalizers, and the checks against the API server that come before anything is destroyed.

use std::sync::Arc;

use crate::{Cache, Error, Meta, Object, Result};

impl<K: Object> Cache<K> {
    /// Adds `finalizer`, unless `object` has it.
    pub async fn add_finalizer(&self, object: &Arc<K>, finalizer: &str) -> Result<Arc<K>> {
        self.update(object, |object| object.add_finalizer(finalizer)).await
    }

    /// Removes `finalizer`, if `object` has it.
    pub async fn remove_finalizer(&self, object: &Arc<K>, finalizer: &str) -> Result<Arc<K>> {
        self.update(object, |object| object.remove_finalizer(finalizer)).await
    }

    /// Whether the API server has this very object, and it is being deleted. Nothing may be
    /// destroyed on its account otherwise.
    pub async fn confirm_deleting(&self, object: &K) -> Result<bool> {
        let live = self.fetch(&object.key()).await?;
        Ok(live.is_some_and(|live| live.uid() == object.uid() && live.is_deleting()))
    }

    /// Whether the definition of this custom kind is being deleted, or has been. That deletes all
    /// of its objects, though nobody asked for what they stand for to go.
    pub async fn is_being_uninstalled(&self) -> Result<bool> {
        let definition = self.untyped.definition(crate::fetch::definition_key::<K>()).await?;
        Ok(definition.is_none_or(|definition| definition.deletion_timestamp.is_some()))
    }

    /// Fails as stale unless the API server has `object` just as it is. What cannot be taken back
    /// must not rest on a stale cache.
    pub async fn confirm_unchanged(&self, object: &K) -> Result<()> {
        match self.fetch(&object.key()).await?.as_deref() == Some(object) {
            true => Ok(()),
            false => Err(Error::stale(object)),
        }
    }
}
