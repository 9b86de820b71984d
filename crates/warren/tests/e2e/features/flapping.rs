//! A label that goes and comes back restarts drivers under running jobs.

use std::fs;

use serde_json::{Value, json};

use super::*;
use crate::support::assert_holds;

const FREEZE: &str = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: freeze}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}]
  validations: [{expression: "false", message: the node is frozen}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: freeze}
spec: {policyName: freeze, validationActions: [Deny]}
"#;

pub fn no_takeover_restart_or_failure_costs_a_label(cluster: &Cluster) {
    let (server, api) = (Server::on(cluster), &cluster.api);
    let (labels, own) = (server.discovered(), format!("NodeFeature/default/{}", server.name));
    let listed = Vec::from_iter(labels.keys().map(|key| key.split_once('/').unwrap().1)).join(",");
    let inherited = json!({ "metadata": { "labels": labels, "annotations": { LEDGER: listed } } });
    let before = api.patch(&server.path, inherited).unwrap();
    api.create(&own, json!({ "spec": { "labels": { "from-the-old-worker": "true" } } })).unwrap();
    api.create(DISCOVERY, json!({})).unwrap();
    await_condition(api, DISCOVERY, "Available", "Labelling");

    let published = api.get(&own);
    server.restart_agent();
    cluster.restart("operator", &[]);
    // Each of these shows that the operator has acted on a scan made after all that came before.
    let mut marks = 0;
    let mut mark = || {
        marks += 1;
        offer_rules(
            api,
            &format!("mark-{marks}"),
            json!([{ "name": "a", "labels": { format!("x.io/{marks}"): "" } }]),
        );
        format!("x.io/{marks}")
    };
    server.await_label(&mark(), Some(""));
    assert_eq!(
        [api.history(&server.path, &before).len(), api.history(&own, &published).len()],
        [1, 1]
    );

    api.start_deleting(&own);
    server.await_label(&mark(), Some(""));

    let (files, aside) = (cluster.data(FEATURE_FILES), cluster.data("aside"));
    cluster.kill(&format!("agent-{}", server.name));
    fs::rename(&files, &aside).unwrap();
    fs::write(&files, "not a folder").unwrap();
    server.start_agent();
    assert_holds(&await_condition(api, DISCOVERY, "Degraded", "ScanFailed"), "features.d");
    cluster.blames(DISCOVERY, ["NodeFeature/", "features.d", "warren discover"]);
    server.await_label(&mark(), Some(""));
    cluster.kill(&format!("agent-{}", server.name));
    fs::remove_file(&files).unwrap();
    fs::rename(&aside, &files).unwrap();
    server.start_agent();
    await_condition(api, DISCOVERY, "Available", "Labelling");

    cluster.write("freeze", FREEZE);
    cluster.administer(&["apply", "-f", &cluster.expand("@/freeze")]);
    while api.patch(&server.path, json!({})).is_ok() {}
    let held = mark();
    cluster.await_log("operator", "the node is frozen");
    cluster.administer(&["delete", "-f", &cluster.expand("@/freeze")]);
    server.await_label(&held, Some(""));
    for version in api.history(&server.path, &before) {
        assert_eq!(features_of(&version), labels);
    }

    cluster.write("machine/sys/bus/pci/devices/0000:17:00.0/class", "");
    cluster.administer(&["delete", "nfr", "--all"]);
    let mut rest = labels.clone();
    rest.remove(GPU);
    assert_eq!(features_of(&server.await_label(GPU, None)), rest);

    api.delete(DISCOVERY);
    api.wait(&own, Value::is_null);
    assert_eq!(features_of(&api.get(&server.path)), rest);
    api.create(DISCOVERY, json!({})).unwrap();
    await_condition(api, DISCOVERY, "Available", "Labelling");
    server.prune(DISCOVERY);
}
