//! Requests to the API server. Each reply goes into the cache before the caller sees it.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{
    Api, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions,
};
use serde_json::Value;

use crate::cache::parse;
use crate::election::Term;
use crate::patches::{difference, status_patch, whole_status};
use crate::retry::through_outages;
use crate::{Cache, Error, Key, Meta, Object, OptionalCache, Pass, Result};

/// Who the API server records as having applied a field.
pub(crate) const MANAGER: &str = "warren";
const DEADLINE: Duration = Duration::from_secs(30);

impl<K: Object> Cache<K> {
    /// Asks the API server, for decisions that must not rest on a late view.
    pub async fn fetch(&self, key: &Key) -> Result<Option<Arc<K>>> {
        let api = self.api(&key.namespace);
        let found = match self.is_selective {
            true => self.send(key, || api.get(&key.name)).await.and_then(parse).map(Arc::new),
            false => self.exchange(key, None, || api.get(&key.name)).await,
        };
        match found {
            Err(Error::Stale { .. }) => Ok(None),
            found => found.map(Some),
        }
    }

    /// Asks the API server for those that match a label selector and a field selector.
    pub async fn fetch_all(
        &self,
        namespace: &str,
        labels: &str,
        fields: &str,
    ) -> Result<Vec<Arc<K>>> {
        let (api, params) =
            (self.api(namespace), ListParams::default().labels(labels).fields(fields));
        let listed = self.send(&Key::new(namespace, ""), || api.list(&params)).await?;
        listed.items.into_iter().map(|object| parse(object).map(Arc::new)).collect()
    }

    /// All but the metadata of the API server's object, with any fields that `K` does not have.
    pub async fn fetch_raw(&self, key: &Key) -> Result<Option<Value>> {
        let api = self.api(&key.namespace);
        Ok(self.send(key, || api.get_opt(&key.name)).await?.map(|object| object.data))
    }

    /// The cached object, or else the API server's, for when its absence would be an error.
    pub async fn get_or_fetch(&self, pass: &Pass, key: &Key) -> Result<Option<Arc<K>>> {
        match self.get(pass, key) {
            None => self.fetch(key).await,
            cached => Ok(cached),
        }
    }

    /// The metadata of this custom kind's definition.
    pub(crate) async fn definition(&self) -> Result<Option<ObjectMeta>> {
        let key = OptionalCache::<K>::definition();
        let api = Api::<CustomResourceDefinition>::all(self.client.clone());
        Ok(self.send(&key, || api.get_metadata_opt(&key.name)).await?.map(|found| found.metadata))
    }

    pub async fn create(&self, object: &K) -> Result<Arc<K>> {
        let (api, body) = (self.api(object.namespace()), untyped(object)?);
        let params = PostParams::default();
        self.exchange(&object.key(), None, || api.create(&params, &body)).await
    }

    /// Creates `object` unless something has its name, and returns whichever is there.
    pub async fn create_if_absent(&self, object: &K) -> Result<Arc<K>> {
        match self.fetch(&object.key()).await? {
            Some(existing) => Ok(existing),
            None => match self.create(object).await {
                Err(stale @ Error::Stale { .. }) => self.fetch(&object.key()).await?.ok_or(stale),
                created => created,
            },
        }
    }

    /// What admission would make of `object`. Nothing is stored.
    pub async fn try_create(&self, object: &K) -> Result<K> {
        let (api, body) = (self.api(object.namespace()), untyped(object)?);
        let params = PostParams { dry_run: true, ..PostParams::default() };
        parse(self.send(&object.key(), || api.create(&params, &body)).await?)
    }

    /// Creates `object`, or takes over the fields that it sets. Always a write, so it is for
    /// set-up and not for controllers.
    pub async fn install(&self, object: &K) -> Result<Arc<K>> {
        let (api, params) = (self.api(object.namespace()), PatchParams::apply(MANAGER).force());
        let patch = Patch::Apply(serde_json::to_value(object)?);
        self.exchange(&object.key(), None, || api.patch(object.name(), &params, &patch)).await
    }

