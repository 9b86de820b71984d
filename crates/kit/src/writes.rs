//! The ways to write an object, and which to use when.
//!
//! | To | Use | It fails as stale if |
//! |---|---|---|
//! | make an object | [`Cache::create`] | the name is taken |
//! | change what was read | [`Cache::update`] | anybody has written since the read |
//! | set fields, whatever they were | [`Cache::merge`] | the UID differs |
//! | write a status that has one writer | [`Cache::update_status`] | the UID differs |
//! | write a status that has several | [`Cache::update_status_fields`] | anybody has written since the read |
//! | set up, overruling other writers | [`Cache::server_side_apply`] | never |
//! | remove an object | [`Cache::delete`] | the UID differs |
//!
//! Each is one request, and the three `update`s send none if nothing changes. The reply is in the
//! cache before the caller sees it. `apply` and `finalizers` only combine these.
//!
//! A write that gets no answer may have been made all the same. So `create` and the writes that
//! depend on a read return such a failure only once the cache shows what became of them, or the
//! next pass could miss a child or a claim. A cache that is unwatched or by label does not wait.

use std::sync::Arc;

use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions};
use serde_json::Value;

use crate::cache::parse;
use crate::{Cache, Error, Key, Meta, Object, Pass, Result, patches};

/// The field manager that the API server records for a server-side apply.
pub(crate) const MANAGER: &str = "warren";

impl<K: Object> Cache<K> {
    /// Creates `object`. If the name is taken, the cache shows the object that has it on return.
    pub async fn create(&self, object: &K) -> Result<Arc<K>> {
        let (api, body) = (self.api(object.namespace()), untyped(object)?);
        let (key, params) = (object.key(), PostParams::default());
        let created = self.send_and_store(&key, None, || api.create(&params, &body)).await;
        if created.as_ref().is_err_and(|it| it.is_outage() || matches!(it, Error::Stale { .. })) {
            self.resync(&key).await?;
        }
        created
    }

    /// A dry run of [`Self::create`]: returns what admission makes of `object`, and stores nothing.
    pub async fn try_create(&self, object: &K) -> Result<K> {
        let (api, body) = (self.api(object.namespace()), untyped(object)?);
        let params = PostParams { dry_run: true, ..PostParams::default() };
        parse(self.send(&object.key(), || api.create(&params, &body)).await?)
    }

    /// Writes what `change` alters, if anything, provided that nobody has written since
    /// `object` was read. Fields that `change` leaves alone are not sent.
    pub async fn update(&self, object: &Arc<K>, change: impl FnOnce(&mut K)) -> Result<Arc<K>> {
        let Some(wanted) = changed(&**object, change) else { return Ok(object.clone()) };
        let (api, key) = (self.api(object.namespace()), object.key());
        let (params, patch) = (PatchParams::default(), patches::difference(&**object, &wanted)?);
        let request = || api.patch(object.name(), &params, &patch);
        // `wanted` is otherwise dropped here, as a thousand requests may be waiting to be sent.
        if let Some(last) = Some(wanted).filter(is_finalized) {
            self.send(&key, request).await?;
            self.store.lock().deletion_confirmed(object);
            return Ok(Arc::new(last));
        }
        self.send_or_resync(&key, request).await
    }

    /// Sets `fields` by a JSON merge patch whatever else has changed since `object` was read, but
    /// never on a later object of the same name.
    pub async fn merge(&self, object: &K, mut fields: Value) -> Result<Arc<K>> {
        fields["metadata"]["uid"] = object.uid().into();
        let (api, params) = (self.api(object.namespace()), PatchParams::default());
        let patch = Patch::Merge(fields);
        self.send_and_store(&object.key(), None, || api.patch(object.name(), &params, &patch)).await
    }

    /// Replaces the status subresource, if `change` alters it. The caller must be the status's only
    /// writer. The write does not conflict with edits to the spec, and does not wake `pass`.
    pub async fn update_status(
        &self,
        pass: &Pass,
        object: &Arc<K>,
        change: impl FnOnce(&mut K),
    ) -> Result<Arc<K>> {
        let Some(wanted) = changed(&**object, change) else { return Ok(object.clone()) };
        let patch = patches::whole_status(&**object, wanted)?;
        let (api, params) = (self.api(object.namespace()), PatchParams::default());
        let request = || api.patch_status(object.name(), &params, &patch);
        self.send_and_store(&object.key(), Some(pass.waker.id), request).await
    }

    /// [`Self::update`] through the status subresource, so no other writer's field is overwritten.
    /// A built-in kind takes labels and annotations there too, in one step with its status.
    pub async fn update_status_fields(
        &self,
        object: &Arc<K>,
        change: impl FnOnce(&mut K),
    ) -> Result<Arc<K>> {
        let Some(wanted) = changed(&**object, change) else { return Ok(object.clone()) };
        let patch = patches::status_fields(&**object, wanted)?;
        let (api, params) = (self.api(object.namespace()), PatchParams::default());
        self.send_or_resync(&object.key(), || api.patch_status(object.name(), &params, &patch))
            .await
    }

    /// Creates `object`, or takes over the fields that it sets. It always writes, so it is for
    /// set-up and heartbeats, and not for every pass of a controller.
    pub async fn server_side_apply(&self, object: &K) -> Result<Arc<K>> {
        let (api, params) = (self.api(object.namespace()), PatchParams::apply(MANAGER).force());
        let patch = Patch::Apply(serde_json::to_value(object)?);
        self.send_and_store(&object.key(), None, || api.patch(object.name(), &params, &patch)).await
    }

    /// Deletes this very object, never a later one of the same name. One that has gone is no error.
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
        match lingering.filter(|object| object.is_deleting() && !is_finalized(object)) {
            Some(lingering) if self.is_watched => {
                self.store.lock().reply_received(lingering.into(), epoch, None);
            }
            _ => self.store.lock().deletion_confirmed(object),
        }
        Ok(())
    }

    async fn send_or_resync<F: Future<Output = kube::Result<DynamicObject>>>(
        &self,
        key: &Key,
        request: impl FnOnce() -> F,
    ) -> Result<Arc<K>> {
        let written = self.send_and_store(key, None, request).await;
        if written.as_ref().is_err_and(Error::is_outage) {
            self.resync(key).await?;
        }
        written
    }
}

fn changed<K: Object>(object: &K, change: impl FnOnce(&mut K)) -> Option<K> {
    let mut wanted = object.clone();
    change(&mut wanted);
    (wanted != *object).then_some(wanted)
}

/// Whether nothing keeps the API server from dropping the object.
fn is_finalized<K: Object>(object: &K) -> bool {
    object.is_deleting()
        && object.finalizers().is_empty()
        && object.metadata().deletion_grace_period_seconds == Some(0)
}

fn untyped<K: Object>(object: &K) -> Result<DynamicObject> {
    let mut fields = serde_json::to_value(object)?;
    (fields["apiVersion"], fields["kind"]) = (K::API_VERSION.into(), K::KIND.into());
    Ok(serde_json::from_value(fields)?)
}
