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

use warren_api::dws::{DirectiveBreakdown, StateStatus, Workflow, WorkflowState, WorkflowStatus};
use warren_directive::Directives;
use warren_directive::copy::Direction;
use warren_directive::record::{Record, Unreadable};
use warren_directive::request::Request;
use warren_directive::submission::Submission;
use warren_kit::text::abridged;
use warren_kit::{Error, Meta, Pass, Result, time};
use warren_plan::names::{EARLY_PATHS_ANNOTATION, finalizer};
use warren_plan::outcome::{Stall, Step};
use warren_storage_common::status::progress_is_due;

use self::job::Job;
use self::results::Verdict;
use self::staging::{Outcomes, collisions, preflight};
use super::Operator;

pub fn hold(workflow: &mut Workflow) {
    workflow.add_finalizer(finalizer::WORKFLOW_DRIVER);
    workflow.add_finalizer(finalizer::WORKFLOW);
}

pub async fn reconcile(
    operator: &Operator,
    pass: &Pass,
    mut workflow: Arc<Workflow>,
) -> Result<()> {
    let mut directives = match Directives::of(&workflow) {
        Ok(directives) => directives,
        // Its paths could be misread, so nothing is done until a newer release or a person mends it.
        Err(unreadable) => return halt(operator, &workflow, &unreadable).await,
    };
    if Submission::on(&*workflow) == Ok(None) {
        Job { operator, pass, workflow: &workflow, directives: &directives }
            .protect_parts()
            .await?;
    }
    let state = workflow.spec.desired_state;
    if !workflow.is_deleting() {
        // A scheduler may write back an old list of finalizers.
        workflow = operator.workflows.update(&workflow, hold).await?;
        if workflow.has_reached(state) {
            return Ok(());
        }
    }
    let mut verdict = Ok(None);
    if workflow.is_deleting() || state == WorkflowState::Teardown {
        let job = Job { operator, pass, workflow: &workflow, directives: &directives };
        (workflow, verdict) = teardown::prepare(job).await?;
        directives.submission =
            Submission::on(&*workflow).ok().flatten().unwrap_or(directives.submission);
    }
    let job = Job { operator, pass, workflow: &workflow, directives: &directives };
    match workflow.is_deleting() {
        true => teardown::finalize(job, verdict).await,
        false => advance_state(job, verdict).await,
    }
}

async fn halt(operator: &Operator, workflow: &Arc<Workflow>, cause: &Unreadable) -> Result<()> {
    let report = |workflow: &mut Workflow| {
        let status = workflow.status.get_or_insert_default();
        (status.status, status.message) =
            (Some(StateStatus::TransientCondition), cause.to_string());
    };
    operator.workflows.update(workflow, report).await.map(drop)
}

