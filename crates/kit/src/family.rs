//! What a family of controllers needs of a cluster before it can run there.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::rbac::v1::PolicyRule;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use crate::Object;
use crate::webhook::Hook;

#[derive(Default)]
pub struct Needs {
    pub crds: Vec<CustomResourceDefinition>,
    pub hooks: Vec<Hook>,
    pub operator: Rights,
    /// The agent's writes are confined to its own node.
    pub agent: Rights,
    /// Reads that an agent outside Kubernetes has no use for.
    pub agent_in_pod: Rights,
}

/// What a role may ask of the API server. Verbs are separated by spaces. `status` stands for
/// patching the status subresource, `evict` for evicting, and `own` for making objects that hold up
/// their owner's deletion, which some clusters check.
#[derive(Default)]
pub struct Rights {
    used: Vec<Right>,
    granted: Vec<PolicyRule>,
}

struct Right {
    group: &'static str,
    resource: String,
    verbs: BTreeSet<&'static str>,
    /// The objects' names, or none for all objects.
    names: Vec<String>,
}

impl Rights {
    pub fn on<K: Object>(self, verbs: &'static str) -> Self {
        self.on_named::<K>(Vec::new(), verbs)
    }

    pub fn on_named<K: Object>(self, names: Vec<String>, verbs: &'static str) -> Self {
        self.on_resource(K::GROUP, K::URL_PATH_SEGMENT, names, verbs)
    }

    pub(crate) fn on_resource(
        mut self,
        group: &'static str,
        plural: &str,
        names: Vec<String>,
        verbs: &'static str,
    ) -> Self {
        let mut verbs = verbs.split(' ').collect::<BTreeSet<_>>();
        for (word, part, verb) in [
            ("status", "status", "patch"),
            ("evict", "eviction", "create"),
            ("own", "finalizers", "update"),
        ] {
            if verbs.remove(word) {
                let (resource, names) = (format!("{plural}/{part}"), names.clone());
                self.used.push(Right { group, resource, verbs: [verb].into(), names });
            }
        }
        if !verbs.is_empty() {
            self.used.push(Right { group, resource: plural.into(), verbs, names });
        }
        self
    }

    /// Rules for the roles that the holder makes. Nobody may grant what they do not have.
    pub fn granting(self, granted: Vec<PolicyRule>) -> Self {
        Self { granted, ..self }
    }

    /// Resources with the same rights share a rule.
    pub fn rules(&self) -> Vec<PolicyRule> {
        let mut alike = BTreeMap::<_, BTreeSet<_>>::new();
        for Right { group, resource, verbs, names } in &self.used {
            alike.entry((*group, verbs, names)).or_default().insert(resource.clone());
        }
        let rules = alike.into_iter().map(|((group, verbs, names), resources)| PolicyRule {
            api_groups: Some(vec![group.into()]),
            resources: Some(resources.into_iter().collect()),
            resource_names: Some(names.clone()).filter(|names| !names.is_empty()),
            verbs: verbs.iter().map(|&verb| verb.into()).collect(),
            non_resource_urls: None,
        });
        rules.chain(self.granted.iter().cloned()).collect()
    }

    /// The group and name of each resource that can be changed.
    pub fn writable(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let is_read = |verb: &&str| ["get", "list", "watch"].contains(verb);
        let writes = self.used.iter().filter(move |right| !right.verbs.iter().all(is_read));
        writes.map(|right| (right.group, right.resource.as_str()))
    }
}
