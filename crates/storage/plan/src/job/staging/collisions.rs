//! Keeping one job's results from replacing another's.
//!
//! A node diverts a copy that would replace files that its job has no right to. That is sound only
//! while nobody else writes to the same place, so here copies to one place take turns. And a job
//! with several computes gets one decision for all of them, so that its results stay together.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use warren_api::dws::labels::{OWNER_UID, WORKFLOW_NAME, WORKFLOW_NAMESPACE, WORKFLOW_UID};
use warren_api::nnf::labels::DIRECTIVE_INDEX;
use warren_api::nnf::{Arrivals, MovementEnd, NnfDataMovement, ResultRules};
use warren_directive::copy::{Copy, Direction, Location};
use warren_directive::paths;
use warren_meta::{Key, Meta};

use super::movements::copies_of;
use super::order::Footprint;
use super::{movements, offloads};
use crate::job::context::Job;
use crate::movements::{Movements, await_end, offline_nodes, on_nodes, span_of};
use crate::nodes::OnNode;
use crate::outcome::{Stall, Step};
use crate::wait::Wait;
use crate::{failure, mount_paths};

/// Makes the `wanted` copies of the `copy_out` with this index, when it is their turn. `made` are
/// those of them that exist, with their checks.
pub fn begin(
    job: Job<'_>,
    index: usize,
    copy: &Copy,
    made: Movements,
    mut wanted: Vec<NnfDataMovement>,
) -> Step<Movements> {
    let (mut checks, copies): (Movements, Movements) =
        made.into_iter().partition(|it| it.spec.check_only);
    checks.retain(|check| check.spec.source.is_some());
    let rules = rules(job, index, copy);
    let mut diverted = |number: u32| {
        let rules = rules.clone().with_first_diversion(number.max(rules.first_diversion));
        wanted.iter_mut().for_each(|movement| movement.spec.results = Some(rules.clone()));
        wanted.clone()
    };

    let number = if let Some(begun) = copies.first() {
        begun.spec.results.as_ref().map_or(0, |rules| rules.first_diversion)
    } else {
        if checks.is_empty() {
            let begun = job.with_lock(|| {
                let number = await_turn(job, &diverted(0))?;
                job.ensure_all(match &diverted(number)[..] {
                    [only] => vec![only.clone()],
                    all => first_check(job, index, all),
                })
            })?;
            if begun.iter().all(|it| !it.spec.check_only) {
                return Ok(begun);
            }
            checks = begun;
        }
        agree(job, index, &checks, &mut diverted)?
    };
    let all = diverted(number);
    if copy.merges && number == 0 {
        take_turns(job, &all)?;
    }
    let copies = job.ensure_all(all)?;
    // Not before, since until then it is the checks that hold the job's turn.
    job.delete(&checks)?;
    Ok(copies)
}

/// Succeeds once each of `all` but the last has been made and has ended, one after another. Merged
/// computes share their place as two jobs might.
fn take_turns(job: Job<'_>, all: &[NnfDataMovement]) -> Step {
    for (done, movement) in all.iter().enumerate().take(all.len().saturating_sub(1)) {
        let made = [job.ensure(movement.clone())?];
        let timers = job.timers.counting_from_creation(&made);
        match await_end(job.observed(), &timers, &made, "begin the copy") {
            Err(Stall::Waiting(wait)) if matches!(*wait, Wait::Copies { .. }) => {
                return Err(Wait::Copies { done, total: all.len() }.into());
            }
            outcome => outcome?,
        }
    }
    Ok(())
}

/// A job that has failed may replace only what it has copied itself.
fn rules(job: Job<'_>, index: usize, copy: &Copy) -> ResultRules {
    let submission = &job.directives.submission;
    let mut replaceable = submission.earlier_copies_of(index).to_vec();
    if !failure::has_failed(job.workflow) {
        replaceable
            .extend(submission.time.clone().map(|time| Arrivals::default().with_until(time)));
        replaceable.extend(staged_in(job, copy.destination.directive()));
    }
    replaceable.extend(offloads::arrivals(job));
    let rounds = job.state.rounds.get(&index.to_string()).cloned().unwrap_or_default();
    let mut rules = ResultRules::default()
        .with_subfolder(copy.subfolder.clone().unwrap_or_default())
        .with_diversion_folder(submission.diversion_folder())
        .with_first_diversion(rounds.diversion)
        .with_replaceable(replaceable);
    (rules.staged_at, rules.first_round) = (staged_at(job, copy), rounds.first_began);
    rules
}

