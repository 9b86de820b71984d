//! Reading how a job's copies have gone.

use std::sync::Arc;

use warren_api::dws::{Cause, ErrorType, Reason, ResourceError, Severity};
use warren_api::nnf::{MovementResult, NnfDataMovement, NnfDataMovementStatus};

use crate::job::context::Job;
use crate::movements::{await_end, is_central, on_nodes};
use crate::nodes::{OnNode, await_removal, from_node};
use crate::outcome::{Stall, Step};
use crate::wait::Wait;

pub fn await_success(job: Job<'_>, copies: &[Arc<NnfDataMovement>]) -> Step {
    await_outcome(job, copies, "start copying")
}

/// Succeeds if no copy is `remaining` of those that were deleted.
pub fn await_stopped(job: Job<'_>, remaining: &[Arc<NnfDataMovement>]) -> Step {
    await_removal(job.timers, "stop copying", &on_nodes(job.observed(), remaining))
}

/// Waits for every movement, however long it takes once begun, and then reports the first failure.
pub fn await_outcome(job: Job<'_>, movements: &[Arc<NnfDataMovement>], task: &'static str) -> Step {
    let parts = on_nodes(job.observed(), movements);
    let timers = job.timers.counting_from_creation(&parts);
    await_end(job.observed(), &timers, &parts, task).map_err(|stall| {
        let mut unfinished = movements.iter().filter(|m| !m.is_finished()).flat_map(|m| &m.status);
        let own_reason = unfinished.find_map(|status| {
            let text = status.waiting_for.clone();
            let waiting =
                status.reason.clone().map(|reason| Wait::Inherited { text, reason }.into());
            status.error.clone().map(Stall::from).or(waiting)
        });
        own_reason.unwrap_or(stall)
    })?;
    // A central copy ends a moment after its parts.
    let done = movements.iter().filter(|movement| movement.is_finished()).count();
    if done < movements.len() {
        return Err(Wait::Copies { done, total: movements.len() }.into());
    }

    let statuses = movements.iter().filter_map(|m| Some((m, m.status.as_ref()?)));
    let failures = statuses.filter(|(_, status)| status.status != Some(MovementResult::Success));
    // A copy that left data behind matters more than one that had none to copy.
    let least_harm =
        |(_, status): &(_, &NnfDataMovementStatus)| (status.source_missing, status.nothing_written);
    let Some((failed, status)) = failures.min_by_key(least_harm) else {
        return Ok(());
    };
    let cancelled = || {
        ResourceError::new(ErrorType::Internal, Severity::Fatal, "the copy was cancelled")
            .with_reason(Reason::from(Cause::CopyCancelled))
    };
    let error = status.error.clone().unwrap_or_else(cancelled);
    let error = if is_central(failed) { error } else { from_node(failed.node(), &error) };
    Err(error.within(job.desired_state().as_str()).into())
}
