//! What the operator's and the agents' pods have in common.

use serde_json::{Value, json};

use crate::{Family, Plan};

pub const METRICS_PORT: u16 = 9743;
/// The ConfigMap of an administrator's variables, such as `WARREN_LOG_FORMAT`. The manifests never
/// touch it.
const SETTINGS: &str = "warren-settings";

pub fn labels(name: &str) -> Value {
    json!({ "app.kubernetes.io/name": name })
}

/// warren's container. `arguments` begin with the subcommand.
pub fn container(plan: &Plan, mut arguments: Vec<String>, memory: &str) -> Value {
    arguments.push(format!("--families={}", Family::list(&plan.families, ",")));
    arguments.push(format!("--metrics-address=[::]:{METRICS_PORT}"));
    let probe = |path, seconds| json!({ "httpGet": { "path": path, "port": "metrics" }, "periodSeconds": seconds, "timeoutSeconds": 10 });
    json!({
        "name": "warren",
        "image": plan.image,
        "command": ["warren"],
        "args": arguments,
        "env": [field("POD_NAME", "metadata.name"), field("NODE_NAME", "spec.nodeName"), field("NODE_IP", "status.hostIP")],
        "envFrom": [{ "configMapRef": { "name": SETTINGS, "optional": true } }],
        "ports": [{ "name": "metrics", "containerPort": METRICS_PORT }],
        "livenessProbe": probe("/healthz", 20),
        "readinessProbe": probe("/readyz", 2),
        "resources": { "requests": { "cpu": "10m", "memory": memory } },
        // The usual path would be made in the machine's own `/dev`.
        "terminationMessagePath": "/tmp/termination-log",
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}

/// A Deployment or DaemonSet whose pods are `pod`, with the service account of the same name.
pub fn workload(kind: &str, name: &str, plan: &Plan, mut pod: Value) -> Value {
    pod["serviceAccountName"] = name.into();
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": { "name": name, "namespace": plan.namespace, "labels": labels(name) },
        "spec": {
            "selector": { "matchLabels": labels(name) },
            "template": { "metadata": { "labels": labels(name) }, "spec": pod },
        },
    })
}

pub fn toleration(key: &str) -> Value {
    json!({ "key": key, "operator": "Exists" })
}

pub fn field(name: &str, path: &str) -> Value {
    json!({ "name": name, "valueFrom": { "fieldRef": { "fieldPath": path } } })
}
