//! What the sweep of faults plays.

use super::*;
use crate::mishaps::{Lab, Play, state};

const KINDS: [&str; 4] = ["Node", "NodeFeature", "NodeFeatureDiscovery", "NodeFeatureRule"];

pub fn make_up_machine(cluster: &Cluster) {
    Server::on(cluster);
}

/// A node is labelled, a rule and the discovery are each replaced, and everything is pruned.
pub fn labelling(lab: &Lab, sweep: &mut dyn FnMut(Play)) {
    let (cluster, api, name) = (lab.cluster, &lab.cluster.api, lab.cluster.node());
    let server = Server { cluster, path: format!("Node//{name}"), name };
    let look = || state::objects(api, &KINDS, &[]);
    let offer = |key: &str| {
        let taints = json!([{ "key": key, "effect": "PreferNoSchedule" }]);
        let rule = json!({ "name": "mark", "labels": { key: "1" }, "extendedResources": { key: "2" }, "taints": taints });
        offer_rules(api, "mark", json!([rule]));
        api.wait(&server.path, |node| node["status"]["capacity"][key] == "2");
    };
    let discover = || {
        api.create(DISCOVERY, json!({ "spec": { "enableTaints": true } })).unwrap();
        await_condition(api, DISCOVERY, "Available", "Labelling");
    };
    sweep(&|run| {
        discover();
        let labelled = server.await_label(GPU, Some("true"));
        offer("x.io/first");
        api.delete("NodeFeatureRule//mark");
        offer("x.io/second");
        api.delete(DISCOVERY);
        discover();
        run.check(look);
        for node in api.history(&server.path, &labelled) {
            assert_eq!(node["metadata"]["labels"][GPU], "true", "the label flapped");
        }
        server.prune(DISCOVERY);
        api.delete("NodeFeatureRule//mark");
        run.end(look);
    });
}