/// When the copies into the source of `copy` ended. The earliest errs towards counting a file as
/// the job's own, whichever node's clock is ahead.
pub fn staged_at(job: Job<'_>, copy: &Copy) -> Option<MicroTime> {
    let into_source = job
        .directives
        .copies(Direction::In)
        .filter(|(_, other)| other.destination.directive() == copy.source.directive());
    let stagings = into_source.flat_map(|(index, _)| copies_of(job, index));
    stagings.filter_map(|it| it.status.as_ref()?.end_time.clone()).min_by_key(|time| time.0)
}

/// What the job staged in from the storage of the directive `from`, or else from global file
/// systems, as it was when each copy began.
pub fn staged_in(job: Job<'_>, from: Option<usize>) -> Vec<Arrivals> {
    let recorded = job.directives.submission.staged_in.iter().filter(|_| from.is_none());
    let mut all = Vec::from_iter(recorded.cloned());
    for (index, copy) in
        job.directives.copies(Direction::In).filter(|(_, it)| it.source.directive() == from)
    {
        let copies = copies_of(job, index);
        let Some(began) = span_of(&copies).and_then(|span| span.from) else { continue };
        for source in copies.iter().filter_map(|it| it.spec.source.as_ref()) {
            let arrivals = Arrivals::default()
                .with_path(&source.path)
                .with_pattern(&copy.pattern)
                .with_until(began.clone());
            if !all.contains(&arrivals) {
                all.push(arrivals);
            }
        }
    }
    all
}

/// When the first of the copies began that other jobs are now making to this job's destinations.
/// All of such a copy counts as arriving after this job was submitted.
pub fn start_of_competing_copies(job: Job<'_>) -> Option<MicroTime> {
    let destinations =
        job.directives.copies(Direction::Out).filter_map(|(_, copy)| match &copy.destination {
            Location::Global(path) => Some(path),
            Location::Storage { .. } => None,
        });
    let destinations = Some(Vec::from_iter(destinations)).filter(|all| !all.is_empty())?;
    let is_near = |other: &NnfDataMovement| {
        let theirs = other.spec.destination.as_ref().map_or("", |end| &end.path);
        destinations
            .iter()
            .any(|own| paths::beneath(own, theirs).or(paths::beneath(theirs, own)).is_some())
    };
    let others = under_way(job).into_iter().filter(|it| it.iter().any(|it| is_near(it)));
    others.filter_map(|other| span_of(&other)?.from).min_by_key(|time| time.0)
}

/// Succeeds once no other directive's copy may write where `wanted` do, and returns the first
/// diversion to consider. A copy whose node is down is not waited for, but may yet go on.
fn await_turn(job: Job<'_>, wanted: &[NnfDataMovement]) -> Step<u32> {
    let own = footprint(wanted);
    let mut others = under_way(job);
    others.retain(|other| footprint(other.iter().map(|it| &**it)).overlaps(&own));
    let is_offline = offline_nodes(job.observed());
    let is_stranded = |other: &Movements| {
        let parts = on_nodes(job.observed(), other);
        parts.iter().any(|it| (!it.is_finished() || it.spec.check_only) && is_offline(it.node()))
    };
    match others.iter().find(|other| !is_stranded(other)).and_then(|other| other.first()) {
        Some(other) => {
            let name = other.label(WORKFLOW_NAME).unwrap_or(other.name());
            let namespace = other.label(WORKFLOW_NAMESPACE).unwrap_or(other.namespace());
            Err(Wait::DestinationLock(Key::new(namespace, name)).into())
        }
        None => Ok(u32::from(!others.is_empty())),
    }
}

