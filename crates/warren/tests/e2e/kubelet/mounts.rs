//! What the node sees of the mounts that an agent makes in its pod.

use serde_json::json;

use super::jobs::scratch_of;
use super::{Lab, NODE};
use crate::support::{Job, SCRATCH, assert_holds};

pub fn the_node_has_each_mount_as_it_was_meant_or_the_agent_says_so(lab: &Lab) {
    lab.install();
    let job = lab.submit("raw", &["jobdw type=raw capacity=16MiB name=scratch"]);
    let device = scratch_of(&job.go(&Job::STATES[..4]));
    assert_eq!(lab.node.sh(&format!("stat -c '%F %u' {device}")), "block special file 4321");
    // The agent's pod sees the node's processes, even one that has nothing open.
    let task = format!("setpriv --reuid 4321 env DW_JOB_scratch={device} sleep 600");
    let task = lab.node.sh(&format!("{task} </dev/null >/dev/null 2>&1 & echo $!"));
    lab.node.wait_until(&format!("grep -x sleep /proc/{task}/comm"));
    job.ask("PostRun");
    job.hear(&format!("the job's processes to end on {NODE}: sleep ({task})"));
    lab.node.sh(&format!("test -b {device}; kill {task}"));
    job.reach(&["PostRun"]);
    job.finish();

    let (profile, site) = ("NnfStorageProfile/default/site", "NnfSystemStorage/default/site");
    lab.api.create(profile, json!({ "data": { "pinned": true } })).unwrap();
    let spec = json!({
        "storageProfile": { "name": "site" }, "type": "xfs", "capacity": 1 << 20,
        "makeClientMounts": true, "clientMountPath": "/mnt/site", "includeComputes": [NODE],
    });
    lab.api.create(site, json!({ "spec": spec })).unwrap();
    lab.api.wait(site, |it| it["status"].to_string().contains("only in the agent's pod"));
    lab.api.delete(site);
    lab.api.delete(profile);

    lab.apply(&lab.manifests().replace("file:/var/lib/warren/pool", "dir:/var/lib/folders"));
    let job = lab.submit("folder", &[SCRATCH]);
    let scratch = scratch_of(&job.go(&Job::STATES[..4]));
    assert_holds(&lab.node.sh(&format!("findmnt -no VFS-OPTIONS {scratch}")), "nosuid,nodev");
    job.go(&["PostRun"]);
    lab.api.patch("NnfStorage/default/folder-0", json!({ "spec": { "sealed": true } })).unwrap();
    let reader = "NnfAccess/default/folder-0-computes";
    lab.api.patch(reader, json!({ "spec": { "desiredState": "mounted" } })).unwrap();
    assert_holds(&lab.node.wait_until(&format!("findmnt -no VFS-OPTIONS {scratch}")), "ro,nosuid");
    job.finish();
    assert_eq!(lab.node.sh("cd /var/lib/folders; find volumes work -mindepth 1"), "");
    lab.apply(&lab.manifests());
    lab.assert_clean();
}
