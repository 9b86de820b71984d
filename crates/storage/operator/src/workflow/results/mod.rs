//! Seeing to a job's results at its end: copies that are under way go on, and storage whose
//! results were not saved is kept.

mod facts;
pub mod keeping;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use warren_api::dws::Workflow;
use warren_directive::copy::Direction;
use warren_directive::record::Record;
use warren_directive::request::Request;
use warren_directive::submission::Submission;
use warren_kit::Key;
use warren_kit::text::abridged;
use warren_plan::fate::{CopyOut, Progress, Unsaved};
use warren_plan::outcome::{Stall, Step};

use self::facts::Next;
pub use self::facts::Verdict;
use super::job::Job;
use super::staging::{self, Outcomes, collisions, copies_of};
use super::status;

pub struct Settled {
    /// With the verdict on it, if that had to be written.
    pub workflow: Arc<Workflow>,
    /// Nothing if the job never ran, or its results were given up.
    pub verdict: Option<Verdict>,
}

/// Succeeds once it is decided what becomes of the job's storage. Until then nothing may be removed.
pub async fn settle(job: Job<'_>) -> Step<Settled> {
    let workflow = job.workflow;
    if let verdict @ Some(_) = Verdict::on(&**workflow)? {
        return Ok(Settled { workflow: workflow.clone(), verdict });
    }
    let owed = facts::owed(workflow, job.directives);
    let has_copies = owed.iter().any(|&index| !copies_of(job, index).is_empty());
    let outcomes = match facts::goes_on_copying(workflow, has_copies) {
        true => staging::run(job, Direction::Out, |index| owed.contains(&index)).await,
        false => Outcomes::new(),
    };
    let (asked_for, still_running) = asked_for_by_job(job);
    let copies = owed.iter().filter_map(|&index| copy_out(job, index, outcomes.get(&index)));
    let scratch = job.directives.scratch_file_systems();
    let unsaved = match facts::next(workflow, copies.chain(asked_for).collect(), scratch) {
        Next::Record(unsaved) => unsaved,
        Next::Proceed { is_saved } => {
            return Ok(Settled {
                workflow: workflow.clone(),
                verdict: is_saved.then(Verdict::default),
            });
        }
        Next::AwaitCopies => {
            let stalls = outcomes.into_values().chain([still_running]).filter_map(Result::err);
            let mut waits = stalls.filter(|it| !matches!(it, Stall::Failed(_)));
            return Err(match waits.next() {
                Some(Stall::Waiting(reason)) => {
                    Stall::Waiting(format!("{reason}, so that the results are saved"))
                }
                other => other.unwrap_or(Stall::Waiting("the results to be saved".into())),
            });
        }
    };

    let room = status::room_for_text(job.directives.lines.len());
    let shorten = |it: Unsaved| Unsaved { message: abridged(&it.message, room), ..it };
    let saved = outcomes.iter().filter(|(_, outcome)| outcome.is_ok());
    let remarks = saved
        .map(|(&index, _)| (index, staging::remark(job, index)))
        .filter(|(_, it)| !it.is_empty());
    let remarks =
        remarks.map(|(index, remark)| status::blamed(index, &abridged(&remark, room))).collect();
    let verdict = Verdict { unsaved: unsaved.into_iter().map(shorten).collect(), remarks };
    let mut submission = job.directives.submission.clone();
    submission.staged_in = collisions::staged_in(job, None);
    note_attempts(job, &outcomes, &mut submission);
    let note = |workflow: &mut Workflow| {
        verdict.put_on(workflow);
        job.renew(workflow, &submission);
    };
    Ok(Settled {
        workflow: job.operator.workflows.update(workflow, note).await?,
        verdict: Some(verdict),
    })
}

/// Remembers when the copies ran that have failed, so that the next attempt knows their files.
pub fn note_attempts(job: Job<'_>, outcomes: &Outcomes, submission: &mut Submission) {
    for (&index, _) in outcomes.iter().filter(|(_, it)| matches!(it, Err(Stall::Failed(_)))) {
        let copies = copies_of(job, index);
        if let Some(span) =
            collisions::span_of(&copies).filter(|_| copies.iter().all(|it| it.is_finished()))
        {
            submission.add_earlier_copy(index, span);
        }
    }
}

/// Adds to the error of each `copy_out` that has left results behind what will become of them.
pub fn foretell(job: Job<'_>, outcomes: &mut Outcomes) {
    for (&index, outcome) in outcomes {
        let Some(copy) = copy_out(job, index, Some(outcome)) else { continue };
        let is_lost =
            !matches!(copy.progress, Progress::NoSource { job_wrote: false } | Progress::UnderWay);
        if let Err(Stall::Failed(error)) = outcome
            && is_lost
            && job.directives.is_scratch(copy.storage)
        {
            let name = warren_plan::kept::name_for(job.workflow, copy.storage);
            error.user_message += &format!(". At Teardown the storage is kept as {name}");
        }
    }
}

/// With no `outcome`, the copy has not begun.
fn copy_out(job: Job<'_>, index: usize, outcome: Option<&Step>) -> Option<CopyOut> {
    let Ok(Request::Copy(copy)) = job.request(index) else { return None };
    let (progress, message) = match outcome {
        Some(outcome) => facts::progress(outcome, &copies_of(job, index)),
        None => (Progress::NotBegun, String::new()),
    };
    Some(CopyOut { directive: Some(index), storage: copy.source.directive()?, progress, message })
}

/// The copies out of its storage that the job asked for as it ran, and what one of them waits for.
fn asked_for_by_job(job: Job<'_>) -> (Vec<CopyOut>, Step) {
    let (mut copies, mut waiting) = (Vec::new(), Ok(()));
    for movement in staging::own_copies(job) {
        let source = movement
            .spec
            .source
            .as_ref()
            .and_then(|end| end.storage_reference.as_ref())
            .map(Key::from);
        let is_source = |index: &usize| {
            job.storage(*index).is_ok_and(|it| Some(warren_kit::Meta::key(&*it)) == source)
        };
        let Some(storage) = (0..job.directives.lines.len()).find(is_source) else { continue };
        let outcome = staging::await_success(job, std::slice::from_ref(&movement));
        let (progress, message) = facts::progress(&outcome, &[movement]);
        copies.push(CopyOut { directive: None, storage, progress, message });
        waiting = if progress == Progress::UnderWay { outcome } else { waiting };
    }
    (copies, waiting)
}
