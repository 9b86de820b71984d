//! Reading the facts that decide a job's [fate](warren_plan::fate) from its objects, and what Teardown
//! may do on them.

use std::sync::Arc;

use warren_api::dws::{DriverEntry, DriverStatus, Severity, Unsaved, Workflow, WorkflowState};
use warren_api::nnf::{MovementResult, NnfDataMovement};
use warren_directive::Directives;
use warren_directive::copy::Direction;
use warren_meta::Meta;

use crate::fate;
use crate::fate::{CopyOut, Facts, Fate, Progress};
use crate::outcome::Step;

#[derive(Debug, PartialEq)]
pub enum Next {
    AwaitCopies,
    /// Write this on the Workflow before anything is removed.
    Record(Vec<Unsaved>),
    /// The Workflow itself shows that nothing is at stake, and will go on showing it.
    Proceed {
        is_saved: bool,
    },
}

/// `copies` are those of the job's that are not known from its status to have succeeded.
pub fn next(
    workflow: &Workflow,
    copies: Vec<CopyOut>,
    scratch: Vec<usize>,
    doubtful: Vec<usize>,
) -> Next {
    let (has_run, is_given_up) = (has_run(workflow), is_given_up(workflow));
    let needs_no_record = doubtful.is_empty()
        && copies.iter().all(|it| it.directive.is_none() && it.progress == Progress::Succeeded);
    match fate::decide(&Facts { has_run, is_given_up, copies, scratch, doubtful }) {
        Fate::Undecided => Next::AwaitCopies,
        Fate::Discarded => Next::Proceed { is_saved: false },
        Fate::Kept(_) if needs_no_record => Next::Proceed { is_saved: true },
        Fate::Kept(unsaved) => Next::Record(unsaved),
    }
}

/// Whether DataOut had begun, and is to be finished. A copy can exist before the status says so.
pub fn goes_on_copying(workflow: &Workflow, has_copies: bool) -> bool {
    (has_copies || was_asked_for(workflow, WorkflowState::DataOut)) && !is_given_up(workflow)
}

/// The directives whose `copy_out` has not been seen to succeed.
pub fn owed(workflow: &Workflow, directives: &Directives) -> Vec<usize> {
    let is_done = |index: &usize| {
        let mut own = entries(workflow, WorkflowState::DataOut)
            .filter(|it| it.dwd_index == *index)
            .peekable();
        own.peek().is_some() && own.all(|entry| entry.completed)
    };
    directives
        .copies(Direction::Out)
        .map(|(index, _)| index)
        .filter(|index| !is_done(index))
        .collect()
}

/// Whether its scheduler has been told that the job may start.
fn has_run(workflow: &Workflow) -> bool {
    let is_mounted = entries(workflow, WorkflowState::PreRun).all(|entry| entry.completed);
    is_mounted
        || workflow.has_reached(WorkflowState::PreRun)
        || was_asked_for(workflow, WorkflowState::PostRun)
        || was_asked_for(workflow, WorkflowState::DataOut)
}

/// Slurm's stock plugin also hurries a requeued job that is merely cancelled, and only it knows
/// which it was.
fn is_given_up(workflow: &Workflow) -> bool {
    workflow.spec.hurry && workflow.label("origin") != Some("burst_buffer.lua")
}

/// Entries outlast their state, so this holds in Teardown too.
fn was_asked_for(workflow: &Workflow, state: WorkflowState) -> bool {
    let is_begun = |entry: &DriverEntry| entry.status.is_some_and(|it| it != DriverStatus::Pending);
    workflow.spec.desired_state == state
        || workflow.status.as_ref().is_some_and(|status| status.state == Some(state))
        || entries(workflow, state).any(is_begun)
}

/// How the copy of `directive` out of `storage` stands, if it came to this `outcome` with these
/// `movements`. With no outcome it has not begun.
pub fn copy_out(
    (directive, storage): (Option<usize>, usize),
    outcome: Option<&Step>,
    movements: &[Arc<NnfDataMovement>],
) -> CopyOut {
    let statuses = movements.iter().map(|it| it.status.clone().unwrap_or_default());
    let failures = Vec::from_iter(statuses.filter(|it| it.status != Some(MovementResult::Success)));
    let error = outcome.and_then(|outcome| outcome.as_ref().err()?.error());
    let error = error.filter(|error| error.severity != Severity::Minor);
    let progress = match (outcome, &error) {
        (None, _) => Progress::NotBegun,
        (Some(Ok(())), _) => Progress::Succeeded,
        (_, None) => Progress::UnderWay,
        _ if failures.is_empty() => Progress::Failed,
        _ if failures.iter().all(|status| status.source_missing) => {
            Progress::NoSource { job_wrote: !failures.iter().all(|status| status.nothing_written) }
        }
        _ if failures.iter().all(|it| it.status == Some(MovementResult::Cancelled)) => {
            Progress::Cancelled
        }
        _ => Progress::Failed,
    };
    let lacks_a_source = failures.iter().any(|status| status.source_missing);
    let message = error.map(|error| error.user_message).unwrap_or_default();
    CopyOut { directive, storage, progress, lacks_a_source, message }
}

fn entries(workflow: &Workflow, state: WorkflowState) -> impl Iterator<Item = &DriverEntry> {
    let all = workflow.status.iter().flat_map(|status| &status.drivers);
    all.filter(move |entry| entry.watch_state == state)
}
