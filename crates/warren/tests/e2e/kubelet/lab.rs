//! The cluster with a kubelet, as a test sees it.

use std::ops::Deref;
use std::sync::OnceLock;
use std::time::Duration;

use serde_json::Value;

use super::node::Node;
use crate::support::{Cluster, Minio, Place};

const AUDIT_LOG: &str = "/var/log/audit";
const API_SERVER: &str = "kube-apiserver";
const CONTROLLER_MANAGER: &str = "kube-controller-manager";

/// Kubernetes, with nothing of warren's installed. The node has the place's folder at the same
/// path. What the place says of mounts, volumes and loop devices does not cover the node's.
pub struct Lab {
    // These use the cluster's folder, and so have to go first.
    pub(super) second: OnceLock<Node>,
    pub node: Node,
    cluster: Cluster,
}

impl Lab {
    /// Leaves this thread in the node's network.
    pub fn start() -> Self {
        // Nothing can be fetched from there.
        super::helm();
        Minio::program();
        let place = Place::new(None);
        let node = Node::start(&place);
        node.join_network();
        Self { second: OnceLock::new(), node, cluster: Cluster::at(place) }
    }

    /// The status and body of the answer from a pod's or the node's address.
    pub fn http_get(&self, url: &str) -> Result<(u16, String), ureq::Error> {
        let request = ureq::get(url).config().proxy(None).http_status_as_error(false);
        let mut answer = request.timeout_global(Some(Duration::from_secs(10))).build().call()?;
        Ok((answer.status().as_u16(), answer.body_mut().read_to_string()?))
    }

    /// The audit log since the test began: an event for each request, and two for a watch. Those of
    /// the administrator, the controllers and the kubelet are left out.
    pub fn audit(&self) -> Vec<Value> {
        let log = self.node.try_sh(&format!("cat {AUDIT_LOG}")).ends(0).stdout;
        let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn empty_audit(&self) {
        self.node.sh(&format!(": >{AUDIT_LOG}"));
    }

    /// The controller manager goes too, as one that loses its lease does. If it stayed, its stale
    /// caches would have it mark the node and its pods as down, up to a minute after the outage.
    pub fn kill_api_server(&self) {
        for daemon in [CONTROLLER_MANAGER, API_SERVER] {
            self.node.sh(&format!("kubelet-daemon stop {daemon}"));
        }
    }

    /// Returns once it is ready.
    pub fn start_api_server(&self) {
        self.node.sh(&format!("kubelet-daemon start {API_SERVER}"));
        self.node.wait_until("kubectl get --raw /readyz");
        self.node.sh(&format!("kubelet-daemon start {CONTROLLER_MANAGER}"));
    }

    /// The garbage collector looks for new kinds when it starts, and after that only every 30 s.
    pub fn restart_controllers(&self) {
        for verb in ["stop", "start"] {
            self.node.sh(&format!("kubelet-daemon {verb} {CONTROLLER_MANAGER}"));
        }
    }
}

impl Deref for Lab {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}
