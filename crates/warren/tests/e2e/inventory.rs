//! Storages, the SystemConfiguration and taints, on the simulated rack.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::support::{Cluster, Job, SCRATCH};

const STORAGE: &str = "Storage/default/rabbit-0";
const REPORT: &str = "NnfNode/rabbit-0/nnf-nlc";
pub const SYSTEM: &str = "SystemConfiguration/default/default";

#[track_caller]
fn shows(cluster: &Cluster, condition: &str) -> Value {
    cluster.api.wait(STORAGE, |storage| storage["status"]["status"] == condition)["status"].take()
}

fn switch(cluster: &Cluster, spec: Value) {
    cluster.api.patch(STORAGE, json!({ "spec": spec })).unwrap();
}

#[track_caller]
fn refuses_jobs(cluster: &Cluster, condition: &str) {
    let job = Job::submit(cluster, "unwelcome", &[SCRATCH]);
    job.go(&["Proposal"]);
    job.run_on(&["compute-00"]);
    let message = job.fail("Setup");
    assert!(message.contains(&format!("rabbit-0 is {condition}")), "{message}");
    cluster.blames(&job.path, [STORAGE, "", "rabbit-0"]);
    job.finish();
}

/// Deletes the SystemConfiguration, and waits until the rack is derived afresh from its agents.
pub fn derive_again(cluster: &Cluster) {
    let old = cluster.api.get(SYSTEM)["metadata"]["uid"].take();
    cluster.api.start_deleting(SYSTEM);
    let is_new =
        |system: &Value| system["metadata"]["uid"] != old && system["status"]["ready"] == true;
    let new = cluster.api.wait(SYSTEM, is_new)["metadata"]["uid"].take();
    for node in ["rabbit-0", "rabbit-1"] {
        cluster.api.wait(&format!("Storage/default/{node}"), |storage| {
            storage["metadata"]["ownerReferences"][0]["uid"] == new
                && storage["status"]["status"] == "Ready"
        });
    }
}

pub fn a_fence_holds_until_the_node_is_disabled_and_enabled(cluster: &Cluster) {
    // A capacity that is wrong makes the agent write, with the fence in place.
    cluster.set_status(REPORT, json!({ "fenced": true, "capacity": 1 }));
    let report = cluster.api.wait(REPORT, |report| report["status"]["capacity"] != 1);
    assert_eq!(report["status"]["fenced"], true);
    assert_eq!(shows(cluster, "Degraded")["rebootRequired"], true);
    refuses_jobs(cluster, "Degraded");
    cluster.restart("agent-rabbit-0", &[]);
    assert_eq!(cluster.api.get(REPORT)["status"]["fenced"], true, "a reboot is not enough");

    switch(cluster, json!({ "state": "Disabled" }));
    assert_eq!(shows(cluster, "Disabled")["rebootRequired"], true);
    refuses_jobs(cluster, "Disabled");
    switch(cluster, json!({ "state": "Enabled" }));
    let status = shows(cluster, "Ready");
    assert_eq!((&status["rebootRequired"], &status["message"]), (&Value::Null, &Value::Null));

    cluster.set_status(REPORT, json!({ "capacity": 1 }));
    let report = cluster.api.wait(REPORT, |report| report["status"]["capacity"] != 1);
    assert_eq!(report["status"]["fenced"], Value::Null);
}

pub fn a_drained_node_finishes_its_jobs_and_takes_no_more(cluster: &Cluster) {
    let job = Job::submit(cluster, "running", &[SCRATCH]);
    job.go(&["Proposal"]);
    job.run_on(&["compute-00"]);
    job.go(&["Setup"]);
    cluster.administer(&["taint", "node", "rabbit-0", "cray.nnf.node.drain.csi=true:NoSchedule"]);
    let status = shows(cluster, "Drained");
    assert!(status["message"].as_str().unwrap().ends_with("cray.nnf.node.drain.csi"), "{status}");
    refuses_jobs(cluster, "Drained");
    job.go(&Job::STATES[2..6]);
    job.finish();
    cluster.administer(&["taint", "node", "rabbit-0", "cray.nnf.node.drain.csi-"]);
    assert_eq!(shows(cluster, "Ready")["message"], Value::Null);
}

