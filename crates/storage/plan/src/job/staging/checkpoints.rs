//! What a `checkpoint` does: restoring it in PreRun, and saving it as one generation for all ranks.
//!
//! A compute restores and saves from its own mount while the job runs, since only that machine may
//! have an XFS mounted. The last save is the storage nodes', like any `copy_out`.

use std::collections::HashMap;
use std::sync::Arc;

use warren_api::nnf::labels::{DATA_MOVEMENT_INITIATOR, DIRECTIVE_INDEX};
use warren_api::nnf::{
    CheckpointAction as Action, CheckpointFindings, CheckpointStep, NnfDataMovement,
};
use warren_directive::copy::Copy;
use warren_directive::submission::Resumed;
use warren_meta::Meta;
use warren_meta::text::head;

use super::collisions;
use super::movements::{self, Error};
use super::outcomes::{await_outcome, await_success};
use crate::deadline::KILL_GRACE;
use crate::failure;
use crate::job::accesses::{self, Clients};
use crate::job::context::Job;
use crate::movements::{Movements, span_of};
use crate::nodes::OnNode;
use crate::outcome::Step;
use crate::shares::{allocations, shares};
use crate::wait::Wait;

/// How one round of saving has ended, unless it has failed.
pub enum Concluded {
    /// The checkpoint has the state with this fingerprint.
    Saved(u64),
    /// The job was writing its state, as the text says.
    Busy(String),
}

/// Succeeds once each compute has its state, and the job has on record what it began with.
pub fn restore(job: Job<'_>, index: usize, copy: &Copy) -> Step {
    let storage = copy.source.directive().unwrap_or_default();
    if job.directives.submission.saves.is_some() {
        return Ok(());
    } else if !accesses::is_mounted(job, storage, Clients::Computes) {
        return Err(Wait::Task("the storage to be mounted", None).into());
    }
    let wanted = movements::on_computes(job, index, copy, "restore")?;
    let restores = job.ensure_all(by_rank(job, copy, Action::Restore, wanted))?;
    await_outcome(job, &restores, "restore the checkpoint")?;
    let generation = findings(&restores[0]).generation;
    if restores.iter().any(|it| findings(it).generation != generation) {
        return Err(Error::MixedGenerations.into());
    }
    let resumed = Resumed {
        job: identity(job),
        generation,
        ranks: restores.len(),
        allocations: places(job, copy, &restores)?,
        saved: fingerprint(&restores),
        at_rest: None,
        has_ended_by_itself: None,
    };
    job.record_both(|_, submission| {
        submission.checkpoints.insert(copy.destination.path().into(), resumed);
    })
}

/// Each rank's place among the allocations, or nothing if that is the rank itself.
fn places(job: Job<'_>, copy: &Copy, restores: &Movements) -> Step<Vec<usize>> {
    let Some(storage) = movements::per_compute_storage(job, copy)? else { return Ok(Vec::new()) };
    let shares = shares(&storage)?;
    let all = allocations(&shares).into_iter().map(|it| it.index_directory()).zip(0..);
    let all = HashMap::<_, usize>::from_iter(all);
    let place = |it: &Arc<NnfDataMovement>| all.get(&it.spec.source.as_ref()?.node_folder).copied();
    let places = Vec::from_iter(restores.iter().filter_map(place));
    Ok(if places.iter().copied().eq(0..restores.len()) { Vec::new() } else { places })
}

/// Succeeds once each compute has been told to watch its state. Nobody can see all the writers of a
/// job-wide file system.
pub fn watch(job: Job<'_>, index: usize, copy: &Copy) -> Step {
    if movements::per_compute_storage(job, copy)?.is_some()
        && doing(job, index, Action::Watch).len() < resumed(job, copy).ranks
    {
        let wanted = movements::on_computes(job, index, copy, "watch")?;
        job.ensure_all(by_rank(job, copy, Action::Watch, wanted))?;
    }
    Ok(())
}

/// The fingerprint of the last state that every rank had finished writing. A watch that has not
/// ended may be on a compute that has crashed, and lost what it had not written back.
pub fn at_rest(job: Job<'_>, index: usize) -> u64 {
    let watches = doing(job, index, Action::Watch);
    if watches.iter().all(|it| it.is_finished()) { fingerprint(&watches) } else { 0 }
}

/// Turns the `wanted` copies of one round, which are in the order of the ranks, into its saves.
pub fn live_saves(
    job: Job<'_>,
    copy: &Copy,
    wanted: Vec<NnfDataMovement>,
    begun: &Movements,
) -> Vec<NnfDataMovement> {
    let earlier = begun.iter().find_map(|it| it.spec.checkpoint.as_ref()?.quiet_since.clone());
    let moment = (wanted.len() > 1).then(|| earlier.unwrap_or(job.timers.now.clone()));
    let mut saves = by_rank(job, copy, Action::Save, wanted);
    for step in saves.iter_mut().filter_map(|save| save.spec.checkpoint.as_mut()) {
        step.quiet_since.clone_from(&moment);
    }
    saves
}

