//! The namespace in which the operands run. It holds the administrator's settings and licences too,
//! so it is never deleted.

use k8s_openapi::api::core::v1::Namespace;
use warren_api::nvidia::ClusterPolicy;
use warren_kit::{Key, Meta, Pass, Result};

use super::Operator;
use crate::stack::{COMPONENT_LABEL, DEFAULT_NAMESPACE, DRIVER};

/// Lists the Pod Security modes that warren labelled, to be removed when the policy stops asking.
const MARK: &str = "warren.internal/pod-security";
const MODES: [&str; 3] = ["audit", "enforce", "warn"];

/// The namespace in the policy's status. NVIDIA's operator records it too, and operands stay there.
pub fn recorded(policy: &ClusterPolicy) -> Option<&str> {
    Some(&*policy.status.as_ref()?.namespace).filter(|name| !name.is_empty())
}

pub fn of(policy: &ClusterPolicy) -> &str {
    recorded(policy).unwrap_or(DEFAULT_NAMESPACE)
}

/// The namespace for a policy that has yet to record one: where an earlier policy left drivers
/// running.
pub fn first(operator: &Operator, pass: &Pass) -> String {
    let sets = operator.sets.all(pass);
    let driver = sets.iter().find(|set| set.label("app") == Some(DRIVER));
    driver.map_or(DEFAULT_NAMESPACE, |set| set.namespace()).into()
}

pub async fn keep(operator: &Operator, pass: &Pass, policy: &ClusterPolicy) -> Result<()> {
    let (key, is_opened) =
        (Key::global(of(policy)), policy.spec.psa.enabled || policy.spec.psp.enabled);
    let open = |namespace: &mut Namespace| {
        // NVIDIA's early operator made the policy the namespace's owner, which would delete both
        // together.
        if let Some(owners) = &mut namespace.metadata.owner_references {
            owners.retain(|owner| owner.api_version != warren_api::nvidia::API_VERSION);
        }
        set_pod_security(namespace, is_opened);
    };
    let (cache, mut blank) =
        (&operator.namespaces, Namespace { metadata: key.metadata(), ..Namespace::default() });
    blank.set_label(COMPONENT_LABEL, "gpu-operator");
    blank.set_label("openshift.io/cluster-monitoring", "true");
    cache.create_or_update(cache.get(pass, &key), blank, open).await.map(drop)
}

fn set_pod_security(namespace: &mut Namespace, is_opened: bool) {
    let marked = namespace.annotation(MARK).unwrap_or_default().to_owned();
    let mut ours = Vec::new();
    for mode in MODES {
        let (label, was_ours) =
            (format!("pod-security.kubernetes.io/{mode}"), marked.contains(mode));
        if is_opened && (was_ours || namespace.label(&label) != Some("privileged")) {
            namespace.set_label(&label, "privileged");
            ours.push(mode);
        } else if was_ours {
            namespace.remove_label(&label);
        }
    }
    match ours.is_empty() {
        true => namespace.remove_annotation(MARK),
        false => namespace.set_annotation(MARK, ours.join(",")),
    }
}
