//! What the status of Jobs, an MPIJob and their pods means for a workflow.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::{Job, JobCondition};
use k8s_openapi::api::core::v1::Pod;
use warren_api::dws::{Blocker, Cause, ErrorType, Reason, Severity};
use warren_meta::Meta;

use super::mpi::{MpiJob, ROLE_LABEL};
use crate::names::NODE_ANNOTATION;
use crate::outcome::{Fault, Stall, Step};
use crate::wait::{MOST_NAMED, Wait, blocked};

/// On a Job or an MPIJob that was stopped at a timeout, what was being waited for.
pub const GAVE_UP: &str = "warren.internal/gave-up";
const JOB_NAME_LABEL: &str = "batch.kubernetes.io/job-name";
/// A container's termination message can be a whole log.
const LONGEST_QUOTE: usize = 300;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{what} failed: {why}")]
    Failed { what: String, why: String, workload: Blocker },
    #[error(
        "the containers timed out after {seconds} s (preRunTimeoutSeconds), waiting for {awaited}"
    )]
    NotStarted { seconds: u64, awaited: String, workloads: Vec<Blocker> },
    #[error(
        "the containers timed out after {seconds} s (postRunTimeoutSeconds), waiting for {awaited}"
    )]
    NotEnded { seconds: u64, awaited: String, workloads: Vec<Blocker> },
    #[error("a Job or the MPIJob of the containers has been deleted, so their outcome is unknown")]
    Deleted,
}

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        let is_users = matches!(self, Self::Failed { .. } | Self::NotEnded { .. });
        (if is_users { ErrorType::User } else { ErrorType::Internal }, Severity::Fatal)
    }

    fn reason(&self) -> Reason {
        match self {
            Self::Failed { workload, .. } => blocked(Cause::ContainersFailed, workload.clone()),
            Self::NotStarted { workloads, .. } | Self::NotEnded { workloads, .. } => {
                Reason::from(Cause::ContainersFailed).with_blocked_by(workloads.clone())
            }
            Self::Deleted => Cause::ContainersDeleted.into(),
        }
    }
}

#[derive(Debug, PartialEq)]
enum Phase {
    Starting,
    Running,
    Succeeded,
    Failed(String),
    /// Ended by Kubernetes at its deadline.
    Overran,
}

/// A Job or an MPIJob.
pub struct Workload {
    title: String,
    object: Blocker,
    /// The Job's name, by which its pods are told from the others'.
    job: Option<String>,
    phase: Phase,
    pub gave_up: Option<String>,
}

impl Workload {
    /// A Job has other conditions on the way to these two, and none of them is an outcome.
    pub fn of_job(job: &Job) -> Self {
        let holds = |kind| true_condition(job, kind);
        let is_ready = job.status.as_ref().is_some_and(|status| status.ready > Some(0));
        let phase = match holds("Failed") {
            Some(failed) => Phase::failed(failed.reason.as_deref(), failed.message.as_deref()),
            None if holds("Complete").is_some() => Phase::Succeeded,
            None if holds("FailureTarget").is_some() => Phase::Starting,
            None if is_ready || holds("SuccessCriteriaMet").is_some() => Phase::Running,
            None => Phase::Starting,
        };
        let node = job.annotation(NODE_ANNOTATION).unwrap_or_default();
        let title = format!("the Job {} on {node}", job.key());
        let gave_up = job.annotation(GAVE_UP).map(String::from);
        Self { title, object: Blocker::of(job), job: Some(job.name().into()), phase, gave_up }
    }

    pub fn of_mpi_job(job: &MpiJob) -> Self {
        let conditions = job.status["conditions"].as_array().into_iter().flatten();
        let holds = |kind| conditions.clone().find(|c| c["type"] == kind && c["status"] == "True");
        let phase = match holds("Failed") {
            Some(failed) => Phase::failed(failed["reason"].as_str(), failed["message"].as_str()),
            None if holds("Succeeded").is_some() => Phase::Succeeded,
            None if holds("Running").is_some() => Phase::Running,
            None => Phase::Starting,
        };
        let gave_up = job.annotation(GAVE_UP).map(String::from);
        Self {
            title: format!("the MPIJob {}", job.key()),
            object: Blocker::of(job),
            job: None,
            phase,
            gave_up,
        }
    }

