//! What each program may do, by the minor version from which it needs to.

use k8s_openapi::api::rbac::v1::PolicyRule;
use warren_api::{nfd, topology};
use warren_kit::operands::shapes;

/// The first minor version, the API group, the resource and the verbs.
pub(super) type Grant = (u32, &'static str, &'static str, &'static str);

const READ: &str = "get list watch";

pub(super) const MASTER: &[Grant] = &[
    (0, "", "nodes", "get list patch update"),
    (0, "", "nodes/status", "get list patch update"),
    (0, nfd::GROUP, "nodefeaturerules", READ),
    (12, nfd::GROUP, "nodefeatures", READ),
    (16, nfd::GROUP, "nodefeaturegroups", READ),
    (16, nfd::GROUP, "nodefeaturegroups/status", "patch update"),
    (17, "", "namespaces", "list watch"),
];

pub(super) const WORKER_IN_NAMESPACE: &[Grant] = &[
    (14, nfd::GROUP, "nodefeatures", "create get update"),
    (15, "", "pods", "get"),
    (16, nfd::GROUP, "nodefeatures", "delete"),
];

/// For `core.ownerRefs: [node]`.
pub(super) const WORKER: &[Grant] = &[(19, "", "nodes", "get")];

pub(super) const UPDATER: &[Grant] = &[
    (12, "", "nodes", "get list"),
    // NFD before v0.19 asks for nodes/proxy here, which also lets it run commands in any pod. It
    // is the kubelet that checks, and since Kubernetes 1.33 it accepts this.
    (12, "", "nodes/configz", "get"),
    (12, "", "pods", "get"),
    (12, topology::GROUP, "noderesourcetopologies", "create get update"),
    (16, "", "namespaces", "get"),
    (19, "", "pods", "list watch"),
    (19, "apiextensions.k8s.io", "customresourcedefinitions", READ),
    // Later images, which are run as v0.19, write by patch.
    (19, topology::GROUP, "noderesourcetopologies", "patch"),
];

/// Every rule that any plan's roles can hold, merged. The operator must itself hold these to
/// grant them.
pub fn all_rules() -> Vec<PolicyRule> {
    rules(&[MASTER, WORKER_IN_NAMESPACE, WORKER, UPDATER].concat(), u32::MAX)
}

/// One rule for each resource that this minor version uses.
pub(super) fn rules(grants: &[Grant], minor: u32) -> Vec<PolicyRule> {
    let due = grants.iter().filter(|(since, ..)| minor >= *since);
    shapes::rules(due.map(|&(_, group, resource, verbs)| (group, resource, verbs)))
}
