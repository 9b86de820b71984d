//! What a scheduler learns of a job's copies.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use warren_api::dws::WorkflowState;
use warren_api::nnf::labels::{DATA_MOVEMENT_INITIATOR, DIRECTIVE_INDEX};
use warren_api::nnf::{Arrivals, NnfDataMovement};
use warren_directive::copy::Direction;
use warren_kit::{Meta, Pass, wait_for};
use warren_plan::movements::span_of;

use crate::Job;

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
        let earlier = self.directives().map(|it| it.submission.earlier_copies).unwrap_or_default();
        // Those are the rounds of a repeated copy too, whose files the last copy has left alone.
        let earlier =
            earlier.into_iter().filter_map(|(index, spans)| Some((index.parse().ok()?, spans)));
        let earlier =
            earlier.flat_map(|(index, spans)| spans.into_iter().map(move |span| (index, span)));
        let last = by_directive.into_iter().filter_map(|(index, it)| Some((index, span_of(&it)?)));
        earlier.chain(last).collect()
    }

    pub(crate) fn movements_of(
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