pub fn a_storage_mirrors_its_node_unless_it_is_under_test(cluster: &Cluster) {
    let (path, report) = ("Storage/default/spare", "NnfNode/spare/nnf-nlc");
    let node = json!({ "name": "spare", "type": "Rabbit", "computesAccess": [{ "name": "compute-99", "index": 5 }] });
    let add = json!([{ "op": "add", "path": "/spec/storageNodes/-", "value": node }]);
    cluster.api.patch(SYSTEM, add).unwrap();
    let shows = |condition: &str| {
        cluster.api.wait(path, |storage| storage["status"]["status"] == condition)["status"].take()
    };
    assert_eq!(shows("NotPresent")["access"]["computes"][0]["name"], "compute-99");
    cluster.blames(path, ["Storage/default/spare", "has not reported in", "Start warren's agent"]);

    // No agent runs for this node, so the test reports in its place.
    cluster.administer(&["create", "namespace", "spare"]);
    cluster.api.create(report, json!({ "spec": { "name": "spare", "state": "Enable" } })).unwrap();
    let drives = json!([{ "slot": "1", "status": "Ready", "capacity": 9, "wearLevel": 2 }]);
    let reported = json!({
        "status": "Ready", "capacity": 5, "capacityAllocated": 4, "drives": drives,
        "servers": [{ "id": "6", "status": "Offline" }], "unaccounted": [{ "id": "stray" }],
    });
    cluster.set_status(report, reported);
    let status = shows("Ready");
    assert_eq!((&status["capacity"], &status["devices"]), (&json!(9), &drives));
    assert_eq!(
        status["access"]["computes"],
        json!([{ "name": "compute-99", "status": "Offline" }])
    );
    assert!(status["message"].as_str().unwrap().contains("1 item"), "{status}");

    cluster.write(
        "node",
        json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": "spare" } }).to_string(),
    );
    cluster.administer(&["create", "-f", cluster.data("node").to_str().unwrap()]);
    assert_eq!(shows("Offline")["access"]["computes"], status["access"]["computes"]);
    cluster.blames(path, ["Node/spare", "is not Ready", "kubelet"]);

    cluster.api.patch(path, json!({ "spec": { "mode": "Testing" } })).unwrap();
    cluster.set_status(path, json!({ "status": "Ready", "capacity": 77 }));
    cluster.api.patch(path, json!({ "spec": { "state": "Disabled" } })).unwrap();
    assert_eq!(shows("Disabled")["capacity"], 77);

    cluster.api.delete(report);
    cluster.administer(&["delete", "--wait=false", "node/spare", "ns/spare"]);
    derive_again(cluster);
    // It is disabled, so it has outlasted the layout.
    cluster.api.delete(path);
    cluster.administer(&["delete", "--wait=false", "ns/compute-99"]);
}

