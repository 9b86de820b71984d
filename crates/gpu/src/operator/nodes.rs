//! Labelling each Node. Without a policy, labels stay as they are.

use std::sync::Arc;

use warren_kit::{BriefNode, Meta, Pass, Result};

use super::{Operator, namespace};
use crate::labels::{self, Circumstances};
use crate::pod::BriefPod;
use crate::system::SYSTEM_LABEL;

pub async fn reconcile(operator: &Operator, pass: &Pass, node: Arc<BriefNode>) -> Result<()> {
    if !labels::is_gpu_node(&node) {
        return Ok(());
    }
    let Some(policy) = operator.in_force(pass) else { return Ok(()) };
    let circumstances = circumstances(operator, pass, &node, namespace::of(&policy));
    let edits = labels::edits(&node, &policy.spec, circumstances);
    if !edits.is_empty() {
        operator.nodes.update(&node, |node| labels::apply(node, edits)).await?;
    }
    Ok(())
}

fn circumstances(operator: &Operator, pass: &Pass, node: &BriefNode, ours: &str) -> Circumstances {
    // Most passes need not be woken by every pod.
    let may_change_driver = labels::awaits_driver(node) || labels::new_system(node).is_some();
    let mut drivers = if may_change_driver { operator.pods.all(pass) } else { Vec::new() };
    drivers.retain(|pod| pod.is_driver() && pod.node() == node.name());
    let is_ours =
        |pod: &Arc<BriefPod>| pod.label(SYSTEM_LABEL).is_some() && pod.namespace() == ours;
    Circumstances {
        has_lost_gpu: labels::seems_to_have_lost_gpu(node)
            && pass.has_lasted("no GPU", operator.label_grace),
        is_driver_at_work: drivers.iter().any(|pod| pod.is_at_work()),
        has_other_driver: !drivers.iter().all(is_ours),
    }
}
