//! Seeing to a job's results at its end: copies that are under way go on, and storage whose
//! results were not saved is kept.

mod facts;
pub mod keeping;

use warren_api::dws::{MountState, Verdict};
use warren_directive::copy::Direction;
use warren_directive::request::Request;
use warren_directive::submission::Submission;
use warren_meta::text::abridged;
use warren_meta::{Key, Meta};

use self::facts::Next;
use super::accesses::{self, Clients};
use super::context::{Job, state_in};
use super::staging::{collisions, copies_of, offloads};
use super::status::Outcomes;
use super::{record, staging, status};
use crate::fate::{CopyOut, Progress};
use crate::movements::span_of;
use crate::names::LINK_LOST_ANNOTATION;
use crate::outcome::{Stall, Step};
use crate::storage::await_access;
use crate::wait::Wait;
use crate::{failure, kept};

/// Succeeds once it is decided what becomes of the job's storage. Until then nothing may be removed.
/// There is no verdict if the job never ran, or its results were given up.
pub fn settle(job: Job<'_>) -> Step<Option<Verdict>> {
    if job.state.verdict.is_some() {
        return Ok(job.state.verdict.clone());
    }
    let owed = facts::owed(job.workflow, job.directives);
    let has_copies = owed.iter().any(|&index| !copies_of(job, index).is_empty());
    let outcomes = match facts::goes_on_copying(job.workflow, has_copies) {
        true => staging::run(job, Direction::Out, |index| owed.contains(&index)),
        false => Outcomes::new(),
    };
    let (offloaded, still_running) = offloaded(job);
    let copies = owed.iter().filter_map(|&index| copy_out(job, index, outcomes.get(&index)));
    let scratch = job.directives.scratch_file_systems();
    let is_link_lost = job.workflow.annotation(LINK_LOST_ANNOTATION).is_some();
    let doubtful = scratch
        .iter()
        .copied()
        .filter(|&it| is_link_lost && accesses::is_staged_out(job, it))
        .collect();
    let mut unsaved =
        match facts::next(job.workflow, copies.chain(offloaded).collect(), scratch, doubtful) {
            Next::Record(unsaved) => unsaved,
            Next::Proceed { is_saved } => return Ok(is_saved.then(Verdict::default)),
            Next::AwaitCopies => {
                let mut stalls =
                    outcomes.into_values().chain([still_running]).filter_map(Result::err);
                let unfinished = Wait::Copies { done: 0, total: owed.len() };
                return Err(match stalls.find(|it| !matches!(it, Stall::Failed(_))) {
                    Some(Stall::Waiting(wait)) => wait.followed_by(PURPOSE).into(),
                    Some(other) => other,
                    None => unfinished.followed_by(PURPOSE).into(),
                });
            }
        };

    let room = status::room_for_text(job.directives.lines.len());
    unsaved.iter_mut().for_each(|it| it.message = abridged(&it.message, room));
    let saved = outcomes.iter().filter(|(_, outcome)| outcome.is_ok());
    let remarks = saved
        .map(|(&index, _)| (index, staging::remark(job, index)))
        .filter(|(_, it)| !it.is_empty())
        .map(|(index, remark)| status::of_directive(index, &abridged(&remark, room)));
    let verdict = Verdict::default().with_unsaved(unsaved).with_remarks(Vec::from_iter(remarks));
    let mut submission = job.directives.submission.clone();
    submission.staged_in = collisions::staged_in(job, None);
    for known in submission.checkpoints.values_mut() {
        known.has_ended_by_itself.get_or_insert(failure::has_ended_by_itself(job.workflow));
    }
    note_attempts(job, &outcomes, &mut submission);
    job.update(job.workflow, |workflow| {
        state_in(workflow).verdict = Some(verdict.clone());
        record::tally_copies(job, &mut state_in(workflow).usage);
        job.put_submission(workflow, &submission);
    })?;
    Ok(Some(verdict))
}

const PURPOSE: &str = ", so that the results are saved";

/// Remembers when the copies ran that have failed, so that the next attempt knows their files.
pub fn note_attempts(job: Job<'_>, outcomes: &Outcomes, submission: &mut Submission) {
    for (&index, _) in outcomes.iter().filter(|(_, it)| matches!(it, Err(Stall::Failed(_)))) {
        let copies = copies_of(job, index);
        if let Some(span) = span_of(&copies).filter(|_| copies.iter().all(|it| it.is_finished())) {
            submission.add_earlier_copy(index, span);
        }
    }
}

/// Adds to the error of each `copy_out` that has left results behind what will become of them.
pub fn announce_keeping(job: Job<'_>, outcomes: &mut Outcomes) {
    for (&index, outcome) in outcomes {
        let Some(copy) = copy_out(job, index, Some(outcome)) else { continue };
        let is_unsaved =
            !matches!(copy.progress, Progress::NoSource { job_wrote: false } | Progress::UnderWay);
        if let Err(Stall::Failed(error)) = outcome
            && is_unsaved
            && job.directives.is_scratch(copy.storage)
        {
            let name = kept::name_for(job.workflow, copy.storage);
            error.user_message += &kept::announcement(&job.workflow.spec.wlm_id, &name);
        }
    }
}

fn copy_out(job: Job<'_>, index: usize, outcome: Option<&Step>) -> Option<CopyOut> {
    let Ok(Request::Copy(copy)) = job.request(index) else { return None };
    Some(facts::copy_out((Some(index), copy.source.directive()?), outcome, &copies_of(job, index)))
}

/// The copies out of its storage that the job asked for as it ran, and what one of them waits for.
fn offloaded(job: Job<'_>) -> (Vec<CopyOut>, Step) {
    let (mut copies, mut waiting) = (Vec::new(), Ok(()));
    for movement in offloads::all(job) {
        let source = movement.spec.source.as_ref().and_then(|end| end.storage_reference.as_ref());
        let source = source.map(Key::from);
        let is_source =
            |index: &usize| job.storage(*index).is_ok_and(|it| Some(it.key()) == source);
        let Some(storage) = (0..job.directives.lines.len()).find(is_source) else { continue };
        // Only an unmount that does not happen shows that a compute is dead, and lets it be abandoned.
        let access = accesses::find(job, storage, Clients::Computes);
        let access = access.filter(|_| movement.spec.is_live && !movement.is_finished());
        let unmounted = access.map_or(Ok(()), |access| {
            job.update(&access, |it| it.spec.desired_state = MountState::Unmounted)?;
            await_access(&access)
        });
        let movements = [movement];
        let outcome = offloads::await_some(job, &movements);
        let copy = facts::copy_out((None, storage), Some(&outcome), &movements);
        if copy.progress == Progress::UnderWay {
            // Teardown has only a wait to report until the verdict, but the user has to hear this.
            waiting = unmounted.and(outcome).map_err(|stall| match stall {
                Stall::Failed(error) => {
                    let text = format!("a copy that the job asked for ({})", error.user_message);
                    Wait::Inherited { text, reason: error.reason.unwrap_or_default() }.into()
                }
                other => other,
            });
        }
        copies.push(copy);
    }
    (copies, waiting)
}
