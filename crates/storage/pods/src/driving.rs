//! Taking a Workflow through its states, as its pods need it.

use warren_api::dws::WorkflowState::{
    self, DataIn, DataOut, PostRun, PreRun, Proposal, Setup, Teardown,
};
use warren_api::dws::{StateStatus, Workflow};
use warren_meta::Meta;
use warren_plan::ending::Failure;

use crate::outcome::Outcome;

/// What a Workflow's pods need of it.
#[derive(Clone, Debug, PartialEq)]
pub enum Need {
    /// No node has been chosen, or it is not the pod's turn.
    Nothing,
    /// Storage with its input, beside these computes.
    Input(Vec<String>),
    /// The same, and mounted on them.
    Mounts(Vec<String>),
    /// The results saved. While the outcome `is_awaited`, the Workflow stays to tell it.
    End { failure: Option<Failure>, is_awaited: bool },
}

#[derive(Debug, PartialEq)]
pub enum Move {
    ListComputes(Vec<String>),
    Enter(WorkflowState),
    /// Enter PostRun, and say how the run went.
    End(Option<Failure>),
    Delete,
    /// Delete it with no record, as its pod gets another on another node.
    Withdraw,
}

pub fn has_failed(workflow: &Workflow) -> bool {
    let status =
        workflow.status.as_ref().filter(|it| it.state == Some(workflow.spec.desired_state));
    status.is_some_and(|it| it.status == Some(StateStatus::Error))
}

/// `computes` are those that its Computes lists. A passing problem is waited out, however long it takes.
pub fn next(workflow: &Workflow, computes: &[String], need: &Need) -> Option<Move> {
    let state = workflow.spec.desired_state;
    let is_ready = workflow.has_reached(state);
    match (need, state) {
        _ if workflow.is_deleting() => None,
        // The job has run, so whatever its pods have come to need, its results are saved first.
        (_, PostRun | DataOut) if has_failed(workflow) => Some(Move::Enter(Teardown)),
        (_, PostRun) => is_ready.then_some(Move::Enter(DataOut)),
        (_, DataOut) => is_ready.then_some(Move::Enter(Teardown)),
        (Need::End { is_awaited: true, .. }, Teardown) => None,
        (_, Teardown) => Outcome::of(workflow).map(|_| Move::Delete),

        (Need::End { failure, .. }, PreRun) if is_ready => Some(Move::End(*failure)),
        (Need::End { .. }, _) => Some(Move::Delete),

        (Need::Nothing, _) => (!computes.is_empty() && state < PreRun).then_some(Move::Withdraw),
        (Need::Input(nodes) | Need::Mounts(nodes), _) if !nodes.starts_with(computes) => {
            (state < PreRun).then_some(Move::Withdraw)
        }
        (_, Proposal) if !is_ready => None,
        (Need::Input(nodes) | Need::Mounts(nodes), _) if nodes != computes => {
            Some(Move::ListComputes(nodes.clone()))
        }
        _ if !is_ready => None,
        (_, Proposal) => Some(Move::Enter(Setup)),
        (_, Setup) => Some(Move::Enter(DataIn)),
        (Need::Mounts(_), DataIn) => Some(Move::Enter(PreRun)),
        _ => None,
    }
}
