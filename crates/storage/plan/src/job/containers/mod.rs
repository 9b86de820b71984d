//! What `container` does in each state.

mod found;
mod launch;
mod ports;
mod volumes;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;
use warren_api::nnf::NnfContainerProfile;
use warren_directive::container::Container;

use self::found::{Found, directive, pinned};
pub use self::launch::prepare;
pub use self::ports::variable;
use super::accesses::Clients;
use super::context::{Deleted, Job};
use crate::containers::progress;
use crate::outcome::{Stall, Step};
use crate::wait::Wait;

fn profile_of(job: Job<'_>, index: usize) -> Result<Arc<NnfContainerProfile>, Deleted> {
    pinned(job, index).ok_or_else(|| Deleted("pinned NnfContainerProfile", job.key(index)))
}

pub fn obtain_ports(job: Job<'_>, index: usize) -> Step {
    ports::obtain(job, profile_of(job, index)?.data.num_ports)
}

/// Succeeds once the containers run.
pub fn start(job: Job<'_>, index: usize, wanted: &Container) -> Step {
    let profile = profile_of(job, index)?;
    let timeout = Timeout::new(job, profile.data.pre_run_timeout_seconds);
    let found = Found::look(job, index)?;
    let outcome = match found.is_whole() {
        true => progress::await_start(&found.workloads, &found.pods),
        false => launch::run(job, index, wanted, &profile, timeout.is_over),
    };
    match timeout.enforce(&found, &outcome)? {
        Some(awaited) => {
            let (seconds, workloads) = (timeout.seconds, progress::unfinished(&found.workloads));
            Err(progress::Error::NotStarted { seconds, awaited, workloads }.into())
        }
        None => outcome,
    }
}

/// Succeeds once the containers have succeeded.
pub fn finish(job: Job<'_>, index: usize) -> Step {
    let timeout = Timeout::new(job, profile_of(job, index)?.data.post_run_timeout_seconds);
    let found = Found::look(job, index)?;
    if timeout.seconds > 0 {
        found.set_deadlines(timeout.from, timeout.seconds)?;
    }
    let outcome = progress::await_success(&found.workloads, &found.pods, timeout.seconds);
    match timeout.enforce(&found, &outcome)? {
        Some(awaited) => {
            let (seconds, workloads) = (timeout.seconds, progress::unfinished(&found.workloads));
            Err(progress::Error::NotEnded { seconds, awaited, workloads }.into())
        }
        None if outcome.is_ok() && !found.is_whole() => Err(progress::Error::Deleted.into()),
        None => outcome,
    }
}

/// A profile's limit on the current state, which counts from the start of that state.
struct Timeout {
    from: Timestamp,
    /// 0 is no limit.
    seconds: u64,
    is_over: bool,
}

impl Timeout {
    fn new(job: Job<'_>, seconds: u64) -> Self {
        let seconds = seconds.min(i32::MAX.unsigned_abs().into());
        let status =
            job.workflow.status.as_ref().filter(|it| it.state == Some(job.desired_state()));
        let from =
            status.and_then(|it| it.desired_state_change.as_ref()).unwrap_or(&job.timers.now);
        let is_over = seconds > 0 && job.timers.has_passed(from, Duration::from_secs(seconds));
        Self { from: from.0, seconds, is_over }
    }

    /// If time ran out, now or earlier, stops the containers and returns what was awaited.
    fn enforce(&self, found: &Found<'_>, outcome: &Step) -> Step<Option<String>> {
        let earlier = found.workloads.iter().find_map(|workload| workload.gave_up.clone());
        let awaited = earlier.or_else(|| match outcome {
            Err(Stall::Waiting(wait)) if self.is_over => Some(wait.to_string()),
            Err(Stall::Api(error)) if self.is_over => Some(format!("the API server: {error}")),
            _ => None,
        });
        if let Some(awaited) = &awaited {
            found.give_up(awaited)?;
        }
        Ok(awaited)
    }
}

/// Succeeds once no container depends on the mount that `clients` have of directive `storage`.
pub fn await_release(job: Job<'_>, storage: usize, clients: Clients) -> Step {
    let is_lent = job
        .storage(storage)
        .is_ok_and(|it| volumes::whose_mount(it.spec.file_system_type) == clients);
    let Some((index, _)) = directive(job).filter(|(_, wanted)| is_lent && wanted.uses(storage))
    else {
        return Ok(());
    };
    let found = Found::look(job, index)?;
    progress::await_end(&found.workloads)?;
    let live = found.pods.iter().find(|pod| progress::is_live(pod));
    await_gone(job, live.map(|pod| found::end_of(pod)))
}

/// Succeeds once the job has no Job, MPIJob, pod or port left.
pub fn remove(job: Job<'_>) -> Step {
    let Some((index, _)) = directive(job) else { return Ok(()) };
    await_gone(job, Found::look(job, index)?.delete()?)?;
    ports::withdraw(job)
}

fn await_gone(job: Job<'_>, remaining: Option<Wait>) -> Step {
    let Some(wait) = remaining else { return Ok(()) };
    let advice = "if its node is down for good, delete it by force";
    Err(wait.overdue(job.timers, "end containers", advice).map_or(wait.into(), Into::into))
}

/// Removes what stays until the Workflow is deleted.
pub fn forget(job: Job<'_>) -> Step {
    if directive(job).is_some() {
        job.remove_own::<Service>()?;
        job.remove_own::<NnfContainerProfile>()?;
    }
    Ok(())
}
