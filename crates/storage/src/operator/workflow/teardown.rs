//! Taking a job apart, one kind at a time, so that nothing is removed from under its user.

use warren_api::dws::Workflow;
use warren_kit::{Meta, Result};

use super::job::Job;
use crate::names::finalizer;
use crate::operator::ownership::{of_removal, remove, remove_from_nodes};
use crate::outcome::{Stall, Step, await_child, progress_is_due};

/// Succeeds once the job has nothing left on any node.
pub async fn release_storage(job: Job<'_>) -> Step {
    let Job { operator, pass, workflow } = job;
    remove_from_nodes(&operator.movements, pass, &**workflow, "stop copying").await?;
    for access in remove(&operator.accesses, pass, &**workflow).await? {
        let status = access.status.clone().unwrap_or_default();
        await_child(
            &*access,
            false,
            of_removal(status.error.as_ref()).cloned(),
            &status.waiting_for,
        )?;
    }
    for storage in remove(&operator.nnf_storages, pass, &**workflow).await? {
        let status = storage.status.clone().unwrap_or_default();
        await_child(
            &*storage,
            false,
            of_removal(status.error.as_ref()).cloned(),
            &status.waiting_for,
        )?;
    }
    Ok(())
}

/// Handles a Workflow that was deleted, in whatever state.
pub async fn finalize(job: Job<'_>) -> Result<()> {
    let Job { operator, pass, workflow } = job;
    match release_storage(job).await {
        Ok(()) => {}
        Err(Stall::Api(error)) => return Err(error),
        Err(stall) => return explain_delay(job, &stall).await,
    }
    remove(&operator.movement_profiles, pass, &**workflow).await?;
    if !remove(&operator.breakdowns, pass, &**workflow).await?.is_empty() {
        return Ok(());
    }
    // Other drivers may need the list of computes for as long as they hold the workflow.
    let ours = [finalizer::WORKFLOW_DRIVER, finalizer::WORKFLOW];
    let is_last = workflow.finalizers().iter().all(|held| ours.contains(&held.as_str()));
    if is_last {
        remove(&operator.computes, pass, &**workflow).await?;
    }
    let let_go = |workflow: &mut Workflow| {
        workflow.remove_finalizer(finalizer::WORKFLOW_DRIVER);
        if is_last {
            workflow.remove_finalizer(finalizer::WORKFLOW);
        }
    };
    operator.workflows.update(workflow, let_go).await.map(drop)
}

async fn explain_delay(job: Job<'_>, stall: &Stall) -> Result<()> {
    let reason = match stall {
        Stall::Waiting(reason) => format!("waiting for {reason}"),
        failure => failure.error().map(|error| error.driver_message()).unwrap_or_default(),
    };
    let message = format!("Being deleted: {reason}");
    let is_news = job.workflow.status.as_ref().is_none_or(|status| status.message != message);
    if is_news && progress_is_due(job.pass) {
        let explain =
            |workflow: &mut Workflow| workflow.status.get_or_insert_default().message = message;
        job.operator.workflows.update(job.workflow, explain).await?;
    }
    Ok(())
}
