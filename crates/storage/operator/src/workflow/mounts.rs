//! Mounting the storage of a `jobdw` or a `persistentdw`, on computes and on storage nodes.

use warren_api::dws::labels::OWNER_UID;
use warren_api::dws::{Computes, MountState, WorkflowState};
use warren_api::nnf::labels::{TEARDOWN_STATE, set_teardown_state};
use warren_api::nnf::{
    AccessEnd, AccessTarget, FileSystemType, NnfAccess, NnfAccessSpec, NnfStorage,
};
use warren_api::reference_to;
use warren_directive::copy::Direction;
use warren_directive::request::Request;
use warren_kit::{Key, Meta};
use warren_plan::names::finalizer;
use warren_plan::outcome::{Step, await_child};

use super::computes::await_users;
use super::job::{Job, profiled};
use super::{containers, persistent, staging};
use crate::access::lock;
use crate::allocation::layout;

/// Who mounts a directive's storage.
#[derive(Clone, Copy, PartialEq)]
pub enum Clients {
    Computes,
    Servers,
}

pub async fn advance(job: Job<'_>, state: WorkflowState, index: usize) -> Step {
    match state {
        // A job that only saves kept results runs nowhere.
        WorkflowState::PreRun if job.directives.submission.saves.is_some() => {
            persistent::await_turn(job).await
        }
        WorkflowState::PreRun => {
            unmount_if_due(job, index, Clients::Servers).await?;
            let storage = job.storage(index)?;
            if !is_begun(job, index, Clients::Computes) {
                await_users(job, &storage).await?;
            }
            let on_computes = mount(job, index, Clients::Computes).await;
            match is_shareable(&storage) {
                true => on_computes.and(mount(job, index, Clients::Servers).await),
                false => on_computes,
            }
        }
        WorkflowState::PostRun => {
            unmount_if_due(job, index, Clients::Computes).await?;
            staging::await_success(job, &staging::own_copies(job))?;
            unmount_if_due(job, index, Clients::Servers).await?;
            if is_staged_out(job, index) { Ok(()) } else { persistent::end_turn(job, index).await }
        }
        _ => Ok(()),
    }
}

/// Whether storage nodes can keep it mounted while the job runs.
fn is_shareable(storage: &NnfStorage) -> bool {
    matches!(storage.spec.file_system_type, FileSystemType::Gfs2 | FileSystemType::Lustre)
}

fn key(job: Job<'_>, index: usize, clients: Clients) -> Key {
    let Key { namespace, name } = job.key(index);
    match clients {
        Clients::Computes => Key::new(namespace, name + "-computes"),
        Clients::Servers => Key::new(namespace, name + "-servers"),
    }
}

/// Whether a `copy_out` reads or writes the storage of directive `index`.
fn is_staged_out(job: Job<'_>, index: usize) -> bool {
    let mut ends =
        job.directives.copies(Direction::Out).flat_map(|(_, it)| [&it.source, &it.destination]);
    ends.any(|end| end.directive() == Some(index))
}

/// The state in which storage nodes let go of a mount that they make now.
fn end_of_servers_mount(
    job: Job<'_>,
    index: usize,
    storage: &NnfStorage,
) -> (AccessEnd, WorkflowState) {
    match job.workflow.spec.desired_state {
        // Storage that has had to move is staged in during PreRun.
        WorkflowState::DataIn | WorkflowState::PreRun if !is_shareable(storage) => {
            (AccessEnd::PreRun, WorkflowState::PreRun)
        }
        _ if is_staged_out(job, index) => (AccessEnd::Teardown, WorkflowState::Teardown),
        _ => (AccessEnd::PostRun, WorkflowState::PostRun),
    }
}

/// Succeeds once `clients` have the storage of directive `index` mounted.
pub async fn mount(job: Job<'_>, index: usize, clients: Clients) -> Step {
    let (storage, workflow) = (job.storage(index)?, &job.workflow.spec);
    // What is staged out has been the job's since it ran.
    if workflow.desired_state < WorkflowState::PostRun
        && lock::is_exclusive(&storage)
        && matches!(job.request(index)?, Request::Use(_))
    {
        persistent::await_turn(job).await?;
    }
    let spec = NnfAccessSpec::default()
        .with_desired_state(MountState::Mounted)
        .with_storage_reference(reference_to(&*storage))
        .with_user_id(workflow.user_id)
        .with_group_id(workflow.group_id);
    let metadata = job.metadata(&key(job, index, clients), index, finalizer::ACCESS);
    let mut metadata = profiled(metadata, storage.key());
    let spec = match clients {
        Clients::Computes => spec
            .with_target(AccessTarget::Single)
            .with_client_reference(job.workflow.key().reference::<Computes>())
            .with_mount_path(job.compute_path(index))
            .with_teardown_state(AccessEnd::PostRun),
        Clients::Servers => {
            let (end, state) = end_of_servers_mount(job, index, &storage);
            set_teardown_state(&mut metadata, state);
            let is_lustre = layout::is_lustre(&storage);
            spec.with_target(AccessTarget::All)
                .with_mount_path(if is_lustre { job.server_path(index) } else { String::new() })
                .with_mount_path_prefix(job.server_path(index))
                .with_teardown_state(end)
        }
    };
    let wanted = NnfAccess::default().with_metadata(metadata).with_spec(spec);
    let revive = |access: &mut NnfAccess, wanted: NnfAccess| {
        access.spec.desired_state = wanted.spec.desired_state;
        access.spec.teardown_state = wanted.spec.teardown_state;
        access
            .metadata
            .labels
            .get_or_insert_default()
            .extend(wanted.metadata.labels.into_iter().flatten());
    };
    await_access(&*job.operator.accesses.apply(job.pass, OWNER_UID, wanted, revive).await?)
}

/// Succeeds once `clients` have let go of the storage, unless they are to keep it beyond this state.
async fn unmount_if_due(job: Job<'_>, index: usize, clients: Clients) -> Step {
    let (accesses, state) = (&job.operator.accesses, job.workflow.spec.desired_state);
    let access = accesses.get(job.pass, &key(job, index, clients)).filter(|access| {
        access.label(OWNER_UID) == Some(job.workflow.uid())
            && access.label(TEARDOWN_STATE).is_none_or(|end| end == state.as_str())
    });
    let Some(access) = access else { return Ok(()) };
    if state == WorkflowState::PostRun && access.spec.desired_state == MountState::Mounted {
        containers::await_release(job, index, clients).await?;
    }
    let unmount = |access: &mut NnfAccess| access.spec.desired_state = MountState::Unmounted;
    await_access(&*accesses.update(&access, unmount).await?)
}

/// Whether `clients` have been told to mount the storage.
pub fn is_begun(job: Job<'_>, index: usize, clients: Clients) -> bool {
    job.operator.accesses.get(job.pass, &key(job, index, clients)).is_some()
}

pub fn is_mounted(job: Job<'_>, index: usize, clients: Clients) -> bool {
    job.operator.accesses.get(job.pass, &key(job, index, clients)).is_some_and(|access| {
        access.label(OWNER_UID) == Some(job.workflow.uid())
            && access.spec.desired_state == MountState::Mounted
            && await_access(&access).is_ok()
    })
}

fn await_access(access: &NnfAccess) -> Step {
    let current = access.status.clone().filter(|status| status.state == access.spec.desired_state);
    let status = current.unwrap_or_default();
    await_child(access, status.ready, status.error, &status.waiting_for)
}
