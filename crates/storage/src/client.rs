//! The scheduler's side of one job, using only the API that any scheduler has.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use warren_api::dws::labels::{WORKFLOW_NAME, WORKFLOW_NAMESPACE};
use warren_api::dws::{
    ComputeNode, Computes, DriverStatus, StateStatus, Workflow, WorkflowSpec, WorkflowState,
};
use warren_api::nnf::labels::{DATA_MOVEMENT_INITIATOR, DIRECTIVE_INDEX};
use warren_api::nnf::{MovementResult, MovementState, NnfDataMovement};
use warren_kit::{Cache, Cluster, Key, Meta, Pass, Scope, wait_for};

use crate::directive::Directive;

/// How long the operator may take to notice a request, and the API server to answer at all.
pub const OPERATOR_DEADLINE: Duration = Duration::from_secs(20);
/// How long a problem that may pass is put up with before the job has run.
const PATIENCE_BEFORE_RUN: Duration = Duration::from_secs(10);
/// The same afterwards, when there are results to lose.
const PATIENCE_AFTER_RUN: Duration = Duration::from_secs(60);
/// How far one watch may lag behind another.
const WATCH_LAG: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(String),
    #[error("{state} failed: {message}{}", .directive.as_ref().map_or_else(String::new, |line| format!("\n  in {line}")))]
    Failed { state: WorkflowState, message: String, directive: Option<String> },
    #[error("the cluster has not answered for {} s; is it running, with warren's operator in it?", OPERATOR_DEADLINE.as_secs())]
    Unattended,
    #[error("there is no workflow {0}")]
    Gone(Key),
    #[error(transparent)]
    Api(#[from] warren_kit::Error),
}

pub struct Job {
    key: Key,
    workflows: Cache<Workflow>,
    computes: Cache<Computes>,
    movements: Cache<NnfDataMovement>,
    cluster: Cluster,
}