    /// Whether it may still make a pod. A Job that was given up on goes on to fail, while an
    /// MPIJob is only suspended.
    fn is_going(&self) -> bool {
        matches!(self.phase, Phase::Starting | Phase::Running)
            && (self.job.is_some() || self.gave_up.is_none())
    }

    /// Whether nothing has ended it or told it to stop.
    pub fn can_be_stopped(&self) -> bool {
        self.is_going() && self.gave_up.is_none()
    }

    /// The newest first.
    fn pods<'a>(&self, all: &'a [Arc<Pod>]) -> Vec<&'a Pod> {
        let is_own =
            |pod: &&Pod| self.job.is_none() || pod.label(JOB_NAME_LABEL) == self.job.as_deref();
        let mut pods: Vec<_> = all.iter().map(|pod| &**pod).filter(is_own).collect();
        pods.sort_by(|a, b| b.metadata.creation_timestamp.cmp(&a.metadata.creation_timestamp));
        pods
    }

    fn failure(&self, pods: &[Arc<Pod>]) -> Option<Error> {
        let mut why = match &self.phase {
            Phase::Failed(why) => why.clone(),
            Phase::Overran => "it ran past its deadline".into(),
            // mpi-operator neither replaces a worker nor reports it, and so makes no launcher.
            Phase::Starting if self.job.is_none() && pods.iter().any(|pod| is_lost_worker(pod)) => {
                "a worker ended".into()
            }
            _ => return None,
        };
        why.extend(self.pods(pods).into_iter().find_map(exit_report).map(|it| format!("; {it}")));
        Some(Error::Failed { what: self.title.clone(), why, workload: self.object.clone() })
    }
}

impl Phase {
    fn failed(reason: Option<&str>, message: Option<&str>) -> Self {
        match reason {
            Some("DeadlineExceeded") => Self::Overran,
            _ => Self::Failed(quote(message.or(reason).unwrap_or("no reason was given"))),
        }
    }
}

/// Succeeds once every workload runs or has succeeded.
pub fn await_start(all: &[Workload], pods: &[Arc<Pod>]) -> Step {
    if let Some(failure) = all.iter().find_map(|workload| workload.failure(pods)) {
        return Err(failure.into());
    }
    let starting: Vec<_> = all.iter().filter(|it| it.phase == Phase::Starting).collect();
    let Some(first) = starting.first() else { return Ok(()) };
    let own = first.pods(pods);
    let why = match own.iter().find_map(|pod| exit_report(pod).or_else(|| obstacle(pod))) {
        Some(why) => why,
        None if own.is_empty() => {
            "it has no pod; `kubectl describe` says why, and a cluster from `warren up` runs none"
                .into()
        }
        None => "its pods are not ready".into(),
    };
    Err(waiting_for(&starting, &format!("start ({why})")))
}

/// Succeeds once no workload is going, however it ended.
pub fn await_end(all: &[Workload]) -> Step {
    let going: Vec<_> = all.iter().filter(|workload| workload.is_going()).collect();
    if going.is_empty() { Ok(()) } else { Err(waiting_for(&going, "end")) }
}

/// Succeeds once every workload has. `seconds` is the time that they were given, or 0.
pub fn await_success(all: &[Workload], pods: &[Arc<Pod>], seconds: u64) -> Step {
    // It may be why the others never end.
    let failed = all.iter().filter(|it| matches!(it.phase, Phase::Failed(_)));
    let failure = failed.filter_map(|workload| workload.failure(pods)).next();
    match (await_end(all), failure) {
        (Err(Stall::Waiting(what)), Some(failure)) => {
            return Err(what.followed_by(&format!(", after {failure}")).into());
        }
        (_, Some(failure)) => return Err(failure.into()),
        (ended, None) => ended?,
    }
    let late: Vec<_> = all.iter().filter(|it| it.phase == Phase::Overran && seconds > 0).collect();
    if !late.is_empty() {
        return Err(Error::NotEnded {
            seconds,
            awaited: format!("{} to end", titles(&late)),
            workloads: unfinished(all),
        }
        .into());
    }
    all.iter().find_map(|workload| workload.failure(pods)).map_or(Ok(()), |error| Err(error.into()))
}

