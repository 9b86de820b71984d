//! Submitting a job's Workflow, and taking it from state to state.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use warren_api::dws::labels::{WORKFLOW_NAME, WORKFLOW_NAMESPACE};
use warren_api::dws::{
    Cause, ComputeNode, Computes, Reason, StateStatus, Workflow, WorkflowSpec, WorkflowState,
};
use warren_api::nnf::{NnfContainerProfile, NnfDataMovement};
use warren_directive::Directives;
use warren_directive::record::Record;
use warren_directive::request::Request;
use warren_directive::submission::Submission;
use warren_kit::{Cache, Cluster, Key, Meta, Pass, Scope, wait_for};
use warren_plan::ending::{has_users_error, quoted_directive};
use warren_plan::layout::Layout;
use warren_plan::names::EARLY_PATHS_ANNOTATION;

use crate::Error;
use crate::deadlines::{LONGEST_OUTAGE, OPERATOR_DEADLINE, with_retries, within};

/// How long a TransientCondition is tolerated before the job has run.
const GRACE_BEFORE_RUN: Duration = Duration::from_secs(10);
/// How long one is tolerated afterwards, when there are results to lose.
const GRACE_AFTER_RUN: Duration = Duration::from_secs(60);
/// A wait that has lasted this long is worth a line of its own.
pub(crate) const LONG_WAIT: Duration = Duration::from_secs(1);

/// One job's Workflow and its copies, watched.
pub struct Job {
    pub(crate) key: Key,
    pub(crate) workflows: Cache<Workflow>,
    computes: Cache<Computes>,
    pub(crate) movements: Cache<NnfDataMovement>,
    container_profiles: Cache<NnfContainerProfile>,
    pub(crate) secrets: Cache<Secret>,
    cluster: Cluster,
}

/// What is going on while a state is awaited.
pub struct Progress<'a> {
    pub message: &'a str,
    /// Whether the wait has lasted long enough to be worth a line of its own.
    pub is_lasting: bool,
    pub movements: &'a [Arc<NnfDataMovement>],
}

impl Job {
    /// Follows the workflow `key`, which need not exist yet.
    pub async fn follow(client: kube::Client, key: Key) -> Result<Self, Error> {
        let mut cluster = Cluster::new(client);
        let selector =
            format!("{WORKFLOW_NAME}={},{WORKFLOW_NAMESPACE}={}", key.name, key.namespace);
        // A watch retries for ever, while one request says at once what is wrong.
        cluster.cache::<Workflow>(Scope::Unwatched).fetch(&key).await?;
        let job = Self {
            workflows: cluster.cache(Scope::One(key.clone())).without_resync(),
            computes: cluster.cache(Scope::Unwatched),
            movements: cluster.cache(Scope::Labelled(selector)),
            container_profiles: cluster.cache(Scope::Unwatched),
            secrets: cluster.cache(Scope::Unwatched),
            key,
            cluster,
        };
        within(OPERATOR_DEADLINE, job.cluster.synced()).await?;
        Ok(job)
    }

    pub fn key(&self) -> &Key {
        &self.key
    }

    pub fn workflow(&self) -> Result<Arc<Workflow>, Error> {
        self.workflows.get(&Pass::default(), &self.key).ok_or_else(|| Error::Gone(self.key.clone()))
    }

    pub fn directives(&self) -> Result<Directives, Error> {
        Directives::of(&*self.workflow()?).map_err(|error| Error::Refused(error.to_string()))
    }

    pub async fn submit(&self, spec: WorkflowSpec, submission: &Submission) -> Result<(), Error> {
        let workflow = Workflow::default().with_metadata(self.key.metadata()).with_spec(spec);
        self.create(workflow, submission).await?;
        // Admission notes the time. The operator of 4d24e0d does not, and keeps no results.
        if self.directives()?.submission.time.is_none() {
            self.delete().await?;
            return Err(Error::OlderOperator);
        }
        Ok(())
    }

