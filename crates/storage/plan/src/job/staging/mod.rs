//! What `copy_in`, `copy_out` and `checkpoint` do in each state.

pub mod checkpoints;
pub mod collisions;
pub mod movements;
pub mod offloads;
mod order;
mod outcomes;
pub mod preflight;
mod replicas;
pub mod rounds;

use warren_api::dws::{Severity, StorageType};
use warren_api::nnf::{DiversionCause, FollowedLinks, NnfDataMovementProfile};
use warren_directive::copy::{Copy, Direction, Location};
use warren_directive::request;
use warren_directive::request::Request;
use warren_host::shell;

pub use self::movements::copies_of;
use self::outcomes::await_success;
pub use self::outcomes::{await_outcome, await_stopped};
use super::accesses::Clients;
use super::context::Job;
use super::status::Outcomes;
use super::{accesses, instances};
use crate::outcome::{Stall, Step};
use crate::wait::Wait;
use crate::{failure, profiles};

/// In Proposal.
pub fn prepare(job: Job<'_>, index: usize, copy: &Copy) -> Step {
    for end in [&copy.source, &copy.destination] {
        if let Location::Global(path) = end {
            movements::permitted_end(job, path)?;
        }
        if let Some(Ok(Request::Use(used))) = end.directive().map(|index| job.request(index))
            // If it cannot be used at all, its own directive says so.
            && instances::usable(job, &used.name).is_ok_and(|i| i.spec.fs_type == StorageType::Raw)
        {
            return Err(request::Error::Raw(used.name.clone()).into());
        }
    }
    let pinned = job.owned(&job.key(index));
    let profile = profiles::pin::<NnfDataMovementProfile>(&job, pinned, copy.profile.as_deref())?;
    let follows_folders = copy.links == Some(FollowedLinks::FilesAndFolders);
    let is_plain = |end: &Location| end.path().is_empty() || shell::is_plain(end.path());
    let has_special_path = !is_plain(&copy.source) || !is_plain(&copy.destination);
    let needs = [
        // Only that engine keeps a copy from following a link out of its storage.
        (job.directives.submission.pod.is_some(), "a pod's copy"),
        (copy.source.is_in_store() || copy.destination.is_in_store(), "an object store"),
        (copy.verifies, "verify=true"),
        (!copy.pattern.is_empty(), "a pattern"),
        (!copy.excluded.is_empty(), "exclude="),
        (copy.merges, "merge=true"),
        (copy.every.is_some(), "every="),
        (follows_folders, "links=follow"),
        (has_special_path, "a path with a space or a special character"),
    ];
    let is_built_in = copy.is_checkpoint || profile.data.is_built_in();
    match needs.into_iter().find(|(is_asked, _)| *is_asked && !is_built_in) {
        Some((_, feature)) => Err(movements::Error::NeedsEngine(feature).into()),
        None => Ok(()),
    }
}

/// Takes each copy that `is_due` as far as it will go.
pub fn run(job: Job<'_>, direction: Direction, is_due: impl Fn(usize) -> bool) -> Outcomes {
    let mut outcomes = Outcomes::new();
    let copies = Vec::from_iter(job.directives.copies(direction));
    for (index, copy, earlier) in order::sequence(&copies).into_iter().filter(|it| is_due(it.0)) {
        let is_ahead = |other: &usize| outcomes.get(other).is_some_and(may_go_on);
        let outcome = match earlier.into_iter().find(is_ahead) {
            _ if job.has_action() => Err(Stall::Acting),
            Some(other) if copies_of(job, index).is_empty() => Err(Wait::EarlierCopy(other).into()),
            _ => advance(job, index, copy),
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

fn advance(job: Job<'_>, index: usize, copy: &Copy) -> Step {
    let mut mounted = Vec::new();
    for storage in movements::storages_of(copy) {
        mounted.push(accesses::mount(job, storage, Clients::Servers));
    }
    mounted.into_iter().collect::<Step>()?;

    if copy.is_checkpoint {
        return checkpoints::save_last(job, index, copy);
    }
    // A job may have thousands of these, so they are not described again once they all exist.
    let made = movements::made_for(job, index);
    if made.len() == movements::count(job, copy)? && made.iter().all(|it| !it.spec.check_only) {
        return await_success(job, &made);
    }
    if replicas::are_possible(job, index, copy)? {
        return replicas::advance(job, index, copy, &made);
    }
    let wanted = movements::wanted(job, index, copy)?;
    let is_lasting = copy.destination.directive().is_none_or(|it| !job.directives.is_scratch(it));
    let movements = match copy.direction == Direction::Out && is_lasting {
        true => collisions::begin(job, index, copy, made, wanted)?,
        false => job.ensure_all(wanted)?,
    };
    await_success(job, &movements)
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
    let generation = checkpoints::remark_on_saving(job, index);
    let remarks =
        cut.iter().chain(&generation).chain(&diverted).chain(warnings.into_iter().flatten());
    Vec::from_iter(remarks.map(String::as_str)).join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_stage_out_is_reported_only_when_the_rest_have_ended() {
        let failed = || Err(movements::Error::Unpaired("node".into()).into());
        for (other, is_reported) in [(Err(Wait::EarlierCopy(2).into()), false), (Ok(()), true)] {
            let mut outcomes = Outcomes::from([(0, failed()), (1, other)]);
            let_others_finish(&mut outcomes);
            let error = outcomes[&0].as_ref().unwrap_err().error().unwrap();
            assert_eq!(error.severity == Severity::Fatal, is_reported);
        }
    }
}
