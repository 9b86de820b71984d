//! What `destroy_persistent` does. A job that is cancelled, or fails, destroys nothing.

use std::sync::Arc;

use warren_api::dws::{Cause, PersistentStorageInstance as Instance, WorkflowState};
use warren_meta::Meta;

use super::context::Job;
use crate::names::FAILED_ANNOTATION;
use crate::outcome::{Readiness, Step, of_removal};
use crate::ownership::hand_to;
use crate::persistent;
use crate::persistent::rights;
use crate::storage::await_storages_gone;

pub fn check(job: Job<'_>, name: &str) -> Step {
    let Some(instance) = job.instance(name) else { return Ok(()) };
    Ok(rights::check_owner(&instance, job.workflow.spec.user_id)?)
}

/// Records which instance is to go, if the job enters Teardown from the end of the state before it.
pub fn record_target(job: Job<'_>, name: &str) -> Step {
    if !job.workflow.has_reached(WorkflowState::DataOut) || job.state.destroys.is_some() {
        return Ok(());
    }
    let uid = job.instance(name).map(|instance| instance.uid().to_owned());
    job.record(|state| state.destroys = Some(uid.unwrap_or_default()))
}

/// Why the job destroys nothing, if that is so.
pub fn why_not(job: Job<'_>) -> Option<&'static str> {
    if job.state.refused.is_some() {
        Some("It was in use")
    } else if job.state.destroys.is_none() || job.workflow.spec.hurry {
        Some("The job did not run to its end")
    } else if job.workflow.annotation(FAILED_ANNOTATION).is_some() {
        Some("The job failed")
    } else {
        None
    }
}

pub fn run(job: Job<'_>, name: &str) -> Step {
    let instance = job.instance(name).filter(|it| job.state.destroys.as_deref() == Some(it.uid()));
    let Some(instance) = instance else { return Ok(()) };
    if !instance.is_deleting() {
        if job.workflow.spec.hurry {
            return Ok(());
        }
        rights::check_owner(&instance, job.workflow.spec.user_id)?;
        if let Err(in_use) = rights::check_unused(&instance) {
            // The user is told that the job failed, so it must not go ahead later, when the
            // storage may hold new data.
            job.record(|state| state.refused = Some(Cause::StorageInUse))?;
            return Err(in_use.into());
        }
        if why_not(job).is_some() {
            return Ok(());
        }
    }
    remove(job, &instance)
}

/// Has `instance` destroyed on the job's account. It never succeeds: the instance goes instead.
pub fn remove(job: Job<'_>, instance: &Arc<Instance>) -> Step {
    persistent::destroy(&job, instance, |instance| hand_to(instance, &**job.workflow))?;
    await_gone(job, instance)
}

/// Says what holds up an instance that is being destroyed. Its own error comes first, since it may
/// be stuck before it has got to its NnfStorage, which then has nothing to tell.
pub fn await_gone(job: Job<'_>, instance: &Instance) -> Step {
    let error = of_removal(instance.status.as_ref().and_then(|status| status.error.as_ref()));
    if error.is_none() {
        await_storages_gone(persistent::storage_of(job.observed(), instance).as_slice())?;
    }
    Readiness::new(false, error.cloned()).await_gone(instance, "the storage to be removed")
}