/// Works on the state that the scheduler has asked for, and reports on it.
async fn advance_state(job: Job<'_>, verdict: Step<Option<Verdict>>) -> Result<()> {
    let Job { operator, pass, workflow, directives } = job;
    let (state, before) = (workflow.spec.desired_state, status::current(workflow));
    let (mut after, mut submission) = (before.clone(), directives.submission.clone());
    if before.computes.is_none() {
        let times = submission.time.take().into_iter().chain(collisions::start_of_rivals(job));
        submission.time = times.min_by_key(|time| time.0);
    }
    // `forceReady` was meant for the state in which it was set.
    let is_forced = workflow.spec.force_ready && before.state == Some(state);
    status::enter(&mut after, state, &time::now());
    match computes::provide(job, &mut after).await {
        Ok(()) if state == WorkflowState::Teardown => {
            let (outcome, verdict) = match verdict {
                Ok(verdict) => (teardown::run(job, verdict.as_ref()).await, verdict),
                Err(stall) => (Err(stall), None),
            };
            let unfinished = status::unfinished(&after);
            record(job, &mut after, unfinished.into_iter().map(|position| (position, &outcome)));
            status::conclude(&mut after, &time::now());
            if is_forced && !after.ready {
                status::force(&mut after, &time::now());
            }
            if after.ready {
                after.message = teardown::last_words(job, &after, verdict.as_ref());
            }
        }
        Ok(()) => {
            drive(job, state, &mut after, &mut submission).await?;
            status::conclude(&mut after, &time::now());
            if is_forced && !after.ready {
                forcing::leave_out_laggards(job).await?;
                status::force(&mut after, &time::now());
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
        let renew = |workflow: &mut Workflow| {
            (workflow.status, workflow.spec.force_ready) = (Some(after), is_forced);
            job.renew(workflow, &submission);
        };
        let written = operator.workflows.update(workflow, renew).await?;
        news::spread(&operator.workflows, &before, &written).await;
    }
    Ok(())
}

/// Takes each of this driver's unfinished entries as far as it will go.
async fn drive(
    job: Job<'_>,
    state: WorkflowState,
    status: &mut WorkflowStatus,
    submission: &mut Submission,
) -> Result<()> {
    let unfinished = status::unfinished(status);
    let indices =
        Vec::from_iter(unfinished.iter().map(|&position| status.drivers[position].dwd_index));
    for &index in &indices {
        job.request(index).iter().for_each(|request| announce(job, index, request, status));
    }
    if state == WorkflowState::PreRun
        && let outcome @ Err(_) = moving::follow_computes(job).await
    {
        record(job, status, unfinished.into_iter().map(|position| (position, &outcome)));
        return Ok(());
    }

    let is_due = |index| indices.contains(&index);
    let mut outcomes = Outcomes::new();
    if state == WorkflowState::DataIn {
        preflight::remove_checks(job).await?;
        outcomes = staging::run(job, Direction::In, is_due).await;
    } else if state == WorkflowState::DataOut {
        outcomes = staging::run(job, Direction::Out, is_due).await;
        results::note_attempts(job, &outcomes, submission);
        results::foretell(job, &mut outcomes);
        staging::let_others_finish(&mut outcomes);
    }
    for index in Vec::from_iter(indices.iter().copied().filter(|it| !outcomes.contains_key(it))) {
        outcomes
            .insert(index, async { advance(job, state, index, job.request(index)?).await }.await);
    }
    if state == WorkflowState::Setup {
        status.env.extend(containers::variable(job));
    } else if state == WorkflowState::PreRun {
        super::access::resolve_links(job.operator, job.pass, job.workflow, &mut status.env);
    }
    record(
        job,
        status,
        unfinished.iter().copied().zip(indices.iter().map(|index| &outcomes[index])),
    );
    let room = status::room_for_text(job.directives.lines.len());
    for (position, index) in
        unfinished.into_iter().zip(indices).filter(|it| outcomes[&it.1].is_ok())
    {
        status.drivers[position].message = abridged(&remark(job, state, index), room);
    }
    Ok(())
}

/// What the job's user should know of a directive whose work in `state` is done.
fn remark(job: Job<'_>, state: WorkflowState, index: usize) -> String {
    match (job.request(index), state) {
        (Ok(Request::Copy(_)), WorkflowState::DataIn | WorkflowState::DataOut) => staging::remark(job, index),
        (Ok(request), WorkflowState::Proposal) if request.requires().iter().any(|it| it == "copy-offload") => {
            "warren serves no copy offload, so the job has that only if the site runs a service for it".into()
        }
        _ => String::new(),
    }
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
        status.requires.extend_from_slice(request.requires());
        status.requires.sort();
        status.requires.dedup();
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
            let made = setup::allocate_scratch(job, index, scratch).await;
            worst(made, preflight::check_destinations(job, index).await)
        }
        (Request::Scratch(_), _) => mounts::advance(job, state, index).await,
        (Request::Create(wanted), _) => persistent::create(job, state, index, wanted).await,
        (Request::Use(used), WorkflowState::Setup) => {
            persistent::use_existing(job, state, index, used).await?;
            preflight::check_destinations(job, index).await
        }
        (Request::Use(used), _) => persistent::use_existing(job, state, index, used).await,
        (Request::Destroy { name }, _) => destroy::check(job, name),
        (Request::Copy(copy), WorkflowState::Proposal) => staging::prepare(job, index, copy).await,
        (Request::Copy(_), _) => Ok(()),
        (Request::Container(wanted), _) => containers::advance(job, state, index, wanted).await,
    }
}

/// A failure comes before a wait, and otherwise the first before the second.
fn worst(first: Step, second: Step) -> Step {
    if matches!((&first, &second), (Err(Stall::Waiting(_)), Err(Stall::Failed(_)))) {
        second
    } else {
        first.and(second)
    }
}

fn record<'a>(
    job: Job<'_>,
    status: &mut WorkflowStatus,
    outcomes: impl Iterator<Item = (usize, &'a Step)>,
) {
    let (now, room) = (time::now(), status::room_for_text(job.directives.lines.len()));
    for (position, outcome) in outcomes {
        status::record(&mut status.drivers[position], outcome, room, &now);
        if matches!(outcome, Err(Stall::Api(_))) {
            job.pass.retry();
        }
    }
}
