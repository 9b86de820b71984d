//! Holding `warren why` to explaining a failure, while a test has it in place.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Place, Ran};

impl Place {
    /// `path` is as the tests' client takes it.
    #[track_caller]
    pub fn why(&self, path: &str) -> Value {
        let object = path.replace("Node.v1alpha1", "tpu").replace("//", "/");
        let mut why = self.warren(&["why", "-o", "json", &object]);
        // The cluster with a kubelet is not one of `warren up`'s.
        if !self.dir().join("cluster.json").exists() {
            why.env_clear()
                .env("HOME", &self.root)
                .env("KUBECONFIG", self.dir().join("kubeconfig"));
        }
        serde_json::from_str(&Ran::from_running(&mut why).ends(0).stdout).unwrap()
    }

    /// Waits until the blocker's name, the cause and the advice hold these words.
    #[track_caller]
    pub fn blames(&self, path: &str, [blocker, cause, advice]: [&str; 3]) {
        let began = Instant::now();
        loop {
            let why = self.why(path);
            let (found, text) = (&why["blocker"], |it: &Value| it.as_str().map(String::from));
            if text(&found["object"]).is_some_and(|it| it.contains(blocker))
                && text(&found["cause"]).is_some_and(|it| it.contains(cause))
                && found["advice"].to_string().contains(advice)
            {
                return assert!(found["since"].is_string(), "{why:#}");
            }
            assert!(began.elapsed() < Duration::from_secs(20), "not {blocker}: {why:#}");
        }
    }

    /// For any job that has failed: the cause is the job's own, or lies with a container.
    #[track_caller]
    pub fn explains_failure(&self, path: &str) {
        let why = self.why(path);
        let [message, blocker, cause] =
            [&why["tree"]["message"], &why["blocker"]["object"], &why["blocker"]["cause"]]
                .map(|it| it.as_str().unwrap_or_else(|| panic!("{why:#}")));
        let lies_deeper = ["Job/", "Pod/", "Storage/"].iter().any(|it| blocker.starts_with(it));
        let start = &cause[..cause.floor_char_boundary(300)];
        assert!(lies_deeper || message.contains(start), "{why:#}");
    }
}
