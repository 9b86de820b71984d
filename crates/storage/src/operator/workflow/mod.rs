//! Workflow: the state machine that a scheduler drives, and this driver's work in each state.

mod computes;
mod containers;
mod destroy;
mod forcing;
mod job;
mod mounts;
mod moving;
mod news;
mod persistent;
mod results;
mod setup;
mod staging;
pub mod status;
mod teardown;

use std::sync::Arc;

use warren_api::dws::{DirectiveBreakdown, Workflow, WorkflowState, WorkflowStatus};
use warren_kit::{Error, Meta, Pass, Result, time};

use self::job::Job;
use super::Operator;
use crate::directive::request::{NewStorage, Request, Use};
use crate::names::{EARLY_PATHS_ANNOTATION, finalizer};
use crate::outcome::{Stall, Step, progress_is_due};

pub fn hold(workflow: &mut Workflow) {
    workflow.add_finalizer(finalizer::WORKFLOW_DRIVER);
    workflow.add_finalizer(finalizer::WORKFLOW);
}

pub async fn reconcile(operator: &Operator, pass: &Pass, workflow: Arc<Workflow>) -> Result<()> {
    if workflow.is_deleting() {
        return teardown::finalize(Job { operator, pass, workflow: &workflow }).await;
    }
    // A scheduler may write back an old list of finalizers.
    let mut workflow = operator.workflows.update(&workflow, hold).await?;
    let state = workflow.spec.desired_state;
    if workflow.has_reached(state) {
        return Ok(());
    }
    if state == WorkflowState::Teardown {
        workflow = teardown::take_note(Job { operator, pass, workflow: &workflow }).await?;
    }
    let job = Job { operator, pass, workflow: &workflow };

    let before = status::current(&workflow);
    let mut after = before.clone();
    // It was meant for the state in which it was set.
    let is_forced = workflow.spec.force_ready && before.state == Some(state);
    status::enter(&mut after, state, &time::now());
    match computes::provide(job, &mut after).await {
        Ok(()) => {
            drive(job, state, &mut after).await;
            status::conclude(&mut after, &time::now());
            if is_forced && !after.ready {
                forcing::leave_out_laggards(job).await?;
                status::force(&mut after, &time::now());
            }
            if state == WorkflowState::Teardown && after.ready {
                after.message = teardown::last_words(job);
            }
        }
        Err(stale @ Error::Stale { .. }) => return Err(stale),
        Err(error) => {
            after.message = format!("waiting to make the job's Computes: {error}");
            pass.retry();
        }
    }

    if workflow.status.as_ref() != Some(&after)
        && (status::is_urgent(&before, &after) || progress_is_due(pass))
    {
        let renew = |w: &mut Workflow| (w.status, w.spec.force_ready) = (Some(after), is_forced);
        let written = operator.workflows.update(&workflow, renew).await?;
        news::spread(&operator.workflows, &before, &written).await;
    }
    Ok(())
}

/// Takes each of this driver's unfinished entries as far as it will go.
async fn drive(job: Job<'_>, state: WorkflowState, status: &mut WorkflowStatus) {
    let unfinished = status::unfinished(status);
    if state == WorkflowState::Teardown {
        let outcome = teardown::run(job).await;
        return record(job, status, unfinished.into_iter().map(|position| (position, &outcome)));
    }

    for &position in &unfinished {
        let index = status.drivers[position].dwd_index;
        job.request(index).iter().for_each(|request| announce(job, index, request, status));
    }
    if state == WorkflowState::PreRun
        && let outcome @ Err(_) = moving::follow_computes(job).await
    {
        return record(job, status, unfinished.into_iter().map(|position| (position, &outcome)));
    }

    let mut outcomes = Vec::new();
    for &position in &unfinished {
        let index = status.drivers[position].dwd_index;
        outcomes.push(match job.request(index) {
            Ok(request) => advance(job, state, index, &request).await,
            Err(mistake) => Err(mistake.into()),
        });
    }
    if state == WorkflowState::Setup {
        status.env.extend(containers::variable(job));
    } else if state == WorkflowState::PreRun {
        super::access::resolve_links(job.operator, job.pass, job.workflow, &mut status.env);
    }
    if state == WorkflowState::DataOut {
        staging::let_others_finish(&mut outcomes);
    }
    record(job, status, unfinished.into_iter().zip(&outcomes));
}

/// Tells the scheduler where the directive's breakdown is, and the job where its storage is.
fn announce(job: Job<'_>, index: usize, request: &Request, status: &mut WorkflowStatus) {
    if matches!(request, Request::Container(_)) {
        return;
    }
    let breakdown = job.key(index).reference::<DirectiveBreakdown>();
    let has_breakdown = !matches!(request, Request::Copy(_) | Request::Destroy { .. });
    if status.state == Some(WorkflowState::Proposal) {
        if has_breakdown && !status.directive_breakdowns.contains(&breakdown) {
            status.directive_breakdowns.push(breakdown);
        }
        if let Request::Scratch(NewStorage { requires, .. }) | Request::Use(Use { requires, .. }) =
            request
        {
            status.requires.extend_from_slice(requires);
            status.requires.sort();
            status.requires.dedup();
        }
    }
    if status.state == Some(WorkflowState::PreRun)
        || job.workflow.annotation(EARLY_PATHS_ANNOTATION).is_some()
    {
        status.env.extend(request.variable(index).map(|name| (name, job.compute_path(index))));
    }
}

async fn advance(job: Job<'_>, state: WorkflowState, index: usize, request: &Request) -> Step {
    match (request, state) {
        (Request::Scratch(_), WorkflowState::Proposal) => setup::break_down(job, index).await,
        (Request::Scratch(scratch), WorkflowState::Setup) => {
            setup::allocate_scratch(job, index, scratch).await
        }
        (Request::Scratch(_), _) => mounts::advance(job, state, index).await,
        (Request::Create(wanted), _) => persistent::create(job, state, index, wanted).await,
        (Request::Use(used), _) => persistent::use_existing(job, state, index, used).await,
        (Request::Destroy { name }, _) => destroy::check(job, name),
        (Request::Copy(copy), _) => staging::advance(job, state, index, copy).await,
        (Request::Container(wanted), _) => containers::advance(job, state, index, wanted).await,
    }
}

fn record<'a>(
    job: Job<'_>,
    status: &mut WorkflowStatus,
    outcomes: impl Iterator<Item = (usize, &'a Step)>,
) {
    let now = time::now();
    for (position, outcome) in outcomes {
        status::record(&mut status.drivers[position], outcome, &now);
        if matches!(outcome, Err(Stall::Api(_))) {
            job.pass.retry();
        }
    }
}
