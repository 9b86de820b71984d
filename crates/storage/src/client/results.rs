//! What a scheduler tells the operator about a job's results, and what it learns of its copies.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use warren_api::dws::WorkflowState;
use warren_api::nnf::NnfDataMovement;
use warren_api::nnf::labels::DATA_MOVEMENT_INITIATOR;
use warren_kit::{Pass, wait_for};

use super::{Error, Job, patiently};
use crate::directive::copy::Direction;
use crate::names::FAILED_ANNOTATION;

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

fn direction_of(state: WorkflowState) -> Option<Direction> {
    [Direction::In, Direction::Out].into_iter().find(|direction| direction.state() == state)
}
