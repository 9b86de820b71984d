//! How much later a Kubernetes Job's container starts with warren's storage than with an emptyDir, on a
//! node with a real kubelet. As root: `cargo bench -p warren --bench pods`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/e2e/kubelet/node.rs"]
mod node;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/e2e/kubelet/programs.rs"]
mod programs;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use support::{Cluster, Place, spread};

const ROUNDS: usize = 11;
const SCRATCH: &str = "#DW jobdw type=xfs capacity=1GiB name=scratch";
const INSTALL: &str = "mkdir -m 777 /srv/share; mount -t tmpfs share /srv/share; echo input >/srv/share/input
    warren manifests --image localhost/warren:test --pool file:/var/lib/warren/pool,size=8GiB | kubectl apply -f -
    kubectl -n warren-system rollout status deployment/warren-operator";

/// Each way of getting scratch: its name, its directives and its volume.
fn kinds() -> [(&'static str, String, Value); 5] {
    let size = json!({ "requests": { "storage": "1Gi" } });
    let claim = json!({ "storageClassName": "warren", "accessModes": ["ReadWriteOnce"], "resources": size });
    let staged = |folder| {
        format!(
            "{SCRATCH}\n#DW copy_in source={folder}/input destination=$DW_JOB_scratch
            #DW copy_out source=$DW_JOB_scratch/input destination={folder}/$JOB_ID/"
        )
    };
    let empty = json!({ "emptyDir": {} });
    [
        ("emptyDir", String::new(), empty.clone()),
        (
            "an ephemeral claim",
            String::new(),
            json!({ "ephemeral": { "volumeClaimTemplate": { "spec": claim } } }),
        ),
        ("a jobdw", SCRATCH.into(), empty.clone()),
        ("a jobdw, staged from a global file system", staged("/srv/share"), empty),
        (
            "a jobdw, staged from a claim",
            staged("/data"),
            json!({ "persistentVolumeClaim": { "claimName": "data" } }),
        ),
    ]
}

/// The seconds from creating the Job until its container's first line, and until it is Complete.
fn run(cluster: &Cluster, name: &str, directives: &str, mut volume: Value) -> [f64; 2] {
    volume["name"] = "data".into();
    let container = json!({
        "name": "work", "image": "localhost/busybox:test", "command": ["sh", "-c", "echo; echo input >/data/input"],
        "volumeMounts": [{ "name": "data", "mountPath": "/data" }],
    });
    let annotations =
        if directives.is_empty() { json!({}) } else { json!({ "warren.internal/dw": directives }) };
    let pod = json!({ "restartPolicy": "Never", "securityContext": { "runAsUser": 1000 }, "containers": [container], "volumes": [volume] });
    let (api, path) = (&cluster.api, format!("Job/default/{name}"));
    let began = Timestamp::now();
    api.create(&path, json!({ "spec": { "template": { "metadata": { "annotations": annotations }, "spec": pod } } })).unwrap();
    api.wait(&path, |it| it["status"]["completionTime"].is_string());
    let ended = Timestamp::now();
    let pod = api.await_any("Pod", |it| it["metadata"]["labels"]["job-name"] == name);
    let url = format!(
        "/api/v1/namespaces/default/pods/{}/log?container=work&timestamps=true",
        pod["metadata"]["name"].as_str().unwrap()
    );
    let started: Timestamp = api.send("GET", &url, Value::Null).unwrap().trim().parse().unwrap();
    let url = format!("/apis/batch/v1/namespaces/default/jobs/{name}");
    api.send("DELETE", &url, json!({ "propagationPolicy": "Background" })).unwrap();
    [started, ended].map(|time| time.duration_since(began).as_secs_f64())
}

fn main() {
    let place = Place::new(None);
    let node = node::Node::start(&place);
    node.join_network();
    let cluster = Cluster::at(place);
    node.sh(INSTALL);
    cluster.api.await_any("Storage", |it| it["status"]["status"] == "Ready");
    let spec = json!({ "name": "share", "mgsNids": "a@tcp", "mountRoot": "/srv/share" });
    cluster.api.create("LustreFileSystem/default/share", json!({ "spec": spec })).unwrap();
    let spec = json!({ "userIDs": [1000], "groupIDs": [1000], "fileSystems": ["/srv/share"] });
    cluster.api.create("StorageGrant//default", json!({ "spec": spec })).unwrap();
    let claim = kinds()[1].2["ephemeral"]["volumeClaimTemplate"].take();
    cluster.api.create("PersistentVolumeClaim/default/data", claim).unwrap();
    run(&cluster, "fill", "", kinds()[4].2.take());

    let mut times = kinds().map(|_| Vec::new());
    for round in 0..ROUNDS {
        for (index, (_, directives, volume)) in kinds().into_iter().enumerate() {
            node.wait_until(r#"left=$(kubectl get pods,workflows -o name); [ -z "$left" ]"#);
            times[index].push(run(&cluster, &format!("job-{round}-{index}"), &directives, volume));
        }
    }
    for ((name, ..), times) in kinds().iter().zip(times) {
        let [started, complete] = [0, 1].map(|which| spread(times.iter().map(|it| it[which])));
        println!("{name}: started after {started} s, Complete after {complete} s");
    }
    // The node uses the cluster's folder.
    drop(node);
}
