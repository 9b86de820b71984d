mod fields;
mod shapes;

use serde_json::{Value, from_value, json};

use super::*;
use crate::system::System;

/// What makes a policy one of the first generation.
fn early(mut spec: Value) -> Value {
    let mut base = json!({ "validator": { "repository": "r", "image": "gpu-operator-validator", "version": "v1.7.1" } });
    json_patch::merge(&mut base, &spec.take());
    base
}

fn try_on(spec: &Value, systems: &[(&str, &str)], runtimes: &[&str]) -> Result<Plan, SpecError> {
    let cluster = ClusterState {
        namespace: DEFAULT_NAMESPACE,
        systems: systems.iter().map(|(id, version)| System::new(id, version).unwrap()).collect(),
        runtimes: runtimes.iter().copied().collect(),
        configured_runtime: None,
        has_first_generation_drivers: false,
        overrides: &Overrides::new(),
    };
    plan(&from_value(spec.clone()).unwrap(), &cluster)
}

fn planned(spec: Value) -> Plan {
    try_on(&spec, &[("ubuntu", "22.04"), ("rhel", "9.4")], &[]).unwrap()
}

impl Plan {
    fn find(&self, kind: &str, name: &str) -> &Planned {
        let is_it =
            |it: &&Planned| it.object()["kind"] == kind && it.object()["metadata"]["name"] == name;
        self.objects.iter().find(is_it).unwrap_or_else(|| panic!("no {kind} {name}"))
    }

    fn template(&self, set: &str) -> &Value {
        &self.find("DaemonSet", set).object()["spec"]["template"]
    }

    fn main(&self, set: &str) -> &Value {
        &self.template(set)["spec"]["containers"][0]
    }

    /// The names of the objects that `other` has in another form, or not at all.
    fn changed_in(&self, other: &Self) -> BTreeSet<&str> {
        let changed = self.objects.iter().filter(|it| !other.objects.contains(it));
        changed.map(|it| it.object()["metadata"]["name"].as_str().unwrap()).collect()
    }
}

fn variable<'a>(container: &'a Value, name: &str) -> &'a Value {
    let found = container["env"].as_array().unwrap().iter().find(|it| it["name"] == name);
    found.map_or(&Value::Null, |it| it.get("valueFrom").unwrap_or(&it["value"]))
}
