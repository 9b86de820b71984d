//! The objects that a node's agent acts on, and waiting for many nodes at once.

use std::collections::BTreeSet;
use std::sync::Arc;

use warren_api::dws::{ClientMount, ResourceError};
use warren_api::nnf::{NnfDataMovement, NnfLustreMGT, NnfNodeBlockStorage, NnfNodeStorage};
use warren_meta::time::Timers;
use warren_meta::{Meta, Object};

use crate::names::NODE_ANNOTATION;
use crate::outcome::{Step, of_removal};
use crate::wait::Wait;

/// A kind that lies in a node's namespace, and that the node's agent acts on.
pub trait OnNode: Object {
    fn error(&self) -> Option<&ResourceError>;

    fn node(&self) -> &str {
        self.annotation(NODE_ANNOTATION).unwrap_or(self.namespace())
    }

    /// Notes which node this is for, if the namespace does not say.
    fn for_node(mut self, node: &str) -> Self {
        if self.namespace() != node {
            self.set_annotation(NODE_ANNOTATION, node);
        }
        self
    }

    fn report(&self, done: bool) -> NodeReport<'_> {
        NodeReport { node: self.node(), done, error: self.error() }
    }
}

impl OnNode for NnfNodeBlockStorage {
    fn error(&self) -> Option<&ResourceError> {
        self.status.as_ref()?.error.as_ref()
    }
}

impl OnNode for NnfNodeStorage {
    fn error(&self) -> Option<&ResourceError> {
        self.status.as_ref()?.error.as_ref()
    }
}

impl OnNode for NnfLustreMGT {
    fn error(&self) -> Option<&ResourceError> {
        self.status.as_ref()?.error.as_ref()
    }
}

impl OnNode for ClientMount {
    fn error(&self) -> Option<&ResourceError> {
        self.status.as_ref()?.error.as_ref()
    }

    fn node(&self) -> &str {
        &self.spec.node
    }
}

impl OnNode for NnfDataMovement {
    /// How a copy ended has no bearing on anything else that is asked of it.
    fn error(&self) -> Option<&ResourceError> {
        None
    }
}

/// One node's part in a step that many nodes take.
pub struct NodeReport<'a> {
    pub node: &'a str,
    pub done: bool,
    pub error: Option<&'a ResourceError>,
}

/// Succeeds once every node has done `task`. Until then it passes on the worst error, or says
/// which nodes are awaited.
pub fn await_nodes<'a>(
    timers: &dyn Timers,
    task: &'static str,
    reports: impl IntoIterator<Item = NodeReport<'a>>,
) -> Step {
    let (done, pending): (Vec<_>, Vec<_>) = reports.into_iter().partition(|report| report.done);
    if pending.is_empty() {
        return Ok(());
    }
    let failures = pending.iter().filter_map(|report| Some((report.node, report.error?)));
    if let Some((node, error)) = failures.rev().max_by_key(|(_, error)| error.severity) {
        return Err(from_node(node, error).into());
    }

    // A node may have several objects, and is done when all of them are.
    let pending = BTreeSet::from_iter(pending.iter().map(|report| report.node));
    let done = BTreeSet::from_iter(done.iter().map(|report| report.node));
    let done = done.difference(&pending).count();
    let wait = Wait::Nodes { task, pending: pending.into_iter().map(String::from).collect(), done };
    let overdue = wait.overdue(timers, task, "check that warren's agent is running there");
    Err(overdue.map_or(wait.into(), Into::into))
}

/// Succeeds if nothing is `remaining`, and otherwise says which nodes have yet to do `task`.
pub fn await_removal<K: OnNode>(
    timers: &dyn Timers,
    task: &'static str,
    remaining: &[Arc<K>],
) -> Step {
    let reports = remaining
        .iter()
        .map(|object| NodeReport { error: of_removal(object.error()), ..object.report(false) });
    await_nodes(timers, task, reports)
}

/// A node's error as its parent reports it.
pub fn from_node(node: &str, error: &ResourceError) -> ResourceError {
    let mut error = error.clone().within(&format!("Node: {node}"));
    error.user_message = format!("on {node}: {}", error.user_message);
    error.reason.get_or_insert_default().nodes = vec![node.into()];
    error
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use warren_api::dws::{Cause, ErrorType, Reason, Severity};

    use super::*;
    use crate::outcome::Stall;

    fn after(seconds: u64, errors: [Option<&ResourceError>; 2]) -> Stall {
        let reports = [
            NodeReport { node: "a", done: true, error: None },
            NodeReport { node: "b", done: false, error: errors[0] },
            NodeReport { node: "c", done: false, error: errors[1] },
            NodeReport { node: "b", done: true, error: None },
            NodeReport { node: "c", done: false, error: None },
        ];
        await_nodes(&Duration::from_secs(seconds), "mount", reports).unwrap_err()
    }

    #[test]
    fn a_silent_node_is_named_while_awaited_and_again_at_the_deadline() {
        let reason = Reason::from(Cause::AwaitingNodes).with_nodes(["b".into(), "c".into()]);
        let waiting = after(299, [None; 2]);
        assert_eq!(waiting.message().unwrap(), "waiting for b, c to mount (1 of 3 done)");
        assert_eq!(waiting.reason(), Some(reason.clone()));

        let error = after(300, [None; 2]).error().unwrap();
        assert!(error.user_message.starts_with("waited 300 s for b, c to mount"), "{error:?}");
        assert_eq!(error.severity, Severity::Major);
        assert_eq!(error.reason, Some(reason.with_overdue(true)));
    }

    #[test]
    fn the_worst_error_is_passed_on_with_its_node() {
        let busy = ResourceError::new(ErrorType::Internal, Severity::Major, "busy");
        let full = ResourceError::new(ErrorType::Wlm, Severity::Fatal, "full")
            .with_reason(Reason::from(Cause::NoSpace));
        let error = after(0, [Some(&busy), Some(&full)]).error().unwrap();
        assert_eq!(error.driver_message(), "WLM error: on c: full");
        assert_eq!(error.driver_error(), "wlm error: Node: c: full");
        assert_eq!(error.reason, Some(Reason::from(Cause::NoSpace).with_nodes(["c".into()])));
    }
}
