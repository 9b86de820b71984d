//! warren as one of the providers that `clusterctl init` installs.

use serde_json::{Value, json};
use warren_api::tinkerbell::PROVIDER_LABEL;

use crate::{Error, Family, Plan};

/// The provider's version: warren's, with one added to its major number. `clusterctl move` refuses
/// a target whose provider has a lower version than the source's, and upstream's are 0.x.
fn version() -> [u32; 3] {
    let parts = [
        env!("CARGO_PKG_VERSION_MAJOR"),
        env!("CARGO_PKG_VERSION_MINOR"),
        env!("CARGO_PKG_VERSION_PATCH"),
    ];
    let [major, minor, patch] = parts.map(|part| part.parse::<u32>().unwrap_or(0));
    [major + 1, minor, patch]
}

/// Where a release's files are in a local repository.
pub fn folder() -> String {
    let [major, minor, patch] = version();
    format!("{}/v{major}.{minor}.{patch}", PROVIDER_LABEL.1)
}

pub fn metadata(contract: &str) -> Value {
    let [major, minor, _] = version();
    let series = json!({ "major": major, "minor": minor, "contract": contract });
    json!({ "apiVersion": "clusterctl.cluster.x-k8s.io/v1alpha3", "kind": "Metadata", "releaseSeries": [series] })
}

/// The provider's objects. clusterctl may put them in another namespace, and fills in `${NAME}`.
pub fn components(plan: Plan) -> Result<Vec<Value>, Error> {
    let mut objects = Plan { families: vec![Family::Metal], ..plan }.objects()?;
    objects.retain(|object| {
        object["metadata"]["name"]
            .as_str()
            .is_some_and(|name| !name.contains("agent") || object["kind"] == "Namespace")
    });
    for object in &mut objects {
        object["metadata"]["labels"][PROVIDER_LABEL.0] = json!(PROVIDER_LABEL.1);
        let Some(container) = object.pointer_mut("/spec/template/spec/containers/0") else {
            continue;
        };
        container["name"] = json!("manager");
        container["args"][1] = json!("--namespace=$(POD_NAMESPACE)");
        if let Some(variables) = container["env"].as_array_mut() {
            variables.push(crate::pod::field("POD_NAMESPACE", "metadata.namespace"));
            variables.push(json!({ "name": "TINKERBELL_IP", "value": "${TINKERBELL_IP}" }));
        }
    }
    Ok(objects)
}
