//! A node that joins a cluster where warren is installed.

use serde_json::Value;

use super::installed::{NAMESPACE, USER};
use super::jobs::scratch_of;
use super::{Lab, NODE, Node, SECOND};
use crate::support::SCRATCH;

impl Lab {
    /// It stays for the tests that follow, unless one of them wants a single node.
    pub fn second_node(&self) -> &Node {
        self.second.get_or_init(|| {
            self.install();
            let second = self.node.start_another(&self.root);
            self.api
                .wait(&format!("Storage/default/{SECOND}"), |it| it["status"]["status"] == "Ready");
            self.api.wait(&format!("CSINode//{SECOND}"), |it| it["spec"]["drivers"][0].is_object());
            second
        })
    }

    pub fn remove_second_node(&mut self) {
        let (home, Some(second)) = (warren_api::node_namespace(SECOND), self.second.take()) else {
            return;
        };
        drop(second);
        self.node.sh(&format!(
            "kubectl delete node {SECOND}
        kubectl -n {NAMESPACE} delete pods --force --field-selector spec.nodeName={SECOND}
        kubectl -n {home} delete nnfnodes,nvmehosts,nvmetargets --all"
        ));
        let is_listed = |it: &Value| it["spec"].to_string().contains(SECOND);
        self.api.wait("SystemConfiguration/default/default", |it| !is_listed(it));
        self.api.delete(&format!("Storage/default/{SECOND}"));
    }
}

pub fn a_job_spans_two_nodes(lab: &Lab) {
    let (second, home) = (lab.second_node(), warren_api::node_namespace(SECOND));
    // Whether it can export depends on this machine's kernel.
    lab.api.wait(&format!("NvmeTarget/{home}/nvme"), |it| {
        it["spec"]["problem"].is_string() || it["spec"]["address"] == "10.99.0.2:4420"
    });

    // Each node has a share of its own at the one path, which shows where each copy ran.
    lab.add_share();
    second.sh("mkdir -p /srv/share; mount -t tmpfs share /srv/share");
    let nodes = [(NODE, &lab.node), (SECOND, second)];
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
    second.sh("umount /srv/share");
    lab.remove_share();
    lab.assert_clean();
}
