//! Turning a job's storage into kept storage, and freeing kept storage once it has been saved.

use std::sync::Arc;

use jiff::Timestamp;
use warren_api::dws::labels::OWNER_UID;
use warren_api::dws::{KeptReason, KeptResults, PersistentStorageInstance as Instance};
use warren_directive::record::Record;
use warren_directive::request::Request;
use warren_directive::submission::{JOB_ID, Saving};
use warren_kit::Error::NotOurs;
use warren_kit::{Key, Meta};
use warren_plan::failure;
use warren_plan::fate::Unsaved;
use warren_plan::kept::{self, EXPIRES, KEPT_FROM};
use warren_plan::outcome::{Stall, Step};

use super::{Job, Verdict};
use crate::ownership::hand_to;
use crate::persistent::{self, rights};
use crate::workflow::destroy;

/// The names of the job's NnfStorages that must not be removed.
pub fn spared(job: Job<'_>, verdict: &Verdict) -> Vec<Key> {
    verdict.unsaved.iter().map(|unsaved| job.key(unsaved.storage)).collect()
}

/// Hands what is to be kept to a new owner. Nothing may have it mounted any more, or it could be
/// saved while the job still writes to it.
pub async fn keep(job: Job<'_>, verdict: &Verdict) -> Step {
    let Job { operator, pass, workflow, .. } = job;
    for unsaved in &verdict.unsaved {
        let (index, key) = (unsaved.storage, job.key(unsaved.storage));
        let storage = operator.nnf_storages.get(pass, &key);
        let storage =
            storage.filter(|s| s.label(OWNER_UID) == Some(workflow.uid()) && !s.is_deleting());
        let (Some(storage), Ok(Request::Scratch(scratch))) = (storage, job.request(index)) else {
            continue;
        };

        let (name, user) = (kept::name_for(workflow, index), workflow.spec.user_id);
        let directive = &job.directives.lines[index];
        let mut instance =
            persistent::describe(&job.instance_key(&name), directive, scratch.storage_type, user);
        let saving =
            Saving { storage: name, mounted_at: job.compute_path(index), is_redirected: false };
        instance.spec.kept = Some(record(job, unsaved, saving));
        instance.set_annotation(KEPT_FROM, workflow.name());
        if let Some(time) = operator.settings.keep_results {
            let expiry = Timestamp::now().saturating_add(time).unwrap_or(Timestamp::MAX);
            instance.set_annotation(EXPIRES, format!("{expiry:.0}"));
        }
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
        let adopt = |storage: &mut warren_api::nnf::NnfStorage| {
            hand_to(storage, &*instance);
            storage.spec.sealed = true;
        };
        operator.nnf_storages.update(&storage, adopt).await?;
        operator.workflows.warn_and_log(workflow, "ResultsKept", &advice(&instance)).await;
    }
    Ok(())
}

fn record(job: Job<'_>, unsaved: &Unsaved, saving: Saving) -> KeptResults {
    let (workflow, copies) = (job.workflow, unsaved.copies.as_deref());
    let (directives, mut submission) =
        kept::owed_copies(job.directives, &saving.storage, copies.unwrap_or_default());
    submission.saves = Some(saving);
    KeptResults::default()
        .with_workflow(workflow.name())
        .with_wlm_id(&workflow.spec.wlm_id)
        .with_job_id(submission.variable(JOB_ID).unwrap_or_default())
        .with_group_id(workflow.spec.group_id)
        .with_reason(unsaved.reason)
        .with_message(&unsaved.message)
        .with_job_failed(failure::has_failed(workflow))
        .with_directives(if copies.is_some() { directives } else { Vec::new() })
        .with_submission(submission.encode())
}

/// Ends a job that was to save kept storage: that is freed if all is saved, and otherwise its
/// record says what is still owed.
pub async fn conclude_saving(job: Job<'_>, verdict: &Verdict) -> Step {
    let Some((saving, instance)) = being_saved(job) else { return Ok(()) };
    let Some(unsaved) = verdict.unsaved.first() else {
        // If another job is reading it, it stays for its user to free.
        let is_free = instance.is_deleting() || rights::check_unused(&instance).is_ok();
        let freed = if is_free { destroy::remove(job, &instance).await } else { Ok(()) };
        return freed.map_err(|stall| although_saved(stall, &saving.storage));
    };
    if !saving.is_redirected && unsaved.reason != KeptReason::NeverCopied {
        let KeptResults { reason, message, directives, submission, .. } =
            record(job, unsaved, saving.clone());
        let renew = |instance: &mut Instance| {
            let kept = instance.spec.kept.get_or_insert_default();
            (kept.reason, kept.message, kept.directives, kept.submission) =
                (reason, message, directives, submission);
        };
        job.operator.instances.update(&instance, renew).await?;
    }
    Ok(())
}

/// Keeps a delay in freeing the storage `name` from being taken for a failure to save it.
fn although_saved(stall: Stall, name: &str) -> Stall {
    match stall {
        Stall::Waiting(cause) => Stall::Waiting(format!("{cause}; the results are saved")),
        Stall::Failed(mut error) => {
            error.user_message = format!(
                "the results are saved, but {name} cannot be freed yet: {}",
                error.user_message
            );
            Stall::Failed(error)
        }
        Stall::Api(_) => stall,
    }
}

fn being_saved(job: Job<'_>) -> Option<(&Saving, Arc<Instance>)> {
    let saving = job.directives.submission.saves.as_ref()?;
    let instance = job.operator.instances.get(job.pass, &job.instance_key(&saving.storage))?;
    let is_own = instance.spec.kept.is_some() && instance.spec.user_id == job.workflow.spec.user_id;
    is_own.then_some((saving, instance))
}

/// What to tell the user of unsaved results once Teardown is over.
pub fn report(job: Job<'_>, verdict: &Verdict) -> Vec<String> {
    if let Some((saving, instance)) = being_saved(job) {
        return vec![match verdict.unsaved.is_empty() {
            true => format!(
                "The results are saved, but {} is in use and was not freed.",
                saving.storage
            ),
            false => advice(&instance),
        }];
    }
    let each = verdict.unsaved.iter().filter_map(|unsaved| match job.request(unsaved.storage) {
        Ok(Request::Use(used)) => Some(format!(
            "The results are still on the persistent storage {}, since {}.",
            used.name,
            unsaved.reason.explanation()
        )),
        _ => {
            let key = job.instance_key(&kept::name_for(job.workflow, unsaved.storage));
            job.operator.instances.get(job.pass, &key).map(|instance| advice(&instance))
        }
    });
    each.collect()
}

fn advice(instance: &Instance) -> String {
    let (name, kept) = (instance.name(), instance.spec.kept.clone().unwrap_or_default());
    let until =
        instance.annotation(EXPIRES).map(|time| format!(" until {time}")).unwrap_or_default();
    let since =
        kept.reason.map(|reason| format!(", since {}", reason.explanation())).unwrap_or_default();
    format!(
        "The results are kept as {name}{until}{since}. Save them with `{}`, or delete them with `{}`.",
        kept::saving_command(name, &kept),
        kept::freeing_command(name, &kept),
    )
}
