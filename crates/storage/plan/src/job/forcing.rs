//! `forceReady`: a scheduler's word that the job goes on without the nodes that are holding it up.

use warren_api::dws::WorkflowState;
use warren_api::nnf::NnfStorage;
use warren_meta::Meta;

use super::context::Job;
use super::setup;
use crate::names::LEFT_OUT_ANNOTATION;
use crate::outcome::Step;
use crate::planner::Notice;
use crate::shares::shares;
use crate::storage::unready_nodes;

/// Sees to it that later states do not wait for the storage nodes that did not finish Setup. A
/// job-wide file system is no use without all of its nodes, and neither is storage with none left.
pub fn leave_out_slow_nodes(job: Job<'_>) -> Step {
    if job.desired_state() != WorkflowState::Setup {
        return Ok(());
    }
    for index in setup::per_compute_scratch(job) {
        let Some(storage) = job.get::<NnfStorage>(&job.key(index)) else { continue };
        let slow = unready_nodes(job.observed(), &storage);
        let all = shares(&storage).unwrap_or_default();
        if !slow.is_empty() && all.iter().any(|share| !slow.contains(share.node)) {
            let nodes = Vec::from_iter(slow).join(",");
            let notice =
                Notice { reason: "NodesLeftOut", text: format!("going on without {nodes}") };
            let leave_out = |it: &mut NnfStorage| it.set_annotation(LEFT_OUT_ANNOTATION, nodes);
            job.with_notice(notice, || job.update(&storage, leave_out))?;
        }
    }
    Ok(())
}
