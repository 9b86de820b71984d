//! A job's request to the NnfPortManager.

use k8s_openapi::api::core::v1::ObjectReference;
use warren_api::dws::{Cause, ErrorType, Reason, Severity};
use warren_api::nnf::{NnfPortManager, PortGrant, PortGrantState, PortRequest};
use warren_api::reference_to;
use warren_meta::Meta;

use super::found::directive;
use crate::containers::{PORTS_VARIABLE, port_list};
use crate::job::context::Job;
use crate::names::port_manager_key;
use crate::outcome::{Fault, Stall, Step};
use crate::wait::{Wait, blocker};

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
        port_manager_key()
    )]
    NoManager,
}

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        let may_pass = matches!(self, Self::NoManager);
        (ErrorType::Internal, if may_pass { Severity::Major } else { Severity::Fatal })
    }

    fn reason(&self) -> Reason {
        Reason::from(match self {
            Self::TooFew(_) => Cause::NoPorts,
            Self::Unconfigured => Cause::InvalidSpec,
            Self::NoManager => Cause::ObjectMissing,
        })
    }
}

/// A refusal is final. It is recorded before the request is withdrawn, so that the next pass does
/// not ask again.
pub fn obtain(job: Job<'_>, count: u32) -> Step {
    if count == 0 {
        return Ok(());
    }
    let refusals = [Error::TooFew(count), Error::Unconfigured];
    if let Some(refusal) = refusals.iter().find(|it| job.state.refused == Some(it.reason().cause)) {
        return withdraw(job).and(Err(refusal.report().into()));
    }
    let manager = job.get::<NnfPortManager>(&port_manager_key()).ok_or(Error::NoManager)?;
    job.update(&manager, |manager| {
        if !manager.spec.allocations.iter().any(|request| is_own(job, &request.requester)) {
            let mut requester = reference_to(&**job.workflow);
            requester.uid = Some(job.workflow.uid().into());
            let request = PortRequest::default().with_requester(requester);
            manager.spec.allocations.push(request.with_count(count as usize));
        }
    })?;
    let granted = await_granted(job, count);
    if let Err(refusal @ Stall::Failed(_)) = &granted {
        job.record(|state| state.refused = refusal.reason().map(|reason| reason.cause))?;
    }
    granted.map(drop)
}

pub fn await_granted(job: Job<'_>, count: u32) -> Step<Vec<u16>> {
    if count == 0 {
        return Ok(Vec::new());
    }
    match grant(job).map(|grant| (grant.status, grant.ports)) {
        Some((PortGrantState::InUse, ports)) => Ok(ports),
        Some((PortGrantState::InsufficientResources, _)) => Err(Error::TooFew(count).into()),
        Some((PortGrantState::InvalidConfiguration, _)) => Err(Error::Unconfigured.into()),
        _ => Err(Wait::ObjectTo(
            blocker::<NnfPortManager>(&port_manager_key()),
            "grant ports".into(),
        )
        .into()),
    }
}

/// What tells the job its containers' ports, once it has some.
pub fn variable(job: Job<'_>) -> Option<(String, String)> {
    directive(job)?;
    let grant = grant(job).filter(|grant| grant.status == PortGrantState::InUse)?;
    Some((PORTS_VARIABLE.into(), port_list(&grant.ports)))
}

pub fn withdraw(job: Job<'_>) -> Step {
    let Some(manager) = job.get::<NnfPortManager>(&port_manager_key()) else { return Ok(()) };
    job.update(&manager, |it| it.spec.allocations.retain(|asked| !is_own(job, &asked.requester)))
}

fn grant(job: Job<'_>) -> Option<PortGrant> {
    let manager = job.get::<NnfPortManager>(&port_manager_key())?;
    let mut grants = manager.status.as_ref()?.allocations.iter();
    grants.find(|grant| grant.requester.as_ref().is_some_and(|it| is_own(job, it))).cloned()
}

fn is_own(job: Job<'_>, requester: &ObjectReference) -> bool {
    requester.uid.as_deref() == Some(job.workflow.uid())
}
