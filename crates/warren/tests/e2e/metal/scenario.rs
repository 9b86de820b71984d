//! What the sweep of faults plays.

use super::*;
use crate::mishaps::{Lab, Play, state};

const KINDS: [&str; 6] = ["Hardware", "Template", "TinkerbellCluster", JOB, MACHINE, WORKFLOW];

/// A machine takes one of two servers, is imaged and is deleted. A namesake goes before it is imaged.
pub fn provisioning(lab: &Lab, sweep: &mut dyn FnMut(Play)) {
    let (site, api) = (Site::ready(lab.cluster, "mishaps", "v1beta2"), &lab.cluster.api);
    site.wait("TinkerbellCluster", "site", |it| it["status"]["ready"] == true);
    ["hw-0", "hw-1"].iter().for_each(|name| drop(site.add_server(name, json!({}))));
    let machine = json!({ "metadata": site.add_owner("a"), "spec": {} });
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
