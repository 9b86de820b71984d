//! The decisions for pods, on objects that are only in memory.

mod admission;
mod lives;
mod sharing;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use warren_directive::shipped;

use crate::request::{Mistake, Origin, PodRequest, lines_of};

const SCRATCH: &str = "jobdw type=xfs capacity=1GiB name=scratch";

/// A pod with one container, which mounts the claim `data` at `/data`, and with `changes` merged in.
fn pod(changes: Value) -> Pod {
    let mut pod = json!({
        "metadata": { "name": "train-x", "namespace": "team", "uid": "p1" },
        "spec": {
            "restartPolicy": "Never",
            "containers": [{ "name": "work", "volumeMounts": [{ "name": "data", "mountPath": "/data/" }] }],
            "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }],
        },
    });
    json_patch::merge(&mut pod, &changes);
    serde_json::from_value(pod).unwrap()
}

fn owned_by(api_version: &str, kind: &str) -> Value {
    let owner = json!({ "apiVersion": api_version, "kind": kind, "name": "train", "uid": "j1", "controller": true });
    json!({ "metadata": { "ownerReferences": [owner] } })
}

fn read(pod: &Pod, directives: &[&str]) -> Result<PodRequest, Vec<Mistake>> {
    let (lines, spec) = (lines_of(&directives.join("\n")), pod.spec.as_ref().unwrap());
    PodRequest::read(&[shipped::rules()], &lines, spec, &Origin::of_pod(pod, None))
}
