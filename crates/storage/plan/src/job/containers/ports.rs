//! A job's request to the NnfPortManager.

use warren_api::nnf::{NnfPortManager, PortGrant, PortGrantState};

use super::found::directive;
use crate::containers::{PORTS_VARIABLE, port_list};
use crate::job::context::Job;
use crate::names::port_manager_key;
use crate::outcome::{Fault, Stall, Step};
use crate::ports::{self, Error};

/// A refusal is final. It is recorded before the request is withdrawn, so that the next pass does
/// not ask again.
pub fn obtain(job: Job<'_>, count: u32) -> Step {
    if count == 0 {
        return Ok(());
    }
    let refusals = [Error::TooFew(purpose(count)), Error::Unconfigured];
    if let Some(refusal) = refusals.iter().find(|it| job.state.refused == Some(it.reason().cause)) {
        return withdraw(job).and(Err(refusal.report().into()));
    }
    let manager = job.get::<NnfPortManager>(&port_manager_key()).ok_or(Error::NoManager)?;
    job.update(&manager, |manager| ports::ask(manager, &**job.workflow, count as usize))?;
    let granted = await_granted(job, count);
    if let Err(refusal @ Stall::Failed(_)) = &granted {
        job.record(|state| state.refused = refusal.reason().map(|reason| reason.cause))?;
    }
    granted.map(drop)
}

pub fn await_granted(job: Job<'_>, count: u32) -> Step<Vec<u16>> {
    if count == 0 { Ok(Vec::new()) } else { ports::await_granted(grant(job), purpose(count)) }
}

/// What tells the job its containers' ports, once it has some.
pub fn variable(job: Job<'_>) -> Option<(String, String)> {
    directive(job)?;
    let grant = grant(job).filter(|grant| grant.status == PortGrantState::InUse)?;
    Some((PORTS_VARIABLE.into(), port_list(&grant.ports)))
}

pub fn withdraw(job: Job<'_>) -> Step {
    let Some(manager) = job.get::<NnfPortManager>(&port_manager_key()) else { return Ok(()) };
    job.update(&manager, |manager| ports::withdraw(manager, &**job.workflow))
}

fn grant(job: Job<'_>) -> Option<PortGrant> {
    ports::grant(&*job.get::<NnfPortManager>(&port_manager_key())?, &**job.workflow)
}

fn purpose(count: u32) -> String {
    format!("the profile's numPorts of {count}")
}
