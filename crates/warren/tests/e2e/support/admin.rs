//! What an administrator does to a cluster.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use warren_kit::process::Signal;

use super::{Place, Ran};

impl Place {
    /// Runs kubectl, which has to succeed, and returns what it printed.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        let mut kubectl = Command::new(self.dir().join("bin/kubectl"));
        kubectl.arg("--kubeconfig").arg(self.dir().join("kubeconfig"));
        kubectl.arg("--cache-dir").arg(self.root.join("kubectl-cache")).args(arguments);
        Ran::from_running(&mut kubectl).ends(0).stdout
    }

    /// For the kinds that are not warren's.
    #[track_caller]
    pub fn built_in(&self, kind_and_name: &str) -> Value {
        serde_json::from_str(&self.kubectl(&["get", "-o", "json", kind_and_name])).unwrap()
    }

    /// Merges `fields` into the status of `Kind/namespace/name`.
    #[track_caller]
    pub fn set_status(&self, path: &str, fields: Value) {
        let [kind, namespace, name] = path.split('/').collect::<Vec<_>>().try_into().unwrap();
        let patch = json!({ "status": fields }).to_string();
        let how = ["--subresource=status", "--type=merge", "-p", &patch];
        self.kubectl(&[&["patch", kind, name, "-n", namespace][..], &how].concat());
    }

    /// Kills one of the cluster's processes, and has `warren up` start it with `environment`.
    #[track_caller]
    pub fn restart(&self, name: &str, environment: &[(&str, &str)]) {
        let process = self.process(name);
        process.signal(Signal::KILL).unwrap();
        assert!(process.ends_within(Duration::from_secs(60)));
        Ran::from_running(self.warren(&["up"]).envs(environment.iter().copied())).ends(0);
    }
}