pub fn deleting_the_layout_takes_its_storages_and_leaves_the_namespaces(cluster: &Cluster) {
    let before = cluster.api.get(SYSTEM);
    // As an earlier release left it.
    let held = json!({ "metadata": { "finalizers": [
        "dataworkflowservices.github.io/systemconfiguration",
        "nnf.cray.hpe.com/nnf_systemconfiguration",
    ]}});
    cluster.api.patch(SYSTEM, held).unwrap();
    cluster.api.wait(SYSTEM, |system| system["metadata"]["finalizers"].is_null());

    let add = |name| json!({ "op": "add", "path": "/spec/storageNodes/0", "value": { "name": name, "type": "Hare" } });
    let external = json!({ "op": "add", "path": "/spec/externalComputeNodes", "value": [{ "name": "login" }] });
    cluster.api.patch(SYSTEM, json!([add("extra"), add("Not_A_Name"), external])).unwrap();
    let flawed = cluster.api.wait(SYSTEM, |system| system["status"]["ready"] == false);
    assert!(flawed["status"]["error"].to_string().contains("Not_A_Name"), "{flawed}");
    cluster.blames(SYSTEM, ["SystemConfiguration/", "Not_A_Name", "kubectl edit"]);
    assert_eq!(cluster.api.get("Storage/default/extra")["status"], Value::Null);
    let namespaces =
        || ["ns/login", "ns/compute-00"].map(|name| cluster.built_in(name)["metadata"].take());
    let kept = namespaces();
    for namespace in &kept {
        let owner = &namespace["labels"]["dataworkflowservices.github.io/owner.uid"];
        assert_eq!(owner, &before["metadata"]["uid"]);
    }

    let switch = |state| cluster.api.patch(STORAGE, json!({ "spec": { "state": state } })).unwrap();
    let disabled = switch("Disabled")["metadata"]["uid"].take();
    cluster.api.wait(STORAGE, |storage| storage["metadata"]["ownerReferences"].is_null());
    cluster.api.start_deleting(SYSTEM);
    cluster.api.wait("Storage/default/extra", Value::is_null);
    cluster.api.wait(SYSTEM, |system| system["status"]["ready"] == true);
    let storage = cluster.api.get(STORAGE);
    assert_eq!(
        [&storage["metadata"]["uid"], &storage["spec"]["state"]],
        [&disabled, &json!("Disabled")]
    );
    switch("Enabled");
    cluster.api.wait(STORAGE, |storage| storage["metadata"]["ownerReferences"].is_array());

    derive_again(cluster);
    // A pass that had not yet seen the layout go can make it once more, for Kubernetes to collect.
    cluster.api.wait("Storage/default/extra", Value::is_null);
    assert_eq!(cluster.api.list("Storage").len(), 2);
    for (kept, now) in kept.iter().zip(namespaces()) {
        assert_eq!((&now["uid"], &now["deletionTimestamp"]), (&kept["uid"], &Value::Null));
    }
    cluster.administer(&["delete", "--wait=false", "ns/login"]);
}

pub fn storage_nodes_are_tainted_in_rounds_and_only_if_asked(cluster: &Cluster) {
    const COMPLETED: &str = "nnf.cray.hpe.com/taints_and_labels_completed";
    let marks = |node: &Value| {
        let taints = node["spec"]["taints"].as_array().into_iter().flatten();
        let ours = taints.filter(|taint| taint["key"] == "cray.nnf.node");
        let labels = ["cray.nnf.node", COMPLETED].into_iter();
        let labels = labels.filter(|key| node["metadata"]["labels"][key] == "true");
        labels.chain(ours.map(|t| t["effect"].as_str().unwrap())).collect::<Vec<_>>().join(" ")
    };
    let nodes: Value =
        serde_json::from_str(&cluster.administer(&["get", "--raw", "/api/v1/nodes"])).unwrap();
    assert!(nodes["items"].as_array().unwrap().iter().all(|node| marks(node).is_empty()));

    cluster.restart("operator", &[("WARREN_TAINT_STORAGE_NODES", "1")]);
    let is_completed =
        format!("--for=jsonpath={{.metadata.labels.{}}}=true", COMPLETED.replace('.', "\\."));
    cluster.administer(&[
        "wait",
        "--timeout=120s",
        &is_completed,
        "node/rabbit-0",
        "node/rabbit-1",
    ]);
    let since = nodes["metadata"]["resourceVersion"].as_str().unwrap();
    let history = format!("/api/v1/nodes?watch=1&timeoutSeconds=1&resourceVersion={since}");
    let (mut latest, mut changes) = (HashMap::new(), Vec::new());
    for event in cluster.administer(&["get", "--raw", &history]).lines() {
        let node = serde_json::from_str::<Value>(event).unwrap()["object"].take();
        let now = marks(&node);
        if latest.insert(node["metadata"]["name"].to_string(), now.clone()).unwrap_or_default()
            != now
        {
            changes.push(now);
        }
    }
    let finished = format!("cray.nnf.node {COMPLETED} NoSchedule");
    let rounds = ["cray.nnf.node NoSchedule", "cray.nnf.node NoSchedule NoExecute", &finished];
    assert_eq!(changes, rounds.map(|round| [round; 2]).concat());
    cluster.run(&[SCRATCH], "true").ends(0);

    cluster.restart("operator", &[]);
    cluster.administer(&["taint", "node", "rabbit-0", "rabbit-1", "cray.nnf.node-"]);
    cluster.administer(&[
        "label",
        "node",
        "rabbit-0",
        "rabbit-1",
        "cray.nnf.node-",
        &format!("{COMPLETED}-"),
    ]);
}
