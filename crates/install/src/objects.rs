//! Every object of an installation.

use serde_json::{Value, json};

use crate::{Error, Plan, access, agent, csi, operator};

impl Plan {
    /// The objects to apply, each after all that it needs.
    pub fn objects(&self) -> Result<Vec<Value>, Error> {
        let (pool, namespace) = (self.check()?, self.namespace.as_str());
        let mut objects = Vec::from_iter(self.own_namespace());
        let crds = self.families.iter().flat_map(|family| family.needs().crds);
        objects.extend(crds.map(|crd| json!(crd)));
        objects.extend(access::accounts(namespace));
        objects.extend(access::common(namespace));
        objects.extend(self.families.iter().flat_map(|&family| access::of(family, namespace)));
        objects.extend(self.families.iter().copied().flat_map(csi::of));
        objects.extend(operator::service_and_budget(namespace, self.webhook_port));
        objects.push(agent::quota(namespace));
        objects.push(operator::webhook(&self.families, namespace));
        objects.push(operator::deployment(self));
        if self.families.iter().any(|family| family.has_agent()) {
            objects.push(agent::daemon_set(self, &pool));
        }
        Ok(objects)
    }

    fn own_namespace(&self) -> Option<Value> {
        let name = &self.namespace;
        // The storage family keeps objects of the administrator's in those that begin with nnf-.
        let is_shared = ["default", "dws-system"].contains(&name.as_str())
            || ["kube-", "nnf-"].iter().any(|prefix| name.starts_with(prefix));
        let labels = json!({ "pod-security.kubernetes.io/enforce": "privileged" });
        let metadata = json!({ "name": name, "labels": labels });
        (!self.is_namespace_theirs && !is_shared)
            .then(|| json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata }))
    }
}
