//! What became of a job's copies, and whether it still holds results that exist nowhere else.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use warren_api::dws::{StateStatus, Workflow, WorkflowState};
use warren_api::nnf::NnfDataMovement;
use warren_api::nnf::labels::{DATA_MOVEMENT_INITIATOR, DIRECTIVE_INDEX};
use warren_kit::{Meta, Pass, wait_for};

use super::{Error, Job, is_withdrawn};
use crate::directive::Directive;
use crate::directive::request::{Direction, Request};
use crate::mount_paths;
use crate::names::KEPT_ANNOTATION;
use crate::saved::{is_safe, is_stage_out_barred};

/// How far one watch may lag behind another.
const WATCH_LAG: Duration = Duration::from_secs(2);

impl Job {
    /// The copies of `state`, once they have all been seen to end or a moment has passed.
    pub async fn finished_movements(&self, state: WorkflowState) -> Vec<Arc<NnfDataMovement>> {
        let expected = self.copy_directives(state).len();
        wait_for(|pass| {
            let movements = self.movements_of(pass, state);
            let are_over = movements.len() >= expected
                && movements.iter().all(|movement| movement.is_finished());
            (are_over || pass.has_lasted("lag", WATCH_LAG)).then_some(movements)
        })
        .await
    }

    /// Whether Teardown now might destroy results that the job asked to keep. It is safe only if
    /// each `copy_out` is known to have succeeded, or to have had nothing to copy.
    pub async fn has_unsaved_results(&self) -> bool {
        !self.unsaved_copies().await.is_empty()
    }

    /// Has Teardown keep, as persistent storage, each `jobdw` that has unsaved results.
    pub async fn keep_unsaved_results(&self) -> Result<(), Error> {
        let workflow = self.workflow()?;
        let directives = &workflow.spec.dw_directives;
        let request = |index: usize| Request::parse(directives.get(index)?, directives).ok();
        let scratches = self.unsaved_copies().await.into_iter().filter_map(|index| {
            let Request::Copy(copy) = request(index)? else { return None };
            let source = copy.source.directive()?;
            matches!(request(source)?, Request::Scratch(_)).then(|| source.to_string())
        });
        let kept = Vec::from_iter(BTreeSet::from_iter(scratches)).join(",");
        if !kept.is_empty() {
            self.note_kept(&workflow, Some(&kept)).await?;
        }
        Ok(())
    }

    async fn unsaved_copies(&self) -> Vec<usize> {
        if !self.workflow().is_ok_and(|workflow| !is_withdrawn(&workflow, WorkflowState::DataOut)) {
            return Vec::new();
        }
        let movements = self.finished_movements(WorkflowState::DataOut).await;
        let mut copies = self.copy_directives(WorkflowState::DataOut);
        copies.retain(|index| {
            let index = index.to_string();
            let own: Vec<_> =
                movements.iter().filter(|m| m.label(DIRECTIVE_INDEX) == Some(&index)).collect();
            own.is_empty() || !own.iter().all(|movement| is_safe(movement))
        });
        copies
    }

    /// Where storage nodes have the file systems mounted whose copies did not succeed. The whole
    /// of each, as the path that a copy named may be the very thing that was wrong.
    pub async fn unsaved_storage(&self) -> BTreeSet<String> {
        let Ok(workflow) = self.workflow() else { return BTreeSet::new() };
        let mount_of = |movement: &Arc<NnfDataMovement>| {
            let path = &movement.spec.source.as_ref()?.path;
            mount_paths::holding(path, workflow.uid(), movement.namespace())
        };
        let movements = self.finished_movements(WorkflowState::DataOut).await;
        movements.iter().filter(|movement| !is_safe(movement)).filter_map(mount_of).collect()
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
        failed.retain(|movement| movement.is_finished() && !is_safe(movement));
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

    /// If the job can never stage out, has Teardown keep its results as persistent storage, and
    /// returns true.
    pub async fn entrust_results(&self) -> Result<bool, Error> {
        let workflow = self.workflow()?;
        let is_barred = is_stage_out_barred(&workflow);
        if is_barred {
            self.note_kept(&workflow, None).await?;
        }
        Ok(is_barred)
    }

    /// Tells the operator that Teardown is to keep nothing, saved or not.
    pub async fn give_up_results(&self) -> Result<(), Error> {
        let workflow = self.workflow()?;
        if workflow.annotation(KEPT_ANNOTATION).is_none() {
            self.note_kept(&workflow, Some("")).await?;
        }
        Ok(())
    }

    async fn note_kept(&self, workflow: &Workflow, kept: Option<&str>) -> Result<(), Error> {
        let fields = json!({ "metadata": { "annotations": { KEPT_ANNOTATION: kept } } });
        self.workflows.merge(workflow, fields).await?;
        Ok(())
    }

    pub(super) fn movements_of(
        &self,
        pass: &Pass,
        state: WorkflowState,
    ) -> Vec<Arc<NnfDataMovement>> {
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

fn copy_command(state: WorkflowState) -> Option<&'static str> {
    match state {
        WorkflowState::DataIn => Some(Direction::In.command()),
        WorkflowState::DataOut => Some(Direction::Out.command()),
        _ => None,
    }
}
