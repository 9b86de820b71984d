//! Requests to the NnfPortManager.

use k8s_openapi::api::core::v1::ObjectReference;
use warren_api::dws::{Cause, ErrorType, Reason, Severity};
use warren_api::nnf::{NnfPortManager, PortGrant, PortGrantState, PortRequest};
use warren_meta::{Meta, Object};

use crate::names::port_manager_key;
use crate::outcome::{Fault, Step};
use crate::wait::{Wait, blocker};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("too few ports are free for {0}; they come from spec.ports of the SystemConfiguration")]
    TooFew(String),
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

pub fn ask<K: Object>(manager: &mut NnfPortManager, owner: &K, count: usize) {
    if !manager.spec.allocations.iter().any(|request| is_of(owner, &request.requester)) {
        let mut requester = owner.key().reference::<K>();
        requester.uid = Some(owner.uid().into());
        let request = PortRequest::default().with_requester(requester);
        manager.spec.allocations.push(request.with_count(count));
    }
}

pub fn withdraw(manager: &mut NnfPortManager, owner: &impl Object) {
    manager.spec.allocations.retain(|request| !is_of(owner, &request.requester));
}

pub fn grant(manager: &NnfPortManager, owner: &impl Object) -> Option<PortGrant> {
    let mut grants = manager.status.as_ref()?.allocations.iter();
    grants.find(|grant| grant.requester.as_ref().is_some_and(|it| is_of(owner, it))).cloned()
}

/// `purpose` completes "too few ports are free for".
pub fn await_granted(grant: Option<PortGrant>, purpose: String) -> Step<Vec<u16>> {
    match grant.map(|grant| (grant.status, grant.ports)) {
        Some((PortGrantState::InUse, ports)) => Ok(ports),
        Some((PortGrantState::InsufficientResources, _)) => Err(Error::TooFew(purpose).into()),
        Some((PortGrantState::InvalidConfiguration, _)) => Err(Error::Unconfigured.into()),
        _ => {
            let manager = blocker::<NnfPortManager>(&port_manager_key());
            Err(Wait::ObjectTo(manager, "grant ports".into()).into())
        }
    }
}

fn is_of(owner: &impl Object, requester: &ObjectReference) -> bool {
    requester.uid.as_deref() == Some(owner.uid())
}
