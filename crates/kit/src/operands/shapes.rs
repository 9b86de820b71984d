//! The pieces that every plan is made of.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const RBAC: &str = "rbac.authorization.k8s.io";

/// An API group, a resource, and verbs separated by spaces.
pub type Grant = (&'static str, &'static str, &'static str);

pub fn object(api_version: &str, kind: &str, metadata: &Value, mut body: Value) -> Value {
    body["apiVersion"] = json!(api_version);
    body["kind"] = json!(kind);
    body["metadata"] = metadata.clone();
    body
}

/// GKE admits pods of the critical priorities only to a namespace with a quota for them. This one
/// is too large to limit anything.
pub fn critical_pods_quota(metadata: &Value) -> Value {
    let classes = ["system-cluster-critical", "system-node-critical"];
    let scope = json!({ "scopeName": "PriorityClass", "operator": "In", "values": classes });
    let spec =
        json!({ "hard": { "pods": "1M" }, "scopeSelector": { "matchExpressions": [scope] } });
    object("v1", "ResourceQuota", metadata, json!({ "spec": spec }))
}

/// A service account, with a Role of the same metadata and a ClusterRole of the `global`, and their
/// bindings. A role with no rules is left out.
pub fn account(
    (local, local_rules): (&Value, &[PolicyRule]),
    (global, global_rules): (&Value, &[PolicyRule]),
) -> Vec<Value> {
    let mut objects = vec![object("v1", "ServiceAccount", local, json!({}))];
    let subject =
        json!({ "kind": "ServiceAccount", "name": local["name"], "namespace": local["namespace"] });
    let roles = [("Role", local, local_rules), ("ClusterRole", global, global_rules)];
    for (kind, metadata, rules) in roles.into_iter().filter(|(.., rules)| !rules.is_empty()) {
        let version = format!("{RBAC}/v1");
        let binding = json!({
            "roleRef": { "apiGroup": RBAC, "kind": kind, "name": metadata["name"] },
            "subjects": [subject],
        });
        objects.push(object(&version, kind, metadata, json!({ "rules": rules })));
        objects.push(object(&version, &format!("{kind}Binding"), metadata, binding));
    }
    objects
}

/// One rule for each resource.
pub fn rules(grants: impl IntoIterator<Item = Grant>) -> Vec<PolicyRule> {
    let mut merged = BTreeMap::<_, BTreeSet<&str>>::new();
    for (group, resource, verbs) in grants {
        merged.entry((group, resource)).or_default().extend(verbs.split(' '));
    }
    let rule = |((group, resource), verbs): ((&str, &str), BTreeSet<&str>)| PolicyRule {
        api_groups: Some(vec![group.into()]),
        resources: Some(vec![resource.into()]),
        verbs: verbs.into_iter().map(String::from).collect(),
        ..PolicyRule::default()
    };
    merged.into_iter().map(rule).collect()
}

/// The API server stores no nulls or empty lists, so a plan that had them would never match it.
pub fn without_blanks(mut value: Value) -> Value {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|_, field| !field.is_null() && !field.as_array().is_some_and(Vec::is_empty));
    }
    value
}

/// A digest in sixteen hexadecimal digits. Stored objects hold these, so the method must not change.
pub fn digest(value: &Value) -> String {
    Sha256::digest(value.to_string())[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}
