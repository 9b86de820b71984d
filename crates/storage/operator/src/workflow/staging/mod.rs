//! What `copy_in` and `copy_out` do in each state.

pub mod collisions;
mod movements;
mod order;
pub mod preflight;

use std::collections::BTreeMap;
use std::sync::Arc;

use warren_api::dws::{ErrorType, ResourceError, Severity, StorageType, WorkflowState};
use warren_api::nnf::labels::TEARDOWN_STATE;
use warren_api::nnf::{DiversionCause, FollowedLinks, MovementResult, NnfDataMovement};
use warren_directive::copy::{Copy, Direction, Location};
use warren_directive::request::{self, Request};
use warren_kit::Meta;
use warren_plan::outcome::{Stall, Step};
use warren_plan::{failure, outcome};

pub use self::movements::{copies_of, global_file_system, nodes_with_osts};
use super::job::Job;
use super::mounts::{self, Clients};
use super::persistent;
use crate::movement::{WAITING_FOR, await_end, is_central, on_nodes};
use crate::on_node::OnNode;
use crate::ownership::{children, ensure_all};
use crate::pinning;

/// By the index of each directive.
pub type Outcomes = BTreeMap<usize, Step>;

/// In Proposal.
pub async fn prepare(job: Job<'_>, index: usize, copy: &Copy) -> Step {
    for end in [&copy.source, &copy.destination] {
        if let Location::Global(path) = end {
            movements::global_end(job, path)?;
        }
        if let Some(Ok(Request::Use(used))) = end.directive().map(|index| job.request(index))
            // If it cannot be used at all, its own directive says so.
            && persistent::usable(job, &used.name).is_ok_and(|i| i.spec.fs_type == StorageType::Raw)
        {
            return Err(request::Error::Raw(used.name.clone()).into());
        }
    }
    let (cache, name) = (&job.operator.movement_profiles, copy.profile.as_deref());
    let profile = pinning::pin(cache, job.pass, job.owned(&job.key(index)), name).await?;
    let follows_folders = copy.links == Some(FollowedLinks::FilesAndFolders);
    let needs = [(!copy.pattern.is_empty(), "a pattern"), (follows_folders, "links=follow")];
    match needs.into_iter().find(|(is_asked, _)| *is_asked && !profile.data.is_built_in()) {
        Some((_, feature)) => Err(movements::Error::NeedsEngine(feature).into()),
        None => Ok(()),
    }
}

/// Takes each copy that `is_due` as far as it will go.
pub async fn run(job: Job<'_>, direction: Direction, is_due: impl Fn(usize) -> bool) -> Outcomes {
    let mut outcomes = Outcomes::new();
    let copies = Vec::from_iter(job.directives.copies(direction));
    for (index, copy, earlier) in order::sequence(&copies).into_iter().filter(|it| is_due(it.0)) {
        let is_ahead = |other: &usize| outcomes.get(other).is_some_and(may_go_on);
        let outcome = match earlier.into_iter().find(is_ahead) {
            Some(other) if copies_of(job, index).is_empty() => {
                Err(Stall::Waiting(format!("the copy of directive {other} to end")))
            }
            _ => advance(job, index, copy).await,
        };
        outcomes.insert(index, outcome);
    }
    outcomes
}

fn may_go_on(outcome: &Step) -> bool {
    outcome
        .as_ref()
        .is_err_and(|stall| stall.error().is_none_or(|it| it.severity != Severity::Fatal))
}

/// Holds back failures while any copy is still going. A scheduler answers a failure with
/// Teardown, and its user should hear of all the copies by then.
pub fn let_others_finish(outcomes: &mut Outcomes) {
    if outcomes.values().any(|outcome| matches!(outcome, Err(Stall::Waiting(_) | Stall::Api(_)))) {
        for outcome in outcomes.values_mut() {
            if let Err(Stall::Failed(error)) = outcome
                && error.severity == Severity::Fatal
            {
                error.severity = Severity::Minor;
                error.user_message =
                    format!("failed, and waiting for the other copies: {}", error.user_message);
            }
        }
    }
}

async fn advance(job: Job<'_>, index: usize, copy: &Copy) -> Step {
    let mut mounted = Vec::new();
    for storage in movements::storages_of(copy) {
        mounted.push(mounts::mount(job, storage, Clients::Servers).await);
    }
    mounted.into_iter().collect::<Step>()?;

    let wanted = movements::wanted(job, index, copy)?;
    let is_lasting = copy.destination.directive().is_none_or(|it| !job.directives.is_scratch(it));
    let movements = match copy.direction == Direction::Out && is_lasting {
        true => collisions::begin(job, index, copy, wanted).await?,
        false => ensure_all(&job.operator.movements, job.pass, wanted).await?,
    };
    judge(job, &movements, "start copying")
}

