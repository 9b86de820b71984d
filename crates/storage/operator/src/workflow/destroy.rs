//! What `destroy_persistent` does. A job that is cancelled, or fails, destroys nothing.

use std::sync::Arc;

use warren_api::dws::{PersistentStorageInstance as Instance, Workflow, WorkflowState};
use warren_kit::Meta;
use warren_plan::names::FAILED_ANNOTATION;
use warren_plan::outcome::Step;

use super::job::Job;
use crate::allocation;
use crate::ownership::{hand_to, held_up_by, of_removal};
use crate::persistent::{self, rights};

/// On a Workflow that went through every state, the UID of the instance that it is to destroy.
const DOOMED: &str = "warren.internal/destroys";
/// On a Workflow that found the instance in use. Its user has been told that it failed, so it
/// must not go ahead later, when the storage may hold new data.
const REFUSED: &str = "warren.internal/refused";

pub fn check(job: Job<'_>, name: &str) -> Step {
    let instance = job.operator.instances.get(job.pass, &job.instance_key(name));
    Ok(instance
        .map_or(Ok(()), |instance| rights::check_owner(&instance, job.workflow.spec.user_id))?)
}

/// Marks `noted` if the job is entering Teardown from the end of the state before it.
pub fn take_note(job: Job<'_>, name: &str, noted: &mut Workflow) {
    let status = job.workflow.status.as_ref();
    let ran_through = status.is_some_and(|s| s.state == Some(WorkflowState::DataOut) && s.ready);
    if ran_through && noted.annotation(DOOMED).is_none() {
        let instance = job.operator.instances.get(job.pass, &job.instance_key(name));
        noted.set_annotation(DOOMED, instance.as_ref().map_or("", |instance| instance.uid()));
    }
}

/// Why the job destroys nothing, if that is so.
pub fn why_not(workflow: &Workflow) -> Option<&'static str> {
    if workflow.annotation(REFUSED).is_some() {
        Some("It was in use")
    } else if workflow.annotation(DOOMED).is_none() || workflow.spec.hurry {
        Some("The job did not run to its end")
    } else if workflow.annotation(FAILED_ANNOTATION).is_some() {
        Some("The job failed")
    } else {
        None
    }
}

pub async fn run(job: Job<'_>, name: &str) -> Step {
    let Job { operator, pass, workflow, .. } = job;
    let instance = operator.instances.get(pass, &job.instance_key(name));
    let Some(instance) = instance.filter(|i| workflow.annotation(DOOMED) == Some(i.uid())) else {
        return Ok(());
    };
    if !instance.is_deleting() {
        if workflow.spec.hurry {
            return Ok(());
        }
        rights::check_owner(&instance, workflow.spec.user_id)?;
        if let Err(in_use) = rights::check_unused(&instance) {
            operator.workflows.update(workflow, |w| w.set_annotation(REFUSED, "true")).await?;
            return Err(in_use.into());
        }
        if why_not(workflow).is_some() {
            return Ok(());
        }
    }
    remove(job, &instance).await
}

/// Has `instance` destroyed on the job's account. It never succeeds: the instance goes instead.
pub async fn remove(job: Job<'_>, instance: &Arc<Instance>) -> Step {
    let Job { operator, workflow, .. } = job;
    if !instance.is_deleting() {
        persistent::destroy(operator, instance, |instance| hand_to(instance, &**workflow)).await?;
    }
    await_gone(job, instance)
}

/// Says what holds up an instance that is being destroyed. Its own error comes first, since it may
/// be stuck before it has got to its NnfStorage, which then has nothing to tell.
pub fn await_gone(job: Job<'_>, instance: &Instance) -> Step {
    let error = of_removal(instance.status.as_ref().and_then(|status| status.error.as_ref()));
    if error.is_none() {
        allocation::await_gone(
            persistent::storage_of(job.operator, job.pass, instance).as_slice(),
        )?;
    }
    held_up_by(instance, error, "")
}
