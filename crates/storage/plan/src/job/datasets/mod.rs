//! What a `dataset` does in each state.
//!
//! In Setup one node lists the source as the user, and the job takes a [copy](crate::datasets) of that
//! version on each of its storage nodes, in the same turn as its other space. In DataIn the new ones
//! are [filled](filling). If the computes are not known by then, all of that happens in PreRun.

mod filling;
pub(super) mod holding;

use std::collections::BTreeMap;
use std::sync::Arc;

use warren_api::dws::MountState;
use warren_api::nnf::labels::DIRECTIVE_INDEX;
use warren_api::nnf::{
    AccessEnd, AccessTarget, DatasetFindings, DatasetStep, NnfAccess, NnfAccessSpec,
    NnfDataMovement, NnfDataMovementProfile, NnfDataMovementSpec,
};
use warren_api::reference_to;
use warren_api::site::{PublishedDataset, PublishedDatasetSpec};
use warren_directive::dataset::Dataset;
use warren_meta::{Key, Meta};

use super::context::Job;
use super::staging::movements;
use super::{computes, setup};
use crate::datasets::Copy;
use crate::names::{UNGRANTED_LABEL, finalizer};
use crate::outcome::Step;
use crate::profiles;
use crate::storage::{await_access, await_made};

/// In Proposal.
pub fn prepare(job: Job<'_>, index: usize, dataset: &Dataset) -> Step {
    movements::permitted_end(job, &dataset.source)?;
    profiles::pin::<NnfDataMovementProfile>(&job, job.owned(&job.key(index)), None).map(drop)
}

/// In Setup. Succeeds once the job holds a copy on each of its nodes, if it has any nodes yet.
pub fn reserve(job: Job<'_>, index: usize, dataset: &Dataset) -> Step {
    if holding::lacks_any(job, index, dataset)? {
        return setup::allocate_scratch(job, index);
    }
    holding::held(job, index, dataset).iter().try_for_each(|copy| await_made(&copy.storage))
}

/// In DataIn. Succeeds once those copies are filled.
pub fn fetch(job: Job<'_>, index: usize, dataset: &Dataset) -> Step {
    reserve(job, index, dataset)?;
    filling::fill(job, index, dataset)
}

/// In PreRun.
pub fn mount(job: Job<'_>, index: usize, dataset: &Dataset) -> Step {
    computes::await_listed(job, true)?;
    fetch(job, index, dataset)?;
    let mut clients = BTreeMap::<_, Vec<_>>::new();
    for (compute, node) in holding::nodes_of_computes(job, dataset)? {
        clients.entry(node).or_default().push(compute);
    }
    let held = holding::held(job, index, dataset);
    let each = held.iter().enumerate().filter_map(|(place, copy)| {
        let mut access = access_to(job, index, copy, &format!("c{place}"));
        access.spec = (access.spec)
            .with_target(AccessTarget::Shared)
            .with_read_only(true)
            .with_client_reference(job.workflow.key().reference::<warren_api::dws::Computes>())
            .with_clients(clients.remove(copy.node())?)
            .with_mount_path(job.compute_path(index))
            .with_teardown_state(AccessEnd::PostRun);
        Some(access)
    });
    job.ensure_all(each.collect())?.iter().try_for_each(|access| await_access(access))
}

/// In PostRun.
pub fn unmount(job: Job<'_>, index: usize) -> Step {
    let all = accesses(job, index);
    job.update_all(&all, |access| access.spec.desired_state = MountState::Unmounted)?;
    all.iter().try_for_each(|access| await_access(access))
}

/// What the job's user may like to know once the dataset is mounted.
pub fn note(job: Job<'_>, index: usize, dataset: &Dataset) -> Option<String> {
    let (found, held) = (findings(&*listing(job, index)?)?, holding::held(job, index, dataset));
    let fetched = movements::of_directive(job, index, |it| it.destination.is_some()).len();
    let size = bytesize::ByteSize(found.bytes);
    let name = &dataset.name;
    match held.len() - fetched.min(held.len()) {
        0 => None,
        all if all == held.len() => {
            Some(format!("the dataset {name} ({size}) was cached, and is current"))
        }
        some => Some(format!(
            "the dataset {name} ({size}) was cached on {some} of {} nodes",
            held.len()
        )),
    }
}

/// The movement that lists the source, once it exists.
fn listing(job: Job<'_>, index: usize) -> Option<Arc<NnfDataMovement>> {
    movements::of_directive(job, index, |it| it.destination.is_none()).pop()
}

fn findings(listing: &NnfDataMovement) -> Option<DatasetFindings> {
    listing.status.as_ref()?.dataset.clone()
}

/// Those of the source. A pod that has no grant can claim any group, and so has none.
fn publications(job: Job<'_>, dataset: &Dataset) -> Vec<PublishedDatasetSpec> {
    let mut all = job.all::<PublishedDataset>();
    all.retain(|it| it.spec.source.trim_end_matches('/') == dataset.source);
    all.retain(|_| job.workflow.label(UNGRANTED_LABEL).is_none());
    all.sort_by_key(|it| it.key());
    all.iter().map(|it| it.spec.clone()).collect()
}

/// What listing and filling have in common.
fn spec_for(job: Job<'_>, dataset: &Dataset, step: DatasetStep) -> Step<NnfDataMovementSpec> {
    let source = movements::permitted_end(job, &dataset.source)?;
    Ok(NnfDataMovementSpec::default()
        .with_source(source.with_pattern(&dataset.pattern).with_excluded(dataset.excluded.clone()))
        .with_followed_links(dataset.links)
        .with_verify(dataset.verifies)
        .with_dataset(step))
}

/// The name of an access becomes a finalizer's, so its `suffix` has to be short.
fn access_to(job: Job<'_>, index: usize, copy: &Copy, suffix: &str) -> NnfAccess {
    let Key { namespace, name } = job.key(index);
    let key = Key::new(namespace, format!("{name}-{suffix}"));
    let spec = NnfAccessSpec::default()
        .with_desired_state(MountState::Mounted)
        .with_storage_reference(reference_to(&*copy.storage))
        .with_user_id(copy.storage.spec.user_id)
        .with_group_id(copy.storage.spec.group_id);
    NnfAccess::default().with_metadata(job.metadata(&key, index, finalizer::ACCESS)).with_spec(spec)
}

fn accesses(job: Job<'_>, index: usize) -> Vec<Arc<NnfAccess>> {
    let (mut own, index) = (job.own::<NnfAccess>(), index.to_string());
    own.retain(|access| access.label(DIRECTIVE_INDEX) == Some(&index));
    own
}
