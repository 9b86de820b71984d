//! NnfPortManager.

use serde_json::{Value, json};

use crate::support::Cluster;

pub fn ports_are_granted_rest_and_are_granted_again(cluster: &Cluster) {
    let shipped = cluster.api.wait("NnfPortManager/nnf-system/nnf-port-manager", |manager| {
        manager["status"]["status"] == "Ready"
    });
    assert_eq!(shipped["spec"]["systemConfiguration"]["name"], "default");

    let (manager, system) = ("NnfPortManager/default/test", "SystemConfiguration/nnf-system/ports");
    let ask = |requests: &[(&str, usize)]| {
        let request =
            |(name, count): &(_, _)| json!({ "requester": { "name": name }, "count": count });
        let requests: Vec<_> = requests.iter().map(request).collect();
        cluster.api.patch(manager, json!({ "spec": { "allocations": requests } })).unwrap();
    };
    let answers = |expected: &str| {
        let line = |g: &Value| format!("{} {} {}", g["requester"]["name"], g["status"], g["ports"]);
        cluster.api.wait(manager, |manager| {
            let grants = manager["status"]["allocations"].as_array().into_iter().flatten();
            grants.map(line).collect::<Vec<_>>().join("; ").replace('"', "") == expected
        })["status"]
            .take()
    };
    let source = json!({ "namespace": "nnf-system", "name": "ports" });
    let spec = json!({ "systemConfiguration": source, "allocations": [] });
    cluster.api.create(manager, json!({ "spec": spec })).unwrap();
    ask(&[("a", 2)]);
    assert_eq!(answers("a InvalidConfiguration null")["status"], "SystemConfigurationNotFound");

    let spec = json!({ "ports": [5000, "6000-6001"], "portsCooldownInSeconds": 3600 });
    cluster.api.create(system, json!({ "spec": spec })).unwrap();
    ask(&[("a", 2), ("b", 2)]);
    assert_eq!(answers("a InUse [5000,6000]; b InsufficientResources null")["status"], "Ready");
    cluster.blames(manager, ["NnfPortManager/", "too few ports are free for b", "spec.ports"]);
    ask(&[]);
    assert!(answers("a Cooldown [5000,6000]")["allocations"][0]["timeUnallocated"].is_string());
    ask(&[("a", 2)]);
    assert_eq!(answers("a InUse [5000,6000]")["allocations"][0]["timeUnallocated"], Value::Null);

    // After this request nothing is written, so only the timer can end the cooldown.
    cluster.api.patch(system, json!({ "spec": { "portsCooldownInSeconds": 1 } })).unwrap();
    ask(&[("c", 3)]);
    answers("c InUse [5000,6000,6001]");

    let texts = ["", "http", "5-5", "6-5", "0-5", "1-65536", "+5", "1-2-3", "99999999999999999999"];
    for bad in texts.map(|text| json!(text)).into_iter().chain([0, -1, 65_536].map(|n| json!(n))) {
        let refusal = cluster.api.patch(system, json!({ "spec": { "ports": [80, bad] } }));
        let expected =
            format!("\"{}\" in spec.ports must be a port", bad.to_string().replace('"', ""));
        assert!(refusal.as_ref().is_err_and(|text| text.contains(&expected)), "{refusal:?}");
    }
    cluster
        .api
        .patch(system, json!({ "spec": { "ports": [1, 65_535, "80", "1-65535"] } }))
        .unwrap();
    cluster.api.delete(manager);
    cluster.api.delete(system);
}
