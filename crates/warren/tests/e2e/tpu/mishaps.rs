//! A TPU that is forgotten is billed for ever.

use serde_json::{Value, json};
use warren_tpu::simulation::Effect;

use super::*;

const UNAVAILABLE: (u16, &str, &str) = (503, "UNAVAILABLE", "try later");

/// Each Node is held at another call when the operator dies.
pub fn a_crash_at_any_step_leaves_one_tpu_and_then_none(cluster: &crate::support::Cluster) {
    let (google, api) = (Google::on(cluster, "1"), &cluster.api);
    let names = ["n0", "n1", "n2", "n3", "n4"];
    let stall = |verb: &str| {
        let steps = [
            ("GET nodes", 0, true),
            (verb, 0, false),
            (verb, 0, true),
            ("GET operations", 0, true),
            ("GET nodes", 1, true),
        ];
        for (name, (call, after, is_heard)) in names.iter().zip(steps) {
            google.inject(format!("{call}/{name}"), after, Effect::Stall { is_heard });
        }
    };
    let crash = || {
        google.until(|world| world.faults.is_empty());
        google.restart_operator();
    };
    stall("POST nodes");
    names.iter().for_each(|name| google.add(name, json!({})));
    crash();
    for name in names {
        google.await_reason(name, "Available", "");
        let annotations =
            google.await_reason(name, "ReconcileSuccess", "")["metadata"]["annotations"].take();
        assert!(annotations["crossplane.io/external-create-succeeded"].is_string());
        assert_eq!(google.cloud.world().count("create", name), 1);
    }

    // Paused, so that no poll takes a fault that is meant for the deletion.
    for name in names {
        google.annotate(name, "crossplane.io/paused", json!("true"));
        google.await_reason(name, "ReconcilePaused", "");
        api.start_deleting(&node_path(name));
    }
    stall("DELETE nodes");
    names.iter().for_each(|name| google.annotate(name, "crossplane.io/paused", Value::Null));
    crash();
    names.iter().for_each(|name| drop(api.wait(&node_path(name), Value::is_null)));
    assert_eq!(google.cloud.world().tpus.len(), 0);

    // Neither TPU shows yet, and the name of one's operation has been lost.
    let mut world = google.cloud.world();
    (world.is_holding, world.is_hiding) = (true, true);
    drop(world);
    google.inject("POST nodes/lost".into(), 0, Effect::Stall { is_heard: true });
    ["known", "lost"].iter().for_each(|name| google.add(name, json!({})));
    google.await_reason("known", "Creating", "");
    google.until(|world| world.faults.is_empty());
    ["known", "lost"].iter().for_each(|name| api.start_deleting(&node_path(name)));
    crash();
    for name in ["known", "lost"] {
        // For longer than a TPU is given to show.
        (0..2).for_each(|_| google.await_looks(name));
        assert!(api.get(&node_path(name))["metadata"]["finalizers"].is_array());
    }
    google.cloud.world().is_holding = false;
    for name in ["known", "lost"] {
        api.wait(&node_path(name), Value::is_null);
        assert_eq!(["create", "delete"].map(|verb| google.cloud.world().count(verb, name)), [1, 1]);
    }
    google.finish(&[]);
}

pub fn failures_are_named_and_outlasted(cluster: &crate::support::Cluster) {
    let (google, api) = (Google::on(cluster, "1"), &cluster.api);
    let cases = [
        (
            "clash",
            "POST",
            Effect::Fail(3, "the block clashes"),
            "create failed: INVALID_ARGUMENT (code 3): the block clashes",
        ),
        (
            "full",
            "POST",
            Effect::Fail(8, "no capacity"),
            "create failed: RESOURCE_EXHAUSTED (code 8)",
        ),
        ("hasty", "POST", Effect::Refuse((429, "RESOURCE_EXHAUSTED", "slow down")), "slow down"),
        ("away", "POST", Effect::Refuse(UNAVAILABLE), "create failed: UNAVAILABLE"),
        ("liar", "POST", Effect::Lie(UNAVAILABLE), "create failed: UNAVAILABLE"),
        ("blind", "GET", Effect::Refuse(UNAVAILABLE), "observe failed: UNAVAILABLE"),
    ];
    for (name, method, effect, _) in cases {
        google.inject(format!("{method} nodes/{name}"), 0, effect);
        google.add(name, json!({}));
    }
    let waiting = google.await_reason("full", "ReconcileError", "no capacity");
    let annotations = &waiting["metadata"]["annotations"];
    let record: Value =
        serde_json::from_str(annotations["warren.internal/tpu"].as_str().unwrap()).unwrap();
    let asked: jiff::Timestamp =
        annotations["crossplane.io/external-create-failed"].as_str().unwrap().parse().unwrap();
    // Two polls, which are usually minutes.
    assert!(record["setback"]["until"].as_i64().unwrap() - asked.as_millisecond() >= 1900);
    for (name, .., cause) in cases {
        let is_it = |it: &Value| {
            it["involvedObject"]["name"] == name && it["message"].as_str().unwrap().contains(cause)
        };
        api.await_any("Event", is_it);
        google.await_reason(name, "Available", "");
        google.await_reason(name, "ReconcileSuccess", "");
        assert_eq!(google.cloud.world().count("create", name), 1, "{name}");
    }

    google.inject("DELETE nodes/clash".into(), 0, Effect::Fail(13, "stuck"));
    google.inject("DELETE nodes/away".into(), 0, Effect::Refuse(UNAVAILABLE));
    google.finish(&[]);
}
