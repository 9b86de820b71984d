//! Reading from the API server, past the cache.

use std::sync::Arc;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Api, ListParams, ObjectMeta};
use serde_json::Value;

use crate::cache::Untyped;
use crate::retry::through_outages;
use crate::stored::{Shared, typed};
use crate::{Cache, Error, Key, Object, Pass, Result};

impl<K: Object> Cache<K> {
    /// The API server's own copy of an object, for decisions that must not rest on a stale cache.
    pub async fn fetch(&self, key: &Key) -> Result<Option<Arc<K>>> {
        Ok(self.untyped.fetch(key).await?.map(typed))
    }

    /// Lists the objects that match a label selector and a field selector.
    pub async fn fetch_all(
        &self,
        namespace: &str,
        labels: &str,
        fields: &str,
    ) -> Result<Vec<Arc<K>>> {
        Ok(self
            .untyped
            .fetch_all(namespace, labels, fields)
            .await?
            .into_iter()
            .map(typed)
            .collect())
    }

    /// All but the metadata of the API server's object, with any fields that `K` does not have.
    pub async fn fetch_raw(&self, key: &Key) -> Result<Option<Value>> {
        self.untyped.fetch_raw(key).await
    }

    /// The cached object, or else the API server's, for when its absence would be an error.
    pub async fn get_or_fetch(&self, pass: &Pass, key: &Key) -> Result<Option<Arc<K>>> {
        match self.get(pass, key) {
            None => self.fetch(key).await,
            cached => Ok(cached),
        }
    }
}

impl Untyped {
    async fn fetch(&self, key: &Key) -> Result<Option<Shared>> {
        let api = self.api(&key.namespace);
        let found = match self.is_selective {
            true => self.send(key, || api.get(&key.name)).await.and_then(self.parse),
            false => self.send_and_store(key, None, || api.get(&key.name)).await,
        };
        match found {
            Err(Error::Stale { .. }) => Ok(None),
            found => found.map(Some),
        }
    }

    async fn fetch_all(&self, namespace: &str, labels: &str, fields: &str) -> Result<Vec<Shared>> {
        let (api, params) =
            (self.api(namespace), ListParams::default().labels(labels).fields(fields));
        let listed = self.send(&Key::new(namespace, ""), || api.list(&params)).await?;
        listed.items.into_iter().map(self.parse).collect()
    }

    async fn fetch_raw(&self, key: &Key) -> Result<Option<Value>> {
        let api = self.api(&key.namespace);
        Ok(self.send(key, || api.get_opt(&key.name)).await?.map(|object| object.data))
    }

    /// The metadata of the CustomResourceDefinition that has this name.
    pub(crate) async fn definition(&self, key: Key) -> Result<Option<ObjectMeta>> {
        let api = Api::<CustomResourceDefinition>::all(self.requests.client.clone());
        Ok(self.send(&key, || api.get_metadata_opt(&key.name)).await?.map(|found| found.metadata))
    }

    /// Returns once the cache shows the object as the API server has it, however long an outage
    /// lasts. It lists rather than gets, since whoever may watch may list.
    pub(crate) async fn resync(&self, key: &Key) -> Result<()> {
        if !self.resyncs {
            return Ok(());
        }
        let by_name = format!("metadata.name={}", key.name);
        let list = || async {
            let epoch = self.store.lock().epoch();
            for found in self.fetch_all(&key.namespace, "", &by_name).await? {
                self.store.lock().reply_received(found, epoch, None);
            }
            Ok(())
        };
        // Boxed, or every write that waits to be sent would hold room for this future.
        Box::pin(through_outages(list)).await
    }
}

/// The name of the CustomResourceDefinition of `K`.
pub(crate) fn definition_key<K: Object>() -> Key {
    Key::global(format!("{}.{}", K::URL_PATH_SEGMENT, K::GROUP))
}
