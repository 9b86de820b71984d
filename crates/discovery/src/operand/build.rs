//! Turns the description of a program into objects.

use serde_json::{Value, json};
use warren_api::nfd_operator::OperandSpec;
use warren_kit::operands::shapes::{account, digest, object, without_blanks};
use warren_kit::text::unexpanded;

use super::programs::{Health, Program};

const CONFIG_KEY: &str = "nfd-worker-conf";
const CONFIG_FOLDER: &str = "/etc/kubernetes/node-feature-discovery";
/// Workers since v0.17 read their configuration only at start, so a change has to replace them.
const CONFIG_DIGEST: &str = "warren.internal/worker-config-digest";

/// The program's objects. The workload comes last, so that its pods find all they need.
pub(super) fn objects(program: &Program, namespace: &str, operand: &OperandSpec) -> Vec<Value> {
    let name = program.name;
    let labels = json!({ "app": name });
    let local = json!({ "name": name, "namespace": namespace, "labels": labels });
    let global = json!({ "name": format!("{name}-{namespace}"), "labels": labels });
    let mut objects =
        account((&local, &program.namespace_rules), (&global, &program.cluster_rules));

    let mut template = json!({ "metadata": { "labels": labels }, "spec": pod(program, operand) });
    if let Some(config) = program.config {
        template["metadata"]["annotations"] = json!({ CONFIG_DIGEST: digest(&json!(config)) });
        objects.push(object("v1", "ConfigMap", &local, json!({ "data": { CONFIG_KEY: config } })));
    }

    let mut spec = json!({ "selector": { "matchLabels": labels }, "template": template });
    let mut kind = "DaemonSet";
    if let Some((port, Health::Grpc(target) | Health::Http(target))) =
        program.service_port.zip(program.health)
    {
        let ports = json!([{ "protocol": "TCP", "port": port, "targetPort": target }]);
        let service = json!({ "type": "ClusterIP", "selector": labels, "ports": ports });
        objects.push(object("v1", "Service", &local, json!({ "spec": service })));
        spec["replicas"] = json!(1);
        kind = "Deployment";
    }
    objects.push(object("apps/v1", kind, &local, json!({ "spec": spec })));
    objects
}

fn pod(program: &Program, operand: &OperandSpec) -> Value {
    let mount = |name, path| json!({ "name": name, "mountPath": path, "readOnly": true });
    let (mut volumes, mut mounts) = (Vec::new(), Vec::new());
    if program.config.is_some() {
        let items = json!([{ "key": CONFIG_KEY, "path": "nfd-worker.conf" }]);
        let source = json!({ "name": program.name, "items": items });
        volumes.push(json!({ "name": "nfd-worker-config", "configMap": source }));
        mounts.push(mount("nfd-worker-config", CONFIG_FOLDER));
    }
    for &(name, on_host, in_pod) in &program.mounts {
        volumes.push(json!({ "name": name, "hostPath": { "path": on_host } }));
        mounts.push(mount(name, in_pod));
    }

    let env = [("NODE_NAME", "spec.nodeName")].iter().chain(program.env).map(
        |(name, path)| json!({ "name": name, "valueFrom": { "fieldRef": { "fieldPath": path } } }),
    );
    let is_replaced = |own: &Value| program.more_env.iter().any(|it| own["name"] == *it.name);
    let env =
        env.filter(|own| !is_replaced(own)).chain(program.more_env.iter().map(|it| json!(it)));
    let tolerations = program.tolerations.as_array().into_iter().flatten().cloned();
    let tolerations = tolerations.chain(program.more_tolerations.iter().map(|it| json!(it)));
    let args = program.args.iter().map(|arg| unexpanded(arg));
    let container = without_blanks(json!({
        "name": program.name,
        "image": operand.image_path(),
        "imagePullPolicy": operand.image_policy(),
        "command": [program.name],
        "args": Value::from_iter(args),
        "env": Value::from_iter(env),
        "volumeMounts": mounts,
        "securityContext": security(program.needs_root),
        // A master that has a large cluster to read can take minutes to listen.
        "startupProbe": program.health.map(|health| probe(health, 30)),
        "livenessProbe": program.health.map(|health| probe(health, 3)),
        "readinessProbe": program.health.map(|health| probe(health, 10)),
    }));
    let affinity = &program.node_affinity;
    without_blanks(json!({
        "serviceAccountName": program.name,
        "dnsPolicy": "ClusterFirstWithHostNet",
        "tolerations": Value::from_iter(tolerations),
        "affinity": (!affinity.is_null()).then(|| json!({ "nodeAffinity": affinity })),
        "containers": [container],
        "volumes": volumes,
    }))
}

fn security(needs_root: bool) -> Value {
    let mut context = json!({
        "allowPrivilegeEscalation": false,
        "capabilities": { "drop": ["ALL"] },
        "readOnlyRootFilesystem": true,
        "seccompProfile": { "type": "RuntimeDefault" },
    });
    if needs_root {
        // Both are for the kubelet's socket.
        context["runAsUser"] = json!(0);
        context["seLinuxOptions"] = json!({ "type": "container_runtime_t" });
    } else {
        context["runAsNonRoot"] = json!(true);
    }
    context
}

/// The kubelet speaks gRPC itself, so no release needs `grpc_health_probe` in its image.
fn probe(health: Health, failures: u32) -> Value {
    let (handler, target) = match health {
        Health::Grpc(port) => ("grpc", json!({ "port": port })),
        Health::Http(port) => ("httpGet", json!({ "path": "/healthz", "port": port })),
    };
    json!({ handler: target, "periodSeconds": 10, "failureThreshold": failures })
}