    /// Writes what `change` alters, if anything, provided that nobody has written since
    /// `object` was read. Fields that it leaves alone are not sent.
    pub async fn update(&self, object: &Arc<K>, change: impl FnOnce(&mut K)) -> Result<Arc<K>> {
        let Some(wanted) = changed(&**object, change) else { return Ok(object.clone()) };
        let (api, key) = (self.api(object.namespace()), object.key());
        let (params, patch) = (PatchParams::default(), difference(&**object, &wanted)?);
        let request = || api.patch(object.name(), &params, &patch);
        // Otherwise it is dropped, as a thousand requests may be waiting for their turn.
        if let Some(last) = Some(wanted).filter(is_finished) {
            self.send(&key, request).await?;
            self.store.lock().deletion_confirmed(object);
            return Ok(Arc::new(last));
        }
        self.amend(&key, request).await
    }

    /// [`Self::update`] through the status subresource. A built-in kind takes labels and
    /// annotations there too, so they can change in one step with its status.
    pub async fn update_with_status(
        &self,
        object: &Arc<K>,
        change: impl FnOnce(&mut K),
    ) -> Result<Arc<K>> {
        let Some(wanted) = changed(&**object, change) else { return Ok(object.clone()) };
        let (api, params) = (self.api(object.namespace()), PatchParams::default());
        let patch = difference(&**object, &wanted)?;
        drop(wanted);
        self.amend(&object.key(), || api.patch_status(object.name(), &params, &patch)).await
    }

    /// Sets fields whatever else has changed meanwhile, provided that it is the same object.
    pub async fn merge(&self, object: &K, mut fields: Value) -> Result<Arc<K>> {
        fields["metadata"]["uid"] = object.uid().into();
        let (api, params) = (self.api(object.namespace()), PatchParams::default());
        let patch = Patch::Merge(fields);
        self.exchange(&object.key(), None, || api.patch(object.name(), &params, &patch)).await
    }

    /// Replaces the status subresource, if `change` alters it. A status has one writer, so this
    /// does not conflict with edits to the spec, and it does not cause another pass.
    pub async fn update_status(
        &self,
        pass: &Pass,
        object: &Arc<K>,
        change: impl FnOnce(&mut K),
    ) -> Result<Arc<K>> {
        let Some(wanted) = changed(&**object, change) else { return Ok(object.clone()) };
        let patch = Patch::Json::<()>(whole_status(&**object, wanted)?);
        let (api, params) = (self.api(object.namespace()), PatchParams::default());
        let request = || api.patch_status(object.name(), &params, &patch);
        self.exchange(&object.key(), Some(pass.bell.id), request).await
    }

    /// Writes only those fields of the status that `change` alters, for a status that has more
    /// than one writer. Whatever the others have written meanwhile stays.
    pub async fn update_status_fields(
        &self,
        object: &Arc<K>,
        change: impl FnOnce(&mut K),
    ) -> Result<Arc<K>> {
        let Some(wanted) = changed(&**object, change) else { return Ok(object.clone()) };
        let patch = Patch::Json::<()>(status_patch(&**object, &wanted)?);
        let (api, params) = (self.api(object.namespace()), PatchParams::default());
        self.exchange(&object.key(), None, || api.patch_status(object.name(), &params, &patch))
            .await
    }

    /// Deletes this very object, never a later one of the same name.
    pub async fn delete(&self, object: &K) -> Result<()> {
        if object.is_deleting() {
            return Ok(());
        }
        let uid = Preconditions { uid: Some(object.uid().into()), resource_version: None };
        let (api, params) =
            (self.api(object.namespace()), DeleteParams::default().preconditions(uid));
        let epoch = self.store.lock().epoch();
        let reply = self.send(&object.key(), || api.delete_opt(object.name(), &params)).await?;
        let lingering = reply.and_then(|reply| reply.left()).map(parse::<K>).transpose()?;
        match lingering.filter(|object| object.is_deleting() && !is_finished(object)) {
            Some(lingering) if self.is_watched => {
                self.store.lock().reply_received(lingering.into(), epoch, None);
            }
            _ => self.store.lock().deletion_confirmed(object),
        }
        Ok(())
    }