    /// Like [`Self::submit`], for a scheduler that has to know the job's paths before it has chosen the computes.
    pub async fn submit_early(
        &self,
        spec: WorkflowSpec,
        submission: &Submission,
        mark_as_own: impl FnOnce(&mut Workflow),
    ) -> Result<(), Error> {
        let mut workflow = Workflow::default().with_metadata(self.key.metadata()).with_spec(spec);
        workflow.set_annotation(EARLY_PATHS_ANNOTATION, "true");
        mark_as_own(&mut workflow);
        self.create(workflow, submission).await
    }

    async fn create(&self, mut workflow: Workflow, submission: &Submission) -> Result<(), Error> {
        submission.put_on(&mut workflow);
        match self.workflows.create(&workflow).await {
            Ok(_) => {
                // The reply is in the cache at once, unless a listing came in between.
                wait_for(|pass| self.workflows.get(pass, &self.key)).await;
                Ok(())
            }
            Err(warren_kit::Error::Refused { message }) => {
                let reason = message
                    .split_once("denied the request: ")
                    .map_or(&*message, |(_, reason)| reason);
                Err(Error::Refused(reason.into()))
            }
            Err(warren_kit::Error::Request(message))
                if message.contains("failed calling webhook") =>
            {
                Err(Error::NoOperator(message))
            }
            Err(other) => Err(other.into()),
        }
    }

    /// Names the job's computes. The operator puts the storage beside them.
    pub async fn run_on(&self, names: &[String]) -> Result<(), Error> {
        let computes = with_retries(|| self.computes.fetch(&self.key)).await?;
        let computes = computes.ok_or_else(|| Error::Gone(self.key.clone()))?;
        let nodes = Vec::from_iter(names.iter().map(|name| ComputeNode::default().with_name(name)));
        let fields = json!({ "data": nodes });
        with_retries(|| self.computes.merge(&computes, fields.clone())).await?;
        Ok(())
    }

    /// Asks for `state`, and waits until it is reached or cannot be.
    pub async fn reach(
        &self,
        state: WorkflowState,
        report: impl FnMut(Progress),
    ) -> Result<Arc<Workflow>, Error> {
        let workflow = self.workflow()?;
        if is_withdrawn(&workflow, state) {
            return Err(Error::Withdrawn);
        } else if workflow.spec.desired_state != state {
            let fields = json!({ "spec": { "desiredState": state } });
            with_retries(|| self.workflows.merge(&workflow, fields.clone())).await?;
        }
        self.await_state(state, report).await
    }

    /// Like [`Self::reach`], when another program is to ask for `state`.
    pub async fn await_reached(&self, state: WorkflowState) -> Result<Arc<Workflow>, Error> {
        wait_for(|pass| {
            let workflow = self.workflows.get(pass, &self.key);
            let is_early = |it: Arc<Workflow>| it.spec.desired_state < state && !it.is_deleting();
            (!workflow.is_some_and(is_early) || pass.has_lasted("unasked", LONGEST_OUTAGE))
                .then_some(())
        })
        .await;
        self.await_state(state, |_| {}).await
    }

    /// Waits until `state`, which has been asked for, is reached or cannot be.
    async fn await_state(
        &self,
        state: WorkflowState,
        mut report: impl FnMut(Progress),
    ) -> Result<Arc<Workflow>, Error> {
        let grace = if state <= WorkflowState::PreRun { GRACE_BEFORE_RUN } else { GRACE_AFTER_RUN };
        wait_for(|pass| {
            let Some(workflow) =
                self.workflows.get(pass, &self.key).filter(|w| !is_withdrawn(w, state))
            else {
                return Some(Err(Error::Withdrawn));
            };
            // Admission has already entered Proposal, so there the sign of life is the Computes.
            let status = workflow.status.as_ref().filter(|status| {
                status.state == Some(state)
                    && (state != WorkflowState::Proposal || status.computes.is_some())
            });
            let Some(status) = status else {
                return pass
                    .has_lasted("unresponsive", LONGEST_OUTAGE)
                    .then_some(Err(Error::Unresponsive(LONGEST_OUTAGE)));
            };
            let message = if status.ready { "" } else { &status.message };
            let (is_lasting, movements) =
                (pass.has_lasted("waiting", LONG_WAIT), &self.movements_of(pass, state));
            report(Progress { message, is_lasting, movements });
            match status.status {
                _ if status.ready => Some(Ok(workflow)),
                Some(StateStatus::Error) => Some(Err(failure(&workflow, state))),
                Some(StateStatus::TransientCondition) if pass.has_lasted("transient", grace) => {
                    Some(Err(failure(&workflow, state)))
                }
                _ => None,
            }
        })
        .await
    }

