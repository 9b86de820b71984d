//! The record that a job leaves: what it used, and how it ended.
//!
//! The figures come from objects that Teardown removes, so they are put into the Workflow's status
//! as each state ends, in a write that is made anyway.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use warren_api::dws::{Computes, DriverStatus, Storage, WorkflowState, WorkflowStatus};
use warren_api::nnf::labels::DATA_MOVEMENT_INITIATOR;
use warren_api::nnf::{CheckpointAction, NnfDataMovement, NnfStorage};
use warren_api::site::{
    Interruption, JobRecord, JobRecordSpec, JobUsage, Outcome, Staged, StorageUse,
};
use warren_directive::copy::Direction;
use warren_directive::request::{NewStorage, Request};
use warren_meta::text::{abridged, spelled};
use warren_meta::{Meta, time};

use super::context::Job;
use super::{destroy, usage};
use crate::names::{FAILED_ANNOTATION, find_storage};
use crate::shares::shares;
use crate::space::footprint;
use crate::{failure, kept, persistent};

const LONGEST_MESSAGE: usize = 1024;

/// Brings the figures in `status` up to date, if its state has come to an end.
pub fn tally(job: Job<'_>, status: &mut WorkflowStatus) {
    let state = job.desired_state();
    if state == WorkflowState::Teardown || !(status.ready || status.has_failed()) {
        return;
    }
    let usage = &mut status.warren.get_or_insert_default().usage;
    if state == WorkflowState::PreRun && status.ready {
        usage.started.clone_from(&status.ready_change);
    }
    usage.computes = job.get::<Computes>(&job.workflow.key()).map_or(0, |it| it.data.len());
    let made = job.directives.all().filter_map(|(index, request)| match request {
        Request::Scratch(it) => Some(storage_use(job, index, it, job.get(&job.key(index)))),
        Request::Create(it) => {
            let storage =
                job.instance(&it.name).and_then(|it| persistent::storage_of(job.observed(), &it));
            Some(storage_use(job, index, it, storage))
        }
        _ => None,
    });
    usage.storage = made.collect();
    tally_copies(job, usage);
}

fn storage_use(
    job: Job<'_>,
    index: usize,
    wanted: &NewStorage,
    storage: Option<Arc<NnfStorage>>,
) -> StorageUse {
    let held = storage.iter().flat_map(|it| shares(it).unwrap_or_default()).map(|share| {
        let node = find_storage(share.node, |key| job.get::<Storage>(key));
        let unit = node.and_then(|it| Some(it.status.as_ref()?.device_unit)).unwrap_or(0);
        let each = footprint::of_volume(wanted.storage_type.into(), share.capacity(), unit);
        each.saturating_mul(share.count as u64)
    });
    let mut used = StorageUse::default()
        .with_name(&wanted.name)
        .with_storage_type(wanted.storage_type)
        .with_capacity_bytes(wanted.bytes.unwrap_or(0))
        .with_held_bytes(held.fold(0, u64::saturating_add));
    let earlier = job.state.usage.storage.iter().find(|it| it.name == wanted.name);
    (used.peak_bytes, used.ran_full) = match usage::of(job, index, wanted) {
        Some(measured) => (Some(measured.peak), measured.ran_full),
        None => earlier.map_or((None, false), |it| (it.peak_bytes, it.ran_full)),
    };
    used
}

/// Counts the copies that have ended. Rounds are deleted as they end, and keep their own sums.
pub fn tally_copies(job: Job<'_>, usage: &mut JobUsage) {
    let is_inward = |copy: &Arc<NnfDataMovement>| {
        copy.label(DATA_MOVEMENT_INITIATOR) == Some(Direction::In.command())
            || copy
                .spec
                .checkpoint
                .as_ref()
                .is_some_and(|it| it.action == CheckpointAction::Restore)
    };
    let own = job.own::<NnfDataMovement>().into_iter().filter(|copy| copy.spec.round == 0);
    let (inward, outward): (Vec<_>, Vec<_>) = own.partition(is_inward);
    let rounds = job.state.rounds.values().map(|rounds| &rounds.staged);
    let found = [staged(&inward), rounds.fold(staged(&outward), |all, more| sum(&all, more))];
    for (known, found) in [&mut usage.staged_in, &mut usage.staged_out].into_iter().zip(found) {
        if found.bytes >= known.bytes {
            *known = found;
        }
    }
}

/// What those of `copies` that have ended came to.
pub fn staged(copies: &[Arc<NnfDataMovement>]) -> Staged {
    let ended = copies.iter().filter(|it| it.is_finished()).filter_map(|it| it.status.as_ref());
    let mut spans = Vec::from_iter(ended.filter_map(|status| {
        let bytes = status.command_status.as_ref()?.bytes_copied;
        Some((status.start_time.as_ref()?.0, status.end_time.as_ref()?.0, bytes))
            .filter(|_| bytes > 0)
    }));
    spans.sort();
    let (mut all, mut reached) = (Staged::default(), jiff::Timestamp::MIN);
    for (start, end, bytes) in spans {
        let seconds = time::between(&MicroTime(start.max(reached)), &MicroTime(end)).as_secs_f64();
        all = sum(&all, &Staged::default().with_bytes(bytes).with_seconds(seconds));
        reached = reached.max(end);
    }
    all
}

