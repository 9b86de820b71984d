//! The Lease by which a scheduler that is only a process, as `warren run` is, shows that it still
//! looks after its job. The operator ends a job whose Lease has run out.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use warren_api::dws::Workflow;
use warren_api::dws::labels::WORKFLOW_UID;
use warren_kit::{Meta, heartbeat};

pub const RENEW_EVERY: Duration = Duration::from_secs(10);
const LEASE_SECONDS: i32 = 30;

/// The label that selects jobs' Leases.
pub const LABEL: &str = WORKFLOW_UID;

/// The Lease has the Workflow's name, and is garbage-collected with the Workflow.
pub fn lease_for(workflow: &Workflow) -> Lease {
    let mut lease = heartbeat::lease(&workflow.key(), &workflow.spec.wlm_id, LEASE_SECONDS);
    lease.set_owner(workflow.as_owner());
    lease.set_label(LABEL, workflow.uid());
    lease
}

pub fn duration_of(lease: &Lease) -> Duration {
    let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
    Duration::from_secs(seconds.unwrap_or(LEASE_SECONDS).unsigned_abs().into())
}
