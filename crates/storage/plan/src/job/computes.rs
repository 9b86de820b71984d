//! A job's Computes: making it, and waiting for the scheduler to fill it in.

use std::sync::Arc;

use warren_api::dws::{
    ComputeNode, Computes, Servers, Storage, WorkflowState, WorkflowStatus, labels,
};
use warren_api::nnf::{FileSystemType, NnfStorage};
use warren_api::reference_to;
use warren_directive::request::Request;
use warren_meta::Meta;
use warren_meta::time::Timers;

use super::context::Job;
use crate::layout::Layout;
use crate::names::PLACED_ANNOTATION;
use crate::outcome::Step;
use crate::ownership::owned_by;
use crate::placement::Inventory;
use crate::placement::network::{Network, Obstacle};
use crate::placement::survey;
use crate::wait::Wait;
use crate::{deadline, placement};

pub fn provide(job: Job<'_>, status: &mut WorkflowStatus) -> Step {
    if job.desired_state() == WorkflowState::Proposal {
        let mut metadata = owned_by(&**job.workflow, &job.workflow.key());
        metadata.labels.get_or_insert_default().extend(labels::serving(job.workflow));
        let computes = job.ensure(Computes::default().with_metadata(metadata))?;
        status.computes = Some(reference_to(&*computes));
    }
    Ok(())
}

pub fn latest(job: Job<'_>) -> Step<Arc<Computes>> {
    job.latest(&job.workflow.key())
}

/// The network as the job's `computes` have it for its storage of the type `content`.
pub fn network(job: Job<'_>, content: FileSystemType, computes: &[ComputeNode]) -> Network {
    let mut network = Network::of(job.observed(), content, computes);
    // All of a job's storage lies together, and its containers run on the computes' own storage nodes.
    for (_, request) in job.directives.all() {
        match request {
            Request::Container(_) => network.ban = Some(Obstacle::Containers),
            Request::Scratch(it) if !Layout::of(it.storage_type.into()).is_job_wide() => {
                network.carry(it.storage_type.into());
            }
            _ => {}
        }
    }
    network
}

/// The computes that are to use `storage`, once they are known.
pub fn await_users(job: Job<'_>, storage: &NnfStorage) -> Step<Arc<Computes>> {
    let servers = job.get::<Servers>(&storage.key());
    await_listed(job, servers.is_some_and(|it| it.annotation(PLACED_ANNOTATION).is_some()))
}

/// A scheduler that places storage itself has to have listed the computes by now.
pub fn await_listed(job: Job<'_>, is_placed_by_warren: bool) -> Step<Arc<Computes>> {
    let computes = latest(job)?;
    if computes.data.is_empty() && is_placed_by_warren {
        let storages = job.all::<Storage>();
        let is_alone = |_: &&str| survey::external_computes(job.observed()).is_empty();
        if let Some(only) = Inventory::new(&storages).only_compute().filter(is_alone) {
            job.update(&computes, |it| it.data = vec![ComputeNode::default().with_name(only)])?;
        }
        if !job.timers.has_lasted("list computes", deadline::NODE.get()) {
            return Err(Wait::Computes(computes.key()).into());
        }
    }
    if computes.data.is_empty() { Err(placement::Error::NoComputes.into()) } else { Ok(computes) }
}
