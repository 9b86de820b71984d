//! Labelling each Node. Without a policy, labels stay as they are.

use std::sync::Arc;
use std::time::Duration;

use warren_api::nvidia::ClusterPolicy;
use warren_kit::{BriefNode, Meta, Pass, Result};

use super::{Operator, namespace, occupants};
use crate::labels::{self, Circumstances};
use crate::pod::BriefPod;
use crate::system::SYSTEM_LABEL;

/// For a node whose work keeps its programs there, which may go on for days.
const LOOK_AGAIN: Duration = Duration::from_secs(10);

pub async fn reconcile(operator: &Operator, pass: &Pass, node: Arc<BriefNode>) -> Result<()> {
    if !labels::is_gpu_node(&node) {
        return Ok(());
    }
    let Some(policy) = operator.in_force(pass) else { return Ok(()) };
    let circumstances = circumstances(operator, pass, &node, &policy).await?;
    if circumstances.has_gpu_work {
        pass.wake_in(LOOK_AGAIN);
    }
    let edits = labels::edits(&node, &policy.spec, circumstances);
    if !edits.is_empty() {
        operator.nodes.update(&node, |node| labels::apply(node, edits)).await?;
    }
    Ok(())
}

async fn circumstances(
    operator: &Operator,
    pass: &Pass,
    node: &BriefNode,
    policy: &ClusterPolicy,
) -> Result<Circumstances> {
    let is_here = |pod: &Arc<BriefPod>| pod.could_be_driver() && pod.node() == node.name();
    let mut drivers = operator.other_drivers.all(pass);
    drivers.retain(is_here);
    // Most passes need not be woken by every pod.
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
    Ok(Circumstances {
        has_lost_gpu,
        is_driver_at_work: drivers.iter().any(|pod| pod.is_at_work()),
        has_other_driver: !others.is_empty() && (ours.is_empty() || labels::awaits_driver(node)),
        has_gpu_work: labels::loses_programs(node, &policy.spec, has_lost_gpu)
            && Box::pin(occupants::has_gpu_work(operator, node)).await?,
    })
}
