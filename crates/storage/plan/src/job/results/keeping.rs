//! Turning a job's storage into kept storage, and freeing kept storage once it has been saved.

use std::sync::Arc;

use jiff::Timestamp;
use warren_api::dws::{
    KeptReason, KeptResults, PersistentStorageInstance as Instance, Servers, StorageType, Unsaved,
    Verdict,
};
use warren_api::nnf::{NnfStorage, NnfStorageProfile};
use warren_directive::record::Record;
use warren_directive::request::Request;
use warren_directive::submission::{JOB_ID, Saving};
use warren_meta::{Error, Meta};

use crate::job::context::Job;
use crate::job::destroy;
use crate::kept::{EXPIRES, KEPT_FROM};
use crate::outcome::{Stall, Step};
use crate::ownership::hand_to;
use crate::persistent::rights;
use crate::planner::Notice;
use crate::{failure, kept, persistent};

/// Hands what is to be kept to a new owner. Nothing may have it mounted any more, or it could be
/// saved while the job still writes to it.
pub fn keep(job: Job<'_>, verdict: &Verdict) -> Step {
    for unsaved in &verdict.unsaved {
        let key = job.key(unsaved.storage);
        let storage = job.get::<NnfStorage>(&key).filter(|it| job.owns(&**it) && !it.is_deleting());
        let (Some(storage), Ok(Request::Scratch(scratch))) =
            (storage, job.request(unsaved.storage))
        else {
            continue;
        };
        let instance = new_owner(job, unsaved, scratch.storage_type)?;
        if let Some(profile) = job.get::<NnfStorageProfile>(&key) {
            job.update(&profile, |profile| hand_to(profile, &*instance))?;
        }
        if let Some(servers) = job.get::<Servers>(&key) {
            job.update(&servers, |servers| {
                hand_to(servers, &*instance);
                persistent::mark_as_placing(servers, &instance);
            })?;
        }
        // The storage comes last, as its new owner is what marks all this as done.
        let adopt = |storage: &mut NnfStorage| {
            hand_to(storage, &*instance);
            storage.spec.sealed = true;
        };
        let notice = Notice { reason: "ResultsKept", text: advice(&instance) };
        job.with_notice(notice, || job.update(&storage, adopt))?;
    }
    Ok(())
}

/// The instance that is to hold `unsaved`, once it exists.
fn new_owner(job: Job<'_>, unsaved: &Unsaved, storage_type: StorageType) -> Step<Arc<Instance>> {
    let (workflow, index) = (job.workflow, unsaved.storage);
    let (key, user) = (job.instance_key(&kept::name_for(workflow, index)), workflow.spec.user_id);
    let directive = &job.directives.lines[index];
    let mut wanted = persistent::new_instance(&key, directive, storage_type, user);
    let (storage, mounted_at) = (key.name.clone(), job.seen_path(index));
    wanted.spec.kept =
        Some(record(job, unsaved, Saving { storage, mounted_at, is_redirected: false }));
    wanted.set_annotation(KEPT_FROM, workflow.name());
    if let Some(time) = job.settings.keep_results {
        let expiry = job.timers.now.0.saturating_add(time).unwrap_or(Timestamp::MAX);
        wanted.set_annotation(EXPIRES, format!("{expiry:.0}"));
    }
    let instance = match job.fresh::<Instance>(&key)? {
        Some(existing) => existing,
        None => {
            job.ensure(wanted)?;
            // Only an instance that has been deleted, and is still in view, comes this far.
            return Err(Error::Stale { kind: "PersistentStorageInstance".into(), key }.into());
        }
    };
    match (instance.spec.user_id, instance.annotation(KEPT_FROM)) == (user, Some(workflow.name())) {
        true => Ok(instance),
        false => Err(Error::NotOurs { kind: "PersistentStorageInstance".into(), key }.into()),
    }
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
pub fn conclude_saving(job: Job<'_>, verdict: &Verdict) -> Step {
    let Some((saving, instance)) = being_saved(job) else { return Ok(()) };
    let Some(unsaved) = verdict.unsaved.first() else {
        // If another job is reading it, it stays for its user to free.
        let is_free = instance.is_deleting() || rights::check_unused(&instance).is_ok();
        let freed = if is_free { destroy::remove(job, &instance) } else { Ok(()) };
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
        job.update(&instance, renew)?;
    }
    Ok(())
}

/// Keeps a delay in freeing the storage `name` from being taken for a failure to save it.
fn although_saved(stall: Stall, name: &str) -> Stall {
    match stall {
        Stall::Waiting(wait) => wait.followed_by("; the results are saved").into(),
        Stall::Failed(mut error) => {
            error.user_message = format!(
                "the results are saved, but {name} cannot be freed yet: {}",
                error.user_message
            );
            Stall::Failed(error)
        }
        Stall::Api(_) | Stall::Acting => stall,
    }
}

fn being_saved(job: Job<'_>) -> Option<(&Saving, Arc<Instance>)> {
    let saving = job.directives.submission.saves.as_ref()?;
    let instance = job.instance(&saving.storage)?;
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
        _ => job
            .instance(&kept::name_for(job.workflow, unsaved.storage))
            .map(|instance| advice(&instance)),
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
