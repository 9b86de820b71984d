//! Checking a job's containers in Proposal, and making them in PreRun.

use std::collections::BTreeSet;
use std::sync::Arc;

use warren_api::dws::{Computes, ErrorType, Storage};
use warren_api::nnf::{NnfContainerProfile, PROFILE_NAMESPACE};
use warren_directive::container::Container;
use warren_meta::{Error, Key};

use super::found::pinned;
use super::{ports, volumes};
use crate::containers::{Description, mpi, plain, spelling, terms};
use crate::job::computes;
use crate::job::context::Job;
use crate::observed::Writable;
use crate::outcome::{Stall, Step};
use crate::placement::Inventory;
use crate::wait::Wait;
use crate::{placement, profiles};

/// Pins the profile, and has the API server check its pods before the job is given any storage.
pub fn prepare(job: Job<'_>, index: usize, wanted: &Container) -> Step {
    let profile = pin(job, index, wanted)?;
    terms::check(wanted, &profile.data, &job.workflow.spec)?;
    let shares = &volumes::predict(job, wanted, &profile)?;
    let (workflow, nodes) = (&**job.workflow, &["trial".to_owned()]);
    let description = Description { workflow, index, profile: &profile, nodes, shares, ports: &[] };
    let jobs = match (&profile.data.spec, &profile.data.mpi_spec) {
        (Some(spec), None) => plain::jobs(&description, spec),
        (None, Some(spec)) => {
            mpi::job(&description, spec).map_err(|e| invalid(wanted, e))?.as_jobs(&description)
        }
        _ => return Err(invalid(wanted, "it must have either spec or mpiSpec")),
    };
    for trial in jobs {
        // Anything else may have passed by PreRun.
        match job.dry_run(trial) {
            Err(Stall::Api(Error::Refused { message })) if is_about_form(&message) => {
                return Err(invalid(wanted, message));
            }
            Err(Stall::Api(Error::Refused { .. } | Error::Stale { .. })) => {}
            tried => tried?,
        }
    }
    Ok(())
}

fn pin(job: Job<'_>, index: usize, wanted: &Container) -> Step<Arc<NnfContainerProfile>> {
    if let Some(copy) = pinned(job, index) {
        return Ok(copy);
    }
    // The watch passes over a profile that it cannot read.
    if let Some(stored) =
        job.raw::<NnfContainerProfile>(&Key::new(PROFILE_NAMESPACE, &wanted.profile))?
    {
        spelling::check(&stored).map_err(|fault| invalid(wanted, fault))?;
    }
    let (key, name) = (job.key(index), Some(&*wanted.profile));
    let mut copy = profiles::pin(&job, job.owned(&key), name);
    // For this kind the API blames a missing profile on the system.
    if let Err(Stall::Failed(error)) = &mut copy {
        error.error_type = ErrorType::Internal;
    }
    copy
}

/// Makes whatever is missing, unless it `is_late`. It never succeeds: the containers have yet to start.
pub fn run(
    job: Job<'_>,
    index: usize,
    wanted: &Container,
    profile: &NnfContainerProfile,
    is_late: bool,
) -> Step {
    let listed = await_computes(job)?;
    let nodes = &storage_nodes(job, &listed)?;
    let shares = &volumes::await_all(job, wanted, profile, nodes, &listed.data)?;
    let ports = &ports::await_granted(job, profile.data.num_ports)?;
    let description = Description { workflow: job.workflow, index, profile, nodes, shares, ports };
    let in_time = || match is_late {
        true => Err(waiting_for("what they need, which came too late")),
        false => Ok(()),
    };
    if let Some(spec) = &profile.data.spec {
        in_time()?;
        make(job, wanted, vec![plain::service(&description)])?;
        make(job, wanted, plain::jobs(&description, spec))?;
    } else if let Some(spec) = &profile.data.mpi_spec {
        if !job.serves_mpi_jobs()? {
            return Err(Wait::MpiOperator.into());
        }
        in_time()?;
        make(job, wanted, vec![mpi::job(&description, spec).map_err(|e| invalid(wanted, e))?])?;
    }
    Err(waiting_for("the containers to start"))
}

fn waiting_for(text: &str) -> Stall {
    Wait::Containers { text: text.into(), blockers: Vec::new() }.into()
}

fn make<K: Writable>(job: Job<'_>, wanted: &Container, objects: Vec<K>) -> Step {
    job.ensure_all(objects).map(drop).map_err(|stall| match stall {
        Stall::Api(Error::Refused { message }) if is_about_form(&message) => {
            invalid(wanted, message)
        }
        // The watch is by label, so it will never show a stranger that has the name.
        Stall::Api(Error::Stale { kind, key }) => Error::NotOurs { kind, key }.into(),
        other => other,
    })
}

/// As opposed to a quota or a permission, which an administrator can mend while the job waits.
fn is_about_form(refusal: &str) -> bool {
    refusal.contains(" is invalid: ") || refusal.contains(" cannot be handled as a ")
}

fn invalid(wanted: &Container, reason: impl ToString) -> Stall {
    terms::Error::Invalid { profile: wanted.profile.clone(), reason: reason.to_string() }.into()
}

/// If warren placed the job's storage, it also sees to an empty list.
fn await_computes(job: Job<'_>) -> Step<Arc<Computes>> {
    let listed = computes::latest(job)?;
    if !listed.data.is_empty() {
        return Ok(listed);
    }
    let mut requests = job.directives.all();
    let mounted = requests.find(|(index, request)| request.variable(*index).is_some());
    let (index, _) = mounted.ok_or(placement::Error::NoComputes)?;
    computes::await_users(job, &*job.storage(index)?)
}

fn storage_nodes(job: Job<'_>, computes: &Computes) -> Result<Vec<String>, placement::Error> {
    let storages = job.all::<Storage>();
    let inventory = Inventory::new(&storages);
    let nodes = computes.data.iter().map(|compute| {
        let unknown = || placement::Error::UnknownCompute(compute.name.clone());
        inventory.node_of(&compute.name).ok_or_else(unknown)
    });
    Ok(nodes.collect::<Result<BTreeSet<_>, _>>()?.into_iter().map(String::from).collect())
}
