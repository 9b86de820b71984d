//! What a scheduler tells the operator about a job's results, and what it learns of its copies.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use warren_api::dws::{DriverEntry, DriverStatus, Workflow, WorkflowState};
use warren_api::nnf::labels::{DATA_MOVEMENT_INITIATOR, DIRECTIVE_INDEX};
use warren_api::nnf::{Arrivals, NnfDataMovement};
use warren_directive::copy::Direction;
use warren_kit::{Meta, Pass, wait_for};
use warren_plan::names::FAILED_ANNOTATION;
use warren_storage_common::ending::span_of;

use super::{Error, Job, patiently};

/// How far one watch may lag behind another.
const WATCH_LAG: Duration = Duration::from_secs(2);

impl Job {
    /// The copies of `state`, once they have all been seen to end or a moment has passed.
    pub async fn finished_movements(&self, state: WorkflowState) -> Vec<Arc<NnfDataMovement>> {
        let counted = || Some(self.directives().ok()?.copies(direction_of(state)?).count());
        let expected = counted().unwrap_or(0);
        wait_for(|pass| {
            let movements = self.movements_of(pass, state);
            let are_over = movements.len() >= expected
                && movements.iter().all(|movement| movement.is_finished());
            (are_over || pass.has_lasted("lag", WATCH_LAG)).then_some(movements)
        })
        .await
    }

    /// When each `copy_out` that has ended was at work, by its directive. A later run of the same job
    /// may replace what arrived then. Teardown removes the evidence.
    pub async fn copies_made(&self) -> Vec<(usize, Arrivals)> {
        let mut by_directive = BTreeMap::<usize, Vec<_>>::new();
        for copy in self.finished_movements(WorkflowState::DataOut).await {
            let index = copy.label(DIRECTIVE_INDEX).and_then(|index| index.parse().ok());
            if let Some(index) = index.filter(|_| !copy.spec.check_only) {
                by_directive.entry(index).or_default().push(copy);
            }
        }
        by_directive.retain(|_, copies| copies.iter().all(|copy| copy.is_finished()));
        by_directive.into_iter().filter_map(|(index, it)| Some((index, span_of(&it)?))).collect()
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
    pub async fn mark_failed(&self) -> Result<(), Error> {
        self.set(json!({ "metadata": { "annotations": { FAILED_ANNOTATION: "true" } } })).await
    }

    /// Asks for a Teardown that neither saves nor keeps the job's results, and that destroys no
    /// persistent storage.
    pub async fn give_up(&self) -> Result<(), Error> {
        self.set(json!({ "spec": { "desiredState": WorkflowState::Teardown, "hurry": true } }))
            .await
    }

    async fn set(&self, fields: serde_json::Value) -> Result<(), Error> {
        let workflow = self.workflow()?;
        match patiently(|| self.workflows.merge(&workflow, fields.clone())).await {
            Err(Error::Api(warren_kit::Error::Stale { .. })) => Err(Error::Gone(self.key.clone())),
            outcome => outcome.map(drop),
        }
    }

    pub(super) fn movements_of(
        &self,
        pass: &Pass,
        state: WorkflowState,
    ) -> Vec<Arc<NnfDataMovement>> {
        direction_of(state).map_or_else(Vec::new, |direction| {
            self.movements.labelled(pass, DATA_MOVEMENT_INITIATOR, direction.command())
        })
    }
}

/// Whether all that DataOut had to do is done. This can be told in Teardown too.
pub fn has_staged_out(workflow: &Workflow) -> bool {
    entries(workflow).all(|entry| entry.watch_state != WorkflowState::DataOut || entry.completed)
}

/// What has gone wrong in PostRun and DataOut and has not been mended, for people.
pub fn troubles_after_run(workflow: &Workflow) -> Vec<String> {
    let is_troubled = |entry: &&DriverEntry| {
        [WorkflowState::PostRun, WorkflowState::DataOut].contains(&entry.watch_state)
            && matches!(entry.status, Some(DriverStatus::Error | DriverStatus::TransientCondition))
    };
    let told = |it: &DriverEntry| {
        format!("{} failed: DW Directive {}: {}", it.watch_state, it.dwd_index, it.message)
    };
    entries(workflow).filter(is_troubled).map(told).collect()
}

fn entries(workflow: &Workflow) -> impl Iterator<Item = &DriverEntry> {
    workflow.status.iter().flat_map(|status| &status.drivers)
}

fn direction_of(state: WorkflowState) -> Option<Direction> {
    [Direction::In, Direction::Out].into_iter().find(|direction| direction.state() == state)
}
