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

use crate::cache::Untyped;
use crate::stored::{Shared, Stored, parse, typed};
use crate::{Cache, Error, Key, Object, Pass, Result, patches};

/// The field manager that the API server records for a server-side apply.
pub(crate) const MANAGER: &str = "warren";

impl<K: Object> Cache<K> {
    /// Creates `object`. If the name is taken, the cache shows the object that has it on return.
    pub async fn create(&self, object: &K) -> Result<Arc<K>> {
        self.untyped.create(object).await.map(typed)
    }

    /// A dry run of [`Self::create`]: returns what admission makes of `object`, and stores nothing.
    pub async fn try_create(&self, object: &K) -> Result<K> {
        parse(self.untyped.try_create(object).await?)
    }

    /// Writes what `change` alters, if anything, provided that nobody has written since
    /// `object` was read. Fields that `change` leaves alone are not sent.
    pub async fn update(&self, object: &Arc<K>, change: impl FnOnce(&mut K)) -> Result<Arc<K>> {
        let Some(wanted) = changed(&**object, change) else { return Ok(object.clone()) };
        self.untyped.update(&**object, wanted).await.map(typed)
    }

    /// Sets `fields` by a JSON merge patch whatever else has changed since `object` was read, but
    /// never on a later object of the same name.
    pub async fn merge(&self, object: &K, fields: Value) -> Result<Arc<K>> {
        self.untyped.merge(object, fields).await.map(typed)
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
        self.untyped.update_status(pass, &**object, wanted).await.map(typed)
    }

    /// [`Self::update`] through the status subresource, so no other writer's field is overwritten.
    /// A built-in kind takes labels and annotations there too, in one step with its status.
    pub async fn update_status_fields(
        &self,
        object: &Arc<K>,
        change: impl FnOnce(&mut K),
    ) -> Result<Arc<K>> {
        let Some(wanted) = changed(&**object, change) else { return Ok(object.clone()) };
        self.untyped.update_status_fields(&**object, wanted).await.map(typed)
    }

    /// Creates `object`, or takes over the fields that it sets. It always writes, so it is for
    /// set-up and heartbeats, and not for every pass of a controller.
    pub async fn server_side_apply(&self, object: &K) -> Result<Arc<K>> {
        self.untyped.server_side_apply(object).await.map(typed)
    }

    /// Deletes this very object, never a later one of the same name. One that has gone is no error.
    pub async fn delete(&self, object: &K) -> Result<()> {
        self.untyped.delete(object).await
    }
}

impl Untyped {
    async fn create(&self, object: &dyn Stored) -> Result<Shared> {
        let (key, body, params) = (object.key(), self.body(object)?, PostParams::default());
        let api = self.api(&key.namespace);
        let created = self.send_and_store(&key, None, || api.create(&params, &body)).await;
        if created.as_ref().is_err_and(|it| it.is_outage() || matches!(it, Error::Stale { .. })) {
            self.resync(&key).await?;
        }
        created
    }

    async fn try_create(&self, object: &dyn Stored) -> Result<DynamicObject> {
        let (key, body) = (object.key(), self.body(object)?);
        let (api, params) =
            (self.api(&key.namespace), PostParams { dry_run: true, ..PostParams::default() });
        self.send(&key, || api.create(&params, &body)).await
    }

    async fn update(&self, object: &dyn Stored, wanted: Shared) -> Result<Shared> {
        let (key, patch) = (object.key(), patches::difference(object, &*wanted)?);
        let (api, params) = (self.api(&key.namespace), PatchParams::default());
        let request = || api.patch(&key.name, &params, &patch);
        // Otherwise `wanted` is dropped here, as a thousand requests may be waiting to be sent.
        if let Some(last) = Some(wanted).filter(|wanted| wanted.is_finalized()) {
            self.send(&key, request).await?;
            self.store.lock().deletion_confirmed(object);
            return Ok(last);
        }
        self.send_or_resync(&key, request).await
    }

    async fn merge(&self, object: &dyn Stored, mut fields: Value) -> Result<Shared> {
        fields["metadata"]["uid"] = object.uid().into();
        let (key, params, patch) = (object.key(), PatchParams::default(), Patch::Merge(fields));
        let api = self.api(&key.namespace);
        self.send_and_store(&key, None, || api.patch(&key.name, &params, &patch)).await
    }

    async fn update_status(
        &self,
        pass: &Pass,
        object: &dyn Stored,
        wanted: Shared,
    ) -> Result<Shared> {
        let (key, patch) = (object.key(), patches::whole_status(object, wanted)?);
        let (api, params) = (self.api(&key.namespace), PatchParams::default());
        let request = || api.patch_status(&key.name, &params, &patch);
        self.send_and_store(&key, Some(pass.waker.id), request).await
    }

    async fn update_status_fields(&self, object: &dyn Stored, wanted: Shared) -> Result<Shared> {
        let (key, patch) = (object.key(), patches::status_fields(object, wanted)?);
        let (api, params) = (self.api(&key.namespace), PatchParams::default());
        self.send_or_resync(&key, || api.patch_status(&key.name, &params, &patch)).await
    }

    async fn server_side_apply(&self, object: &dyn Stored) -> Result<Shared> {
        let (key, patch) = (object.key(), Patch::Apply(object.to_json()?));
        let (api, params) = (self.api(&key.namespace), PatchParams::apply(MANAGER).force());
        self.send_and_store(&key, None, || api.patch(&key.name, &params, &patch)).await
    }

    async fn delete(&self, object: &dyn Stored) -> Result<()> {
        if object.is_deleting() {
            return Ok(());
        }
        let uid = Preconditions { uid: Some(object.uid().into()), resource_version: None };
        let (key, params) = (object.key(), DeleteParams::default().preconditions(uid));
        let (api, epoch) = (self.api(&key.namespace), self.store.lock().epoch());
        let reply = self.send(&key, || api.delete_opt(&key.name, &params)).await?;
        let lingering = reply.and_then(|reply| reply.left()).map(self.parse).transpose()?;
        match lingering.filter(|object| object.is_deleting() && !object.is_finalized()) {
            Some(lingering) if self.is_watched => {
                self.store.lock().reply_received(lingering, epoch, None)
            }
            _ => self.store.lock().deletion_confirmed(object),
        }
        Ok(())
    }

    fn body(&self, object: &dyn Stored) -> Result<DynamicObject> {
        let mut fields = object.to_json()?;
        (fields["apiVersion"], fields["kind"]) =
            ((*self.resource.api_version).into(), self.kind.into());
        Ok(serde_json::from_value(fields)?)
    }

    async fn send_or_resync<F: Future<Output = kube::Result<DynamicObject>>>(
        &self,
        key: &Key,
        request: impl FnOnce() -> F,
    ) -> Result<Shared> {
        let written = self.send_and_store(key, None, request).await;
        if written.as_ref().is_err_and(Error::is_outage) {
            self.resync(key).await?;
        }
        written
    }
}

fn changed<K: Object>(object: &K, change: impl FnOnce(&mut K)) -> Option<Shared> {
    let mut wanted = object.clone();
    change(&mut wanted);
    (wanted != *object).then(|| Arc::new(wanted) as Shared)
}
