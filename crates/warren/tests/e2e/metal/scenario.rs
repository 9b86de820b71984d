//! What the sweep of faults plays.

use super::*;
use crate::mishaps::{Lab, Play, state};

const KINDS: [&str; 6] = ["Hardware", "Template", "TinkerbellCluster", JOB, MACHINE, WORKFLOW];

/// A machine takes one of two servers, is imaged and is deleted. A namesake goes before it is imaged.
pub fn provisioning(lab: &Lab, sweep: &mut dyn FnMut(Play)) {
    let ((site, machine), api) = (stage(lab), &lab.cluster.api);
    let look = || state::objects(api, &KINDS, &[]);
    let remove = || {
        api.start_deleting(&site.path(MACHINE, "a"));
        site.end_job("a", "Completed");
        site.wait(MACHINE, "a", Value::is_null);
        api.list("Hardware").iter().for_each(assert_free);
    };
    sweep(&|run| {
        site.create(MACHINE, "a", machine.clone());
        site.end_workflow("a", "SUCCESS");
        site.await_state("a", "Provisioned", "");
        run.check(look);
        remove();
        site.create(MACHINE, "a", machine.clone());
        site.await_state("a", "Provisioning", "");
        remove();
        run.end(look);
    });
}

/// A machine is deleted as soon as the fault strikes, or else once it is being imaged.
pub fn withdrawing(lab: &Lab, sweep: &mut dyn FnMut(Play)) {
    let ((site, machine), api) = (stage(lab), &lab.cluster.api);
    sweep(&|run| {
        site.create(MACHINE, "a", machine.clone());
        run.is_struck_before(|| {
            site.get(MACHINE, "a")["status"]["instanceState"] == "Provisioning"
        });
        let hurry = json!({ "warren.internal/skip-power-off": "true" });
        site.patch(MACHINE, "a", json!({ "metadata": { "annotations": hurry } }));
        api.delete(&site.path(MACHINE, "a"));
        // It would wipe the server under its next machine, before Kubernetes collected it.
        assert_eq!(api.list(WORKFLOW), [] as [Value; 0]);
        run.end(|| state::objects(api, &KINDS, &[]));
        api.list("Hardware").iter().for_each(assert_free);
    });
}

/// Sets up the site unless an earlier scenario has, and returns it with a machine's manifest.
fn stage<'a>(lab: &Lab<'a>) -> (Site<'a>, Value) {
    let (cluster, api) = (lab.cluster, &lab.cluster.api);
    let site = Site { cluster, api, namespace: "mishaps", contract: "v1beta2" };
    if !api.list("Namespace").iter().any(|it| name_of(it) == site.namespace) {
        Site::ready(cluster, site.namespace, site.contract);
        site.wait("TinkerbellCluster", "site", |it| it["status"]["ready"] == true);
        ["hw-0", "hw-1"].iter().for_each(|name| drop(site.add_server(name, json!({}))));
        site.add_owner("a");
    }
    let owner = site.get("Machine", "a");
    let mut metadata = owned_by(&owner);
    metadata["labels"] = owner["metadata"]["labels"].clone();
    (site, json!({ "metadata": metadata, "spec": {} }))
}