/// What is going on while a state is awaited.
pub struct News<'a> {
    pub message: &'a str,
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
            workflows: cluster.cache(Scope::One(key.clone())),
            computes: cluster.cache(Scope::Unwatched),
            movements: cluster.cache(Scope::Labelled(selector)),
            key,
            cluster,
        };
        tokio::time::timeout(OPERATOR_DEADLINE, job.cluster.filled())
            .await
            .map_err(|_| Error::Unattended)?;
        Ok(job)
    }

    pub fn key(&self) -> &Key {
        &self.key
    }

    pub fn workflow(&self) -> Result<Arc<Workflow>, Error> {
        self.workflows.get(&Pass::default(), &self.key).ok_or_else(|| Error::Gone(self.key.clone()))
    }

    pub async fn submit(&self, spec: WorkflowSpec) -> Result<(), Error> {
        let workflow = Workflow::default().with_metadata(self.key.metadata()).with_spec(spec);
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
                Err(Error::Refused(format!("warren's operator is not running: {message}")))
            }
            Err(other) => Err(other.into()),
        }
    }

    /// Names the job's compute. The operator puts the storage beside it.
    pub async fn run_on(&self, compute: &str) -> Result<(), Error> {
        let computes =
            self.computes.fetch(&self.key).await?.ok_or_else(|| Error::Gone(self.key.clone()))?;
        let data = vec![ComputeNode::default().with_name(compute)];
        self.computes.update(&computes, |computes| computes.data = data).await?;
        Ok(())
    }

    /// Asks for `state`, and waits until it is reached or cannot be.
    pub async fn reach(
        &self,
        state: WorkflowState,
        mut tell: impl FnMut(News),
    ) -> Result<Arc<Workflow>, Error> {
        let workflow = self.workflow()?;
        if workflow.spec.desired_state != state {
            self.workflows.merge(&workflow, json!({ "spec": { "desiredState": state } })).await?;
        }
        let patience =
            if state <= WorkflowState::PreRun { PATIENCE_BEFORE_RUN } else { PATIENCE_AFTER_RUN };
        wait_for(|pass| {
            let Some(workflow) = self.workflows.get(pass, &self.key).filter(|w| !w.is_deleting())
            else {
                return Some(Err(Error::Gone(self.key.clone())));
            };
            // Admission has already entered Proposal, so there the sign of life is the Computes.
            let status = workflow.status.as_ref().filter(|status| {
                status.state == Some(state)
                    && (state != WorkflowState::Proposal || status.computes.is_some())
            });
            let Some(status) = status else {
                return pass
                    .has_lasted("unattended", OPERATOR_DEADLINE)
                    .then_some(Err(Error::Unattended));
            };
            tell(News { message: &status.message, movements: &self.movements_of(pass, state) });
            match status.status {
                _ if status.ready => Some(Ok(workflow)),
                Some(StateStatus::Error) => Some(Err(failure(&workflow, state))),
                Some(StateStatus::TransientCondition) if pass.has_lasted("trouble", patience) => {
                    Some(Err(failure(&workflow, state)))
                }
                _ => None,
            }
        })
        .await
    }

    /// The copies of `state`, once they have all been seen to end or a moment has passed.
    pub async fn finished_movements(&self, state: WorkflowState) -> Vec<Arc<NnfDataMovement>> {
        let expected = self.copy_directives(state).len();
        wait_for(|pass| {
            let movements = self.movements_of(pass, state);
            let are_over =
                movements.len() >= expected && movements.iter().all(|movement| is_over(movement));
            (are_over || pass.has_lasted("lag", WATCH_LAG)).then_some(movements)
        })
        .await
    }

    /// Whether Teardown now might destroy results that the job asked to keep. It is safe only if
    /// each `copy_out` is known to have succeeded, or to have had nothing to copy.
    pub async fn has_unsaved_results(&self) -> bool {
        let movements = self.finished_movements(WorkflowState::DataOut).await;
        self.copy_directives(WorkflowState::DataOut).into_iter().any(|index| {
            let index = index.to_string();
            let own: Vec<_> =
                movements.iter().filter(|m| m.label(DIRECTIVE_INDEX) == Some(&index)).collect();
            own.is_empty() || !own.iter().all(|movement| is_safe(movement))
        })
    }

    /// The paths, on their storage nodes, of the results whose copies did not succeed.
    pub async fn unsaved_copies(&self) -> Vec<String> {
        let movements = self.finished_movements(WorkflowState::DataOut).await;
        let unsaved = movements.iter().filter(|movement| !is_safe(movement));
        unsaved.filter_map(|movement| Some(movement.spec.source.as_ref()?.path.clone())).collect()
    }

    /// Has the copies that failed made again, and returns the states that are still to be reached.
    pub async fn resume_stage_out(&self) -> Result<Vec<WorkflowState>, Error> {
        let state = self.workflow()?.spec.desired_state;
        if !(WorkflowState::PreRun..=WorkflowState::DataOut).contains(&state) {
            return Err(Error::Refused(format!(
                "a workflow in {state} has no results to stage out"
            )));
        }
        let mut failed = self.movements_of(&Pass::default(), WorkflowState::DataOut);
        failed.retain(|movement| is_over(movement) && !is_safe(movement));
        for movement in &failed {
            // The operator makes a new one in its place.
            self.movements.delete(movement).await?;
        }
        // Until the operator has seen that, the workflow still shows the old failure.
        wait_for(|pass| {
            let is_replaced = failed.iter().all(|old| {
                self.movements.get(pass, &old.key()).is_some_and(|new| new.uid() != old.uid())
            });
            let workflow = self.workflows.get(pass, &self.key);
            let status = workflow.and_then(|workflow| workflow.status.as_ref()?.status);
            let is_afresh =
                failed.is_empty() || (is_replaced && status != Some(StateStatus::Error));
            (is_afresh || pass.has_lasted("lag", WATCH_LAG)).then_some(())
        })
        .await;
        Ok([WorkflowState::PostRun, WorkflowState::DataOut]
            .into_iter()
            .filter(|next| *next >= state)
            .collect())
    }

    /// Deletes the workflow. The operator takes down whatever is left, even if nobody waits.
    pub async fn delete(&self) -> Result<(), Error> {
        match self.workflow() {
            Ok(workflow) => Ok(self.workflows.delete(&workflow).await?),
            Err(_) => Ok(()),
        }
    }

    pub async fn gone(&self) -> Result<(), Error> {
        let gone = wait_for(|pass| self.workflows.get(pass, &self.key).is_none().then_some(()));
        tokio::time::timeout(OPERATOR_DEADLINE, gone).await.map_err(|_| Error::Unattended)
    }

    fn movements_of(&self, pass: &Pass, state: WorkflowState) -> Vec<Arc<NnfDataMovement>> {
        copy_command(state).map_or_else(Vec::new, |command| {
            self.movements.labelled(pass, DATA_MOVEMENT_INITIATOR, command)
        })
    }

    fn copy_directives(&self, state: WorkflowState) -> Vec<usize> {
        let Ok(workflow) = self.workflow() else { return Vec::new() };
        let is_copy = |line: &str| {
            Directive::parse(line).is_ok_and(|d| Some(d.command) == copy_command(state))
        };
        let lines = workflow.spec.dw_directives.iter().enumerate();
        lines.filter(|(_, line)| is_copy(line)).map(|(index, _)| index).collect()
    }
}

fn is_over(movement: &NnfDataMovement) -> bool {
    movement.status.as_ref().is_some_and(|status| status.state == Some(MovementState::Finished))
}

/// Whether the copy has left nothing behind that it should have taken.
fn is_safe(movement: &NnfDataMovement) -> bool {
    let status = movement.status.as_ref();
    status.is_some_and(|status| {
        status.status == Some(MovementResult::Success) || status.source_missing
    })
}

fn copy_command(state: WorkflowState) -> Option<&'static str> {
    match state {
        WorkflowState::DataIn => Some("copy_in"),
        WorkflowState::DataOut => Some("copy_out"),
        _ => None,
    }
}

fn failure(workflow: &Workflow, state: WorkflowState) -> Error {
    let status = workflow.status.clone().unwrap_or_default();
    let blamed = status.drivers.iter().find(|entry| {
        matches!(entry.status, Some(DriverStatus::Error | DriverStatus::TransientCondition))
            && status.message.starts_with(&format!("DW Directive {}:", entry.dwd_index))
    });
    let directive =
        blamed.and_then(|entry| workflow.spec.dw_directives.get(entry.dwd_index)).cloned();
    Error::Failed { state, message: status.message, directive }
}
