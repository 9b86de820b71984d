//! The labels that tie objects to their owner and their workflow.
//!
//! Owner references cannot cross namespaces, and a job's objects do, so labels are the record.

use std::collections::BTreeMap;

use k8s_openapi::Metadata;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::Workflow;

/// The owner's kind.
pub const OWNER_KIND: &str = "dataworkflowservices.github.io/owner.kind";
/// The owner's name.
pub const OWNER_NAME: &str = "dataworkflowservices.github.io/owner.name";
/// The owner's namespace.
pub const OWNER_NAMESPACE: &str = "dataworkflowservices.github.io/owner.namespace";
/// The owner's UID.
pub const OWNER_UID: &str = "dataworkflowservices.github.io/owner.uid";
/// The name of the workflow that an object serves.
pub const WORKFLOW_NAME: &str = "dataworkflowservices.github.io/workflow.name";
/// That workflow's namespace.
pub const WORKFLOW_NAMESPACE: &str = "dataworkflowservices.github.io/workflow.namespace";
/// That workflow's UID.
pub const WORKFLOW_UID: &str = "dataworkflowservices.github.io/workflow.uid";
/// The name of the persistent storage that a Servers places.
pub const PERSISTENT_STORAGE_NAME: &str = "dataworkflowservices.github.io/persistentstorage.name";
/// That persistent storage's namespace.
pub const PERSISTENT_STORAGE_NAMESPACE: &str =
    "dataworkflowservices.github.io/persistentstorage.namespace";
/// On a Storage, the type of its node.
pub const STORAGE_TYPE: &str = "dataworkflowservices.github.io/storage";

/// The labels that mark an object as belonging to `owner`.
pub fn owned_by<K: Metadata<Ty = ObjectMeta>>(owner: &K) -> BTreeMap<String, String> {
    let mut labels = identify([OWNER_NAME, OWNER_NAMESPACE, OWNER_UID], owner.metadata());
    labels.insert(OWNER_KIND.to_owned(), K::KIND.to_owned());
    labels
}

/// The labels that mark an object as serving `workflow`.
pub fn serving(workflow: &Workflow) -> BTreeMap<String, String> {
    identify([WORKFLOW_NAME, WORKFLOW_NAMESPACE, WORKFLOW_UID], &workflow.metadata)
}

/// The labels for a child that belongs to `parent` and can be selected by whatever selects it.
pub fn inherited_from<K: Metadata<Ty = ObjectMeta>>(parent: &K) -> BTreeMap<String, String> {
    let mut labels = parent.metadata().labels.clone().unwrap_or_default();
    labels.extend(owned_by(parent));
    labels
}

fn identify(keys: [&str; 3], object: &ObjectMeta) -> BTreeMap<String, String> {
    let values = [&object.name, &object.namespace, &object.uid];
    keys.into_iter().map(String::from).zip(values.map(|v| v.clone().unwrap_or_default())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dws::DirectiveBreakdown;

    #[test]
    fn a_grandchild_keeps_the_workflow_but_names_its_own_owner() {
        let mut workflow = Workflow::new("team", "job");
        workflow.metadata.uid = Some("w".into());
        let mut breakdown = DirectiveBreakdown::new("team", "job-0");
        breakdown.metadata.uid = Some("b".into());
        breakdown.metadata.labels =
            Some(owned_by(&workflow).into_iter().chain(serving(&workflow)).collect());

        let labels = inherited_from(&breakdown);

        let expected = [
            (OWNER_KIND, "DirectiveBreakdown"),
            (OWNER_NAME, "job-0"),
            (OWNER_NAMESPACE, "team"),
            (OWNER_UID, "b"),
            (WORKFLOW_NAME, "job"),
            (WORKFLOW_NAMESPACE, "team"),
            (WORKFLOW_UID, "w"),
        ];
        assert_eq!(labels, expected.map(|(k, v)| (k.to_owned(), v.to_owned())).into());
    }
}
