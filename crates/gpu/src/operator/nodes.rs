//! Labelling each Node. Without a policy, labels stay as they are.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use warren_kit::{Pass, Result};

use super::Operator;
use crate::labels::{self, Circumstances};
use crate::upgrade::is_in_use;

pub async fn reconcile(operator: &Operator, pass: &Pass, node: Arc<Node>) -> Result<()> {
    if !labels::is_gpu_node(&node) {
        return Ok(());
    }
    let Some(policy) = operator.in_force(pass) else { return Ok(()) };
    let circumstances = Circumstances {
        has_lost_gpu: labels::seems_to_have_lost_gpu(&node)
            && pass.has_lasted("no GPU", operator.label_grace),
        is_driver_in_use: labels::new_system(&node).is_some()
            && operator.pods.all(pass).iter().any(|pod| is_in_use(&node, pod)),
    };
    let edits = labels::edits(&node, &policy.spec, circumstances);
    if !edits.is_empty() {
        operator.nodes.update(&node, |node| labels::apply(node, edits)).await?;
    }
    Ok(())
}
