//! An object of any kind.
//!
//! Caches, requests and the controller loop work on these, and only [`crate::Cache`] knows the
//! kind. Otherwise all of that would be compiled anew for each of some sixty kinds, in each crate
//! that uses it.

use std::any::Any;
use std::sync::Arc;

use kube::api::{DynamicObject, ObjectMeta};
use serde_json::Value;

use crate::{Key, Meta, Object, Result};

pub(crate) type Shared = Arc<dyn Stored>;

pub(crate) trait Stored: Any + Send + Sync {
    fn meta(&self) -> &ObjectMeta;
    fn label_value(&self, key: &str) -> Option<&str>;
    fn to_json(&self) -> Result<Value>;
}

impl<K: Object> Stored for K {
    fn meta(&self) -> &ObjectMeta {
        self.metadata()
    }

    fn label_value(&self, key: &str) -> Option<&str> {
        self.label(key)
    }

    fn to_json(&self) -> Result<Value> {
        Ok(serde_json::to_value(self)?)
    }
}

impl dyn Stored {
    pub(crate) fn key(&self) -> Key {
        self.meta().into()
    }

    pub(crate) fn uid(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    pub(crate) fn version(&self) -> u64 {
        parse_version(self.meta().resource_version.as_deref())
    }

    pub(crate) fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    /// Whether nothing keeps the API server from dropping the object.
    pub(crate) fn is_finalized(&self) -> bool {
        self.is_deleting()
            && self.meta().finalizers.as_ref().is_none_or(Vec::is_empty)
            && self.meta().deletion_grace_period_seconds == Some(0)
    }
}

pub(crate) fn parse<K: Object>(object: DynamicObject) -> Result<K> {
    let mut typed: K = serde_json::from_value(object.data)?;
    typed.set_metadata(ObjectMeta { managed_fields: None, ..object.metadata });
    Ok(typed)
}

/// For an object that a `Cache<K>` has parsed or been given.
pub(crate) fn typed<K: Object>(object: Shared) -> Arc<K> {
    let object: Arc<dyn Any + Send + Sync> = object;
    object.downcast().unwrap_or_else(|_| unreachable!("a cache holds one kind"))
}

pub(crate) fn parse_version(text: Option<&str>) -> u64 {
    text.and_then(|text| text.parse().ok()).unwrap_or(0)
}
