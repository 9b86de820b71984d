//! Stands in for the kubelet's heartbeat on a node that has no kubelet.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1::{Node, NodeCondition};

use crate::family::Rights;
use crate::retry::through_outages;
use crate::{Cache, Cluster, Key, Meta, Pass, Result, Scope, time};

const RENEW_EVERY: Duration = Duration::from_secs(10);
const LEASE_SECONDS: i32 = 40;

/// Registers a Node called `name`, and keeps it Ready for as long as `cluster` runs.
pub async fn keep_ready(cluster: &mut Cluster, name: &str) -> Result<()> {
    let nodes = cluster.cache::<Node>(Scope::One(Key::global(name)));
    let mut node = Node { metadata: Key::global(name).metadata(), ..Node::default() };
    node.set_label("kubernetes.io/hostname", name);
    node.set_label("kubernetes.io/os", "linux");
    // The node controller would add this twin with a write of its own.
    node.set_label("beta.kubernetes.io/os", "linux");
    mark_ready(&mut node);
    through_outages(|| nodes.create_if_absent(&node)).await?;
    cluster.control(&nodes, &Arc::new(nodes.clone()), restore_readiness);

    let leases = cluster.cache::<Lease>(Scope::Unwatched);
    cluster.spawn(renew(leases, name.to_owned()));
    Ok(())
}

pub fn rights() -> Rights {
    Rights::default().on::<Node>("get list watch create status").on::<Lease>("create patch")
}

pub fn lease_of(node: &str) -> Key {
    Key::new("kube-node-lease", node)
}

/// A Lease that `holder` has just renewed for `seconds`.
pub fn lease(key: &Key, holder: &str, seconds: i32) -> Lease {
    let spec = LeaseSpec {
        holder_identity: Some(holder.into()),
        lease_duration_seconds: Some(seconds),
        renew_time: Some(time::now()),
        ..LeaseSpec::default()
    };
    Lease { metadata: key.metadata(), spec: Some(spec) }
}

fn is_ready(node: &Node) -> bool {
    let conditions = node.status.as_ref().and_then(|status| status.conditions.as_ref());
    conditions.into_iter().flatten().any(|c| c.type_ == "Ready" && c.status == "True")
}

/// Kubernetes marks a node whose Lease ran out, and leaves it to the node to take that back.
async fn restore_readiness(nodes: &Cache<Node>, pass: &Pass, node: Arc<Node>) -> Result<()> {
    if !is_ready(&node) {
        nodes.update_status(pass, &node, mark_ready).await?;
    }
    Ok(())
}

fn mark_ready(node: &mut Node) {
    let now = Some(time::whole_seconds_now());
    node.status.get_or_insert_default().conditions = Some(vec![NodeCondition {
        type_: "Ready".into(),
        status: "True".into(),
        reason: Some("AgentRunning".into()),
        message: Some("warren's agent is running; there is no kubelet".into()),
        last_heartbeat_time: now.clone(),
        last_transition_time: now,
    }]);
}

async fn renew(leases: Cache<Lease>, node: String) {
    loop {
        let lease = lease(&lease_of(&node), &node, LEASE_SECONDS);
        if let Err(error) = leases.server_side_apply(&lease).await {
            tracing::warn!("cannot renew the node's Lease: {error}");
        }
        tokio::time::sleep(RENEW_EVERY).await;
    }
}
