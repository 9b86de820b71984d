//! What an administrator does to a cluster.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Place, Ran};

impl Place {
    /// Runs kubectl, which has to succeed, and returns what it printed.
    #[track_caller]
    pub fn administer(&self, arguments: &[&str]) -> String {
        self.kubectl(arguments).ends(0).stdout
    }

    /// What a `warren` command reports as JSON.
    #[track_caller]
    pub fn report(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.call(&[arguments, &["-o", "json"]].concat()).ends(0).stdout)
            .unwrap()
    }

    /// For the kinds that are not warren's.
    #[track_caller]
    pub fn built_in(&self, kind_and_name: &str) -> Value {
        serde_json::from_str(&self.administer(&["get", "-o", "json", kind_and_name])).unwrap()
    }

    /// Merges `fields` into the status of `Kind/namespace/name`.
    #[track_caller]
    pub fn set_status(&self, path: &str, fields: Value) {
        let [kind, namespace, name] = path.split('/').collect::<Vec<_>>().try_into().unwrap();
        let patch = json!({ "status": fields }).to_string();
        let how = ["--subresource=status", "--type=merge", "-p", &patch];
        self.administer(&[&["patch", kind, name, "-n", namespace][..], &how].concat());
    }

    #[track_caller]
    pub fn await_log(&self, process: &str, text: &str) {
        let (log, began) = (self.dir().join(format!("log/{process}.log")), Instant::now());
        while !fs::read_to_string(&log).unwrap().contains(text) {
            assert!(began.elapsed() < Duration::from_secs(120), "{process} never said {text:?}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Kills one of the cluster's processes, and has `warren up` start it with `environment`.
    #[track_caller]
    pub fn restart(&self, name: &str, environment: &[(&str, &str)]) {
        self.kill(name);
        Ran::from_running(self.warren(&["up"]).envs(environment.iter().copied())).ends(0);
    }
}
