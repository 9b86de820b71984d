//! What the sweep of faults plays.

use super::*;
use crate::mishaps::{Lab, Play, state};

const RESOURCES: [&str; 9] = [
    "/api/v1/configmaps",
    "/api/v1/serviceaccounts",
    "/api/v1/services",
    "/apis/apps/v1/daemonsets",
    "/apis/node.k8s.io/v1/runtimeclasses",
    "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
    "/apis/rbac.authorization.k8s.io/v1/clusterroles",
    "/apis/rbac.authorization.k8s.io/v1/rolebindings",
    "/apis/rbac.authorization.k8s.io/v1/roles",
];
const IGNORED: [&str; 3] = ["clusterIP", "clusterIPs", "deprecated.daemonset.template.generation"];

/// A policy comes up, loses a DaemonSet, upgrades its driver and is deleted.
pub fn an_upgrade(lab: &Lab, sweep: &mut dyn FnMut(Play)) {
    let (rack, api, node) = (Rack::on(lab.cluster), &lab.cluster.api, lab.cluster.node());
    let operands = RESOURCES.map(|it| format!("{it}?labelSelector=warren.internal/operand-of"));
    let kinds = Vec::from_iter(operands.iter().map(|it| &**it).chain(["ClusterPolicy", "Node"]));
    let look = || {
        api.list("Pod").iter().for_each(|pod| rack.tend(pod));
        let pods = Vec::from_iter(rack.pods().into_keys());
        json!({ "objects": state::objects(api, &kinds, &IGNORED), "pods": pods })
    };
    let toolkit = format!("DaemonSet/{NAMESPACE}/nvidia-container-toolkit-daemonset");
    sweep(&|run| {
        rack.give_gpu(&node, "ubuntu", "22.04");
        let driver = json!({ "upgradePolicy": { "autoUpgrade": true } });
        api.create(POLICY, json!({ "spec": { "driver": driver } })).unwrap();
        rack.await_reason(POLICY, "Reconciled");
        let (old, lost) = (rack.driver_on(&node), api.get(&toolkit)["metadata"]["uid"].take());
        api.start_deleting(&toolkit);
        api.wait(&toolkit, |it| it.is_object() && it["metadata"]["uid"] != lost);

        edit(api, json!({ "driver": { "image": "newer:1" } }));
        rack.await_reason(POLICY, "Reconciled");
        assert_ne!(rack.driver_on(&node), old);
        run.check(look);

        api.delete(POLICY);
        rack.until(|| rack.pods().is_empty());
        run.end(look);
        unlabel(api, &node);
    });
}
