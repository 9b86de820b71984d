//! Repeating a copy while its job runs, for `every=`.
//!
//! A round is a movement on each compute. Once they have ended, the round is recorded and they are
//! deleted. A round that fails is reported, and changes nothing for the job: the next one, or the
//! copy at the job's end, makes up for it.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use warren_api::dws::{Rounds, Workflow};
use warren_api::nnf::{CheckpointAction, NnfDataMovementSpec};
use warren_directive::copy::{Copy, Direction};
use warren_directive::submission::Submission;
use warren_meta::text::abridged;
use warren_meta::time::{self, Timers};

use super::checkpoints::{self, Concluded};
use super::outcomes::await_success;
use super::{collisions, movements};
use crate::job::context::{Job, state_in};
use crate::job::{record, status};
use crate::movements::{Movements, span_of};
use crate::outcome::{Stall, Step};
use crate::planner::Notice;
use crate::wait::Wait;

/// How long PostRun waits for the computes to stop. One of them may be dead.
const PATIENCE: Duration = Duration::from_secs(20);
const LONGEST_PROBLEM: usize = 1024;

/// Fails if a repeated copy out of `storage` could lose a result.
pub fn check(job: Job<'_>, storage: usize) -> Step {
    for (_, copy, _) in repeated(job).filter(|(_, it, _)| it.source.directive() == Some(storage)) {
        if copy.merges && movements::count(job, copy)? > 1 {
            return Err(movements::Error::MergedRounds.into());
        }
    }
    Ok(())
}

/// Takes each repeated copy of a running job as far as it will go.
pub fn run(job: Job<'_>) -> Step {
    for (index, copy, every) in repeated(job) {
        if let Err(stall @ (Stall::Acting | Stall::Api(_))) = advance(job, index, copy, every) {
            return Err(stall);
        }
    }
    Ok(())
}

/// Succeeds once no compute is at work on a repeated copy out of `storage`.
pub fn stop(job: Job<'_>, storage: usize) -> Step {
    for (index, copy, _) in
        repeated(job).filter(|(_, it, _)| it.source.directive() == Some(storage))
    {
        let is_restore = |it: &NnfDataMovementSpec| {
            it.checkpoint.as_ref().is_some_and(|step| step.action == CheckpointAction::Restore)
        };
        let live = movements::of_directive(job, index, |it| it.is_live && !is_restore(it));
        let (ended, going): (Movements, Movements) =
            live.iter().cloned().partition(|it| it.is_finished());
        job.update_all(&going, |it| it.spec.cancel = true)?;
        if !going.is_empty() && !job.timers.has_lasted("stop repeated copies", PATIENCE) {
            return Err(Wait::Copies { done: ended.len(), total: live.len() }.into());
        }
        job.record_both(|workflow, submission| {
            match submission.checkpoints.get_mut(copy.destination.path()) {
                Some(known) if copy.is_checkpoint => {
                    known.at_rest.get_or_insert_with(|| checkpoints::at_rest(job, index));
                }
                _ if live.is_empty() => {}
                _ => note_copies(index, &live, workflow, submission),
            }
        })?;
        job.delete(&live)?;
    }
    Ok(())
}

fn repeated<'a>(job: Job<'a>) -> impl Iterator<Item = (usize, &'a Copy, Duration)> {
    let is_running = job.directives.submission.saves.is_none();
    let copies = job.directives.copies(Direction::Out).filter(move |_| is_running);
    copies.filter_map(|(index, copy)| Some((index, copy, copy.every?)))
}

