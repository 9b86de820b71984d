//! Checking a job's containers in Proposal, and making them in PreRun.

use std::collections::BTreeSet;
use std::sync::Arc;

use warren_api::dws::{Computes, ErrorType};
use warren_api::nnf::{NnfContainerProfile, PROFILE_NAMESPACE};
use warren_directive::container::Container;
use warren_kit::Error::{NotOurs, Refused, Stale};
use warren_kit::{Cache, Key, Meta, Object, OptionalCache, finish_all};
use warren_plan::outcome::{Stall, Step};

use super::{Job, pinned, ports, shares};
use crate::containers::mpi::{self, MpiJob};
use crate::containers::terms::{self, Error};
use crate::containers::{Order, plain, spelling};
use crate::ownership::ensure;
use crate::pinning;
use crate::placement::{self, Inventory};
use crate::workflow::computes::await_users;

/// Pins the profile, and has the API server check its pods before the job is given any storage.
pub async fn prepare(job: Job<'_>, index: usize, wanted: &Container) -> Step {
    let profile = pin(job, index, wanted).await?;
    terms::check(wanted, &profile.data, &job.workflow.spec)?;
    let shares = &shares::foresee(job, wanted, &profile)?;
    let (workflow, nodes) = (&**job.workflow, &["trial".to_owned()]);
    let order = Order { workflow, index, profile: &profile, nodes, shares, ports: &[] };
    let jobs = match (&profile.data.spec, &profile.data.mpi_spec) {
        (Some(spec), None) => plain::jobs(&order, spec),
        (None, Some(spec)) => {
            mpi::job(&order, spec).map_err(|e| invalid(wanted, e))?.as_jobs(&order)
        }
        _ => return Err(invalid(wanted, "it must have either spec or mpiSpec")),
    };
    for trial in &jobs {
        // Anything else may have passed by PreRun.
        match job.operator.containers.jobs.try_create(trial).await {
            Err(Refused { message }) if is_about_form(&message) => {
                return Err(invalid(wanted, message));
            }
            Ok(_) | Err(Refused { .. } | Stale { .. }) => {}
            Err(other) => return Err(other.into()),
        }
    }
    Ok(())
}

async fn pin(job: Job<'_>, index: usize, wanted: &Container) -> Step<Arc<NnfContainerProfile>> {
    if let Some(copy) = pinned(job, index) {
        return Ok(copy);
    }
    let cache = &job.operator.containers.profiles;
    // The watch passes over a profile that it cannot read.
    if let Some(stored) = cache.fetch_raw(&Key::new(PROFILE_NAMESPACE, &wanted.profile)).await? {
        spelling::check(&stored).map_err(|fault| invalid(wanted, fault))?;
    }
    let (key, name) = (job.key(index), Some(&*wanted.profile));
    let mut copy = pinning::pin(cache, job.pass, job.owned(&key), name).await;
    // For this kind the API blames a missing profile on the system.
    if let Err(Stall::Failed(error)) = &mut copy {
        error.error_type = ErrorType::Internal;
    }
    copy
}

/// Makes whatever is missing, unless it `is_late`. That is never the end of PreRun.
pub async fn run(
    job: Job<'_>,
    index: usize,
    wanted: &Container,
    profile: &NnfContainerProfile,
    is_late: bool,
) -> Step {
    let (caches, computes) = (&job.operator.containers, computes(job).await?);
    let nodes = &storage_nodes(job, &computes)?;
    let shares = &shares::await_all(job, wanted, profile, nodes, &computes.data)?;
    let ports = &ports::await_granted(job, profile.data.num_ports)?;
    let order = Order { workflow: job.workflow, index, profile, nodes, shares, ports };
    let in_time = || match is_late {
        true => Err(Stall::Waiting("what they need, which came too late".into())),
        false => Ok(()),
    };
    if let Some(spec) = &profile.data.spec {
        in_time()?;
        make(job, wanted, &caches.services, plain::service(&order)).await?;
        let each =
            plain::jobs(&order, spec).into_iter().map(|it| make(job, wanted, &caches.jobs, it));
        finish_all(each).await?;
    } else if let Some(spec) = &profile.data.mpi_spec {
        let cache = caches.mpi_jobs.get(job.pass).await?.ok_or_else(|| {
            let definition = OptionalCache::<MpiJob>::definition();
            Stall::Waiting(format!(
                "mpi-operator to be installed: no CRD {definition} serves v2beta1"
            ))
        })?;
        in_time()?;
        make(job, wanted, &cache, mpi::job(&order, spec).map_err(|e| invalid(wanted, e))?).await?;
    }
    Err(Stall::Waiting("the containers to start".into()))
}

async fn make<K: Object>(job: Job<'_>, wanted: &Container, cache: &Cache<K>, object: K) -> Step {
    let key = object.key();
    match ensure(cache, job.pass, object).await {
        Ok(_) => Ok(()),
        Err(Refused { message }) if is_about_form(&message) => Err(invalid(wanted, message)),
        // The watch is by label, so it will never show a stranger that has the name.
        Err(Stale { kind, .. }) => Err(NotOurs { kind, key }.into()),
        Err(other) => Err(other.into()),
    }
}

/// As opposed to a quota or a permission, which an administrator can mend while the job waits.
fn is_about_form(refusal: &str) -> bool {
    refusal.contains(" is invalid: ") || refusal.contains(" cannot be handled as a ")
}

fn invalid(wanted: &Container, reason: impl ToString) -> Stall {
    Error::Invalid { profile: wanted.profile.clone(), reason: reason.to_string() }.into()
}

/// If warren placed the job's storage, it also sees to an empty list.
async fn computes(job: Job<'_>) -> Step<Arc<Computes>> {
    let (cache, key) = (&job.operator.computes, job.workflow.key());
    let computes = job.latest(cache, &key).await?;
    if !computes.data.is_empty() {
        return Ok(computes);
    }
    let mut requests = job.directives.all();
    let mounted = requests.find(|(index, request)| request.variable(*index).is_some());
    let (index, _) = mounted.ok_or(placement::Error::NoComputes)?;
    await_users(job, &*job.storage(index)?).await?;
    job.latest(cache, &key).await
}

fn storage_nodes(job: Job<'_>, computes: &Computes) -> Result<Vec<String>, placement::Error> {
    let storages = job.operator.storages.all(job.pass);
    let inventory = Inventory::new(&storages);
    let nodes = computes.data.iter().map(|compute| {
        let unknown = || placement::Error::UnknownCompute(compute.name.clone());
        inventory.node_of(&compute.name).ok_or_else(unknown)
    });
    Ok(nodes.collect::<Result<BTreeSet<_>, _>>()?.into_iter().map(String::from).collect())
}
