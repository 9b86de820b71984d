//! DirectiveBreakdown: a `jobdw` as requirements for the scheduler, with a Servers to answer in.

use std::sync::Arc;

use warren_api::dws::labels::STORAGE_TYPE;
use warren_api::dws::{
    AllocationConstraints, AllocationLabel, AllocationStrategy, ComputeBreakdown,
    ComputeConstraints, DirectiveBreakdown, DirectiveBreakdownStatus, ErrorType, Lifetime,
    LinkConstraint, LinkType, LocationConstraint, Priority, RequiredAllocationSet, Servers,
    Severity, StorageBreakdown,
};
use warren_api::nnf::NnfStorageProfile;
use warren_kit::{Key, Meta, Pass, Result};

use super::ownership::{child_of, ensure, remove};
use super::{Operator, profiles};
use crate::directive::capacity;
use crate::directive::request::{self, Request, Scratch};
use crate::names::{STORAGE_NODE_TYPE, finalizer};
use crate::outcome::{Fault, Step, hold, publish, release};

#[derive(Debug, thiserror::Error)]
#[error("the storage profile cannot be applied: {0}")]
struct Unscalable(#[from] capacity::Error);

impl Fault for Unscalable {
    fn class(&self) -> (ErrorType, Severity) {
        let is_profiles = matches!(self.0, capacity::Error::BadFactor(_));
        (if is_profiles { ErrorType::Internal } else { ErrorType::User }, Severity::Fatal)
    }
}

pub async fn reconcile(
    operator: &Operator,
    pass: &Pass,
    breakdown: Arc<DirectiveBreakdown>,
) -> Result<()> {
    let breakdowns = &operator.breakdowns;
    if breakdown.is_deleting() {
        // The profile outlasts the Servers, which outlasts the storage that was built from it.
        if remove(&operator.servers, pass, &*breakdown).await?.is_empty()
            && remove(&operator.storage_profiles, pass, &*breakdown).await?.is_empty()
        {
            release(breakdowns, &breakdown, finalizer::BREAKDOWN).await?;
        }
        return Ok(());
    }
    let breakdown = hold(breakdowns, &breakdown, finalizer::BREAKDOWN).await?;
    if breakdown.status.as_ref().is_some_and(|status| status.ready) {
        return Ok(());
    }
    let mut status = DirectiveBreakdownStatus::default();
    let outcome = prepare(operator, pass, &breakdown).await.map(|planned| status = planned);
    publish(breakdowns, pass, &breakdown, outcome, |breakdown, verdict| {
        breakdown.status = Some(status.with_ready(verdict.ready).with_error(verdict.error));
    })
    .await
}

async fn prepare(
    operator: &Operator,
    pass: &Pass,
    breakdown: &DirectiveBreakdown,
) -> Step<DirectiveBreakdownStatus> {
    let Request::Scratch(scratch) = Request::parse(&breakdown.spec.directive, &[])? else {
        return Err(request::Error::Unsupported("the breakdown of a copy".into()).into());
    };
    let key = breakdown.key();
    let name = scratch.profile.as_deref();
    let profile = profiles::pin(&operator.storage_profiles, pass, breakdown, &key, name).await?;
    let status = plan(&scratch, &profile, &key)?;
    let servers = Servers::default().with_metadata(child_of(breakdown, &key, finalizer::SERVERS));
    ensure(&operator.servers, pass, servers).await?;
    Ok(status)
}

fn plan(
    scratch: &Scratch,
    profile: &NnfStorageProfile,
    servers: &Key,
) -> Result<DirectiveBreakdownStatus, Unscalable> {
    let xfs = &profile.data.xfs_storage;
    let mut labels = xfs.storage_labels.clone();
    labels.push(format!("{STORAGE_TYPE}={STORAGE_NODE_TYPE}"));
    let set = RequiredAllocationSet::default()
        .with_label(AllocationLabel::Xfs)
        .with_allocation_strategy(AllocationStrategy::PerCompute)
        .with_minimum_capacity(capacity::scale(scratch.bytes, &xfs.capacity_scaling_factor)?)
        .with_constraints(AllocationConstraints::default().with_labels(labels));
    let storage = StorageBreakdown::default()
        .with_lifetime(Lifetime::Job)
        .with_reference(servers.reference::<Servers>())
        .with_allocation_sets([set]);

    let mut placed_set = servers.reference::<Servers>();
    placed_set.field_path = Some("servers.spec.allocationSets[0]".into());
    let link = LinkConstraint::default()
        .with_link_type(LinkType::Physical)
        .with_priority(Priority::Mandatory);
    let location = LocationConstraint::default().with_reference(placed_set).with_access([link]);
    let constraints = ComputeConstraints::default().with_location([location]);

    Ok(DirectiveBreakdownStatus::default()
        .with_storage(storage)
        .with_compute(ComputeBreakdown::default().with_constraints(constraints))
        .with_required_daemons(scratch.requires.clone()))
}
