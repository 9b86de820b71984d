//! Keeping a job's storage, as persistent storage, when its results could not be staged out.

use std::collections::BTreeSet;

use jiff::Timestamp;
use warren_api::dws::labels::OWNER_UID;
use warren_api::dws::{DriverStatus, Workflow, WorkflowState};
use warren_api::nnf::NnfDataMovement;
use warren_kit::Error::NotOurs;
use warren_kit::{Key, Meta};

use super::job::Job;
use super::staging::copies_of;
use crate::directive::request::{Copy, Direction, KEPT_PREFIX, Request};
use crate::names::{DRIVER, KEPT_ANNOTATION};
use crate::operator::ownership::hand_to;
use crate::operator::persistent::{self, EXPIRES, KEPT_FROM};
use crate::outcome::Step;
use crate::saved::{is_safe, is_stage_out_barred};

/// The directives whose storage has results that exist nowhere else, or nothing if the job has no
/// stage-out that was barred, or was begun and did not succeed. It can be told only while the
/// copies exist.
pub fn at_risk(job: Job<'_>) -> Option<BTreeSet<usize>> {
    if is_stage_out_barred(job.workflow) {
        let sources = Request::all(&job.workflow.spec.dw_directives).filter_map(|(_, request)| {
            let Request::Copy(copy) = request else { return None };
            scratch_of(job, &copy).filter(|_| copy.direction == Direction::Out)
        });
        return Some(sources.collect());
    }
    let entries = job.workflow.status.iter().flat_map(|status| &status.drivers);
    let unfinished = entries.filter(|entry| {
        (entry.driver_id == DRIVER && entry.watch_state == WorkflowState::DataOut)
            && !entry.completed
            && entry.status.is_some_and(|status| status != DriverStatus::Pending)
    });
    unfinished.clone().next()?;
    let failed = unfinished.filter_map(|entry| {
        let Ok(Request::Copy(copy)) = job.request(entry.dwd_index) else { return None };
        let copies = copies_of(job, entry.dwd_index);
        let has_failed = |copy: &NnfDataMovement| copy.is_finished() && !is_safe(copy);
        let is_saved = !copies.is_empty() && copies.iter().all(|copy| is_safe(copy));
        let is_troubled = !entry.error.is_empty() && !is_saved;
        scratch_of(job, &copy).filter(|_| is_troubled || copies.iter().any(|copy| has_failed(copy)))
    });
    Some(failed.collect())
}

/// The `jobdw` that `copy` reads. Persistent storage needs no keeping.
fn scratch_of(job: Job<'_>, copy: &Copy) -> Option<usize> {
    copy.source.directive().filter(|&index| matches!(job.request(index), Ok(Request::Scratch(_))))
}

fn kept(workflow: &Workflow) -> impl Iterator<Item = usize> {
    let listed = workflow.annotation(KEPT_ANNOTATION).unwrap_or_default();
    listed.split(',').filter_map(|index| index.parse().ok())
}

/// From the UID, since a workflow's name need not be one that a directive can spell.
fn instance_key(job: Job<'_>, index: usize) -> Key {
    let start: String = job.workflow.uid().chars().take(8).collect();
    job.instance_key(&format!("{KEPT_PREFIX}{start}-{index}"))
}

/// Hands what is to be kept to a new owner, before Teardown would remove it.
pub async fn keep(job: Job<'_>) -> Step {
    let Job { operator, pass, workflow } = job;
    for index in kept(workflow) {
        let key = job.key(index);
        let storage = operator.nnf_storages.get(pass, &key);
        let storage =
            storage.filter(|s| s.label(OWNER_UID) == Some(workflow.uid()) && !s.is_deleting());
        let (Some(storage), Ok(Request::Scratch(scratch))) = (storage, job.request(index)) else {
            continue;
        };

        let (directive, user) = (&workflow.spec.dw_directives[index], workflow.spec.user_id);
        let mut instance =
            persistent::describe(&instance_key(job, index), directive, scratch.storage_type, user);
        let expiry = Timestamp::now().saturating_add(operator.settings.keep_results);
        instance.set_annotation(KEPT_FROM, workflow.name());
        instance.set_annotation(EXPIRES, format!("{:.0}", expiry.unwrap_or(Timestamp::MAX)));
        let instance = operator.instances.create_if_absent(&instance).await?;
        if (instance.spec.user_id, instance.annotation(KEPT_FROM)) != (user, Some(workflow.name()))
        {
            return Err(
                NotOurs { kind: "PersistentStorageInstance".into(), key: instance.key() }.into()
            );
        }
        if let Some(profile) = operator.storage_profiles.get(pass, &key) {
            operator
                .storage_profiles
                .update(&profile, |profile| hand_to(profile, &*instance))
                .await?;
        }
        if let Some(servers) = operator.servers.get(pass, &key) {
            let adopt = |servers: &mut _| {
                hand_to(servers, &*instance);
                persistent::mark_as_placing(servers, &instance);
            };
            operator.servers.update(&servers, adopt).await?;
        }
        // Last, as it is what marks this as done.
        operator.nnf_storages.update(&storage, |storage| hand_to(storage, &*instance)).await?;
        tracing::warn!("Workflow {}: {}", workflow.key(), advice(job, index));
        operator.workflows.warn(workflow, "ResultsKept", &advice(job, index)).await;
    }
    Ok(())
}

/// What to add to the error of a `copy_out` that has left results behind.
pub fn foresee(job: Job<'_>, copy: &Copy) -> Option<String> {
    let is_ours_to_keep = job.workflow.annotation(KEPT_ANNOTATION).is_none();
    scratch_of(job, copy)
        .filter(|_| is_ours_to_keep)
        .map(|index| format!("At Teardown {}", advice(job, index)))
}

/// What to tell the user once Teardown is over.
pub fn recount(job: Job<'_>) -> Vec<String> {
    kept(job.workflow).map(|index| format!("Stage-out failed, so {}", advice(job, index))).collect()
}

fn advice(job: Job<'_>, index: usize) -> String {
    let name = instance_key(job, index).name;
    let time =
        jiff::SignedDuration::try_from(job.operator.settings.keep_results).unwrap_or_default();
    format!(
        "the storage is kept for {time:#} as {name}. Reach it with `#DW persistentdw name={name}`, \
         and free it with `#DW destroy_persistent name={name}`."
    )
}
