//! The operator's memory with many GPU nodes: `cargo bench -p warren --bench gpu_nodes`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

use std::time::Instant;

use serde_json::{Value, json};
use support::Cluster;

const NODES: usize = 1000;
const NAMESPACE: &str = "gpu-operator-resources";
const POLICY: &str = "ClusterPolicy//gpus";

fn main() {
    let cluster = Cluster::start(&["--pool", "null"]);
    // It would mark the nodes as lost, since they have no kubelets.
    cluster.kill("kube-controller-manager");
    let (api, names) = (&cluster.api, Vec::from_iter((0..NODES).map(|n| format!("gpu-{n:04}"))));
    let report =
        |when| println!("{when}: peak {:.0} MiB resident", cluster.peak_memory("operator"));
    let await_all = |label: &str, value: &str| {
        for name in &names {
            api.wait(&format!("Node//{name}"), |it| it["metadata"]["labels"][label] == value);
        }
    };
    report("at rest");
    for name in &names {
        api.create(&format!("Node//{name}"), node()).unwrap();
    }

    let (began, writes) = (Instant::now(), api.writes(|resource| resource == "nodes"));
    api.create(
        POLICY,
        json!({ "spec": { "driver": { "upgradePolicy": { "autoUpgrade": true } } } }),
    )
    .unwrap();
    await_all("nvidia.com/gpu.present", "true");
    println!("labelled {NODES} nodes within {:.0} s", began.elapsed().as_secs_f64());
    for set in ["nvidia-driver-daemonset-ubuntu-24.04", "nvidia-operator-validator"] {
        let mut pod =
            api.wait(&format!("DaemonSet/{NAMESPACE}/{set}"), Value::is_object)["spec"]["template"]
                .take();
        for name in &names {
            pod["spec"]["nodeName"] = json!(name);
            api.create(&format!("Pod/{NAMESPACE}/{set}-{name}"), pod.clone()).unwrap();
        }
    }
    await_all("nvidia.com/gpu-driver-upgrade-state", "upgrade-done");
    println!(
        "{:.1} writes to each",
        (api.writes(|resource| resource == "nodes") - writes) / NODES as f64
    );
    report("with their pods");

    cluster.restart("operator", &[]);
    api.patch(POLICY, json!({ "spec": { "driver": { "image": "another:1" } } })).unwrap();
    api.wait(POLICY, |it| it["status"]["conditions"][0]["reason"] == "Upgrading");
    await_all("nvidia.com/gpu.present", "true");
    api.wait(&format!("Node//{}", names[NODES - 1]), |it| {
        it["metadata"]["labels"]["nvidia.com/gpu-driver-upgrade-state"] == "upgrade-required"
    });
    report("after a restart, with an upgrade begun");
}

/// About as large as a real server's: 120 labels, and the 50 images that a kubelet lists.
fn node() -> Value {
    let feature = |name: &str| format!("feature.node.kubernetes.io/{name}");
    let mut labels = json!({
        feature("pci-0302_10de.present"): "true",
        feature("system-os_release.ID"): "ubuntu",
        feature("system-os_release.VERSION_ID"): "24.04",
    });
    let flags = Vec::from_iter((0..117).map(|n| format!("cpu-cpuid.FLAG{n}")));
    flags.iter().for_each(|flag| labels[feature(flag)] = json!("true"));
    let image = |n| json!({ "names": [format!("registry.example/{n}@sha256:{n:064}"), format!("registry.example/{n}:1")] });
    let condition = |kind, status| json!({ "type": kind, "status": status, "reason": "KubeletSaysSo", "message": "the kubelet says so" });
    let amounts = json!({ "cpu": "128", "memory": "1Ti", "pods": "110", "nvidia.com/gpu": "8" });
    let mut conditions = Vec::from(
        ["MemoryPressure", "DiskPressure", "PIDPressure"].map(|it| condition(it, "False")),
    );
    conditions.push(condition("Ready", "True"));
    json!({
        "metadata": { "labels": labels, "annotations": { "nfd.node.kubernetes.io/feature-labels": flags.join(",") } },
        "status": {
            "images": Vec::from_iter((0..50).map(image)),
            "conditions": conditions,
            "capacity": amounts,
            "allocatable": amounts,
        },
    })
}
