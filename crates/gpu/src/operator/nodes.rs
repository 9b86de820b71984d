//! Labelling each Node. Without a policy, labels stay as they are.

use std::sync::Arc;
use std::time::Duration;

use warren_api::nvidia::ClusterPolicy;
use warren_kit::{BriefNode, Meta, Pass, Result};

use super::{Operator, namespace, user_pods};
use crate::labels::{self, NodeState};
use crate::pod::BriefPod;
use crate::system::SYSTEM_LABEL;

/// How often to poll a node whose GPU pods keep its operands there, which may go on for days.
const POLL_INTERVAL: Duration = Duration::from_secs(10);

pub async fn reconcile(operator: &Operator, pass: &Pass, node: Arc<BriefNode>) -> Result<()> {
    if !labels::is_gpu_node(&node) {
        return Ok(());
    }
    let Some(policy) = operator.active_policy(pass) else { return Ok(()) };
    let node_state = node_state(operator, pass, &node, &policy).await?;
    if node_state.has_gpu_work {
        pass.wake_in(POLL_INTERVAL);
    }
    let edits = labels::edits(&node, &policy.spec, node_state);
    if !edits.is_empty() {
        operator.nodes.update(&node, |node| labels::apply(node, edits)).await?;
    }
    Ok(())
}

async fn node_state(
    operator: &Operator,
    pass: &Pass,
    node: &BriefNode,
    policy: &ClusterPolicy,
) -> Result<NodeState> {
    let is_here = |pod: &Arc<BriefPod>| pod.could_be_driver() && pod.node() == node.name();
    let mut drivers = operator.other_drivers.all(pass);
    drivers.retain(is_here);
    // The pods are read only if needed, so that most nodes are not woken by every pod.
    if !drivers.is_empty() || labels::awaits_driver(node) || labels::new_system(node).is_some() {
        let usual = operator.pods.all(pass).into_iter();
        drivers.extend(usual.filter(|pod| pod.is_driver() && is_here(pod)));
    }
    let is_ours = |pod: &&Arc<BriefPod>| {
        pod.label(SYSTEM_LABEL).is_some() && pod.namespace() == namespace::of(policy)
    };
    let (ours, others): (Vec<_>, Vec<_>) = drivers.iter().partition(is_ours);
    let has_lost_gpu =
        labels::seems_to_have_lost_gpu(node) && pass.has_lasted("no GPU", operator.label_grace);
    Ok(NodeState {
        has_lost_gpu,
        is_driver_in_use: drivers.iter().any(|pod| pod.has_ready_containers()),
        has_other_driver: !others.is_empty() && (ours.is_empty() || labels::awaits_driver(node)),
        has_gpu_work: labels::loses_operands(node, &policy.spec, has_lost_gpu)
            && Box::pin(user_pods::has_gpu_work(operator, node)).await?,
    })
}
