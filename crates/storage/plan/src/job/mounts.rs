//! PreRun and PostRun for a `jobdw` or a `persistentdw`: its storage passes from the storage nodes
//! to the computes, and back.

use warren_api::dws::{MountState, WorkflowState};
use warren_api::nnf::labels::TEARDOWN_STATE;
use warren_directive::copy::Direction;
use warren_meta::Meta;

use super::accesses::Clients;
use super::context::Job;
use super::{accesses, computes, containers, instances, staging};
use crate::outcome::{Stall, Step};
use crate::storage::{await_access, is_shareable};

pub fn mount(job: Job<'_>, index: usize) -> Step {
    // A job that only saves kept results runs nowhere.
    if job.directives.submission.saves.is_some() {
        return instances::lock_all(job);
    }
    unmount_if_due(job, index, Clients::Servers)?;
    let storage = job.storage(index)?;
    if accesses::find(job, index, Clients::Computes).is_none() {
        computes::await_users(job, &storage)?;
    }
    staging::rounds::check(job, index)?;
    let on_computes = accesses::mount(job, index, Clients::Computes)
        .and_then(|()| instances::note_mounted(job, index));
    match is_shareable(&storage) {
        true => on_computes.and(accesses::mount(job, index, Clients::Servers)),
        false => on_computes,
    }
}

pub fn unmount(job: Job<'_>, index: usize) -> Step {
    staging::rounds::stop(job, index)?;
    // A compute unmounts only once it has made the copies that the job asked it for.
    unmount_if_due(job, index, Clients::Computes)?;
    match staging::offloads::await_all(job) {
        // A failure here would keep the job's other results from being saved. DataOut reports it.
        Err(Stall::Failed(_)) if job.directives.copies(Direction::Out).next().is_some() => {}
        outcome => outcome?,
    }
    unmount_if_due(job, index, Clients::Servers)?;
    if accesses::is_staged_out(job, index) { Ok(()) } else { instances::unlock(job, index) }
}

/// Succeeds once `clients` have unmounted the storage, unless they are to keep it beyond this state.
fn unmount_if_due(job: Job<'_>, index: usize, clients: Clients) -> Step {
    let state = job.desired_state();
    let access = accesses::find(job, index, clients)
        .filter(|access| access.label(TEARDOWN_STATE).is_none_or(|end| end == state.as_str()));
    let Some(access) = access else { return Ok(()) };
    if state == WorkflowState::PostRun && access.spec.desired_state == MountState::Mounted {
        containers::await_release(job, index, clients)?;
    }
    job.update(&access, |access| access.spec.desired_state = MountState::Unmounted)?;
    await_access(&access)
}
