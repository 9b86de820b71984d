//! `forceReady`: a scheduler's word that the job goes on without the nodes that are holding it up.

use warren_api::dws::WorkflowState;
use warren_kit::{Meta, Result};
use warren_plan::names::LEFT_OUT_ANNOTATION;

use super::job::Job;
use crate::allocation::{layout, unready_nodes};

/// Sees to it that later states do not wait for the storage nodes that did not finish Setup. Lustre
/// is no use without all of its nodes, and neither is storage that has none left.
pub async fn leave_out_laggards(job: Job<'_>) -> Result<()> {
    let Job { operator, pass, workflow, .. } = job;
    if workflow.spec.desired_state != WorkflowState::Setup {
        return Ok(());
    }
    for (index, request) in job.directives.all() {
        let storage = operator.nnf_storages.get(pass, &job.key(index));
        let Some(storage) = storage.filter(|_| request.is_local_scratch()) else { continue };
        let laggards = unready_nodes(operator, pass, &storage);
        let shares = layout::shares(&storage).unwrap_or_default();
        if !laggards.is_empty() && shares.iter().any(|share| !laggards.contains(share.node)) {
            let nodes = Vec::from_iter(laggards).join(",");
            tracing::warn!("Workflow {}: going on without {nodes}", workflow.key());
            let leave_out =
                |storage: &mut _| Meta::set_annotation(storage, LEFT_OUT_ANNOTATION, nodes);
            operator.nnf_storages.update(&storage, leave_out).await?;
        }
    }
    Ok(())
}
