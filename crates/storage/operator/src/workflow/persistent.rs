//! What `create_persistent` and `persistentdw` do in each state.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use warren_api::dws::labels::OWNER_UID;
use warren_api::dws::{
    PersistentStorageInstance as Instance, StorageType, Workflow, WorkflowState,
};
use warren_api::nnf::labels::STANDALONE_MGT;
use warren_directive::request::{NewStorage, Request, Use};
use warren_kit::Meta;
use warren_plan::counts;
use warren_plan::names::{DRIVER, finalizer};
use warren_plan::outcome::{Stall, Step, await_child};

use super::job::{Deleted, Job, profiled};
use super::{mounts, setup};
use crate::access::lock;
use crate::allocation::layout::is_lustre;
use crate::ownership::children;
use crate::persistent::TURN;
use crate::persistent::rights::{self, Error};
use crate::placement::Inventory;
use crate::{allocation, persistent, survey};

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
            let instance = usable(job, &used.name)?;
            let servers = children(&job.operator.servers, job.pass, &*instance);
            if servers.iter().all(|servers| servers.spec.allocation_sets.is_empty()) {
                // Until then nobody can say where the job's computes have to be.
                return Err(Stall::Waiting(format!(
                    "the job that creates {} to be placed",
                    used.name
                )));
            }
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
    if !is_lustre(&storage) && job.directives.submission.saves.is_none() {
        let computes = job.latest(&operator.computes, &job.workflow.key()).await?;
        let nodes = storage.spec.allocation_sets.iter().flat_map(|set| &set.nodes);
        let counts = counts::by_node(nodes.map(|node| (&*node.name, node.count)));
        let storages = operator.storages.all(pass);
        let inventory = Inventory::new(&storages);
        inventory.check_attached(counts, &computes.data)?;
        survey::check_served(operator, pass, &inventory, &computes.data)?;
    }
    Ok(())
}

fn consumer(job: Job<'_>, index: usize) -> ObjectReference {
    job.key(index).reference::<Workflow>()
}

/// Succeeds once the job has to itself all the persistent XFS that it uses. The lock of one mount
/// is not enough, as another job could slip in between staging and running. They are taken in the
/// order of their names, so that two jobs cannot each hold what the other waits for.
pub async fn await_turn(job: Job<'_>) -> Step {
    let Job { operator, pass, .. } = job;
    let used = job.directives.all().filter_map(|(_, request)| match request {
        Request::Use(used) => Some((&used.name, used.first)),
        _ => None,
    });
    for (name, index) in used.collect::<BTreeMap<_, _>>() {
        let instance = operator.instances.get(pass, &job.instance_key(name));
        let Some(instance) = instance.filter(|i| i.spec.fs_type == StorageType::Xfs) else {
            continue;
        };
        let own = job.key(index).name;
        if let Some(other) = persistent::turn_holder(&instance).filter(|holder| *holder != own) {
            let job_name = other.rsplit_once('-').map_or(other, |(name, _)| name);
            let holders = lock::holders(operator, pass, &*job.storage(index)?);
            let by = holders
                .first()
                .map(|access| format!(", mounted by the NnfAccess {}", access.key()));
            let by = by.unwrap_or_default();
            return Err(Stall::Waiting(format!(
                "the Workflow {job_name} to finish with {name}{by}"
            )));
        }
        operator.instances.update(&instance, |i| i.set_annotation(TURN, own)).await?;
    }
    Ok(())
}

/// Lets the next job have the storage of directive `index`.
pub async fn end_turn(job: Job<'_>, index: usize) -> Step {
    if let Ok(Request::Use(used)) = job.request(index)
        && let Some(instance) = job.operator.instances.get(job.pass, &job.instance_key(&used.name))
        && instance.annotation(TURN) == Some(&job.key(index).name)
    {
        job.operator.instances.update(&instance, |i| i.remove_annotation(TURN)).await?;
    }
    Ok(())
}

pub async fn leave_all(job: Job<'_>) -> Step {
    for (index, request) in job.directives.all() {
        if let Request::Use(used) = request {
            end_turn(job, index).await?;
            let key = job.instance_key(&used.name);
            persistent::remove_consumer(job.operator, job.pass, &key, &consumer(job, index))
                .await?;
        }
    }
    Ok(())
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