    /// A change that got no answer may have been made. If the next pass did not see it, that pass
    /// could leave a claim that it should end, or rely on one that has ended.
    async fn amend<F: Future<Output = kube::Result<DynamicObject>>>(
        &self,
        key: &Key,
        request: impl FnOnce() -> F,
    ) -> Result<Arc<K>> {
        let amended = self.exchange(key, None, request).await;
        if amended.as_ref().is_err_and(Error::is_outage) {
            self.catch_up_on(key).await?;
        }
        amended
    }

    /// Returns once the cache shows the object as the API server has it. That goes by a listing,
    /// which whoever has a watch has the right to.
    pub(crate) async fn catch_up_on(&self, key: &Key) -> Result<()> {
        if !self.catches_up {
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
        // Boxed, or every write that waits for its turn would hold room for this.
        Box::pin(through_outages(list)).await
    }

    async fn exchange<F: Future<Output = kube::Result<DynamicObject>>>(
        &self,
        key: &Key,
        quiet: Option<u64>,
        request: impl FnOnce() -> F,
    ) -> Result<Arc<K>> {
        let epoch = self.store.lock().epoch();
        let object = Arc::new(parse::<K>(self.send(key, request).await?)?);
        if self.is_watched {
            self.store.lock().reply_received(object.clone(), epoch, quiet);
        }
        Ok(object)
    }

    /// A request takes kilobytes, so it is not made until its turn has come.
    pub(crate) async fn send<T, F: Future<Output = kube::Result<T>>>(
        &self,
        key: &Key,
        request: impl FnOnce() -> F,
    ) -> Result<T> {
        let _turn = self.requests.acquire().await;
        if self.term.as_ref().is_some_and(Term::is_over) {
            return Err(Error::NotLeading);
        }
        let reply = tokio::time::timeout(DEADLINE, Box::pin(request())).await;
        reply.map_err(|_| Error::Timeout(DEADLINE))?.map_err(|e| classify(e, K::KIND, key))
    }
}

fn changed<K: Object>(object: &K, change: impl FnOnce(&mut K)) -> Option<K> {
    let mut wanted = object.clone();
    change(&mut wanted);
    (wanted != *object).then_some(wanted)
}

/// Whether nothing keeps the API server from dropping the object.
fn is_finished<K: Object>(object: &K) -> bool {
    object.is_deleting()
        && object.finalizers().is_empty()
        && object.metadata().deletion_grace_period_seconds == Some(0)
}

fn untyped<K: Object>(object: &K) -> Result<DynamicObject> {
    let mut fields = serde_json::to_value(object)?;
    (fields["apiVersion"], fields["kind"]) = (K::API_VERSION.into(), K::KIND.into());
    Ok(serde_json::from_value(fields)?)
}

pub(crate) fn classify(error: kube::Error, kind: &str, key: &Key) -> Error {
    let kube::Error::Api(status) = error else { return Error::Request(crate::describe(&error)) };
    let details = status.details.as_ref();
    let is_stale = match status.code {
        404 => kind == "Namespace" || details.is_none_or(|details| details.kind != "namespaces"),
        409 => true,
        // A JSON patch that no longer fits its object is refused with no field named.
        422 => details.is_none_or(|details| details.causes.is_empty()),
        _ => false,
    };
    match status.code {
        _ if is_stale => Error::Stale { kind: kind.to_owned(), key: key.clone() },
        400..429 => Error::Refused { message: status.message },
        _ => Error::Request(status.message),
    }
}
