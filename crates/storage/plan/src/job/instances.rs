//! A job's use of persistent storage: joining it, having it to itself, and leaving it.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use warren_api::dws::{
    Blocker, DirectiveBreakdown, PersistentStorageInstance as Instance, Servers, Storage,
    StorageType, Workflow, WorkflowState,
};
use warren_api::nnf::labels::STANDALONE_MGT;
use warren_directive::request::{Request, Use};
use warren_meta::Meta;

use super::context::Job;
use super::{computes, growth};
use crate::layout::Layout;
use crate::names::{CUT_OFF_ANNOTATION, DRIVER, workflow_of_consumer};
use crate::outcome::{Stall, Step};
use crate::persistent::rights;
use crate::placement::{Inventory, survey};
use crate::storage::{await_made, is_for_one_machine};
use crate::wait::Wait;
use crate::{counts, persistent};

/// The instance, if the job may use it.
pub fn usable(job: Job<'_>, name: &str) -> Result<Arc<Instance>, rights::Error> {
    let instance = persistent::find(job.observed(), &job.instance_key(name))?;
    rights::check_user(&instance, job.workflow.spec.user_id, job.workflow.spec.group_id)?;
    match instance.label(STANDALONE_MGT) {
        Some(_) => Err(rights::Error::Standalone(name.into())),
        None => Ok(instance),
    }
}

/// Until the instance is placed, nobody can say where the job's computes have to be.
pub fn await_placed(job: Job<'_>, used: &Use) -> Step {
    let instance = usable(job, &used.name)?;
    // One machine cannot mount a device both ways, and the storage node mounts it for every job.
    if used.is_read_only && instance.spec.fs_type == StorageType::Gfs2 {
        return Err(rights::Error::NotForReading(used.name.clone()).into());
    }
    match job.children::<Servers>(&*instance).iter().all(|it| it.spec.allocation_sets.is_empty()) {
        true => Err(Wait::Placement(Blocker::of(&*instance)).into()),
        false => Ok(()),
    }
}

/// Succeeds once the job is a consumer of the instance, and its computes can reach it.
pub fn join(job: Job<'_>, index: usize, name: &str) -> Step {
    let instance = usable(job, name).map_err(|error| match error {
        rights::Error::Missing(_) => rights::Error::Vanished(name.into()),
        other => other,
    })?;
    persistent::add_consumer(&job, &instance, &consumer(job, index))?;
    let storage = job.storage(index)?;
    await_made(&storage)?;
    growth::await_settled(job, &storage)?;
    if Layout::of_storage(&storage) == Layout::PerCompute
        && job.directives.submission.saves.is_none()
    {
        let listed = computes::latest(job)?;
        let nodes = storage.spec.allocation_sets.iter().flat_map(|set| &set.nodes);
        let held = counts::by_node(nodes.map(|node| (&*node.name, node.count)));
        let storages = job.all::<Storage>();
        let mut inventory = Inventory::new(&storages);
        inventory.network = computes::network(job, storage.spec.file_system_type, &listed.data);
        inventory.check_attached(held, &listed.data)?;
        survey::check_served(job.observed(), &inventory, &listed.data)?;
    }
    Ok(())
}

fn consumer(job: Job<'_>, index: usize) -> ObjectReference {
    job.key(index).reference::<Workflow>()
}

/// Succeeds once it is the job's turn at all the exclusive storage that it uses: alone, or beside
/// other readers. The lock of one mount is not enough, as another job could slip in between staging
/// and running. The locks are taken in the order of their names, so that two jobs cannot each hold
/// what the other waits for.
pub fn lock_all(job: Job<'_>) -> Step {
    let used = job.directives.all().filter_map(|(_, request)| match request {
        Request::Use(used) => Some((&used.name, used)),
        _ => None,
    });
    for (name, used) in used.collect::<BTreeMap<_, _>>() {
        let Some(instance) =
            job.instance(name).filter(|it| is_for_one_machine(it.spec.fs_type.into()))
        else {
            continue;
        };
        let (own, readers) = (job.key(used.first).name, persistent::readers(&instance));
        let wait_for = |other: &str| {
            let job = workflow_of_consumer(&job.instance_key(other));
            Err(Stall::from(Wait::StorageLock { job, storage: name.clone() }))
        };
        match persistent::lock_holder(&instance).filter(|holder| *holder != own) {
            _ if readers.contains(&&*own) => {}
            Some(writer) => return wait_for(writer),
            // Readers cannot replay a log, and would miss what is in it.
            None if used.is_read_only && instance.annotation(persistent::UNCLEAN).is_some() => {
                return Err(rights::Error::Unclean(name.clone()).into());
            }
            None if used.is_read_only => {
                job.update(&instance, |it| {
                    persistent::set_readers(it, &[&readers[..], &[&own]].concat())
                })?;
            }
            None => {
                // The lock keeps new readers out while the earlier ones finish.
                job.update(&instance, |it| it.set_annotation(persistent::LOCK, own))?;
                readers.first().map_or(Ok(()), |reader| wait_for(reader))?;
            }
        }
    }
    Ok(())
}

/// Records that the storage of directive `index` is mounted, which for a writer replays its log.
pub fn note_mounted(job: Job<'_>, index: usize) -> Step {
    let Ok(Request::Use(used)) = job.request(index) else { return Ok(()) };
    let unclean = job
        .instance(&used.name)
        .filter(|it| !used.is_read_only && it.annotation(persistent::UNCLEAN).is_some());
    unclean.map_or(Ok(()), |it| job.update(&it, |it| it.remove_annotation(persistent::UNCLEAN)))
}

/// Lets the next job have the storage of directive `index`.
pub fn unlock(job: Job<'_>, index: usize) -> Step {
    let Ok(Request::Use(used)) = job.request(index) else { return Ok(()) };
    let Some(instance) = job.instance(&used.name) else { return Ok(()) };
    let (own, mut readers) = (job.key(index).name, persistent::readers(&instance));
    if instance.annotation(persistent::LOCK) == Some(&own) {
        job.update(&instance, |it| {
            it.remove_annotation(persistent::LOCK);
            if job.workflow.annotation(CUT_OFF_ANNOTATION).is_some() {
                it.set_annotation(persistent::UNCLEAN, "true");
            }
        })?;
    } else if readers.contains(&&*own) {
        readers.retain(|reader| *reader != own);
        job.update(&instance, |it| persistent::set_readers(it, &readers))?;
    }
    Ok(())
}

pub fn leave_all(job: Job<'_>) -> Step {
    for (index, request) in job.directives.all() {
        if let Request::Use(used) = request {
            unlock(job, index)?;
            persistent::remove_consumer(
                &job,
                &job.instance_key(&used.name),
                &consumer(job, index),
            )?;
        }
    }
    Ok(())
}

/// At Teardown, lets storage that the job has made outlive it.
pub fn keep_created(job: Job<'_>) -> Step {
    let entries = job.workflow.status.iter().flat_map(|status| &status.drivers);
    let mut earlier =
        entries.filter(|e| e.driver_id == DRIVER && e.watch_state != WorkflowState::Teardown);
    let breakdown = job.get::<DirectiveBreakdown>(&job.key(0)).filter(|it| job.owns(&**it));
    match breakdown.filter(|_| earlier.all(|entry| entry.completed)) {
        Some(breakdown) => job.update_all(&job.children(&*breakdown), persistent::set_free),
        None => Ok(()),
    }
}
