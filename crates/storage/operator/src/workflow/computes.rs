//! A job's Computes: making it, and waiting for the scheduler to fill it in.

use std::sync::Arc;

use warren_api::dws::{ComputeNode, Computes, WorkflowState, WorkflowStatus, labels};
use warren_api::nnf::NnfStorage;
use warren_api::reference_to;
use warren_kit::{Meta, Result};
use warren_plan::deadline;
use warren_plan::outcome::{Stall, Step};

use super::job::Job;
use super::setup::PLACED_BY_WARREN;
use crate::ownership::{ensure, owned_by};
use crate::placement::{self, Inventory};

pub async fn provide(job: Job<'_>, status: &mut WorkflowStatus) -> Result<()> {
    if status.state == Some(WorkflowState::Proposal) {
        let mut metadata = owned_by(&**job.workflow, &job.workflow.key());
        metadata.labels.get_or_insert_default().extend(labels::serving(job.workflow));
        let wanted = Computes::default().with_metadata(metadata);
        status.computes =
            Some(reference_to(&*ensure(&job.operator.computes, job.pass, wanted).await?));
    }
    Ok(())
}

/// Succeeds once the computes that are to use `storage` are known.
pub async fn await_users(job: Job<'_>, storage: &NnfStorage) -> Step {
    let servers = job.operator.servers.get(job.pass, &storage.key());
    let is_ours = servers.is_some_and(|servers| servers.annotation(PLACED_BY_WARREN).is_some());
    await_computes(job, is_ours).await.map(drop)
}

/// A scheduler that places storage itself has to have named them by now.
pub async fn await_computes(job: Job<'_>, is_placed_by_warren: bool) -> Step<Arc<Computes>> {
    let operator = job.operator;
    let computes = job.latest(&operator.computes, &job.workflow.key()).await?;
    if !computes.data.is_empty() {
        return Ok(computes);
    }
    if is_placed_by_warren {
        let storages = operator.storages.all(job.pass);
        if let Some(only) = Inventory::new(&storages).only_compute() {
            let fill_in = |c: &mut Computes| c.data = vec![ComputeNode::default().with_name(only)];
            return Ok(operator.computes.update(&computes, fill_in).await?);
        }
        if !job.pass.has_lasted("no computes", deadline::NODE.get()) {
            let reason =
                format!("the scheduler to list the job's nodes in the Computes {}", computes.key());
            return Err(Stall::Waiting(reason));
        }
    }
    Err(placement::Error::NoComputes.into())
}
