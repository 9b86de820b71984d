//! The containers that a job has now, and the ways to end them.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job as BatchJob;
use k8s_openapi::api::core::v1::Pod;
use warren_api::dws::Blocker;
use warren_api::nnf::NnfContainerProfile;
use warren_directive::container::Container;
use warren_directive::request::Request;
use warren_meta::Meta;

use crate::containers::mpi::MpiJob;
use crate::containers::progress::Workload;
use crate::containers::{plain, progress};
use crate::job::context::Job;
use crate::outcome::Step;
use crate::wait::Wait;

pub struct Found<'a> {
    job: Job<'a>,
    jobs: Vec<Arc<BatchJob>>,
    mpi: Option<Arc<MpiJob>>,
    /// One for each of the above, in their order.
    pub workloads: Vec<Workload>,
    pub pods: Vec<Arc<Pod>>,
}

/// The job's own copy of the profile of its `container` directive.
pub fn pinned(job: Job<'_>, index: usize) -> Option<Arc<NnfContainerProfile>> {
    let profile = job.get::<NnfContainerProfile>(&job.key(index));
    profile.filter(|copy| copy.data.pinned && job.owns(&**copy))
}

/// The job's `container` directive. It has at most one.
pub fn directive(job: Job<'_>) -> Option<(usize, &Container)> {
    job.directives.all().find_map(|(index, request)| match request {
        Request::Container(wanted) => Some((index, wanted)),
        _ => None,
    })
}

impl<'a> Found<'a> {
    pub fn look(job: Job<'a>, index: usize) -> Step<Self> {
        let may_use_mpi = pinned(job, index).is_none_or(|profile| profile.data.mpi_spec.is_some());
        let mpi = if may_use_mpi && job.serves_mpi_jobs()? { job.own().pop() } else { None };
        let jobs = job.own::<BatchJob>();
        let workloads = jobs.iter().map(|job| Workload::of_job(job));
        let workloads = workloads.chain(mpi.as_deref().map(Workload::of_mpi_job)).collect();
        Ok(Self { job, jobs, mpi, workloads, pods: job.own() })
    }

    /// Whether all that the job is to have has been made.
    pub fn is_whole(&self) -> bool {
        let count = self.jobs.first().and_then(|job| job.annotation(plain::COUNT)?.parse().ok());
        self.mpi.is_some() || count.is_some_and(|count: usize| self.jobs.len() >= count)
    }

    /// Has Kubernetes end the Jobs `seconds` after `from`, even if the operator is down by then.
    pub fn set_deadlines(&self, from: Timestamp, seconds: u64) -> Step {
        self.update_running(|job| {
            let deadline = progress::deadline(job, from, seconds);
            job.spec.get_or_insert_default().active_deadline_seconds.get_or_insert(deadline);
        })
    }

    /// Ends the pods at once, and keeps what was `awaited` where the next pass finds it.
    pub fn give_up(&self, awaited: &str) -> Step {
        if let Some(mpi) = self.mpi.as_ref().filter(|it| Workload::of_mpi_job(it).can_be_stopped())
        {
            self.job.update(mpi, |mpi| {
                mpi.set_annotation(progress::GAVE_UP, awaited);
                mpi.suspend();
            })?;
        }
        self.update_running(|job| {
            job.set_annotation(progress::GAVE_UP, awaited);
            job.spec.get_or_insert_default().active_deadline_seconds = Some(1);
        })
    }

    fn update_running(&self, change: impl Fn(&mut BatchJob)) -> Step {
        let running = self.jobs.iter().zip(&self.workloads).filter(|(_, it)| it.can_be_stopped());
        self.job.update_all(&Vec::from_iter(running.map(|(job, _)| job.clone())), change)
    }

    /// Deletes the Jobs and the MPIJob, and names something that has not gone yet.
    pub fn delete(&self) -> Step<Option<Wait>> {
        self.job.delete(&self.jobs)?;
        self.job.delete(self.mpi.as_slice())?;
        let mpi = self.mpi.as_ref().map(|it| Wait::Deletion(Blocker::of(&**it)));
        let job = self.jobs.first().map(|it| Wait::Deletion(Blocker::of(&**it)));
        Ok(self.pods.first().map(|pod| end_of(pod)).or(mpi).or(job))
    }
}

pub fn end_of(pod: &Pod) -> Wait {
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
    let node = node.map(|node| format!(" on {node}")).unwrap_or_default();
    let text = format!("the pod {}{node} to go", pod.key());
    Wait::Containers { text, blockers: vec![Blocker::of(pod)] }
}
