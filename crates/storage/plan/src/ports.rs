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

/// The same, but it waits for `count` ports if others have that many to give back.
pub fn await_turn(
    manager: &NnfPortManager,
    owner: &impl Object,
    count: usize,
    purpose: &str,
) -> Step<Vec<u16>> {
    let own = grant(manager, owner);
    let grants = manager.status.iter().flat_map(|status| &status.allocations);
    let is_refused =
        own.as_ref().is_some_and(|it| it.status == PortGrantState::InsufficientResources);
    if is_refused && grants.map(|it| it.ports.len()).sum::<usize>() >= count {
        let manager = blocker::<NnfPortManager>(&port_manager_key());
        return Err(
            Wait::ObjectTo(manager, format!("have {count} ports free for {purpose}")).into()
        );
    }
    await_granted(own, format!("{purpose}, which needs {count}"))
}

fn is_of(owner: &impl Object, requester: &ObjectReference) -> bool {
    requester.uid.as_deref() == Some(owner.uid())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};
    use warren_api::nnf::NnfStorage;

    use super::*;

    #[test]
    fn a_refusal_is_waited_out_only_if_enough_ports_can_come_back() {
        let grants = json!([
            { "requester": { "uid": "own" }, "status": "InsufficientResources" },
            { "requester": { "uid": "a" }, "status": "InUse", "ports": [1, 2] },
            { "requester": { "uid": "b" }, "status": "Cooldown", "ports": [3] },
        ]);
        let manager = from_value(json!({ "status": { "allocations": grants } })).unwrap();
        let owner: NnfStorage = from_value(json!({ "metadata": { "uid": "own" } })).unwrap();
        let answer = |count| format!("{:?}", await_turn(&manager, &owner, count, "it"));
        assert!(answer(3).contains("have 3 ports free"), "{}", answer(3));
        assert!(answer(4).contains("too few ports"), "{}", answer(4));
    }
}
