//! Keeping the operands of one kind.

use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::Value;

use super::drift;
use super::planned::{OWNER_LABEL, Planned};
use super::shapes::digest;
use crate::{Cache, Error, Key, Meta, Object, Pass, Result};

/// Holds a digest of the plan. It shows that a field has left the plan, which comparing with the object cannot.
const PLAN_ANNOTATION: &str = "warren.internal/plan";

pub struct Owner {
    reference: OwnerReference,
    is_global: bool,
}

pub trait Kind: Send + Sync {
    fn name(&self) -> &'static str;

    /// Returns the object as it then is, or null if there is none.
    fn apply<'a>(
        &'a self,
        pass: &'a Pass,
        owner: &'a Owner,
        planned: &'a Planned,
    ) -> BoxFuture<'a, Result<Value>>;

    fn remove_all_but<'a>(
        &'a self,
        pass: &'a Pass,
        owner: &'a Owner,
        plan: &'a [Planned],
    ) -> BoxFuture<'a, Result<()>>;

    fn transfer<'a>(
        &'a self,
        pass: &'a Pass,
        owner: &'a Owner,
        heir: &'a Owner,
    ) -> BoxFuture<'a, Result<()>>;

    fn share<'a>(
        &'a self,
        pass: &'a Pass,
        owner: &'a Owner,
        heirs: &'a [OwnerReference],
    ) -> BoxFuture<'a, Result<()>>;
}

impl Owner {
    pub fn of(object: &impl Object) -> Self {
        Self { reference: object.as_controller(), is_global: object.namespace().is_empty() }
    }

    fn claim(&self, object: &mut impl Object) {
        object.set_label(OWNER_LABEL, &self.reference.uid);
        // What has no namespace cannot have an owner that has one.
        if (self.is_global || !object.namespace().is_empty()) && !self.controls(object) {
            object.set_owner(self.reference.clone());
        }
    }

    fn controls(&self, object: &impl Object) -> bool {
        object.controller() == Some(&self.reference)
    }

    /// An operator that warren has replaced left only the reference, and an owner that was deleted
    /// without its dependents only the label.
    fn has(&self, object: &impl Object) -> bool {
        let is_orphan = self.is_global && object.owners().is_empty();
        object.label(OWNER_LABEL).is_some_and(|uid| uid == self.reference.uid || is_orphan)
            || object.is_owned_by(&self.reference.uid)
    }
}

impl<K: Object> Kind for Cache<K> {
    fn name(&self) -> &'static str {
        K::KIND
    }

    fn apply<'a>(
        &'a self,
        pass: &'a Pass,
        owner: &'a Owner,
        planned: &'a Planned,
    ) -> BoxFuture<'a, Result<Value>> {
        async move {
            let key = key_of(planned);
            if let Planned::AsItIs(_) = planned {
                return Ok(serde_json::to_value(self.get(pass, &key).as_deref())?);
            }
            let mut wanted = K::deserialize(planned.object())?;
            wanted.set_annotation(PLAN_ANNOTATION, digest(planned.object()));
            owner.claim(&mut wanted);
            // The watch is by label, so it does not show an object of this name that lacks the label.
            let Some(existing) = self.get_or_fetch(pass, &key).await? else {
                return Ok(serde_json::to_value(&*self.create(&wanted).await?)?);
            };
            let live = serde_json::to_value(&*existing)?;
            if let Planned::Initially(_) = planned {
                if owner.has(&*existing) {
                    self.update(&existing, |it| owner.claim(it)).await?;
                }
                return Ok(live);
            }
            if !owner.has(&*existing) {
                return Err(Error::NotOurs { kind: K::KIND.into(), key });
            }
            if owner.controls(&*existing) {
                wanted.metadata_mut().owner_references = Some(existing.owners().to_vec());
            }
            let wanted = serde_json::to_value(wanted)?;
            if existing.is_deleting() || drift::covers(&live, &wanted) {
                return Ok(live);
            }
            let restored = K::deserialize(overlay(live, wanted))?;
            Ok(serde_json::to_value(&*self.update(&existing, |it| *it = restored).await?)?)
        }
        .boxed()
    }

    fn remove_all_but<'a>(
        &'a self,
        pass: &'a Pass,
        owner: &'a Owner,
        plan: &'a [Planned],
    ) -> BoxFuture<'a, Result<()>> {
        let is_planned = move |object: &K| {
            plan.iter().any(|it| it.object()["kind"] == K::KIND && key_of(it) == object.key())
        };
        self.prune(pass, OWNER_LABEL, &owner.reference.uid, is_planned)
            .map(|pruned| pruned.map(drop))
            .boxed()
    }

    fn transfer<'a>(
        &'a self,
        pass: &'a Pass,
        owner: &'a Owner,
        heir: &'a Owner,
    ) -> BoxFuture<'a, Result<()>> {
        async move {
            for object in self.labelled(pass, OWNER_LABEL, &owner.reference.uid) {
                self.update(&object, |it| heir.claim(it)).await?;
            }
            Ok(())
        }
        .boxed()
    }

    fn share<'a>(
        &'a self,
        pass: &'a Pass,
        owner: &'a Owner,
        heirs: &'a [OwnerReference],
    ) -> BoxFuture<'a, Result<()>> {
        async move {
            let owners = [std::slice::from_ref(&owner.reference), heirs].concat();
            let mut objects = self.labelled(pass, OWNER_LABEL, &owner.reference.uid);
            objects.retain(|object| owner.controls(&**object) && object.owners() != owners);
            for object in objects {
                let share = |it: &mut K| it.metadata_mut().owner_references = Some(owners.clone());
                self.update(&object, share).await?;
            }
            Ok(())
        }
        .boxed()
    }
}

fn key_of(planned: &Planned) -> Key {
    let text = |field| planned.object()["metadata"][field].as_str().unwrap_or_default();
    Key::new(text("namespace"), text("name"))
}

/// Takes each of `wanted`'s top fields whole, and keeps others' labels and annotations.
fn overlay(mut live: Value, wanted: Value) -> Value {
    let Value::Object(fields) = wanted else { return live };
    for (name, value) in fields {
        match name.as_str() {
            "metadata" => json_patch::merge(&mut live["metadata"], &value),
            _ => live[name] = value,
        }
    }
    live
}