/// The movements of each `copy_out` that has begun, on any compute, and has not ended on all.
fn under_way(job: Job<'_>) -> Vec<Movements> {
    let (all, mut by_directive) = (job.all::<NnfDataMovement>(), BTreeMap::<_, Movements>::new());
    for movement in all.iter().filter(|it| it.spec.results.is_some() && it.spec.part.is_none()) {
        let directive =
            (movement.label(OWNER_UID).unwrap_or(movement.uid()), movement.label(DIRECTIVE_INDEX));
        by_directive.entry(directive).or_default().push(movement.clone());
    }
    let is_under_way = |it: &Arc<NnfDataMovement>| !it.is_finished() || it.spec.check_only;
    by_directive.into_values().filter(|own| own.iter().any(is_under_way)).collect()
}

fn footprint<'a>(movements: impl IntoIterator<Item = &'a NnfDataMovement>) -> Footprint {
    let mut footprint = Footprint::default();
    for movement in movements {
        let spec = &movement.spec;
        let (Some(from), Some(to), Some(rules)) = (&spec.source, &spec.destination, &spec.results)
        else {
            continue;
        };
        let (own, rest) = within_source(movement, from);
        // Each job mounts persistent storage at a path of its own.
        let storage =
            to.storage_reference.as_ref().filter(|it| it.kind.as_deref() == Some("NnfStorage"));
        let destination = storage.map_or(to.path.clone(), |storage| {
            let (folder, rest) = within_storage(movement, &to.path);
            format!("{}/{folder}/{rest}", storage.name.as_deref().unwrap_or_default())
        });
        for folder in rules.peers.iter().map(String::as_str).chain([own]) {
            let between = Path::new(&rules.subfolder).join(if spec.merge { "" } else { folder });
            footprint.add(Some(rest).filter(|_| from.pattern.is_empty()), &destination, &between);
        }
    }
    footprint
}

/// The per-compute folder of a source, and its path within the storage.
fn within_source<'a>(movement: &NnfDataMovement, source: &'a MovementEnd) -> (&'a str, &'a str) {
    let (folder, rest) = within_storage(movement, &source.path);
    (if movement.spec.is_live { &source.node_folder } else { folder }, rest)
}

fn within_storage<'a>(movement: &NnfDataMovement, path: &'a str) -> (&'a str, &'a str) {
    let job = movement.label(WORKFLOW_UID).unwrap_or_default();
    mount_paths::within(path, job, movement.node()).unwrap_or(("", path))
}

/// One compute's check, which also looks at where all the others would land.
fn first_check(job: Job<'_>, index: usize, all: &[NnfDataMovement]) -> Vec<NnfDataMovement> {
    let folder =
        |it: &NnfDataMovement| Some(within_source(it, it.spec.source.as_ref()?).0.to_owned());
    let mut first = Vec::from_iter(all.first().map(|first| check_for(job, index, first)));
    if let Some(rules) = first.first_mut().and_then(|it| it.spec.results.as_mut()) {
        rules.peers = all.iter().skip(1).filter_map(folder).collect();
    }
    first
}

fn check_for(job: Job<'_>, index: usize, copy: &NnfDataMovement) -> NnfDataMovement {
    movements::check(job, index, copy.node(), format!("{}-check", copy.name()), copy.spec.clone())
}

/// The diversion that suits every compute. The others look for themselves only if the first has
/// seen something in their places, since only they know which names they would write.
fn agree(
    job: Job<'_>,
    index: usize,
    checks: &Movements,
    mut diverted: impl FnMut(u32) -> Vec<NnfDataMovement>,
) -> Step<u32> {
    // A check that fails decides nothing, and the copy will say what is wrong.
    let furthest = |checks: &Movements| {
        let found =
            checks.iter().filter_map(|it| Some(it.status.as_ref()?.diversion.as_ref()?.number));
        let asked = checks.iter().filter_map(|it| Some(it.spec.results.as_ref()?.first_diversion));
        found.chain(asked).max().unwrap_or(0)
    };
    await_checks(job, checks)?;
    if !checks.iter().any(|it| it.status.as_ref().is_some_and(|status| status.peers_may_collide)) {
        return Ok(furthest(checks));
    }
    let all =
        Vec::from_iter(diverted(furthest(checks)).iter().map(|copy| check_for(job, index, copy)));
    let all = job.ensure_all(all)?;
    await_checks(job, &all)?;
    Ok(furthest(&all))
}

fn await_checks(job: Job<'_>, checks: &Movements) -> Step {
    await_end(
        job.observed(),
        &job.timers.counting_from_creation(checks),
        checks,
        "check the destination",
    )
}
