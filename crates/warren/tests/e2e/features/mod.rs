//! Node feature discovery, on a machine whose files the tests write.

pub mod flapping;
pub mod images;
pub mod labels;
pub mod scenario;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::{Api, Cluster, Ran};

pub const DISCOVERY: &str = "NodeFeatureDiscovery/default/nfd";
pub const OURS: &str = "feature.node.kubernetes.io";
const LEDGER: &str = "nfd.node.kubernetes.io/feature-labels";
const FEATURE_FILES: &str = "machine/etc/kubernetes/node-feature-discovery/features.d";
const GPU: &str = "feature.node.kubernetes.io/pci-0302_10de.present";

/// The one node of a cluster, whose agent has been pointed at a made-up server with a GPU.
struct Server<'a> {
    cluster: &'a Cluster,
    name: String,
    path: String,
}

impl<'a> Server<'a> {
    fn on(cluster: &'a Cluster) -> Self {
        cluster.write("machine/proc/sys/kernel/osrelease", "6.8.0-45-generic\n");
        cluster.write("machine/proc/modules", "dummy 1 0 - Live 0x0\n");
        cluster.write("machine/etc/os-release", "ID=ubuntu\nVERSION_ID=\"22.04\"\n");
        cluster.write("machine/boot/config-6.8.0-45-generic", "CONFIG_X86=y\nCONFIG_NO_HZ=y\n");
        cluster.write(&format!("{FEATURE_FILES}/site"), "rack=7\r\n");
        for folder in ["sys/devices/system", "sys/class/net", "sys/block", "sys/kernel"] {
            std::fs::create_dir_all(cluster.data("machine").join(folder)).unwrap();
        }
        for (file, value) in [
            ("class", "0x030200"),
            ("vendor", "0x10de"),
            ("device", "0x2330"),
            ("subsystem_vendor", "0x10de"),
            ("subsystem_device", "0x16c1"),
        ] {
            cluster.write(&format!("machine/sys/bus/pci/devices/0000:17:00.0/{file}"), value);
        }
        let name = cluster.node();
        let server = Self { cluster, path: format!("Node//{name}"), name };
        server.restart_agent();
        server
    }

    fn restart_agent(&self) {
        self.cluster.kill(&format!("agent-{}", self.name));
        self.start_agent();
    }

    fn start_agent(&self) {
        let mut up = self.cluster.warren(&["up"]);
        Ran::from_running(up.env("WARREN_FEATURE_ROOT", self.cluster.data("machine"))).ends(0);
    }

    /// What `warren discover` finds there.
    fn discovered(&self) -> BTreeMap<String, String> {
        let found = self.cluster.call(&["discover", "--root", "machine", "-o", "json"]).ends(0);
        serde_json::from_value(
            serde_json::from_str::<Value>(&found.stdout).unwrap()["labels"].take(),
        )
        .unwrap()
    }

    #[track_caller]
    fn await_label(&self, key: &str, value: Option<&str>) -> Value {
        self.cluster.api.wait(&self.path, |node| node["metadata"]["labels"][key].as_str() == value)
    }

    /// Deletes the last discovery, and holds it to leaving the Node as it was found.
    #[track_caller]
    fn prune(&self, discovery: &str) {
        let api = &self.cluster.api;
        edit(api, discovery, json!({ "prunerOnDelete": true }));
        api.delete(discovery);
        let node = api.get(&self.path);
        let marks = json!([node["metadata"]["labels"], node["metadata"]["annotations"]]);
        let marks = format!("{marks} {} {}", node["spec"], node["status"]);
        assert!(![OURS, "nfd.", "x.io"].iter().any(|it| marks.contains(it)), "{marks}");
        let namespace = discovery.split('/').nth(1).unwrap();
        api.wait(&format!("NodeFeature/{namespace}/{}", self.name), Value::is_null);
    }
}

pub fn features_of(node: &Value) -> BTreeMap<String, String> {
    let mut labels: BTreeMap<String, String> =
        serde_json::from_value(node["metadata"]["labels"].clone()).unwrap();
    labels.retain(|key, _| key.starts_with(OURS));
    labels
}

#[track_caller]
fn edit(api: &Api, discovery: &str, spec: Value) {
    api.patch(discovery, json!({ "spec": spec })).unwrap();
}

#[track_caller]
fn offer_rules(api: &Api, name: &str, rules: Value) {
    api.create(&format!("NodeFeatureRule//{name}"), json!({ "spec": { "rules": rules } })).unwrap();
}

/// Waits until the true conditions are those of `kind`, for `reason`, and returns their message.
#[track_caller]
pub fn await_condition(api: &Api, discovery: &str, kind: &str, reason: &str) -> String {
    let mut object = api.wait(discovery, |it| {
        let first = &it["status"]["conditions"][0];
        first["reason"] == reason && first["observedGeneration"] == it["metadata"]["generation"]
    });
    let conditions = object["status"]["conditions"].take();
    let all = conditions.as_array().unwrap();
    let holding = all.iter().filter(|it| it["status"] == "True").map(|it| &it["type"]);
    let expected = if kind == "Available" { vec![kind, "Upgradeable"] } else { vec![kind] };
    assert_eq!((all.len(), json!(Vec::from_iter(holding))), (4, json!(expected)));
    all[0]["message"].as_str().unwrap().into()
}
