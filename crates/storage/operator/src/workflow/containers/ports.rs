//! A job's request to the NnfPortManager.

use k8s_openapi::api::core::v1::ObjectReference;
use warren_api::dws::{ErrorType, Severity, WorkflowState};
use warren_api::nnf::{NnfPortManager, PortGrant, PortGrantState, PortRequest};
use warren_api::reference_to;
use warren_kit::Meta;
use warren_plan::outcome::{Fault, Stall, Step};

use super::{Job, directive};
use crate::containers::{PORTS_VARIABLE, port_list};
use crate::ports::manager_key;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(
        "too few ports are free for the profile's numPorts of {0}; they come from spec.ports of the SystemConfiguration"
    )]
    TooFew(u32),
    #[error(
        "no port can be had: the SystemConfiguration is missing, or its spec.ports is malformed"
    )]
    Unconfigured,
    #[error(
        "the NnfPortManager {} does not exist; the operator makes it when it starts",
        manager_key()
    )]
    NoManager,
}

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        let may_pass = matches!(self, Self::NoManager);
        (ErrorType::Internal, if may_pass { Severity::Major } else { Severity::Fatal })
    }
}

/// A refusal is first reported, and only then withdrawn. The report is what keeps the next pass
/// from asking again.
pub async fn obtain(job: Job<'_>, index: usize, count: u32) -> Step {
    if count == 0 {
        return Ok(());
    }
    let entries = job.workflow.status.iter().flat_map(|status| &status.drivers);
    let own = entries.filter(|e| e.dwd_index == index && e.watch_state == WorkflowState::Setup);
    let is_reported = |e: &Error| own.clone().any(|own| own.error == e.report().driver_error());
    if let Some(refusal) = [Error::TooFew(count), Error::Unconfigured].into_iter().find(is_reported)
    {
        // Any other outcome would take the report's place.
        if withdraw(job).await.is_err() {
            job.pass.retry();
        }
        return Err(refusal.into());
    }

    let cache = &job.operator.port_managers;
    let manager = cache.get(job.pass, &manager_key()).ok_or(Error::NoManager)?;
    let ask = |manager: &mut NnfPortManager| {
        if !manager.spec.allocations.iter().any(|request| is_own(job, &request.requester)) {
            let mut requester = reference_to(&**job.workflow);
            requester.uid = Some(job.workflow.uid().into());
            let request = PortRequest::default().with_requester(requester);
            manager.spec.allocations.push(request.with_count(count as usize));
        }
    };
    cache.update(&manager, ask).await?;
    await_granted(job, count).map(drop)
}

pub fn await_granted(job: Job<'_>, count: u32) -> Step<Vec<u16>> {
    if count == 0 {
        return Ok(Vec::new());
    }
    match grant(job).map(|grant| (grant.status, grant.ports)) {
        Some((PortGrantState::InUse, ports)) => Ok(ports),
        Some((PortGrantState::InsufficientResources, _)) => Err(Error::TooFew(count).into()),
        Some((PortGrantState::InvalidConfiguration, _)) => Err(Error::Unconfigured.into()),
        _ => Err(Stall::Waiting(format!("the NnfPortManager {} to grant ports", manager_key()))),
    }
}

/// What tells the job its containers' ports, once it has some.
pub fn variable(job: Job<'_>) -> Option<(String, String)> {
    directive(job)?;
    let grant = grant(job).filter(|grant| grant.status == PortGrantState::InUse)?;
    Some((PORTS_VARIABLE.into(), port_list(&grant.ports)))
}

pub async fn withdraw(job: Job<'_>) -> Step {
    let cache = &job.operator.port_managers;
    if let Some(manager) = cache.get(job.pass, &manager_key()) {
        let withdraw = |manager: &mut NnfPortManager| {
            manager.spec.allocations.retain(|request| !is_own(job, &request.requester));
        };
        cache.update(&manager, withdraw).await?;
    }
    Ok(())
}

fn grant(job: Job<'_>) -> Option<PortGrant> {
    let manager = job.operator.port_managers.get(job.pass, &manager_key())?;
    let mut grants = manager.status.as_ref()?.allocations.iter();
    grants.find(|grant| grant.requester.as_ref().is_some_and(|it| is_own(job, it))).cloned()
}

fn is_own(job: Job<'_>, requester: &ObjectReference) -> bool {
    requester.uid.as_deref() == Some(job.workflow.uid())
}