/// The first few of `all` that have not succeeded, those that never started first.
pub fn unfinished(all: &[Workload]) -> Vec<Blocker> {
    let mut some = Vec::from_iter(all.iter().filter(|it| it.phase != Phase::Succeeded));
    some.sort_by_key(|it| it.phase == Phase::Running);
    some.iter().take(MOST_NAMED).map(|workload| workload.object.clone()).collect()
}

fn waiting_for(some: &[&Workload], task: &str) -> Stall {
    let blockers = some.iter().map(|workload| workload.object.clone()).collect();
    Wait::Containers { text: format!("{} to {task}", titles(some)), blockers }.into()
}

fn titles(some: &[&Workload]) -> String {
    match some {
        [] => String::new(),
        [only] => only.title.clone(),
        [first, rest @ ..] => format!("{} and {} more", first.title, rest.len()),
    }
}

/// The `activeDeadlineSeconds` that ends `job` no sooner than `seconds` after `from`.
pub fn deadline(job: &Job, from: Timestamp, seconds: u64) -> i64 {
    let started = job.status.as_ref().and_then(|status| status.start_time.as_ref());
    let started = started.or(job.metadata.creation_timestamp.as_ref()).map_or(from, |time| time.0);
    let age = (from.as_second() + 1 - started.as_second()).max(0);
    age.saturating_add_unsigned(seconds)
}

pub fn true_condition<'a>(job: &'a Job, kind: &str) -> Option<&'a JobCondition> {
    let mut conditions = job.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.find(|it| it.type_ == kind && it.status == "True")
}

/// Whether the pod may have storage mounted.
pub fn is_live(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    !matches!(phase, Some("Succeeded" | "Failed"))
}

fn is_lost_worker(pod: &Pod) -> bool {
    pod.label(ROLE_LABEL) == Some("worker") && !is_live(pod)
}

fn exit_report(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let containers = [&status.init_container_statuses, &status.container_statuses];
    containers.into_iter().flatten().flatten().find_map(|container| {
        let end = container.state.as_ref()?.terminated.as_ref().filter(|end| end.exit_code != 0)?;
        let words = end.message.as_deref().map(|words| format!(": {}", quote(words)));
        let (name, code, words) = (&container.name, end.exit_code, words.unwrap_or_default());
        Some(format!("{name} in the pod {} exited with {code}{words}", pod.name()))
    })
}

/// Why the pod does not run, if it does not.
fn obstacle(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let mut conditions = status.conditions.iter().flatten();
    let unplaced = conditions.find(|c| c.type_ == "PodScheduled" && c.status == "False");
    let containers = [&status.init_container_statuses, &status.container_statuses];
    let waiting = containers.into_iter().flatten().flatten().find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        waiting.message.as_ref().or(waiting.reason.as_ref())
    });
    let why = unplaced.and_then(|c| c.message.as_ref()).or(status.message.as_ref()).or(waiting);
    let why = why.or(status.phase.as_ref().filter(|phase| *phase == "Pending"))?;
    Some(format!("the pod {}: {}", pod.name(), quote(why)))
}

