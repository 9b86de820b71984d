//! Refusing to have a family's definitions deleted while their objects stand for something.
//!
//! Those objects are the only record of whose the data is. Deleting their definition along with
//! the operator would also wait for ever, on finalizers that nobody is left to remove. The guard
//! is no part of the manifests, so that it outlasts them.

use std::sync::Arc;

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use crate::family::Rights;
use crate::policy::Policy;
use crate::{Cache, Cluster, Key, Object, Pass, Result, Scope};

struct Guard {
    bindings: Cache<ValidatingAdmissionPolicyBinding>,
    binding: ValidatingAdmissionPolicyBinding,
    is_in_use: Box<dyn Fn(&Pass) -> bool + Send + Sync>,
}

fn policy_of(family: &str) -> Policy {
    Policy::new(&format!("{family}-in-use"))
}

/// Adds what [`start`] needs, apart from getting definitions.
pub fn with_rights(rights: Rights, family: &str) -> Rights {
    let name = vec![policy_of(family).name().to_owned()];
    rights
        .on_named::<ValidatingAdmissionPolicy>(name.clone(), "create patch")
        .on_named::<ValidatingAdmissionPolicyBinding>(name, "list watch create patch delete")
}

/// Guards `crds`, and the operator's `namespace` if given, whenever `is_in_use`. `advice` says how to end
/// that. The guard goes with the definition of `K`.
pub async fn start<K: Object>(
    cluster: &mut Cluster,
    family: &str,
    crds: Vec<String>,
    namespace: Option<&str>,
    advice: &str,
    is_in_use: impl Fn(&Pass) -> bool + Send + Sync + 'static,
) -> Result<()> {
    let mut policy = policy_of(family).for_deleting::<CustomResourceDefinition>(crds);
    if let Some(namespace) = namespace {
        policy = policy.for_deleting::<Namespace>(vec![namespace.into()]);
    }
    let policy = policy.refuse("['kept,']", advice).lasting_as::<K>(cluster).await?;
    cluster.cache(Scope::Unwatched).server_side_apply(&policy.definition()).await?;
    let guard = Guard {
        bindings: cluster.cache(Scope::One(Key::global(policy.name()))),
        binding: policy.binding(),
        is_in_use: Box::new(is_in_use),
    };
    cluster.control_singleton(&Arc::new(guard), "the guard against uninstalling", reconcile);
    Ok(())
}

async fn reconcile(Guard { bindings, binding, is_in_use }: &Guard, pass: &Pass) -> Result<()> {
    match (is_in_use(pass), bindings.get(pass, &Key::from(&binding.metadata))) {
        (true, None) => bindings.server_side_apply(binding).await.map(drop),
        (false, Some(existing)) => bindings.delete(&existing).await,
        _ => Ok(()),
    }
}
