//! What `create_persistent`, `persistentdw` and `destroy_persistent` do in each state.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use warren_api::dws::labels::OWNER_UID;
use warren_api::dws::{PersistentStorageInstance as Instance, Workflow, WorkflowState};
use warren_api::nnf::FileSystemType;
use warren_api::nnf::labels::STANDALONE_MGT;
use warren_kit::Meta;

use super::job::{Deleted, Job, profiled};
use super::{mounts, setup};
use crate::directive::request::{NewStorage, Request, Use};
use crate::names::{DRIVER, finalizer};
use crate::operator::ownership::{children, hand_to, of_removal, remove};
use crate::operator::persistent::rights::{self, Error};
use crate::operator::placement::{Inventory, counts_by_node};
use crate::operator::{allocation, persistent};
use crate::outcome::{Step, await_child};

/// On a Workflow that went through every state before Teardown.
pub const RAN_THROUGH: &str = "warren.internal/ran-through";

pub async fn create(job: Job<'_>, state: WorkflowState, index: usize, wanted: &NewStorage) -> Step {
    if state != WorkflowState::Setup {
        return setup::break_down(job, index).await;
    }
    let key = job.instance_key(&wanted.name);
    let instance = job.operator.instances.get(job.pass, &key);
    let instance = instance.ok_or_else(|| Deleted("PersistentStorageInstance", key.clone()))?;
    rights::check_owner(&instance, job.workflow.spec.user_id)?;
    match persistent::storage_of(job.operator, job.pass, &instance) {
        Some(storage) => allocation::await_made(&storage)?,
        None => {
            let metadata = job.metadata_under(&*instance, &key, index, finalizer::STORAGE);
            setup::allocate(job, index, wanted.storage_type, profiled(metadata, key)).await?;
        }
    }
    await_child(&*instance, persistent::is_active(&instance), None, "")
}

pub async fn use_existing(job: Job<'_>, state: WorkflowState, index: usize, used: &Use) -> Step {
    match state {
        WorkflowState::Proposal => {
            usable(job, &used.name)?;
            setup::break_down(job, index).await
        }
        _ if used.first != index => Ok(()),
        WorkflowState::Setup => join(job, index, &used.name).await,
        _ => mounts::advance(job, state, index).await,
    }
}

/// The instance, if the job may use it.
pub fn usable(job: Job<'_>, name: &str) -> Result<Arc<Instance>, Error> {
    let instance = persistent::find(job.operator, job.pass, &job.instance_key(name))?;
    rights::check_user(&instance, job.workflow.spec.user_id, job.workflow.spec.group_id)?;
    match instance.label(STANDALONE_MGT) {
        Some(_) => Err(Error::Standalone(name.into())),
        None => Ok(instance),
    }
}

async fn join(job: Job<'_>, index: usize, name: &str) -> Step {
    let Job { operator, pass, .. } = job;
    let instance = usable(job, name).map_err(|error| match error {
        Error::Missing(_) => Error::Vanished(name.into()),
        other => other,
    })?;
    persistent::add_consumer(operator, &instance, consumer(job, index)).await?;
    let storage = job.storage(index)?;
    allocation::await_made(&storage)?;
    if storage.spec.file_system_type != FileSystemType::Lustre {
        let computes = job.latest(&operator.computes, &job.workflow.key()).await?;
        let nodes = storage.spec.allocation_sets.iter().flat_map(|set| &set.nodes);
        let counts = counts_by_node(nodes.map(|node| (&*node.name, node.count)));
        Inventory::new(&operator.storages.all(pass)).check_attached(counts, &computes.data)?;
    }
    Ok(())
}

fn consumer(job: Job<'_>, index: usize) -> ObjectReference {
    job.key(index).reference::<Workflow>()
}

pub async fn leave_all(job: Job<'_>) -> Step {
    for (index, request) in Request::all(&job.workflow.spec.dw_directives) {
        if let Request::Use(used) = request {
            let key = job.instance_key(&used.name);
            persistent::remove_consumer(job.operator, job.pass, &key, &consumer(job, index))
                .await?;
        }
    }
    Ok(())
}

pub fn check_destroyable(job: Job<'_>, name: &str) -> Step {
    let instance = job.operator.instances.get(job.pass, &job.instance_key(name));
    Ok(instance
        .map_or(Ok(()), |instance| rights::check_owner(&instance, job.workflow.spec.user_id))?)
}

/// At Teardown, lets storage that the job has made outlive it.
pub async fn keep_created(job: Job<'_>) -> Step {
    let entries = job.workflow.status.iter().flat_map(|status| &status.drivers);
    let mut earlier =
        entries.filter(|e| e.driver_id == DRIVER && e.watch_state != WorkflowState::Teardown);
    let breakdown = job.operator.breakdowns.get(job.pass, &job.key(0));
    let breakdown = breakdown.filter(|b| b.label(OWNER_UID) == Some(job.workflow.uid()));
    if let Some(breakdown) = breakdown.filter(|_| earlier.all(|entry| entry.completed)) {
        for instance in children(&job.operator.instances, job.pass, &*breakdown) {
            job.operator.instances.update(&instance, persistent::set_free).await?;
        }
    }
    Ok(())
}

/// Whether a job that asks to destroy storage was neither cancelled nor failed.
pub fn may_destroy(workflow: &Workflow) -> bool {
    workflow.annotation(RAN_THROUGH).is_some() && !workflow.spec.hurry
}

pub async fn destroy(job: Job<'_>, name: &str) -> Step {
    let Job { operator, pass, workflow } = job;
    if may_destroy(workflow)
        && let Some(instance) = operator.instances.fetch(&job.instance_key(name)).await?
    {
        rights::check_owner(&instance, workflow.spec.user_id)?;
        // The cache has it now, and reading it there brings the next pass.
        operator.instances.get(pass, &instance.key());
        rights::check_unused(&instance)?;
        persistent::destroy(operator, &instance, |instance| hand_to(instance, &**workflow)).await?;
    }
    await_destroyed(job).await
}

pub async fn await_destroyed(job: Job<'_>) -> Step {
    let Job { operator, pass, workflow } = job;
    for instance in remove(&operator.instances, pass, &**workflow).await? {
        allocation::await_gone(&children(&operator.nnf_storages, pass, &*instance))?;
        let error = of_removal(instance.status.as_ref().and_then(|status| status.error.as_ref()));
        await_child(&*instance, false, error.cloned(), "")?;
    }
    Ok(())
}
