//! Keeping an object until what it stands for has been undone, and making sure before undoing it.

use std::sync::Arc;

use crate::{Cache, Error, Meta, Object, Result};

impl<K: Object> Cache<K> {
    /// Adds `finalizer`, unless `object` has it.
    pub async fn hold(&self, object: &Arc<K>, finalizer: &str) -> Result<Arc<K>> {
        self.update(object, |object| object.add_finalizer(finalizer)).await
    }

    /// Removes `finalizer`, if `object` has it.
    pub async fn release(&self, object: &Arc<K>, finalizer: &str) -> Result<Arc<K>> {
        self.update(object, |object| object.remove_finalizer(finalizer)).await
    }

    /// Fails as stale unless the API server has `object` just as it is. What cannot be taken back
    /// must not rest on a late view.
    pub async fn confirm_unchanged(&self, object: &K) -> Result<()> {
        match self.fetch(&object.key()).await?.as_deref() == Some(object) {
            true => Ok(()),
            false => Err(Error::stale(object)),
        }
    }
}
