//! Keeping other people's programs deployed: the objects of several kinds that a plan lists.
//!
//! An object is written only when the plan for it has changed or it has drifted from that plan.

mod drift;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{ConfigMap, Service, ServiceAccount};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::family::Rights;
use crate::{Cache, Cluster, Error, Meta, Object, Pass, Result, Scope};

/// Holds the UID of the object whose plan this is in.
const OWNER_LABEL: &str = "warren.internal/operand-of";
/// Shows that a field has left the plan, which comparing with the object cannot.
const PLAN_ANNOTATION: &str = "warren.internal/plan";

pub struct Operands(Vec<Box<dyn Kind>>);

/// Calls a macro with the kinds, each after those that its objects need.
macro_rules! with_kinds {
    ($then:ident) => {
        $then!(
            ServiceAccount ClusterRole ClusterRoleBinding Role RoleBinding ConfigMap Service
            DaemonSet Deployment
        )
    };
}

impl Operands {
    pub fn new(cluster: &mut Cluster) -> Self {
        macro_rules! caches {
            ($($kind:ident)*) => {
                vec![$(Box::new(cluster.cache::<$kind>(Scope::Labelled(OWNER_LABEL.into())))),*]
            };
        }
        Self(with_kinds!(caches))
    }

    pub fn with_rights(rights: Rights) -> Rights {
        macro_rules! rights {
            ($($kind:ident)*) => { rights$(.on::<$kind>("get list watch create patch delete"))* };
        }
        with_kinds!(rights)
    }

    /// Leaves `owner` with `objects` and no others, and returns what their pods are waiting for.
    pub async fn keep(
        &self,
        pass: &Pass,
        owner: &impl Object,
        objects: &[Value],
    ) -> Result<Vec<String>> {
        let (owner, mut waits) = (&owner.as_controller(), Vec::new());
        for kind in &self.0 {
            let ours = objects.iter().filter(|object| object["kind"] == kind.name());
            for live in join_all(ours.map(|object| kind.apply(pass, owner, object))).await {
                waits.extend(drift::rollout(&live?));
            }
        }
        for kind in self.0.iter().rev() {
            kind.remove_all_but(pass, owner, objects).await?;
        }
        Ok(waits)
    }
}

trait Kind: Send + Sync {
    fn name(&self) -> &'static str;

    fn apply<'a>(
        &'a self,
        pass: &'a Pass,
        owner: &'a OwnerReference,
        planned: &'a Value,
    ) -> BoxFuture<'a, Result<Value>>;

    fn remove_all_but<'a>(
        &'a self,
        pass: &'a Pass,
        owner: &'a OwnerReference,
        planned: &'a [Value],
    ) -> BoxFuture<'a, Result<()>>;
}

impl<K: Object> Kind for Cache<K> {
    fn name(&self) -> &'static str {
        K::KIND
    }

    fn apply<'a>(
        &'a self,
        pass: &'a Pass,
        owner: &'a OwnerReference,
        planned: &'a Value,
    ) -> BoxFuture<'a, Result<Value>> {
        async move {
            let wanted = owned::<K>(planned, owner)?;
            // The watch is by label, so it does not show a namesake that lacks it.
            let Some(existing) = self.get_or_fetch(pass, &wanted.key()).await? else {
                return Ok(serde_json::to_value(&*self.create(&wanted).await?)?);
            };
            let mut owners = existing.metadata().owner_references.iter().flatten();
            // An operator that warren has replaced left only the reference.
            if existing.label(OWNER_LABEL) != Some(&owner.uid)
                && !owners.any(|it| it.uid == owner.uid)
            {
                pass.retry();
                return Err(Error::NotOurs { kind: K::KIND.into(), key: wanted.key() });
            }
            let (live, wanted) = (serde_json::to_value(&*existing)?, serde_json::to_value(wanted)?);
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
        owner: &'a OwnerReference,
        planned: &'a [Value],
    ) -> BoxFuture<'a, Result<()>> {
        let is_planned = move |object: &K| {
            planned
                .iter()
                .any(|it| it["kind"] == K::KIND && it["metadata"]["name"] == object.name())
        };
        async move { self.prune(pass, OWNER_LABEL, &owner.uid, is_planned).await.map(drop) }.boxed()
    }
}

fn owned<K: Object>(planned: &Value, owner: &OwnerReference) -> Result<K> {
    let mut object = K::deserialize(planned)?;
    let digest = Sha256::digest(planned.to_string());
    let digest: String = digest[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    object.set_annotation(PLAN_ANNOTATION, digest);
    object.set_label(OWNER_LABEL, &owner.uid);
    // What has no namespace cannot have an owner that has one.
    if !object.namespace().is_empty() {
        object.metadata_mut().owner_references = Some(vec![owner.clone()]);
    }
    Ok(object)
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
