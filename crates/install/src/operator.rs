//! The operator's replicas, and the way to their webhook.

use serde_json::{Value, json};
use warren_kit::Key;
use warren_kit::text::unexpanded;
use warren_kit::webhook::configuration_for;

use crate::pod::{METRICS_PORT, container, labels, toleration, workload};
use crate::{Family, OPERATOR, Plan};

const NOBODY: u32 = 65534;

pub fn service_and_budget(namespace: &str, webhook_port: u16) -> Vec<Value> {
    let metadata = json!({ "name": OPERATOR, "namespace": namespace, "labels": labels(OPERATOR) });
    let ports = json!([
        { "name": "webhook", "port": 443, "targetPort": webhook_port },
        { "name": "metrics", "port": METRICS_PORT },
    ]);
    vec![
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": metadata,
            "spec": { "selector": labels(OPERATOR), "ports": ports },
        }),
        json!({
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": metadata,
            "spec": {
                "selector": { "matchLabels": labels(OPERATOR) },
                "maxUnavailable": 1,
                "unhealthyPodEvictionPolicy": "AlwaysAllow",
            },
        }),
    ]
}

pub fn webhook(families: &[Family], namespace: &str) -> Value {
    let hooks = families.iter().flat_map(|family| family.needs().hooks).collect();
    let mut configuration = json!(configuration_for(&Key::new(namespace, OPERATOR), hooks));
    // An operator that ran outside a pod has left its address, which cannot stand beside a Service.
    for hook in configuration["webhooks"].as_array_mut().into_iter().flatten() {
        hook["clientConfig"]["url"] = Value::Null;
    }
    configuration
}

pub(crate) fn deployment(plan: &Plan) -> Value {
    let arguments = vec![
        "operator".into(),
        format!("--namespace={}", plan.namespace),
        format!("--image={}", unexpanded(&plan.image)),
        format!("--webhook-address=[::]:{}", plan.webhook_port),
        format!("--compute-mounts={}", plan.mounts),
        format!("--server-mounts={}/servers", plan.mounts),
    ];
    let mut container = container(plan, arguments, "64Mi");
    container["securityContext"] = json!({
        "runAsNonRoot": true,
        "runAsUser": NOBODY,
        "runAsGroup": NOBODY,
        "readOnlyRootFilesystem": true,
        "allowPrivilegeEscalation": false,
        "capabilities": { "drop": ["ALL"] },
        "seccompProfile": { "type": "RuntimeDefault" },
    });
    let apart = json!({ "weight": 100, "podAffinityTerm": {
        "labelSelector": { "matchLabels": labels(OPERATOR) },
        "topologyKey": "kubernetes.io/hostname",
    }});
    let pod = json!({
        "containers": [container],
        "affinity": { "podAntiAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": [apart] } },
        "nodeSelector": { "kubernetes.io/os": "linux" },
        // Where every node holds storage, the operator would otherwise evict itself for good.
        "tolerations": [toleration("cray.nnf.node")],
    });
    let mut deployment = workload("Deployment", OPERATOR, plan, pod);
    deployment["spec"]["replicas"] = 2.into();
    deployment
}
