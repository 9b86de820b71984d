//! What `container` does in each state.

mod found;
mod launch;
mod ports;
mod shares;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use warren_api::dws::labels::OWNER_UID;
use warren_api::dws::{ErrorType, ResourceError, Severity, WorkflowState};
use warren_api::nnf::NnfContainerProfile;
use warren_directive::container::{Container, is_container};
use warren_directive::request::Request;
use warren_kit::Meta;
use warren_plan::deadline;
use warren_plan::outcome::{Stall, Step};

use self::found::Found;
pub use self::ports::variable;
use super::job::{Deleted, Job};
use super::mounts::Clients;
use crate::containers::progress::{self, Error};
use crate::ownership;

pub async fn advance(job: Job<'_>, state: WorkflowState, index: usize, wanted: &Container) -> Step {
    if state == WorkflowState::Proposal {
        return launch::prepare(job, index, wanted).await;
    }
    let missing = || Deleted("pinned NnfContainerProfile", job.key(index));
    let profile = pinned(job, index).ok_or_else(missing)?;
    match state {
        WorkflowState::Setup => ports::obtain(job, index, profile.data.num_ports).await,
        WorkflowState::PreRun => start(job, index, wanted, &profile).await,
        WorkflowState::PostRun => finish(job, index, &profile).await,
        _ => Ok(()),
    }
}

fn pinned(job: Job<'_>, index: usize) -> Option<Arc<NnfContainerProfile>> {
    let profile = job.operator.containers.profiles.get(job.pass, &job.key(index));
    profile.filter(|copy| copy.data.pinned && copy.label(OWNER_UID) == Some(job.workflow.uid()))
}

fn directive(job: Job<'_>) -> Option<usize> {
    job.workflow.spec.dw_directives.iter().position(|line| is_container(line))
}

async fn start(
    job: Job<'_>,
    index: usize,
    wanted: &Container,
    profile: &NnfContainerProfile,
) -> Step {
    let timeout = Timeout::new(job, profile.data.pre_run_timeout_seconds);
    let found = Found::look(job, index).await?;
    let outcome = match found.is_whole() {
        true => progress::await_start(&found.workloads, &found.pods),
        false => launch::run(job, index, wanted, profile, timeout.is_over).await,
    };
    match timeout.enforce(&found, &outcome).await? {
        Some(awaited) => Err(Error::NotStarted { seconds: timeout.seconds, awaited }.into()),
        None => outcome,
    }
}

async fn finish(job: Job<'_>, index: usize, profile: &NnfContainerProfile) -> Step {
    let timeout = Timeout::new(job, profile.data.post_run_timeout_seconds);
    let found = Found::look(job, index).await?;
    if timeout.seconds > 0 {
        found.set_deadlines(timeout.from, timeout.seconds).await?;
    }
    let outcome = progress::await_success(&found.workloads, &found.pods, timeout.seconds);
    match timeout.enforce(&found, &outcome).await? {
        Some(awaited) => Err(Error::NotEnded { seconds: timeout.seconds, awaited }.into()),
        None if outcome.is_ok() && !found.is_whole() => Err(Error::Deleted.into()),
        None => outcome,
    }
}

/// A profile's limit on the current state. It counts from a stored time, so it outlasts a restart.
struct Timeout {
    from: Timestamp,
    /// 0 is no limit.
    seconds: u64,
    is_over: bool,
}

impl Timeout {
    fn new(job: Job<'_>, seconds: u64) -> Self {
        let (now, seconds) = (Timestamp::now(), seconds.min(i32::MAX.unsigned_abs().into()));
        let state = Some(job.workflow.spec.desired_state);
        let status = job.workflow.status.as_ref().filter(|status| status.state == state);
        let from = status.and_then(|s| s.desired_state_change.as_ref()).map_or(now, |time| time.0);
        let spent = now.duration_since(from).try_into().unwrap_or_default();
        let left = Duration::from_secs(seconds).saturating_sub(spent);
        if !left.is_zero() {
            job.pass.wake_in(left);
        }
        Self { from, seconds, is_over: seconds > 0 && left.is_zero() }
    }

    /// If time ran out, now or earlier, stops the containers and returns what was awaited.
    async fn enforce(&self, found: &Found<'_>, outcome: &Step) -> Step<Option<String>> {
        let earlier = found.workloads.iter().find_map(|workload| workload.gave_up.clone());
        let awaited = earlier.or_else(|| match outcome {
            Err(Stall::Waiting(reason)) if self.is_over => Some(reason.clone()),
            Err(Stall::Api(error)) if self.is_over => Some(format!("the API server: {error}")),
            _ => None,
        });
        if let Some(awaited) = &awaited {
            found.give_up(awaited).await?;
        }
        Ok(awaited)
    }
}

/// Succeeds once no container depends on the mount that `clients` have of directive `storage`.
pub async fn await_release(job: Job<'_>, storage: usize, clients: Clients) -> Step {
    let Some(index) = directive(job) else { return Ok(()) };
    if !matches!(job.request(index), Ok(Request::Container(wanted)) if wanted.uses(storage))
        || !job.storage(storage).is_ok_and(|it| shares::lender(it.spec.file_system_type) == clients)
    {
        return Ok(());
    }
    let found = Found::look(job, index).await?;
    progress::await_end(&found.workloads)?;
    let live = found.pods.iter().find(|pod| progress::is_live(pod));
    await_gone(job, live.map(|pod| found::describe(pod)))
}

/// Succeeds once the job has no Job, MPIJob, pod or port left.
pub async fn remove(job: Job<'_>) -> Step {
    let Some(index) = directive(job) else { return Ok(()) };
    await_gone(job, Found::look(job, index).await?.delete().await?)?;
    ports::withdraw(job).await
}

fn await_gone(job: Job<'_>, remaining: Option<String>) -> Step {
    let Some(what) = remaining else { return Ok(()) };
    let limit = deadline::NODE.get();
    if !job.pass.has_lasted("containers ending", limit) {
        return Err(Stall::Waiting(format!("{what} to go")));
    }
    let message = format!(
        "waited {} s for {what} to go; if its node is down for good, delete it by force",
        limit.as_secs()
    );
    Err(Stall::Failed(ResourceError::new(ErrorType::Internal, Severity::Major, message)))
}

/// Removes what stays until the Workflow is deleted.
pub async fn forget(job: Job<'_>) -> warren_kit::Result<()> {
    if directive(job).is_some() {
        let (caches, owner) = (&job.operator.containers, &**job.workflow);
        ownership::remove(&caches.services, job.pass, owner).await?;
        ownership::remove(&caches.profiles, job.pass, owner).await?;
    }
    Ok(())
}