/// Succeeds once the state that the job has left is saved. The storage nodes have it mounted.
pub fn save_last(job: Job<'_>, index: usize, copy: &Copy) -> Step {
    let (known, mut saves) = (resumed(job, copy), movements::copies_of(job, index));
    if saves.is_empty() || saves.len() < known.ranks {
        let mut wanted = movements::wanted(job, index, copy)?;
        if !known.allocations.is_empty() {
            wanted = known.allocations.iter().filter_map(|&it| wanted.get(it).cloned()).collect();
        } else if known.ranks > 0 {
            wanted.truncate(known.ranks);
        }
        let (mut wanted, staged_at) =
            (by_rank(job, copy, Action::Save, wanted), collisions::staged_at(job, copy));
        for (rank, save) in wanted.iter_mut().enumerate() {
            // Often only the first rank writes. A source that has ever had files is not misspelt.
            save.spec.is_optional |= rank > 0 || known.saved != 0;
            save.spec.checkpoint.iter_mut().for_each(|step| step.staged_at.clone_from(&staged_at));
        }
        saves = job.ensure_all(wanted)?;
    }
    conclude(job, copy, &saves).map(drop)
}

/// Succeeds once the draft that `saves` fill has been published, or found to be of no use.
pub fn conclude(job: Job<'_>, copy: &Copy, saves: &Movements) -> Step<Concluded> {
    let saved = await_success(job, saves);
    let first = saves.iter().min_by_key(|it| it.spec.checkpoint.as_ref().map(|step| step.rank));
    let Some(first) = first.filter(|_| saves.iter().all(|it| it.is_finished())) else {
        return saved.and(Err(Wait::Copies { done: 0, total: saves.len() }.into()));
    };
    let (known, found) = (resumed(job, copy), fingerprint(saves));
    let statuses = || saves.iter().filter_map(|save| save.status.as_ref());
    let drafted = statuses().filter(|status| !status.copied_to.is_empty()).count();
    let busy = statuses().find(|it| it.checkpoint.as_ref().is_some_and(|it| it.was_busy));
    let is_live = first.spec.is_live;
    let action = if saved.is_err() || busy.is_some() || drafted == 0 || found == known.saved {
        Action::Discard
    } else if is_live {
        await_sign_of_life(job, saves)?;
        Action::Publish
    } else if known.has_ended_by_itself.unwrap_or(failure::has_ended_by_itself(job.workflow))
        || known.at_rest == Some(found)
    {
        Action::Publish
    } else {
        Action::SetAside
    };
    // A lone rank leaves no draft unless it has filled it. The last save clears those of all rounds.
    if drafted > 0 || saves.len() > 1 || !is_live {
        let step = [job.ensure(last_step(first, action, drafted))?];
        let outcome = await_success(job, &step);
        if action != Action::Discard || !step[0].is_finished() {
            outcome?;
        }
        if let Some(refusal) = step[0].status.as_ref().filter(|_| findings(&step[0]).was_busy) {
            return Ok(Concluded::Busy(refusal.message.clone()));
        }
    }
    saved?;
    Ok(match (busy, action) {
        (Some(status), _) => Concluded::Busy(status.message.clone()),
        (None, Action::Publish) => Concluded::Saved(found),
        (None, _) => Concluded::Saved(known.saved),
    })
}

/// Succeeds once it is clear that the state was not quiet only because the job was being killed.
fn await_sign_of_life(job: Job<'_>, saves: &Movements) -> Step {
    let directive = saves.first().and_then(|it| it.label(DIRECTIVE_INDEX));
    let own = job.own::<NnfDataMovement>();
    let watches = own.iter().filter(|it| it.label(DIRECTIVE_INDEX) == directive).filter_map(|it| {
        let seen = it.status.as_ref()?.checkpoint.as_ref()?;
        Some((it.node(), (seen.hash(), seen.seen_at.as_ref()?)))
    });
    let watches = HashMap::<_, _>::from_iter(watches);
    let is_vouched_for = |save: &Arc<NnfDataMovement>| {
        let began = save.status.as_ref().and_then(|it| it.start_time.as_ref());
        watches.get(save.node()).zip(began).is_some_and(|(&(state, seen_at), began)| {
            seen_at.0 > began.0 || state == findings(save).hash()
        })
    };
    let ended = span_of(saves).and_then(|span| span.until);
    match saves.iter().all(is_vouched_for)
        || ended.is_some_and(|it| job.timers.has_passed(&it, KILL_GRACE))
    {
        true => Ok(()),
        false => Err(Wait::Task("the job to go on", None).into()),
    }
}