fn quote(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(LONGEST_QUOTE).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn job(ready: i32, conditions: &[(&str, &str)]) -> Job {
        let conditions = conditions.iter().map(|(kind, reason)| {
            json!({ "type": kind, "status": if *reason == "no" { "False" } else { "True" }, "reason": reason })
        });
        from_value(json!({
            "metadata": { "name": "j", "namespace": "ns", "annotations": { NODE_ANNOTATION: "a" } },
            "status": { "ready": ready, "conditions": conditions.collect::<Vec<_>>() },
        }))
        .unwrap()
    }

    fn said(outcome: Step) -> String {
        match outcome {
            Ok(()) => "done".into(),
            Err(Stall::Waiting(reason)) => format!("waiting for {reason}"),
            Err(stall) => stall.error().unwrap().user_message,
        }
    }

    #[test]
    fn only_failed_is_a_failure_and_it_passes_neither_state() {
        let (starting, ending) = ("on a to start", "waiting for the Job ns/j on a to end");
        let cases: [(_, &[_], _, _); 8] = [
            (0, &[], starting, ending),
            (1, &[("Failed", "no"), ("Suspended", "no")], "done", ending),
            (0, &[("SuccessCriteriaMet", "")], "done", ending),
            (0, &[("SuccessCriteriaMet", ""), ("Complete", "")], "done", "done"),
            (0, &[("Suspended", "")], starting, ending),
            (1, &[("FailureTarget", "")], starting, ending),
            (0, &[("Failed", "BackoffLimitExceeded")], "failed: Backoff", "failed: Backoff"),
            (0, &[("Failed", "DeadlineExceeded")], "past its deadline", "timed out after 9 s"),
        ];
        for (ready, conditions, pre_run, post_run) in cases {
            let all =
                [job(0, &[("Complete", "")]), job(ready, conditions)].map(|j| Workload::of_job(&j));
            let outcomes = [await_start(&all, &[]), await_success(&all, &[], 9)].map(said);
            assert!(
                outcomes[0].contains(pre_run) && outcomes[1].contains(post_run),
                "{outcomes:?}"
            );
        }
    }

    #[test]
    fn a_failure_is_not_hidden_by_the_wait_that_it_causes() {
        let all = [job(1, &[]), job(0, &[("Failed", "Crashed")])].map(|j| Workload::of_job(&j));
        let message = said(await_success(&all, &[], 9));
        assert!(message.ends_with("to end, after the Job ns/j on a failed: Crashed"), "{message}");

        let metadata = json!({ "name": "p", "labels": { ROLE_LABEL: "worker" } });
        let pod = from_value(json!({ "metadata": metadata, "status": { "phase": "Failed" } }));
        let mpi = Workload::of_mpi_job(&MpiJob::default());
        assert!(said(await_start(&[mpi], &[Arc::new(pod.unwrap())])).ends_with("a worker ended"));
    }

    #[test]
    fn a_wait_quotes_the_pod() {
        let state =
            |state: Value| json!({ "initContainerStatuses": [{ "name": "c", "state": state }] });
        let cases = [
            (
                json!({ "conditions": [{ "type": "PodScheduled", "status": "False", "message": "full" }] }),
                "(the pod p: full)",
            ),
            (
                state(json!({ "waiting": { "reason": "ErrImagePull", "message": "no\nimage" } })),
                "(the pod p: no image)",
            ),
            (
                state(json!({ "terminated": { "exitCode": 66, "message": "closed" } })),
                "(c in the pod p exited with 66: closed)",
            ),
            (json!({ "phase": "Running" }), "(its pods are not ready)"),
        ];
        for (status, expected) in cases {
            let metadata = json!({ "name": "p", "labels": { JOB_NAME_LABEL: "j" } });
            let pod = from_value(json!({ "metadata": metadata, "status": status })).unwrap();
            let message = said(await_start(&[Workload::of_job(&job(0, &[]))], &[Arc::new(pod)]));
            assert!(message.ends_with(expected), "{message}");
        }
    }

    #[test]
    fn jobs_of_any_age_get_the_same_moment_as_their_deadline() {
        for started in [0, 990, 1000] {
            let start = Timestamp::from_second(started).unwrap();
            let job = from_value(json!({ "status": { "startTime": start.to_string() } })).unwrap();
            let from = Timestamp::from_millisecond(1_000_500).unwrap();
            assert_eq!(started + deadline(&job, from, 300), 1301);
        }
    }
}