    /// Returns once the job waits for space or quota, for a reason that `is_too_long`, with the error for that.
    pub async fn await_queued(&self, is_too_long: impl Fn(&Reason) -> bool) -> Error {
        wait_for(|pass| {
            let workflow = self.workflows.get(pass, &self.key)?;
            let status = workflow.status.as_ref()?;
            let is_queued =
                |it: &&Reason| matches!(it.cause, Cause::AwaitingSpace | Cause::AwaitingQuota);
            let reason = status.reason.as_ref().filter(is_queued)?;
            is_too_long(reason).then(|| failure(&workflow, WorkflowState::Setup))
        })
        .await
    }

    /// Calls `report` with each new problem in a copy that is repeated while the job runs.
    pub async fn follow_rounds(&self, mut report: impl FnMut(&str)) -> Infallible {
        let mut shown = HashSet::<String>::new();
        wait_for(|pass| {
            let workflow = self.workflows.get(pass, &self.key)?;
            let rounds = &workflow.status.as_ref()?.warren.as_ref()?.rounds;
            shown.retain(|index| rounds.get(index).is_some_and(|it| !it.problem.is_empty()));
            for (index, rounds) in rounds.iter().filter(|(_, it)| !it.problem.is_empty()) {
                if shown.insert(index.clone()) {
                    report(&format!("DW Directive {index}: {}", rounds.problem));
                }
            }
            None
        })
        .await
    }

    /// Whether Setup will add the ports of a container to the job's variables. Proposal must be over.
    pub async fn may_get_ports(&self) -> Result<bool, Error> {
        let directives = self.directives()?;
        let container = directives.all().find(|(_, it)| matches!(it, Request::Container(_)));
        let Some((index, _)) = container else { return Ok(false) };
        let key = Key::new(&self.key.namespace, format!("{}-{index}", self.key.name));
        // A caller that may not read the profile has to reckon with ports.
        let profile = self.container_profiles.fetch(&key).await.ok().flatten();
        Ok(profile.is_none_or(|it| it.data.num_ports > 0))
    }

    /// Whether the job has failed in a way that only its owner can mend.
    pub fn has_users_error(&self) -> Result<bool, Error> {
        Ok(has_users_error(&*self.workflow()?))
    }
}

/// Whether all of a job's storage is its own and job-wide, which every compute can mount. Persistent
/// storage does not count, so that a job in the queue keeps nobody else from it.
pub fn is_independent_of_computes(directives: &Directives) -> bool {
    directives.all().all(|(_, request)| match request {
        Request::Scratch(scratch) => Layout::of(scratch.storage_type.into()).is_job_wide(),
        Request::Copy(_) => true,
        _ => false,
    })
}

fn is_withdrawn(workflow: &Workflow, wanted: WorkflowState) -> bool {
    workflow.is_deleting()
        || (workflow.spec.desired_state == WorkflowState::Teardown
            && wanted != WorkflowState::Teardown)
}

fn failure(workflow: &Workflow, state: WorkflowState) -> Error {
    let message = workflow.status.clone().unwrap_or_default().message;
    Error::Failed { state, message, directive: quoted_directive(workflow).cloned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_jobs_own_lustre_can_be_made_before_it_has_computes() {
        let with = |other: &str| {
            let lustre = "#DW jobdw type=lustre capacity=1GiB name=aa".into();
            is_independent_of_computes(&Directives::new(
                vec![lustre, format!("#DW {other}")],
                Default::default(),
            ))
        };
        assert!(with("copy_in source=/x destination=$DW_JOB_aa"));
        assert!(!with("jobdw type=xfs capacity=1GiB name=bb"));
        assert!(!with("persistentdw name=bb"));
    }
}
