//! Taking a job apart, one kind at a time, so that nothing is removed from under its user.

use std::time::Duration;

use warren_api::dws::{
    Blocker, Computes, DirectiveBreakdown, PersistentStorageInstance as Instance, Verdict,
    WorkflowState, WorkflowStatus,
};
use warren_api::nnf::{NnfDataMovementProfile, NnfStorage};
use warren_directive::request::Request;
use warren_meta::Meta;
use warren_meta::time::Timers;

use super::context::Job;
use super::results::keeping;
use super::{accesses, containers, datasets, destroy, instances, record, results, staging, status};
use crate::names::{TRIAL_ANNOTATION, finalizer};
use crate::outcome::{Stall, Step};
use crate::storage::await_storages_gone;
use crate::wait::Wait;

/// How long one kind may hold up the next. After that the nodes that are done go ahead.
const PATIENCE: Duration = Duration::from_secs(5);

pub enum Results {
    /// There is no verdict if the job never ran, or its results were given up.
    Decided(Option<Verdict>),
    /// What the verdict waits for. Nothing may be removed yet.
    Undecided(Stall),
}

/// Records what Teardown depends on and is about to wipe out. Most jobs have nothing to record.
/// Until this succeeds the job must not enter Teardown, as the status of its last state is needed.
pub fn prepare(job: Job<'_>) -> Step<Results> {
    if let Ok(Request::Destroy { name }) = job.request(0) {
        destroy::record_target(job, name)?;
    }
    match results::settle(job) {
        Err(stall @ (Stall::Api(_) | Stall::Acting)) => Err(stall),
        Err(stall) => Ok(Results::Undecided(stall)),
        Ok(verdict) => Ok(Results::Decided(verdict)),
    }
}

pub fn run(job: Job<'_>, verdict: Option<&Verdict>) -> Step {
    release_storage(job, verdict)?;
    match job.request(0) {
        Ok(Request::Destroy { name }) => destroy::run(job, name),
        _ => Ok(()),
    }
}

/// What the user should know once Teardown is over. A scheduler may show nothing else.
pub fn summary(job: Job<'_>, status: &WorkflowStatus, verdict: Option<&Verdict>) -> String {
    if let Ok(Request::Destroy { name }) = job.request(0) {
        let reason = destroy::why_not(job);
        return reason.map(|it| format!("{it}, so {name} was not destroyed.")).unwrap_or_default();
    }
    let Some(verdict) = verdict else { return String::new() };
    let earlier = [WorkflowState::DataIn, WorkflowState::PostRun, WorkflowState::DataOut]
        .map(|state| status::remarks(status, state));
    let remarks = earlier.into_iter().flatten().chain(verdict.remarks.iter().cloned());
    status::joined(keeping::report(job, verdict).into_iter().chain(remarks))
}

/// Succeeds once the job has nothing left on any node.
fn release_storage(job: Job<'_>, verdict: Option<&Verdict>) -> Step {
    if job.desired_state() == WorkflowState::Teardown {
        instances::keep_created(job)?;
    }
    let holds_up =
        |outcome: &Step| outcome.is_err() && !job.timers.has_lasted("tear down", PATIENCE);

    let copying = job.remove_own()?;
    // Pods are awaited without limit, since one would keep its mounts out of the agent's sight.
    containers::remove(job)?;
    let stopped = staging::await_stopped(job, &copying);
    if holds_up(&stopped) {
        return stopped;
    }
    let unmounted = stopped.and(accesses::remove_all(job));
    if holds_up(&unmounted) {
        return unmounted;
    }
    if let Some(verdict) = verdict.filter(|_| unmounted.is_ok()) {
        keeping::keep(job, verdict)?;
    }
    let unsaved = verdict.iter().flat_map(|verdict| &verdict.unsaved);
    let spared = Vec::from_iter(unsaved.map(|unsaved| job.key(unsaved.storage)));
    let going = job.remove_if(&**job.workflow, |storage: &NnfStorage| {
        !spared.contains(&storage.key()) || storage.is_deleting()
    })?;
    unmounted.and(await_storages_gone(&going))?;
    datasets::holding::let_go_of_all(job)?;
    instances::leave_all(job)?;
    verdict.map_or(Ok(()), |verdict| keeping::conclude_saving(job, verdict))
}

/// Takes apart a Workflow that was deleted, in whatever state, and then lets it go.
pub fn finalize(job: Job<'_>) -> Step {
    match prepare(job)? {
        Results::Decided(verdict) => release_storage(job, verdict.as_ref())?,
        Results::Undecided(stall) => return Err(stall),
    }
    // An instance is the job's own only from the moment that the job began to destroy it.
    job.remove_own::<Instance>()?.iter().try_for_each(|it| destroy::await_gone(job, it))?;
    job.remove_own::<NnfDataMovementProfile>()?;
    containers::forget(job)?;
    if let Some(breakdown) = job.remove_own::<DirectiveBreakdown>()?.first() {
        return Err(Wait::Deletion(Blocker::of(&**breakdown)).into());
    }
    // Other drivers may need the list of computes for as long as they hold the workflow.
    let ours = [finalizer::WORKFLOW_DRIVER, finalizer::WORKFLOW];
    let is_last = job.workflow.finalizers().iter().all(|held| ours.contains(&held.as_str()));
    if is_last {
        job.remove_own::<Computes>()?;
    }
    let is_held = job.workflow.finalizers().iter().any(|held| held == finalizer::WORKFLOW_DRIVER);
    if is_held && job.workflow.annotation(TRIAL_ANNOTATION).is_none() {
        job.offer(record::of(job))?;
    }
    job.update(job.workflow, |workflow| {
        workflow.remove_finalizer(finalizer::WORKFLOW_DRIVER);
        if is_last {
            workflow.remove_finalizer(finalizer::WORKFLOW);
        }
    })
}
