//! A job driven through the API, as a scheduler does it.

use rustix::process::{getegid, geteuid};
use serde_json::{Value, json};

use super::Cluster;

pub struct Job<'a> {
    cluster: &'a Cluster,
    name: String,
    pub path: String,
}

impl<'a> Job<'a> {
    pub const STATES: [&'static str; 7] =
        ["Proposal", "Setup", "DataIn", "PreRun", "PostRun", "DataOut", "Teardown"];

    pub fn manifest(directives: &[String]) -> Value {
        json!({ "spec": {
            "desiredState": "Proposal",
            "wlmID": "test",
            "jobID": 1,
            "userID": geteuid().as_raw(),
            "groupID": getegid().as_raw(),
            "dwDirectives": directives,
        }})
    }

    #[track_caller]
    pub fn submit(cluster: &'a Cluster, name: &str, directives: &[&str]) -> Self {
        let directives: Vec<_> =
            directives.iter().map(|line| format!("#DW {}", cluster.expand(line))).collect();
        let path = format!("Workflow/default/{name}");
        cluster.api.create(&path, Self::manifest(&directives)).unwrap();
        Self { cluster, name: name.into(), path }
    }

    pub fn run_on(&self, computes: &[&str]) {
        let data: Vec<_> = computes.iter().map(|name| json!({ "name": name })).collect();
        self.cluster
            .api
            .patch(&format!("Computes/default/{}", self.name), json!({ "data": data }))
            .unwrap();
    }

    /// Fills in the Servers of the first directive.
    pub fn place(&self, bytes: u64, nodes: &[(&str, usize)]) {
        let nodes: Vec<_> = nodes
            .iter()
            .map(|(name, count)| json!({ "name": name, "allocationCount": count }))
            .collect();
        let sets = json!([{ "label": "xfs", "allocationSize": bytes, "storage": nodes }]);
        let path = format!("Servers/default/{}-0", self.name);
        self.cluster.api.patch(&path, json!({ "spec": { "allocationSets": sets } })).unwrap();
    }

    #[track_caller]
    pub fn ask(&self, state: &str) {
        if state != "Proposal" {
            self.cluster
                .api
                .patch(&self.path, json!({ "spec": { "desiredState": state } }))
                .unwrap();
        }
    }

    /// Waits for `state` to succeed or to have a problem, and returns the status.
    #[track_caller]
    pub fn outcome(&self, state: &str) -> Value {
        let is_settled =
            |w: &Value| w["status"]["state"] == state && w["status"]["status"] != "DriverWait";
        self.cluster.api.wait(&self.path, is_settled)["status"].take()
    }

    /// Goes through `states`, each of which has to succeed, and returns the last status.
    #[track_caller]
    pub fn go(&self, states: &[&str]) -> Value {
        let mut status = Value::Null;
        for state in states {
            self.ask(state);
            status = self.outcome(state);
            assert_eq!(status["ready"], true, "{state}: {}", status["message"]);
        }
        status
    }

    /// Asks for `state`, which has to fail, and returns the message.
    #[track_caller]
    pub fn fail(&self, state: &str) -> String {
        self.ask(state);
        let status = self.outcome(state);
        assert_eq!(status["status"], "Error", "{status}");
        status["message"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn finish(self) {
        self.go(&["Teardown"]);
        self.cluster.api.delete(&self.path);
    }
}
