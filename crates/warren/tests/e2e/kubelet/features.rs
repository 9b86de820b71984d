//! Node features and topology, from an agent in its pod.

use serde_json::{Value, json};

use super::containers::shell;
use super::{Lab, NODE};
use crate::features::{DISCOVERY, OURS, await_condition, features_of};

pub const FEATURE_FILES: &str = "/etc/kubernetes/node-feature-discovery/features.d";

/// The sum over all zones.
fn cpus(topology: &Value, figure: &str) -> u32 {
    let zones = topology["zones"].as_array().into_iter().flatten();
    let resources = zones.flat_map(|zone| zone["resources"].as_array().unwrap());
    let cpus = resources.filter(|resource| resource["name"] == "cpu");
    cpus.map(|cpu| cpu[figure].as_str().unwrap().parse::<u32>().unwrap()).sum()
}

pub fn a_pod_labels_its_node_and_follows_the_kubelets_cpus(lab: &Lab) {
    lab.install();
    let (api, node) = (&lab.api, format!("Node//{NODE}"));
    let spec = json!({ "topologyUpdater": true, "prunerOnDelete": true });
    api.create(DISCOVERY, json!({ "spec": spec })).unwrap();
    await_condition(api, DISCOVERY, "Available", "Labelling");
    lab.node.sh(&format!("mkdir -p {FEATURE_FILES}; echo rack=7 >{FEATURE_FILES}/site"));
    let labelled = api.wait(&node, |it| it["metadata"]["labels"][format!("{OURS}/rack")] == "7");
    let on_the_host: Value = serde_json::from_str(&lab.node.sh("warren discover -o json")).unwrap();
    assert_eq!(json!(features_of(&labelled)), on_the_host["labels"]);

    let path = format!("NodeResourceTopology//{NODE}");
    let idle = api.wait(&path, Value::is_object);
    let all: u32 = lab.node.sh("getconf _NPROCESSORS_ONLN").parse().unwrap();
    let figures = ["capacity", "allocatable", "available"].map(|figure| cpus(&idle, figure));
    assert_eq!(figures, [all, all - 1, all - 1]);
    let policy = json!({ "name": "topologyManagerPolicy", "value": "best-effort" });
    assert!(idle["attributes"].as_array().unwrap().contains(&policy), "{idle}");

    let mut pinned = shell("main", "sleep 600");
    pinned["resources"] = json!({ "limits": { "cpu": "1", "memory": "32Mi" } });
    let spec = json!({ "containers": [pinned], "terminationGracePeriodSeconds": 1 });
    api.create("Pod/default/pinned", json!({ "spec": spec })).unwrap();
    api.wait(&path, |topology| cpus(topology, "available") == all - 2);
    api.delete("Pod/default/pinned");

    let refused =
        lab.node.try_sh("kubectl delete crd nodefeaturerules.nfd.k8s-sigs.io --dry-run=server");
    refused.ends(1).says("has objects of node feature discovery");
    api.delete(DISCOVERY);
    assert!(features_of(&api.get(&node)).is_empty());
    api.wait(&path, Value::is_null);
    lab.node.sh("rm -r /etc/kubernetes/node-feature-discovery
        kubectl delete crd noderesourcetopologies.topology.node.k8s.io");
    lab.assert_clean();
}
