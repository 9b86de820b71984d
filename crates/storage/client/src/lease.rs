//! Showing the operator that a job's scheduler is alive.

use k8s_openapi::api::coordination::v1::Lease;
use warren_api::dws::Workflow;
use warren_kit::{Cache, Cluster, Key, Meta, Scope, time};
pub use warren_storage_common::job_lease::RENEW_EVERY;
use warren_storage_common::job_lease::{duration_of, lease_for};

use crate::Error;
use crate::deadlines::with_retries;

/// One job's Lease. It watches nothing, so it is cheap to keep beside a long job.
pub struct JobLease {
    key: Key,
    workflows: Cache<Workflow>,
    leases: Cache<Lease>,
}

impl JobLease {
    pub fn new(client: kube::Client, key: Key) -> Self {
        let mut cluster = Cluster::new(client);
        Self {
            key,
            workflows: cluster.cache(Scope::Unwatched),
            leases: cluster.cache(Scope::Unwatched),
        }
    }

    /// Creates the Lease. From then on the operator ends the job unless the Lease is renewed.
    pub async fn acquire(&self, workflow: &Workflow) -> Result<(), Error> {
        Ok(self.leases.create(&lease_for(workflow)).await.map(drop)?)
    }

    pub async fn renew(&self) -> Result<(), Error> {
        if let Some(lease) = self.leases.fetch(&self.key).await? {
            let fields = serde_json::json!({ "spec": { "renewTime": time::now() } });
            self.leases.merge(&lease, fields).await?;
        }
        Ok(())
    }

    /// Whether somebody has renewed the Lease lately, for a job that has not been ended.
    pub async fn is_live(&self) -> Result<bool, Error> {
        let is_fresh = |lease: &Lease| {
            let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
            renewed.is_some_and(|renewed| time::between(renewed, &time::now()) < duration_of(lease))
        };
        Ok(self.leases.fetch(&self.key).await?.is_some_and(|lease| is_fresh(&lease))
            && self.workflows.fetch(&self.key).await?.is_some_and(|it| !it.is_deleting()))
    }

    /// Ends the job, as the operator would once the Lease had run out.
    pub async fn end_job(&self) -> Result<(), Error> {
        match with_retries(|| self.workflows.fetch(&self.key)).await? {
            Some(workflow) => with_retries(|| self.workflows.delete(&workflow)).await,
            None => Ok(()),
        }
    }
}
