//! Telling `kubectl describe` how a pod's storage is doing.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use warren_api::dws::{Cause, Workflow, WorkflowState};
use warren_kit::{Key, Meta, Pass, text};
use warren_pods::driving::has_failed;
use warren_pods::life::describe;
use warren_pods::names::{JOB_LABEL, LINEAGE_LABEL, job_of};
use warren_pods::outcome::Outcome;

use super::Pods;
use crate::ownership::children;

const REPEAT_EVERY: Duration = Duration::from_secs(60);
/// Making, mounting and unmounting storage are worth an Event only if they take longer than this.
const USUAL_WAIT: Duration = Duration::from_secs(10);

/// Who hears of a Workflow: its pod, and its Job if there is trouble or no one pod.
pub struct Audience {
    pod: Option<Arc<Pod>>,
    job: Option<Job>,
}

impl Audience {
    pub fn of(workflow: &Workflow, pod: Option<Arc<Pod>>) -> Self {
        let key = Key::new(workflow.namespace(), text::spelled(&workflow.spec.job_id));
        Self { pod, job: workflow.label(JOB_LABEL).map(|uid| job_at(&key, uid)) }
    }
}

fn job_at(key: &Key, uid: &str) -> Job {
    Job { metadata: ObjectMeta { uid: Some(uid.into()), ..key.metadata() }, ..Job::default() }
}

impl Pods {
    pub async fn announce_progress(&self, pass: &Pass, audience: &Audience, workflow: &Workflow) {
        let Some(status) = &workflow.status else { return };
        let rounds = status.warren.iter().flat_map(|it| it.rounds.values());
        if let Some(problem) = rounds.map(|it| &it.problem).find(|it| !it.is_empty())
            && pass.is_new("a round has failed")
        {
            self.tell(audience, true, "SavingFailed", problem).await;
        }
        // Whoever acts on a failure for good tells of it.
        let reason = status.reason.as_ref().filter(|_| !status.ready && !has_failed(workflow));
        let (Some(reason), Some(state)) = (reason, status.state) else { return };
        let is_trouble = status.has_failed();
        let (topic, name) = match (reason.cause, state) {
            _ if is_trouble => ("trouble", reason.cause.to_string()),
            (Cause::AwaitingCopy, WorkflowState::DataIn | WorkflowState::PreRun) => {
                ("in", "StagingIn".into())
            }
            (Cause::AwaitingCopy, _) => ("out", "StagingOut".into()),
            (Cause::AwaitingSpace | Cause::AwaitingQuota, _) => ("queue", reason.cause.to_string()),
            _ if !pass.has_lasted(state.as_str(), USUAL_WAIT) => return,
            _ => ("slow", reason.cause.to_string()),
        };
        let is_repeated =
            reason.cause == Cause::AwaitingCopy && pass.has_lasted("repeat", REPEAT_EVERY);
        if is_repeated {
            pass.reset_clock("repeat");
            pass.wake_in(Duration::ZERO);
        }
        if pass.is_new(topic) || is_repeated {
            // Their progress is no reason for another pass.
            let copies = children(&self.operator.movements, &Pass::default(), workflow);
            let running = copies.iter().filter(|it| !it.is_finished());
            let least = running
                .filter_map(|it| it.status.as_ref()?.command_status.as_ref()?.progress)
                .min();
            let progress = least.map(|percent| format!("; {percent}% so far")).unwrap_or_default();
            self.tell(audience, is_trouble, &name, &(describe(workflow) + &progress)).await;
        }
    }

    pub async fn announce_start(&self, pod: &Pod, workflow: &Workflow) {
        let notes =
            workflow.status.iter().flat_map(|it| &it.warren).flat_map(|it| it.notes.clone());
        let ready = format!("The storage of the Workflow {} is ready", workflow.name());
        let note = Vec::from_iter([ready].into_iter().chain(notes)).join(". ");
        self.pods.record_normal(pod, "StorageReady", &note).await;
    }

    pub async fn announce_end(&self, audience: &Audience, workflow: &Workflow) {
        let has_results = workflow.label(LINEAGE_LABEL).is_some();
        match Outcome::of(workflow) {
            Some(it) if it.is_failure => {
                self.tell(audience, true, "ResultsNotSaved", &it.message).await
            }
            Some(it) if has_results => {
                self.tell(audience, false, "ResultsSaved", &it.message).await
            }
            _ => {}
        }
    }

    pub async fn warn_pod_and_job(&self, pod: &Arc<Pod>, reason: &str, note: &str) {
        let job = job_of(pod).map(|job| job_at(&Key::new(pod.namespace(), &job.name), &job.uid));
        self.tell(&Audience { pod: Some(pod.clone()), job }, true, reason, note).await;
    }

    pub async fn tell(
        &self,
        Audience { pod, job }: &Audience,
        is_warning: bool,
        reason: &str,
        note: &str,
    ) {
        match (pod, job) {
            _ if is_warning => {
                if let Some(pod) = pod {
                    self.pods.warn(pod, reason, note).await;
                }
                if let Some(job) = job {
                    self.jobs.warn(job, reason, note).await;
                }
            }
            (Some(pod), _) if !pod.is_deleting() => {
                self.pods.record_normal(pod, reason, note).await
            }
            (_, Some(job)) => self.jobs.record_normal(job, reason, note).await,
            _ => {}
        }
    }
}