/// The copies that were asked for while the job ran.
pub fn own_copies(job: Job<'_>) -> Vec<Arc<NnfDataMovement>> {
    let mut copies = children(&job.operator.movements, job.pass, &**job.workflow);
    copies.retain(|copy| copy.label(TEARDOWN_STATE) == Some(WorkflowState::PostRun.as_str()));
    copies
}

pub fn await_success(job: Job<'_>, copies: &[Arc<NnfDataMovement>]) -> Step {
    judge(job, copies, "start copying")
}

/// Waits for every movement, however long it takes once begun, and then reports the first failure.
fn judge(job: Job<'_>, movements: &[Arc<NnfDataMovement>], task: &'static str) -> Step {
    let (operator, pass) = (job.operator, job.pass);
    await_end(operator, pass, &on_nodes(operator, pass, movements), task).map_err(|stall| {
        let mut unfinished = movements.iter().filter(|m| !m.is_finished()).flat_map(|m| &m.status);
        let own_reason = unfinished.find_map(|status| {
            let waiting =
                status.message.strip_prefix(WAITING_FOR).map(|it| Stall::Waiting(it.into()));
            status.error.clone().map(Stall::Failed).or(waiting)
        });
        own_reason.unwrap_or(stall)
    })?;
    if !movements.iter().all(|movement| movement.is_finished()) {
        return Err(Stall::Waiting("the copy to be finished".into()));
    }

    let statuses = movements.iter().filter_map(|m| Some((m, m.status.as_ref()?)));
    let failures = statuses.filter(|(_, status)| status.status != Some(MovementResult::Success));
    // A copy that left data behind matters more than one that had none to copy.
    let least_harm = |(_, status): &(_, &warren_api::nnf::NnfDataMovementStatus)| {
        (status.source_missing, status.nothing_written)
    };
    let Some((failed, status)) = failures.min_by_key(least_harm) else {
        return Ok(());
    };
    let cancelled =
        || ResourceError::new(ErrorType::Internal, Severity::Fatal, "the copy was cancelled");
    let error = status.error.clone().unwrap_or_else(cancelled);
    let error = if is_central(failed) { error } else { outcome::from_node(failed.node(), &error) };
    Err(Stall::Failed(error.within(job.workflow.spec.desired_state.as_str())))
}

/// What the job's user should know of the copy of directive `index`, which has succeeded.
pub fn remark(job: Job<'_>, index: usize) -> String {
    let copies = copies_of(job, index);
    let statuses = || copies.iter().filter_map(|copy| copy.status.as_ref());
    let diverted =
        statuses().find_map(|status| Some((status.diversion.as_ref()?, &status.copied_to)));
    let diverted = diverted.filter(|(_, place)| !place.is_empty()).map(|(diversion, place)| {
        let why = match diversion.cause {
            Some(DiversionCause::ForeignFolder) => {
                format!("{} is another user's", diversion.obstacle)
            }
            _ if failure::has_failed(job.workflow) => {
                "a job that has failed replaces no earlier results".into()
            }
            Some(_) => format!("{} arrived after the job was submitted", diversion.obstacle),
            None => "the usual place is taken by other results".into(),
        };
        let others = if copies.len() > 1 { " and beside it" } else { "" };
        format!("the results are in {place}{others}, since {why}")
    });
    // Computes that copy the same source have the same to say.
    let warnings = statuses().map(|status| &status.warnings).find(|it| !it.is_empty());
    let is_out = job.directives.copies(Direction::Out).any(|(out, _)| out == index);
    let cut = failure::cut_short(job.workflow).filter(|_| is_out);
    let remarks = cut.iter().chain(&diverted).chain(warnings.into_iter().flatten());
    Vec::from_iter(remarks.map(String::as_str)).join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_stage_out_is_reported_only_when_the_rest_have_ended() {
        let failed = || Err(movements::Error::Unpaired("node".into()).into());
        for (other, is_reported) in [(Err(Stall::Waiting("data".into())), false), (Ok(()), true)] {
            let mut outcomes = Outcomes::from([(0, failed()), (1, other)]);
            let_others_finish(&mut outcomes);
            let error = outcomes[&0].as_ref().unwrap_err().error().unwrap();
            assert_eq!(error.severity == Severity::Fatal, is_reported);
        }
    }
}
