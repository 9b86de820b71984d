//! A local cluster has no Job controller and no kubelet, so the tests write what those would.

use serde_json::{Value, json};

use super::Cluster;

pub const SUCCEEDING: &[&str] = &["SuccessCriteriaMet"];
pub const COMPLETE: &[&str] = &["SuccessCriteriaMet", "Complete"];
pub const FAILED: &[&str] = &["FailureTarget", "Failed"];

impl Cluster {
    /// Waits for the Job `name`, and returns it once the API server has agreed to its pod.
    #[track_caller]
    pub fn await_job(&self, name: &str) -> Value {
        let job = self.api.wait(&format!("Job/default/{name}"), Value::is_object);
        self.try_pod(&job["spec"]["template"]);
        job
    }

    #[track_caller]
    pub fn try_pod(&self, template: &Value) {
        self.api.create("ServiceAccount/default/default", json!({})).ok();
        let mut pod = template.clone();
        (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
        pod["metadata"]["name"] = json!("trial");
        let file = self.root.join("pod.json");
        std::fs::write(&file, pod.to_string()).unwrap();
        self.administer(&["create", "--dry-run=server", "-f", file.to_str().unwrap()]);
    }

    /// Makes a pod on `node` for `job`, named like it. Only [`Self::remove_pod`] makes it go.
    #[track_caller]
    pub fn start_pod(&self, job: &Value, node: &str) {
        let (name, mut pod) =
            (job["metadata"]["name"].as_str().unwrap(), job["spec"]["template"].clone());
        pod["spec"]["nodeName"] = json!(node);
        pod["metadata"]["ownerReferences"] = json!([{
            "apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job["metadata"]["uid"],
            "controller": true, "blockOwnerDeletion": true,
        }]);
        self.api.create(&format!("Pod/default/{name}"), pod).unwrap();
        self.report_job(name, &[], "");
    }

    #[track_caller]
    pub fn remove_pod(&self, name: &str) {
        self.administer(&["delete", "pod", name, "--force"]);
    }

    /// With no conditions, the Job has a ready pod.
    #[track_caller]
    pub fn report_job(&self, name: &str, conditions: &[&str], reason: &str) {
        let path = format!("Job/default/{name}");
        let start = self.api.get(&path)["metadata"]["creationTimestamp"].take();
        let pods = u8::from(conditions.is_empty());
        let each = conditions
            .iter()
            .map(|kind| json!({ "type": kind, "status": "True", "reason": reason }));
        let status = json!({
            "startTime": start,
            "completionTime": conditions.contains(&"Complete").then_some(&start),
            "active": pods,
            "ready": pods,
            "conditions": each.collect::<Vec<_>>(),
        });
        self.set_status(&path, status);
    }
}
