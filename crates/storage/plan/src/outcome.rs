//! How an attempt at an object ends.

use std::collections::BTreeSet;

use warren_api::dws::{ErrorType, ResourceError, Severity};
use warren_meta::time::Timers;
use warren_meta::{Meta, Object};

use crate::deadline;

pub type Step<T = ()> = Result<T, Stall>;

/// Why an attempt stopped short.
#[derive(Debug)]
pub enum Stall {
    /// For something that is under way. The text completes "waiting for".
    Waiting(String),
    Failed(ResourceError),
    Api(warren_meta::Error),
}

/// An error that knows whose mistake it is and how lasting.
pub trait Fault: std::error::Error {
    fn class(&self) -> (ErrorType, Severity);

    fn report(&self) -> ResourceError {
        let (error_type, severity) = self.class();
        ResourceError::new(error_type, severity, self.to_string())
    }
}

impl<F: Fault> From<F> for Stall {
    fn from(fault: F) -> Self {
        Self::Failed(fault.report())
    }
}

impl Fault for warren_directive::request::Error {
    fn class(&self) -> (ErrorType, Severity) {
        (ErrorType::User, Severity::Fatal)
    }
}

impl Fault for warren_directive::record::Unreadable {
    fn class(&self) -> (ErrorType, Severity) {
        (ErrorType::Internal, Severity::Major)
    }
}

impl From<warren_meta::Error> for Stall {
    fn from(error: warren_meta::Error) -> Self {
        Self::Api(error)
    }
}

impl Stall {
    pub fn error(&self) -> Option<ResourceError> {
        use warren_meta::Error::{NotOurs, Refused, Stale};
        match self {
            Self::Waiting(_) | Self::Api(Stale { .. }) => None,
            Self::Failed(error) => Some(error.clone()),
            Self::Api(error) => {
                // A scheduler ends a job over a lasting problem, which a busy API server is not.
                let lasting = matches!(error, Refused { .. } | NotOurs { .. });
                let severity = if lasting { Severity::Major } else { Severity::Minor };
                Some(ResourceError::new(ErrorType::Internal, severity, error.to_string()))
            }
        }
    }
}

/// Succeeds once a child that another controller tends is ready. Until then it passes on the
/// child's error, or what the child is waiting for.
pub fn await_child<K: Object>(
    child: &K,
    ready: bool,
    error: Option<ResourceError>,
    waiting_for: &str,
) -> Step {
    let name = || format!("{} {}", K::KIND, child.key());
    match error {
        Some(error) => Err(Stall::Failed(error.within(&name()))),
        None if ready => Ok(()),
        None if waiting_for.is_empty() => Err(Stall::Waiting(format!("the {}", name()))),
        None => Err(Stall::Waiting(waiting_for.into())),
    }
}

/// One node's part in a step that many nodes take.
pub struct NodeReport<'a> {
    pub node: &'a str,
    pub done: bool,
    pub error: Option<&'a ResourceError>,
}

/// Succeeds once every node has managed to do `task`. Until then it passes on the worst error,
/// or says who is awaited.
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
        return Err(Stall::Failed(from_node(node, error)));
    }

    // A node may have several objects, and is done when all of them are.
    let pending: BTreeSet<_> = pending.iter().map(|report| report.node).collect();
    let done: BTreeSet<_> =
        done.iter().map(|report| report.node).filter(|n| !pending.contains(n)).collect();
    let names: Vec<_> = pending.iter().take(3).copied().collect();
    let mut reason = names.join(", ");
    if pending.len() > names.len() {
        reason += &format!(" and {} more", pending.len() - names.len());
    }
    reason += &format!(" to {task}");
    if !done.is_empty() {
        reason += &format!(" ({} of {} done)", done.len(), done.len() + pending.len());
    }
    if timers.has_lasted(task, deadline::NODE.get()) {
        let message = format!(
            "waited {} s for {reason}; check that warren's agent is running there",
            deadline::NODE.get().as_secs()
        );
        return Err(Stall::Failed(ResourceError::new(
            ErrorType::Internal,
            Severity::Major,
            message,
        )));
    }
    Err(Stall::Waiting(reason))
}

/// A node's error as its parent reports it.
pub fn from_node(node: &str, error: &ResourceError) -> ResourceError {
    let mut error = error.clone().within(&format!("Node: {node}"));
    error.user_message = format!("on {node}: {}", error.user_message);
    error
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn reports<'a>(errors: [Option<&'a ResourceError>; 2]) -> [NodeReport<'a>; 5] {
        [
            NodeReport { node: "a", done: true, error: None },
            NodeReport { node: "b", done: false, error: errors[0] },
            NodeReport { node: "c", done: false, error: errors[1] },
            NodeReport { node: "b", done: true, error: None },
            NodeReport { node: "c", done: false, error: None },
        ]
    }

    #[test]
    fn a_silent_node_is_named_while_awaited_and_again_at_the_deadline() {
        let after =
            |seconds| await_nodes(&Duration::from_secs(seconds), "mount", reports([None; 2]));
        let Err(Stall::Waiting(reason)) = after(299) else { panic!("it should wait") };
        assert_eq!(reason, "b, c to mount (1 of 3 done)");
        let error = after(300).unwrap_err().error().unwrap();
        assert_eq!(error.severity, Severity::Major);
        assert!(error.user_message.starts_with("waited 300 s for b, c to mount"), "{error:?}");
    }

    #[test]
    fn the_worst_error_is_passed_on_with_its_node() {
        let busy = ResourceError::new(ErrorType::Internal, Severity::Major, "busy");
        let full = ResourceError::new(ErrorType::Wlm, Severity::Fatal, "full");
        let stall = await_nodes(&Duration::ZERO, "mount", reports([Some(&busy), Some(&full)]));
        let error = stall.unwrap_err().error().unwrap();
        assert_eq!(error.driver_message(), "WLM error: on c: full");
        assert_eq!(error.driver_error(), "wlm error: Node: c: full");
    }
}