fn advance(job: Job<'_>, index: usize, copy: &Copy, every: Duration) -> Step {
    if copy.is_checkpoint {
        checkpoints::watch(job, index, copy)?;
    }
    let rounds = job.state.rounds.get(&index.to_string()).cloned().unwrap_or_default();
    let round = rounds.count + 1;
    job.delete(&movements::of_directive(job, index, |it| (1..round).contains(&it.round)))?;
    let made = movements::of_directive(job, index, |it| it.round == round);
    let started = job.workflow.status.as_ref().and_then(|status| status.ready_change.clone());
    let started = started.unwrap_or(job.timers.now.clone());
    let pause = if rounds.was_busy { (every / 10).max(Duration::from_secs(1)) } else { every };
    if made.is_empty()
        && !job.timers.has_passed(rounds.last_ended.as_ref().unwrap_or(&started), pause)
    {
        return Ok(());
    }

    let (copies, outcome) = match begin(job, index, copy, round, made) {
        Ok(saves) if copy.is_checkpoint => {
            let concluded = checkpoints::conclude(job, copy, &saves);
            (saves, concluded)
        }
        Ok(copies) => {
            let copied = await_success(job, &copies).map(|()| Concluded::Saved(0));
            (copies, copied)
        }
        Err(stall) => (Vec::new(), Err(stall)),
    };
    let outcome = match outcome {
        Ok(concluded) => Ok(concluded),
        Err(Stall::Failed(error)) => Err(error.user_message),
        Err(stall) => return Err(stall),
    };
    let after = following(&rounds, &outcome, every, (&started, &job.timers.now))
        .with_staged(record::sum(&rounds.staged, &record::staged(&copies)));
    let is_new_problem = !after.problem.is_empty() && rounds.problem.is_empty();
    let notice =
        Notice { reason: "RoundFailed", text: status::of_directive(index, &after.problem) };
    let record = || {
        job.record_both(|workflow, submission| {
            state_in(workflow).rounds.insert(index.to_string(), after);
            match (submission.checkpoints.get_mut(copy.destination.path()), &outcome) {
                _ if !copy.is_checkpoint => note_copies(index, &copies, workflow, submission),
                (Some(known), Ok(Concluded::Saved(found))) => known.saved = *found,
                _ => {}
            }
            show_problems(workflow);
        })
    };
    if is_new_problem { job.with_notice(notice, record) } else { record() }
}

/// The copies of `round`, once they exist. `made` is what it has so far.
fn begin(job: Job<'_>, index: usize, copy: &Copy, round: u32, made: Movements) -> Step<Movements> {
    let mut wanted = movements::on_computes(job, index, copy, &format!("round-{round}"))?;
    for movement in &mut wanted {
        // The job may not have made its source yet.
        (movement.spec.round, movement.spec.is_optional) = (round, true);
    }
    match copy.is_checkpoint {
        true => job.ensure_all(checkpoints::live_saves(job, copy, wanted, &made)),
        false => collisions::begin(job, index, copy, made, wanted),
    }
}

/// The record after one more round, which came to `outcome` at the time `now`.
fn following(
    before: &Rounds,
    outcome: &Result<Concluded, String>,
    every: Duration,
    (started, now): (&MicroTime, &MicroTime),
) -> Rounds {
    let mut after = before.clone().with_count(before.count + 1).with_last_ended(now.clone());
    after.was_busy = matches!(outcome, Ok(Concluded::Busy(_)));
    let unsaved_for = time::between(before.last_saved.as_ref().unwrap_or(started), now);
    after.problem = match outcome {
        Ok(Concluded::Saved(_)) => {
            after.last_saved = Some(now.clone());
            String::new()
        }
        Ok(Concluded::Busy(_)) if unsaved_for < every * 3 => return after,
        Ok(Concluded::Busy(cause)) => format!("the checkpoint is not being saved: {cause}"),
        Err(cause) => {
            format!("the copy failed, and is tried again: {}", abridged(cause, LONGEST_PROBLEM))
        }
    };
    after
}

/// Remembers when and where a round has copied, so that the next copy knows those files for its own.
fn note_copies(
    index: usize,
    copies: &Movements,
    workflow: &mut Workflow,
    submission: &mut Submission,
) {
    let Some(span) = span_of(copies) else { return };
    let rounds = state_in(workflow).rounds.entry(index.to_string()).or_default();
    let diversions =
        copies.iter().filter_map(|it| Some(it.status.as_ref()?.diversion.as_ref()?.number));
    rounds.diversion = diversions.fold(rounds.diversion, u32::max);
    rounds.first_began = rounds.first_began.take().or(span.from.clone());
    submission.add_earlier_copy(index, span);
}

fn show_problems(workflow: &mut Workflow) {
    let rounds = state_in(workflow).rounds.iter().filter(|(_, it)| !it.problem.is_empty());
    let problems = rounds
        .filter_map(|(index, it)| Some(status::of_directive(index.parse().ok()?, &it.problem)));
    let message = status::joined(problems);
    workflow.status.get_or_insert_default().message = message;
}
