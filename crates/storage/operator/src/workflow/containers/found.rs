//! The containers that a job has now, and the ways to end them.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job as BatchJob;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use warren_kit::{Cache, Meta, Result, finish_all};

use super::{Job, pinned};
use crate::containers::mpi::MpiJob;
use crate::containers::plain::COUNT;
use crate::containers::progress::{self, GAVE_UP, Workload};
use crate::ownership::{children, remove};

pub struct Found<'a> {
    job: Job<'a>,
    jobs: Vec<Arc<BatchJob>>,
    mpi: Option<(Cache<MpiJob>, Arc<MpiJob>)>,
    /// One for each of the above, in their order.
    pub workloads: Vec<Workload>,
    pub pods: Vec<Arc<Pod>>,
}

impl<'a> Found<'a> {
    pub async fn look(job: Job<'a>, index: usize) -> Result<Self> {
        let (caches, pass, workflow) = (&job.operator.containers, job.pass, &**job.workflow);
        let mpi = match pinned(job, index).is_none_or(|profile| profile.data.mpi_spec.is_some()) {
            true => caches.mpi_jobs.get(pass).await?,
            false => None,
        };
        let mpi =
            mpi.and_then(|cache| children(&cache, pass, workflow).pop().map(|it| (cache, it)));
        let jobs = children(&caches.jobs, pass, workflow);
        let workloads = jobs.iter().map(|job| Workload::of_job(job));
        let workloads =
            workloads.chain(mpi.iter().map(|(_, it)| Workload::of_mpi_job(it))).collect();
        Ok(Self { job, jobs, mpi, workloads, pods: children(&caches.pods, pass, workflow) })
    }

    /// Whether all that the job is to have has been made.
    pub fn is_whole(&self) -> bool {
        let count = self.jobs.first().and_then(|job| job.annotation(COUNT)?.parse().ok());
        self.mpi.is_some() || count.is_some_and(|count: usize| self.jobs.len() >= count)
    }

    /// Has Kubernetes end the Jobs `seconds` after `from`, even if the operator is down by then.
    pub async fn set_deadlines(&self, from: Timestamp, seconds: u64) -> Result<()> {
        self.patch_jobs(|job| {
            let deadline = progress::deadline(job, from, seconds);
            let is_unset = job.spec.as_ref()?.active_deadline_seconds.is_none();
            is_unset.then(|| json!({ "spec": { "activeDeadlineSeconds": deadline } }))
        })
        .await
    }

    /// Ends the pods at once, and keeps the reason where the next pass finds it.
    pub async fn give_up(&self, awaited: &str) -> Result<()> {
        let patch =
            |spec| json!({ "metadata": { "annotations": { GAVE_UP: awaited } }, "spec": spec });
        if let Some((cache, it)) = &self.mpi
            && Workload::of_mpi_job(it).can_be_stopped()
        {
            // mpi-operator passes no new deadline on to a launcher that exists.
            cache.merge(it, patch(json!({ "runPolicy": { "suspend": true } }))).await?;
        }
        self.patch_jobs(|_| Some(patch(json!({ "activeDeadlineSeconds": 1 })))).await
    }

    /// Those that are still going, all at once.
    async fn patch_jobs(&self, patch: impl Fn(&BatchJob) -> Option<Value>) -> Result<()> {
        let cache = &self.job.operator.containers.jobs;
        let mut writes = Vec::new();
        for (job, _) in self.jobs.iter().zip(&self.workloads).filter(|(_, it)| it.can_be_stopped())
        {
            writes.extend(patch(job).map(|patch| cache.merge(job, patch)));
        }
        finish_all(writes).await.map(drop)
    }

    /// Deletes the Jobs and the MPIJob, and names something that has not gone yet.
    pub async fn delete(&self) -> Result<Option<String>> {
        let Job { operator, pass, workflow, .. } = self.job;
        let jobs = remove(&operator.containers.jobs, pass, &**workflow).await?;
        let mut left = jobs.first().map(|job| format!("the Job {}", job.key()));
        if let Some((cache, _)) = &self.mpi {
            let mpi = remove(cache, pass, &**workflow).await?;
            left = mpi.first().map(|it| format!("the MPIJob {}", it.key())).or(left);
        }
        Ok(self.pods.first().map(|pod| describe(pod)).or(left))
    }
}

pub fn describe(pod: &Pod) -> String {
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
    format!("the pod {}{}", pod.key(), node.map(|node| format!(" on {node}")).unwrap_or_default())
}
