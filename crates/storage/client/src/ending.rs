//! Ending a job: [`Job::stage_out`], and then [`Job::tear_down`].
//!
//! A scheduler says how the run went, and has its own way of waiting for each state. Whatever it
//! does, or fails to do, the operator keeps unsaved results unless the Workflow has `spec.hurry`,
//! and [`RunResult::gives_up`] is the one rule for setting that.

use serde_json::{Value, json};
use warren_api::dws::Workflow;
use warren_api::dws::WorkflowState::{self, DataOut, PostRun, PreRun, Teardown};
use warren_kit::{Meta, wait_for};
use warren_plan::ending::{Failure, has_staged_out};
use warren_plan::names::FAILED_ANNOTATION;

use crate::deadlines::{LONGEST_OUTAGE, with_retries, within};
use crate::job::LONG_WAIT;
use crate::{Error, Job, Progress};

/// What a scheduler knows of a job's run when it ends the job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunResult {
    /// The command never started, so the storage holds nothing to keep.
    NeverRan,
    Succeeded,
    Failed,
    /// The command ran, and the scheduler has not found out how it ended.
    Unknown,
    /// The user or an administrator has said that the results are not wanted.
    GivenUp,
}

impl RunResult {
    /// Whether Teardown is to have `spec.hurry`, with which it neither saves nor keeps results, and
    /// skips a `destroy_persistent`. Only a job that has succeeded may destroy.
    pub fn gives_up(self, is_destructive: bool) -> bool {
        match self {
            Self::NeverRan | Self::GivenUp => true,
            Self::Succeeded => false,
            Self::Failed | Self::Unknown => is_destructive,
        }
    }
}

impl Job {
    /// Has `reach` take the job to PostRun and then to DataOut, but not beyond `last`. Its
    /// `failure` is marked first.
    pub async fn stage_out<E: From<Error>>(
        &self,
        failure: Option<Failure>,
        last: WorkflowState,
        mut reach: impl AsyncFnMut(WorkflowState) -> Result<(), E>,
    ) -> Result<(), E> {
        if let Some(failure) = failure {
            self.mark_failed(failure).await?;
        }
        for state in [PostRun, DataOut].into_iter().filter(|state| *state <= last) {
            reach(state).await?;
        }
        Ok(())
    }

    /// Has `reach` take the job through Teardown, and deletes the Workflow. `reach` returns whether
    /// Teardown is done; if so, this waits for the Workflow to go. After an error the Workflow may
    /// still be there, and the scheduler either tries again or calls [`Self::delete`].
    pub async fn tear_down<E: From<Error>>(
        &self,
        run: RunResult,
        reach: impl AsyncFnOnce() -> Result<bool, E>,
    ) -> Result<(), E> {
        if run.gives_up(self.is_destructive().unwrap_or(false)) {
            self.hurry().await?;
        }
        Ok(if reach().await? { self.delete_and_wait().await } else { self.delete().await }?)
    }

    /// Gives up the results of a job that no scheduler is running, and deletes its Workflow.
    /// Returns false if it had gone already.
    pub async fn discard(&self) -> Result<bool, Error> {
        match self.tear_down(RunResult::GivenUp, async || Ok(false)).await {
            Err(Error::Gone(_)) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Deletes the Workflow, which is safe in any state: even if nobody waits, the operator lets
    /// copies finish, keeps what is not saved, destroys no persistent storage, and frees the rest.
    pub async fn delete(&self) -> Result<(), Error> {
        match self.workflow() {
            Ok(workflow) => with_retries(|| self.workflows.delete(&workflow)).await,
            Err(_) => Ok(()),
        }
    }

    /// Deletes a Workflow that has nothing left to take down, and waits for it to go.
    pub async fn delete_and_wait(&self) -> Result<(), Error> {
        self.delete().await?;
        within(LONGEST_OUTAGE, self.await_deletion(|_| {})).await
    }

    /// Waits for a deleted Workflow to go, however long its copies and its processes take.
    pub async fn await_deletion(&self, mut report: impl FnMut(Progress)) {
        wait_for(|pass| {
            let Some(workflow) = self.workflows.get(pass, &self.key) else { return Some(()) };
            let message = workflow.status.as_ref().map_or("", |status| &status.message);
            let (is_lasting, movements) =
                (pass.has_lasted("waiting", LONG_WAIT), &self.movements_of(pass, DataOut));
            report(Progress { message, is_lasting, movements });
            None
        })
        .await
    }

    /// Waits until the results are saved or the Workflow is deleted, and says whether they were saved.
    pub async fn await_stage_out(&self) -> bool {
        wait_for(|pass| match self.workflows.get(pass, &self.key) {
            Some(workflow) if has_staged_out(&workflow) => Some(true),
            Some(workflow) if !workflow.is_deleting() => None,
            _ => Some(false),
        })
        .await
    }

    /// Says, before DataOut, that the job has failed. Its results then replace no others.
    pub async fn mark_failed(&self, failure: Failure) -> Result<(), Error> {
        self.merge(json!({ "metadata": { "annotations": { FAILED_ANNOTATION: failure.mark() } } }))
            .await
    }

    async fn hurry(&self) -> Result<(), Error> {
        self.merge(json!({ "spec": { "desiredState": Teardown, "hurry": true } })).await
    }

    async fn merge(&self, fields: Value) -> Result<(), Error> {
        let workflow = self.workflow()?;
        match with_retries(|| self.workflows.merge(&workflow, fields.clone())).await {
            Err(Error::Api(warren_kit::Error::Stale { .. })) => Err(Error::Gone(self.key.clone())),
            outcome => outcome.map(drop),
        }
    }
}

/// Whether the storage has ever been mounted for the job. A Workflow in Teardown no longer says.
pub fn may_have_run(workflow: &Workflow) -> bool {
    workflow.has_reached(PreRun) || workflow.spec.desired_state > PreRun
}

#[cfg(test)]
mod tests {
    use super::RunResult::*;

    #[test]
    fn results_are_given_up_only_on_purpose_and_only_success_destroys() {
        // Whether an ordinary job is given up, and whether one with `destroy_persistent` is.
        let cases = [
            (NeverRan, true, true),
            (Succeeded, false, false),
            (Failed, false, true),
            (Unknown, false, true),
            (GivenUp, true, true),
        ];
        for (run, ordinary, destructive) in cases {
            assert_eq!(
                (run.gives_up(false), run.gives_up(true)),
                (ordinary, destructive),
                "{run:?}"
            );
        }
    }
}
