//! The objects that a node's agent acts on: which node that is, and what it has to say.

use std::sync::Arc;

use warren_api::dws::{ClientMount, ResourceError};
use warren_api::nnf::{NnfDataMovement, NnfLustreMGT, NnfNodeBlockStorage, NnfNodeStorage};
use warren_kit::{Cache, Meta, Object, Pass};
use warren_plan::names::NODE_ANNOTATION;
use warren_plan::outcome::{NodeReport, Step, await_nodes};

use super::ownership::{of_removal, remove};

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

/// [`remove`] for objects that nodes have to act on first, which is their `task`.
pub async fn remove_from_nodes<K: OnNode>(
    cache: &Cache<K>,
    pass: &Pass,
    owner: &impl Object,
    task: &'static str,
) -> Step {
    await_removal(pass, task, &remove(cache, pass, owner).await?)
}

/// Succeeds if nothing is `remaining`, and otherwise says which nodes have yet to do `task`.
pub fn await_removal<K: OnNode>(pass: &Pass, task: &'static str, remaining: &[Arc<K>]) -> Step {
    let reports = remaining
        .iter()
        .map(|object| NodeReport { error: of_removal(object.error()), ..object.report(false) });
    await_nodes(pass, task, reports)
}