/// The movement that does `action` to the draft, on the node of the `first` rank.
fn last_step(first: &NnfDataMovement, action: Action, drafted: usize) -> NnfDataMovement {
    let mut step = NnfDataMovement::new(
        first.namespace(),
        format!("{}-{}", first.name(), action.as_str().to_lowercase()),
    );
    step.metadata.labels.clone_from(&first.metadata.labels);
    step.metadata.annotations.clone_from(&first.metadata.annotations);
    // Clients count a job's copies by who asked for them.
    step.remove_label(DATA_MOVEMENT_INITIATOR);
    let checkpoint = first.spec.checkpoint.clone().unwrap_or_default();
    step.with_spec(
        first
            .spec
            .clone()
            .with_checkpoint(checkpoint.with_action(action).with_drafted(drafted as u32)),
    )
}

pub fn note_on_restoring(job: Job<'_>, index: usize, copy: &Copy) -> Option<String> {
    let folder = copy.destination.path().trim_end_matches('/');
    doing(job, index, Action::Restore).first().map(|_| match resumed(job, copy) {
        Resumed { generation: 0, saved: 0, .. } => format!("{folder} holds no checkpoint yet"),
        Resumed { generation: 0, .. } => format!("the job starts from the files in {folder}"),
        Resumed { generation, .. } => {
            format!("the job resumes from generation {generation} of {folder}")
        }
    })
}

pub fn note_on_saving(job: Job<'_>, index: usize) -> Option<String> {
    let (place, _) =
        published(job, index, Action::Publish).filter(|(_, is_diverted)| !is_diverted)?;
    Some(format!("the checkpoint is in {place}"))
}

/// Why the next job will not resume from this one's last state, if that is so.
pub fn remark_on_saving(job: Job<'_>, index: usize) -> Option<String> {
    if let Some((place, _)) = published(job, index, Action::SetAside) {
        return Some(format!(
            "the job may have been killed while it wrote its checkpoint, so that state is set aside as {place}, and the next job does not resume from it"
        ));
    }
    let (place, _) =
        published(job, index, Action::Publish).filter(|(_, is_diverted)| *is_diverted)?;
    Some(format!("the checkpoint is in {place}, since another job has saved to the same folder"))
}

/// Where `action` has put the job's last state, and whether that is in a diversion.
fn published(job: Job<'_>, index: usize, action: Action) -> Option<(String, bool)> {
    let step = doing(job, index, action).into_iter().find(|it| !it.spec.is_live)?;
    let place = step.status.as_ref().map(|it| it.copied_to.clone()).filter(|it| !it.is_empty())?;
    Some((place, findings(&step).is_diverted))
}

fn by_rank(
    job: Job<'_>,
    copy: &Copy,
    action: Action,
    mut all: Vec<NnfDataMovement>,
) -> Vec<NnfDataMovement> {
    let (submission, known) = (&job.directives.submission, resumed(job, copy));
    let is_saving = submission.saves.is_some() && !known.job.is_empty();
    let mut step = CheckpointStep::default()
        .with_action(action)
        .with_job(if is_saving { known.job.clone() } else { identity(job) })
        .with_diversion_folder(submission.diversion_folder())
        .with_ranks(all.len() as u32)
        .with_resumed(known.generation);
    step.saved = (all.len() == 1).then(|| format!("{:x}", known.saved));
    for (rank, movement) in (0_u32..).zip(&mut all) {
        movement.spec.checkpoint = Some(step.clone().with_rank(rank));
    }
    all
}

/// Tells this run of the job from every other, also from the earlier runs of a requeued job.
fn identity(job: Job<'_>) -> String {
    format!("{}-{}", job.directives.submission.diversion_folder(), head(job.workflow.uid(), 13))
}

fn doing(job: Job<'_>, index: usize, action: Action) -> Movements {
    movements::of_directive(job, index, |it| {
        it.checkpoint.as_ref().is_some_and(|it| it.action == action)
    })
}

fn resumed(job: Job<'_>, copy: &Copy) -> Resumed {
    let all = &job.directives.submission.checkpoints;
    all.get(copy.destination.path()).cloned().unwrap_or_default()
}

fn findings(movement: &NnfDataMovement) -> CheckpointFindings {
    movement.status.as_ref().and_then(|status| status.checkpoint.clone()).unwrap_or_default()
}

fn fingerprint(ranks: &Movements) -> u64 {
    ranks.iter().map(|it| findings(it).hash()).fold(0, u64::wrapping_add)
}
