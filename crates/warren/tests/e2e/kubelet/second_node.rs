//! A node that joins a cluster where warren is installed.

use serde_json::Value;

use super::installed::{NAMESPACE, USER};
use super::jobs::scratch_of;
use super::{Lab, NODE};
use crate::support::SCRATCH;

const SECOND: &str = "node-1.example.org";

pub fn a_job_spans_two_nodes(lab: &Lab) {
    lab.install();
    let second = lab.node.start_another(&lab.root.join("second"));
    let (storage, home) = (format!("Storage/default/{SECOND}"), warren_api::node_namespace(SECOND));
    lab.api.wait(&storage, |it| it["status"]["status"] == "Ready");
    // Whether it can export depends on this machine's kernel.
    lab.api.wait(&format!("NvmeTarget/{home}/nvme"), |it| {
        it["spec"]["problem"].is_string() || it["spec"]["address"] == "10.99.0.2:4420"
    });

    // Each node has a share of its own at the one path, which shows where each copy ran.
    lab.add_share();
    second.sh("mkdir -p /srv/share; mount -t tmpfs share /srv/share");
    let nodes = [(NODE, &lab.node), (SECOND, &second)];
    for (name, node) in nodes {
        node.sh(&format!("chown {USER} /srv/share; echo {name} >/srv/share/input"));
    }
    let copies = [
        "copy_in source=/srv/share/input destination=$DW_JOB_scratch",
        "copy_out source=$DW_JOB_scratch/input destination=/srv/share/out/",
    ];
    let job = lab.submit("both", &[SCRATCH, copies[0], copies[1]]);
    job.run_on_once_proposed(&[NODE, SECOND]);
    let scratch = scratch_of(&job.go(&["Setup", "DataIn", "PreRun"]));
    for (name, node) in nodes {
        assert_eq!(
            (node.sh(&format!("cat {scratch}/input")), node.loop_devices().len()),
            (name.into(), 1)
        );
    }
    job.go(&["PostRun", "DataOut"]);
    job.finish();
    for (name, node) in nodes {
        assert_eq!(node.sh(&format!("cat /srv/share/out/{name}-0/input")), name);
    }
    assert_eq!(second.loop_devices(), [""; 0]);
    lab.remove_share();
    lab.assert_clean();

    drop(second);
    lab.node.sh(&format!(
        "kubectl delete node {SECOND}
        kubectl -n {NAMESPACE} delete pods --force --field-selector spec.nodeName={SECOND}
        kubectl -n {home} delete nnfnodes,nvmehosts,nvmetargets --all"
    ));
    let is_listed = |it: &Value| it["spec"].to_string().contains(SECOND);
    lab.api.wait("SystemConfiguration/default/default", |it| !is_listed(it));
    lab.api.delete(&storage);
}
