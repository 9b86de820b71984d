//! DirectiveBreakdown: a directive as requirements for the scheduler, with a Servers to answer in.

pub mod plan;

use std::sync::Arc;

use warren_api::dws::{
    DirectiveBreakdown, DirectiveBreakdownStatus, Lifetime, RequiredAllocationSet, Servers,
    Severity, StorageBreakdown,
};
use warren_api::nnf::NnfStorageProfile;
use warren_directive::request::{self, NewStorage, Request, Use};
use warren_kit::{Key, Meta, Pass, Result};
use warren_plan::names::finalizer;
use warren_plan::outcome::{Stall, Step, await_child};
use warren_storage_common::status::publish;

use super::ownership::{child_of, children, ensure, owned_by, remove};
use super::{Operator, persistent, pinning};

pub async fn reconcile(
    operator: &Operator,
    pass: &Pass,
    breakdown: Arc<DirectiveBreakdown>,
) -> Result<()> {
    let breakdowns = &operator.breakdowns;
    if breakdown.is_deleting() {
        // The profile outlasts the Servers, which outlasts the storage that was built from it.
        if remove(&operator.instances, pass, &*breakdown).await?.is_empty()
            && remove(&operator.servers, pass, &*breakdown).await?.is_empty()
            && remove(&operator.storage_profiles, pass, &*breakdown).await?.is_empty()
        {
            breakdowns.remove_finalizer(&breakdown, finalizer::BREAKDOWN).await?;
        }
        return Ok(());
    }
    let breakdown = breakdowns.add_finalizer(&breakdown, finalizer::BREAKDOWN).await?;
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
    match Request::alone(&breakdown.spec.directive)? {
        Request::Scratch(wanted) => for_job(operator, pass, breakdown, &wanted).await,
        Request::Create(wanted) => for_creation(operator, pass, breakdown, &wanted).await,
        Request::Use(used) => for_use(operator, pass, breakdown, &used),
        _ => Err(request::Error::Unsupported("the breakdown of this directive".into()).into()),
    }
}

async fn for_job(
    operator: &Operator,
    pass: &Pass,
    breakdown: &DirectiveBreakdown,
    wanted: &NewStorage,
) -> Step<DirectiveBreakdownStatus> {
    let (key, name) = (breakdown.key(), wanted.profile.as_deref());
    let profile =
        pinning::pin(&operator.storage_profiles, pass, owned_by(breakdown, &key), name).await?;
    let sets = sets_for(wanted, Lifetime::Job, &profile)?;
    let servers = Servers::default().with_metadata(child_of(breakdown, &key, finalizer::SERVERS));
    ensure(&operator.servers, pass, servers).await?;

    let labels = sets.iter().map(|set| set.label.as_str());
    Ok(DirectiveBreakdownStatus::default()
        .with_compute(plan::computes(labels, Some(&profile.data.lustre_storage), &key))
        .with_storage(to_place(Lifetime::Job, &key, sets))
        .with_required_daemons(wanted.requires.clone())
        .with_requires(wanted.requires.clone()))
}

async fn for_creation(
    operator: &Operator,
    pass: &Pass,
    breakdown: &DirectiveBreakdown,
    wanted: &NewStorage,
) -> Step<DirectiveBreakdownStatus> {
    let instance = persistent::provide(operator, pass, breakdown, wanted).await?;
    let status = instance.status.clone().unwrap_or_default();
    let error = status.error.filter(|error| error.severity != Severity::Minor);
    await_child(&*instance, status.servers.is_some(), error, "")?;
    if persistent::storage_of(operator, pass, &instance).is_some() {
        // A scheduler that was asked to place it again would overwrite where it really is.
        return Ok(DirectiveBreakdownStatus::default());
    }
    let profile = children(&operator.storage_profiles, pass, &*instance).pop();
    let profile = profile.ok_or(Stall::Waiting("the pinned storage profile".into()))?;
    let sets = sets_for(wanted, Lifetime::Persistent, &profile)?;
    Ok(DirectiveBreakdownStatus::default().with_storage(to_place(
        Lifetime::Persistent,
        &instance.key(),
        sets,
    )))
}

/// Only for storage that has yet to be made: what exists stays in use, however it was built.
fn sets_for(
    wanted: &NewStorage,
    lifetime: Lifetime,
    profile: &NnfStorageProfile,
) -> Step<Vec<RequiredAllocationSet>> {
    if let Some(local) = profile.data.local(wanted.storage_type.into()) {
        warren_storage_common::profiles::check_redundancy(&local.commandlines)?;
    }
    Ok(plan::sets(wanted, lifetime, &profile.data)?)
}

fn for_use(
    operator: &Operator,
    pass: &Pass,
    breakdown: &DirectiveBreakdown,
    used: &Use,
) -> Step<DirectiveBreakdownStatus> {
    let key = Key::new(breakdown.namespace(), &used.name);
    let instance = persistent::find(operator, pass, &key)?;
    let servers = children(&operator.servers, pass, &*instance).pop();
    let servers = servers.filter(|servers| !servers.spec.allocation_sets.is_empty());
    let servers = servers.ok_or_else(|| Stall::Waiting(format!("{key} to be placed")))?;
    let labels = servers.spec.allocation_sets.iter().map(|set| set.label.as_str());
    Ok(DirectiveBreakdownStatus::default()
        .with_compute(plan::computes(labels, None, &servers.key()))
        .with_required_daemons(used.requires.clone())
        .with_requires(used.requires.clone()))
}

fn to_place(
    lifetime: Lifetime,
    servers: &Key,
    sets: Vec<RequiredAllocationSet>,
) -> StorageBreakdown {
    StorageBreakdown::default()
        .with_lifetime(lifetime)
        .with_reference(servers.reference::<Servers>())
        .with_allocation_sets(sets)
}