pub fn sum(one: &Staged, other: &Staged) -> Staged {
    let milliseconds = ((one.seconds + other.seconds) * 1000.0).round();
    Staged::default()
        .with_bytes(one.bytes.saturating_add(other.bytes))
        .with_seconds(milliseconds / 1000.0)
}

/// The state that the job had not finished when it was ended. Teardown and deletion overwrite the
/// status that says so, and this has to be stored in the same write.
pub fn interruption(job: Job<'_>) -> Option<Interruption> {
    let status = job.workflow.status.as_ref()?;
    let is_overtaken = match status.state? {
        WorkflowState::Teardown => job.workflow.is_deleting() && status.has_failed(),
        _ => job.workflow.is_deleting() || job.desired_state() == WorkflowState::Teardown,
    };
    let found = (is_overtaken && !status.ready && !job.state.deleting).then(|| {
        Interruption::default()
            .with_state(status.state.unwrap_or_default())
            .with_failed(status.has_failed())
            .with_cause(status.reason.as_ref().map(|reason| reason.cause))
            .with_message(abridged(&status.message, LONGEST_MESSAGE))
    });
    job.state.interruption.clone().or(found)
}

/// The record of a job that is about to go.
pub fn of(job: Job<'_>) -> JobRecord {
    let (workflow, interruption) = (job.workflow, interruption(job));
    let unsaved = job.state.verdict.iter().flat_map(|verdict| &verdict.unsaved);
    let results_in = unsaved.map(|unsaved| match job.request(unsaved.storage) {
        Ok(Request::Use(used)) => used.name.clone(),
        _ => kept::name_for(workflow, unsaved.storage),
    });
    let (outcome, message) = outcome(job, interruption.as_ref());
    let spec = JobRecordSpec::default()
        .with_workflow(workflow.name())
        .with_wlm_id(abridged(&workflow.spec.wlm_id, 256))
        .with_job_id(abridged(&spelled(&workflow.spec.job_id), 256))
        .with_user_id(workflow.spec.user_id)
        .with_group_id(workflow.spec.group_id)
        .with_outcome(outcome)
        .with_message(abridged(&message, LONGEST_MESSAGE))
        .with_interruption(interruption.map(|it| it.with_message("")))
        .with_results_in(Vec::from_iter(results_in))
        .with_submitted(workflow.metadata.creation_timestamp.as_ref().map(|it| MicroTime(it.0)))
        .with_ended(job.timers.now.clone())
        .with_usage(job.state.usage.clone());
    // A later job may have the same name.
    let name = format!("{}-{}", workflow.name(), warren_meta::text::head(workflow.uid(), 8));
    JobRecord::new(workflow.namespace(), name).with_spec(spec)
}

fn outcome(job: Job<'_>, interruption: Option<&Interruption>) -> (Outcome, String) {
    let workflow = job.workflow;
    let entries = workflow.status.iter().flat_map(|status| &status.drivers);
    // A state that was forced has begun, though it has not completed.
    let unbegun = entries
        .filter(|it| !it.completed && it.status.is_none_or(|it| it == DriverStatus::Pending));
    let skipped = unbegun.filter(|it| it.watch_state != WorkflowState::Teardown);
    let skipped = skipped.map(|entry| entry.watch_state).min();
    let unsaved = job.state.verdict.as_ref().and_then(|verdict| verdict.unsaved.first());
    let with = |start: String, cause: &str| {
        if cause.is_empty() { start } else { format!("{start}: {cause}") }
    };
    match (unsaved, interruption) {
        (Some(unsaved), _) => {
            (Outcome::ResultsKept, with(unsaved.reason.explanation().into(), &unsaved.message))
        }
        (_, Some(it)) if it.failed => {
            (Outcome::Failed, with(format!("{} failed", it.state), &it.message))
        }
        (_, Some(it)) => {
            (Outcome::Cancelled, with(format!("it was ended during {}", it.state), &it.message))
        }
        _ if let Some(cause) = failure::cut_short(workflow).filter(|_| skipped.is_none()) => {
            (Outcome::Failed, cause)
        }
        // A job that saves kept results takes over the mark of the job that left them.
        _ if workflow.annotation(FAILED_ANNOTATION).is_some()
            && job.directives.submission.saves.is_none() =>
        {
            (Outcome::CommandFailed, "its scheduler reported that the job itself failed".into())
        }
        _ if let Some(state) = skipped => {
            (Outcome::Cancelled, format!("it was ended before {state}"))
        }
        _ if workflow.spec.hurry => (Outcome::Cancelled, "its scheduler gave it up".into()),
        _ if job.desired_state() != WorkflowState::Teardown => {
            (Outcome::Cancelled, "its Workflow was deleted before Teardown".into())
        }
        _ if let (Ok(Request::Destroy { .. }), Some(why)) =
            (job.request(0), destroy::why_not(job)) =>
        {
            let is_refused = job.state.refused.is_some();
            let outcome = if is_refused { Outcome::Failed } else { Outcome::Cancelled };
            (outcome, format!("nothing was destroyed. {why}"))
        }
        _ => (Outcome::Completed, String::new()),
    }
}
