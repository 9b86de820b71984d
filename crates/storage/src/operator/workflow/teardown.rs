//! Taking a job apart, one kind at a time, so that nothing is removed from under its user.

use std::sync::Arc;
use std::time::Duration;

use warren_api::dws::{Workflow, WorkflowState};
use warren_kit::{Meta, Result};

use super::job::Job;
use super::{containers, destroy, persistent, results};
use crate::directive::request::Request;
use crate::names::{KEPT_ANNOTATION, finalizer};
use crate::operator::on_node::await_removal;
use crate::operator::ownership::remove;
use crate::operator::{access, allocation, movement};
use crate::outcome::{Stall, Step, progress_is_due};

/// How long one kind may hold up the next. After that the nodes that are done go ahead.
const PATIENCE: Duration = Duration::from_secs(5);

/// Writes down what Teardown depends on and is about to wipe out. Most jobs have nothing.
pub async fn take_note(job: Job<'_>) -> Result<Arc<Workflow>> {
    let workflow = job.workflow;
    let kept =
        workflow.annotation(KEPT_ANNOTATION).is_none().then(|| results::at_risk(job)).flatten();
    let note = |noted: &mut Workflow| {
        if let Ok(Request::Destroy { name }) = job.request(0) {
            destroy::take_note(job, &name, noted);
        }
        if let Some(kept) = kept {
            let kept: Vec<_> = kept.iter().map(usize::to_string).collect();
            noted.set_annotation(KEPT_ANNOTATION, kept.join(","));
        }
    };
    job.operator.workflows.update(workflow, note).await
}

pub async fn run(job: Job<'_>) -> Step {
    release_storage(job).await?;
    match job.request(0) {
        Ok(Request::Destroy { name }) => destroy::run(job, &name).await,
        _ => Ok(()),
    }
}

/// What the user should know once Teardown is over.
pub fn last_words(job: Job<'_>) -> String {
    match job.request(0) {
        Ok(Request::Destroy { name }) => destroy::why_not(job.workflow)
            .map(|reason| format!("{reason}, so {name} was not destroyed."))
            .unwrap_or_default(),
        _ => results::recount(job).join(" "),
    }
}

/// Succeeds once the job has nothing left on any node.
async fn release_storage(job: Job<'_>) -> Step {
    let Job { operator, pass, workflow } = job;
    results::keep(job).await?;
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
    unmounted
        .and(allocation::await_gone(&remove(&operator.nnf_storages, pass, &**workflow).await?))?;
    persistent::leave_all(job).await
}

pub async fn remove_accesses(job: Job<'_>) -> Step {
    access::await_gone(&remove(&job.operator.accesses, job.pass, &**job.workflow).await?)
}

/// Handles a Workflow that was deleted, in whatever state.
pub async fn finalize(job: Job<'_>) -> Result<()> {
    let job = Job { workflow: &take_note(job).await?, ..job };
    let Job { operator, pass, workflow } = job;
    match release_storage(job).await {
        Ok(()) => {}
        Err(Stall::Api(error)) => return Err(error),
        Err(stall) => return explain_delay(job, &stall).await,
    }
    // An instance is the job's own only from the moment that the job began to destroy it.
    if !remove(&operator.instances, pass, &**workflow).await?.is_empty() {
        return explain_delay(
            job,
            &Stall::Waiting("the persistent storage to be destroyed".into()),
        )
        .await;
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
