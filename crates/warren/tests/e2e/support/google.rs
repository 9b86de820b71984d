//! An operator that is pointed at the simulated Cloud TPU API.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use warren_tpu::simulation::{Effect, Fault, Simulation, World};

use super::{Api, Cluster, Ran};

pub const CONFIG: &str = "ProviderConfig//default";
pub const SECRET: &str = "Secret/default/google";
pub const KIND: &str = "Node.v1alpha1";

pub struct Google<'a> {
    pub cluster: &'a Cluster,
    pub api: &'a Api,
    pub cloud: Simulation,
    /// That of a service account that exists nowhere.
    pub key: Value,
    poll: &'static str,
}

impl<'a> Google<'a> {
    pub fn on(cluster: &'a Cluster, seconds_between_polls: &'static str) -> Self {
        let pem = Ran::from_running(Command::new("openssl").args(["genpkey", "-algorithm", "RSA"]))
            .ends(0)
            .stdout;
        let key = json!({
            "type": "service_account", "project_id": "p", "client_email": "a@p.invalid", "private_key_id": "1", "private_key": pem,
        });
        cluster.write("key.json", format!("\u{feff}{key:#}\r\n"));
        cluster.write("own-key.json", key.to_string());
        let (api, cloud) = (&cluster.api, Simulation::start().unwrap());
        api.create(SECRET, json!({ "stringData": { "key": key.to_string() } })).unwrap();
        let credentials = json!({ "source": "Secret", "secretRef": { "namespace": "default", "name": "google", "key": "key" } });
        api.create(CONFIG, json!({ "spec": { "projectID": "p", "credentials": credentials } }))
            .unwrap();
        let google = Self { cluster, api, cloud, key, poll: seconds_between_polls };
        google.restart_operator();
        google
    }

    pub fn restart_operator(&self) {
        let (simulated, key, own) =
            (self.cloud.environment(), self.key.to_string(), self.cluster.expand("@/own-key.json"));
        let mut environment =
            Vec::from_iter(simulated.iter().map(|(name, value)| (*name, &**value)));
        environment.extend([
            ("WARREN_TPU_POLL", self.poll),
            ("GOOGLE_ZONE", "z"),
            ("A_KEY", &key),
            ("GOOGLE_APPLICATION_CREDENTIALS", &own),
        ]);
        self.cluster.restart("operator", &environment);
    }

    /// A Node and a TPU of one name. `more` is merged into it.
    #[track_caller]
    pub fn add(&self, name: &str, more: Value) {
        let tpu = json!({ "name": name, "acceleratorType": "v3-8", "tensorflowVersion": "2.13.0" });
        let mut node = json!({ "spec": { "forProvider": tpu } });
        json_patch::merge(&mut node, &more);
        self.api.create(&node_path(name), node).unwrap();
    }

    pub fn inject(&self, request: String, after: usize, effect: Effect) {
        self.cloud.world().faults.push(Fault { request, after, effect });
    }

    #[track_caller]
    pub fn until(&self, holds: impl Fn(&World) -> bool) {
        assert!(
            self.cloud.wait(Duration::from_secs(120), holds),
            "gave up on the cloud, with {}",
            json!(self.api.list(KIND))
        );
    }

    /// Waits for a condition to have this reason, and `words` in its message.
    #[track_caller]
    pub fn await_reason(&self, name: &str, reason: &str, words: &str) -> Value {
        self.api.wait(&node_path(name), |node| {
            let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
            conditions.any(|it| {
                it["reason"] == reason && it["message"].as_str().unwrap_or_default().contains(words)
            })
        })
    }
}

pub fn node_path(name: &str) -> String {
    format!("{KIND}//{name}")
}

pub fn tpu_path(name: &str) -> String {
    format!("projects/p/locations/z/nodes/{name}")
}
