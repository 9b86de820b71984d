//! Ending a job whose scheduler has died, so that it does not hold its storage for ever.

use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use warren_kit::{Meta, Pass, Result};
use warren_storage_common::job_lease::{LABEL, duration_of};

use super::Operator;

/// An outage that kept the Lease from being renewed has to be over for one whole term.
const TERMS_OF_SILENCE: usize = 2;

/// Silence is timed here, as the holder's clock may differ. Deleting the Workflow loses nothing:
/// its storage stays while the job has a process, and unsaved results are kept.
pub async fn reconcile(operator: &Operator, pass: &Pass, lease: Arc<Lease>) -> Result<()> {
    pass.allow_interruption();
    for _ in 0..TERMS_OF_SILENCE {
        if tokio::time::timeout(duration_of(&lease), pass.changed()).await.is_ok() {
            return Ok(());
        }
        operator.leases.confirm_unchanged(&lease).await?;
    }
    let workflow = operator.workflows.get(pass, &lease.key());
    let workflow = workflow.filter(|it| lease.label(LABEL) == Some(it.uid()) && !it.is_deleting());
    if let Some(workflow) = workflow {
        let note =
            format!("its scheduler, {}, has died, so the job is ended", workflow.spec.wlm_id);
        operator.workflows.warn_and_log(&workflow, "Unattended", &note).await;
        operator.workflows.delete(&workflow).await?;
    }
    Ok(())
}
