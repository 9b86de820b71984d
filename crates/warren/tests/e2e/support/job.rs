//! A job driven through the API, as a scheduler does it.

use std::path::PathBuf;

use rustix::process::{getegid, geteuid};
use serde_json::{Value, json};
use warren_directive::dataset::{mount_of, value_of};
use warren_local::Folder;

use super::Cluster;

/// Storage nodes, each with its number of allocations.
type Nodes<'a> = &'a [(&'a str, usize)];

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
        Self::submit_as(cluster, name, geteuid().as_raw(), directives)
    }

    #[track_caller]
    pub fn submit_as(cluster: &'a Cluster, name: &str, user: u32, directives: &[&str]) -> Self {
        Self::submit_in(
            cluster,
            name,
            (user, cluster.user.unwrap_or(getegid().as_raw())),
            directives,
        )
    }

    #[track_caller]
    pub fn submit_in(
        cluster: &'a Cluster,
        name: &str,
        (user, group): (u32, u32),
        directives: &[&str],
    ) -> Self {
        let directives: Vec<_> =
            directives.iter().map(|line| format!("#DW {}", cluster.expand(line))).collect();
        let (job, mut manifest) = (Self::existing(cluster, name), Self::manifest(&directives));
        manifest["spec"]["userID"] = json!(user);
        manifest["spec"]["groupID"] = json!(group);
        cluster.api.create(&job.path, manifest).unwrap();
        job
    }

    pub fn existing(cluster: &'a Cluster, name: &str) -> Self {
        Self { cluster, name: name.into(), path: format!("Workflow/default/{name}") }
    }

    pub fn run_on(&self, computes: &[&str]) {
        let data: Vec<_> = computes.iter().map(|name| json!({ "name": name })).collect();
        self.cluster
            .api
            .patch(&format!("Computes/default/{}", self.name), json!({ "data": data }))
            .unwrap();
    }

    pub fn run_on_once_proposed(&self, computes: &[&str]) {
        self.reach(&["Proposal"]);
        self.run_on(computes);
    }

    /// Fills in the Servers of the first directive.
    pub fn place(&self, bytes: u64, nodes: Nodes) {
        self.place_in(&format!("{}-0", self.name), &[("xfs", bytes, nodes)]);
    }

    pub fn place_in(&self, servers: &str, sets: &[(&str, u64, Nodes)]) {
        let sets = sets.iter().map(|(label, bytes, nodes)| {
            let nodes =
                nodes.iter().map(|(name, count)| json!({ "name": name, "allocationCount": count }));
            json!({ "label": label, "allocationSize": bytes, "storage": nodes.collect::<Vec<_>>() })
        });
        let spec = json!({ "spec": { "allocationSets": sets.collect::<Vec<_>>() } });
        self.cluster.api.patch(&format!("Servers/default/{servers}"), spec).unwrap();
    }

    /// Where on this machine `compute` has what the job knows by `variable`.
    #[track_caller]
    pub fn mount(&self, compute: &str, variable: &str) -> PathBuf {
        let path = self.cluster.api.get(&self.path)["status"]["env"][variable].take();
        let folder = Folder::new(Some(&self.cluster.dir())).unwrap();
        let mount = mount_of(variable, path.as_str().unwrap());
        let mount = folder.settings().unwrap().unwrap().host_path(&folder, compute, mount.as_ref());
        value_of(variable, mount.display().to_string()).into()
    }

    /// Waits until the message holds `text`, and returns the status.
    #[track_caller]
    pub fn hear(&self, text: &str) -> Value {
        let says = |w: &Value| w["status"]["message"].as_str().is_some_and(|m| m.contains(text));
        self.cluster.api.wait(&self.path, says)["status"].take()
    }

    /// Like [`Self::go`], but sits out problems.
    #[track_caller]
    pub fn reach(&self, states: &[&str]) {
        for state in states {
            self.ask(state);
            let is_there =
                |w: &Value| w["status"]["state"] == *state && w["status"]["ready"] == true;
            self.cluster.api.wait(&self.path, is_there);
        }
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
        self.cluster.explains_failure(&self.path);
        status["message"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn finish(self) {
        self.go(&["Teardown"]);
        self.cluster.api.delete(&self.path);
    }
}
