//! Taking a job apart, one kind at a time, so that nothing is removed from under its user.

use std::sync::Arc;
use std::time::Duration;

use warren_api::dws::labels::OWNER_UID;
use warren_api::dws::{Workflow, WorkflowState, WorkflowStatus};
use warren_directive::request::Request;
use warren_kit::{Meta, Result};
use warren_plan::names::finalizer;
use warren_plan::outcome::{Stall, Step};
use warren_storage_common::status::progress_is_due;

use super::job::Job;
use super::results::{self, Settled, Verdict, keeping};
use super::{containers, destroy, persistent, status};
use crate::on_node::await_removal;
use crate::ownership::remove;
use crate::{access, allocation, movement};

/// How long one kind may hold up the next. After that the nodes that are done go ahead.
const PATIENCE: Duration = Duration::from_secs(5);

/// Writes down what Teardown depends on and is about to wipe out. Most jobs have nothing. Returns
/// the Workflow as it then is, with the verdict on its results or what that waits for.
pub async fn prepare(job: Job<'_>) -> Result<(Arc<Workflow>, Step<Option<Verdict>>)> {
    let note = |noted: &mut Workflow| {
        if let Ok(Request::Destroy { name }) = job.request(0) {
            destroy::take_note(job, name, noted);
        }
    };
    let workflow = job.operator.workflows.update(job.workflow, note).await?;
    match results::settle(Job { workflow: &workflow, ..job }).await {
        Ok(Settled { workflow, verdict }) => Ok((workflow, Ok(verdict))),
        // Entering Teardown without the verdict would wipe out what it rests on.
        Err(Stall::Api(error)) => Err(error),
        Err(stall) => Ok((workflow, Err(stall))),
    }
}

pub async fn run(job: Job<'_>, verdict: Option<&Verdict>) -> Step {
    release_storage(job, verdict).await?;
    match job.request(0) {
        Ok(Request::Destroy { name }) => destroy::run(job, name).await,
        _ => Ok(()),
    }
}

/// What the user should know once Teardown is over. A scheduler may show nothing else.
pub fn last_words(job: Job<'_>, status: &WorkflowStatus, verdict: Option<&Verdict>) -> String {
    if let Ok(Request::Destroy { name }) = job.request(0) {
        let reason = destroy::why_not(job.workflow);
        return reason.map(|it| format!("{it}, so {name} was not destroyed.")).unwrap_or_default();
    }
    let Some(verdict) = verdict else { return String::new() };
    let earlier =
        [WorkflowState::DataIn, WorkflowState::DataOut].map(|state| status::remarks(status, state));
    let remarks = earlier.into_iter().flatten().chain(verdict.remarks.iter().cloned());
    status::joined(keeping::report(job, verdict).into_iter().chain(remarks))
}

/// Succeeds once the job has nothing left on any node.
async fn release_storage(job: Job<'_>, verdict: Option<&Verdict>) -> Step {
    let Job { operator, pass, workflow, .. } = job;
    if workflow.spec.desired_state == WorkflowState::Teardown {
        persistent::keep_created(job).await?;
    }
    let holds_up = |outcome: &Step| outcome.is_err() && !pass.has_lasted("removal", PATIENCE);

    let copying = remove(&operator.movements, pass, &**workflow).await?;
    // However long it takes, since a pod would keep its mounts alive out of the agent's sight.
    containers::remove(job).await?;
    let stopped =
        await_removal(pass, "stop copying", &movement::on_nodes(operator, pass, &copying));
    if holds_up(&stopped) {
        return stopped;
    }
    let unmounted = stopped.and(remove_accesses(job).await);
    if holds_up(&unmounted) {
        return unmounted;
    }
    if let Some(verdict) = verdict.filter(|_| unmounted.is_ok()) {
        keeping::keep(job, verdict).await?;
    }
    let spared = verdict.map(|verdict| keeping::spared(job, verdict)).unwrap_or_default();
    let is_spared = |storage: &warren_api::nnf::NnfStorage| {
        spared.contains(&storage.key()) && !storage.is_deleting()
    };
    let going = operator.nnf_storages.prune(pass, OWNER_UID, workflow.uid(), is_spared).await?;
    unmounted.and(allocation::await_gone(&going))?;
    persistent::leave_all(job).await?;
    match verdict {
        Some(verdict) => keeping::conclude_saving(job, verdict).await,
        None => Ok(()),
    }
}

pub async fn remove_accesses(job: Job<'_>) -> Step {
    access::await_gone(&remove(&job.operator.accesses, job.pass, &**job.workflow).await?)
}

/// Handles a Workflow that was deleted, in whatever state.
pub async fn finalize(job: Job<'_>, verdict: Step<Option<Verdict>>) -> Result<()> {
    let Job { operator, pass, workflow, .. } = job;
    match async { release_storage(job, verdict?.as_ref()).await }.await {
        Ok(()) => {}
        Err(Stall::Api(error)) => return Err(error),
        Err(stall) => return explain_delay(job, &stall).await,
    }
    // An instance is the job's own only from the moment that the job began to destroy it.
    let going = remove(&operator.instances, pass, &**workflow).await?;
    if let Err(stall) = going.iter().try_for_each(|instance| destroy::await_gone(job, instance)) {
        return explain_delay(job, &stall).await;
    }
    remove(&operator.movement_profiles, pass, &**workflow).await?;
    containers::forget(job).await?;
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
