//! How an attempt at an object ends, and when that is worth a write.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use warren_api::dws::labels::OWNER_UID;
use warren_api::dws::{ErrorType, ResourceError, Severity};
use warren_kit::{Cache, Meta, Object, Pass};

use crate::deadline;

/// Most waits are over sooner than this, and then cost no write at all.
const PROGRESS_DELAY: Duration = Duration::from_secs(2);

pub type Step<T = ()> = Result<T, Stall>;

/// Why an attempt stopped short.
#[derive(Debug)]
pub enum Stall {
    /// For something that is under way. The text completes "waiting for".
    Waiting(String),
    Failed(ResourceError),
    Api(warren_kit::Error),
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

impl From<warren_kit::Error> for Stall {
    fn from(error: warren_kit::Error) -> Self {
        Self::Api(error)
    }
}

impl Stall {
    pub fn error(&self) -> Option<ResourceError> {
        use warren_kit::Error::{NotOurs, Refused, Stale};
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

/// What a status should say of an outcome.
pub struct Verdict {
    pub ready: bool,
    pub waiting_for: String,
    pub error: Option<ResourceError>,
}

/// Has `describe` put `outcome` into the object's status: at once if it is success or failure,
/// and after a while if it is only progress.
pub async fn publish<K: Object>(
    cache: &Cache<K>,
    pass: &Pass,
    object: &Arc<K>,
    outcome: Step,
    describe: impl FnOnce(&mut K, Verdict),
) -> warren_kit::Result<()> {
    let mut verdict = Verdict { ready: outcome.is_ok(), waiting_for: String::new(), error: None };
    let mut is_progress = false;
    match outcome {
        Ok(()) => {}
        Err(Stall::Api(stale @ warren_kit::Error::Stale { .. })) => return Err(stale),
        Err(Stall::Waiting(reason)) => (verdict.waiting_for, is_progress) = (reason, true),
        Err(failure) => {
            verdict.error = failure.error();
            pass.retry();
        }
    }
    let complaint = verdict.error.as_ref().map(|error| error.debug_message.clone());
    // What belongs to something else is reported on that, which is what its user looks at.
    let is_event =
        complaint.is_some() && object.label(OWNER_UID).is_none() && pass.is_new("failing");
    let mut wanted = (**object).clone();
    describe(&mut wanted, verdict);
    if wanted == **object || (is_progress && !progress_is_due(pass)) {
        return Ok(());
    }
    if let Some(complaint) = complaint {
        tracing::warn!("{} {}: {complaint}", K::KIND, object.key());
        if is_event {
            cache.warn(object, "Error", &complaint).await;
        }
    }
    cache.update_status(pass, object, |object| *object = wanted).await.map(drop)
}

/// Whether news that is only progress has gone unwritten for long enough to be written now.
pub fn progress_is_due(pass: &Pass) -> bool {
    let is_due = pass.has_lasted("progress", PROGRESS_DELAY);
    if is_due {
        pass.reset_clock("progress");
    }
    is_due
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
    pass: &Pass,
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
    if pass.has_lasted(task, deadline::NODE.get()) {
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

    #[tokio::test(start_paused = true)]
    async fn a_silent_node_is_named_while_awaited_and_again_at_the_deadline() {
        let error =
            warren_kit::wait_for(|pass| match await_nodes(pass, "mount", reports([None; 2])) {
                Err(Stall::Waiting(reason)) => {
                    assert_eq!(reason, "b, c to mount (1 of 3 done)");
                    None
                }
                other => other.unwrap_err().error(),
            })
            .await;
        assert_eq!(error.severity, Severity::Major);
        assert!(error.user_message.starts_with("waited 300 s for b, c to mount"), "{error:?}");
    }

    #[test]
    fn the_worst_error_is_passed_on_with_its_node() {
        let busy = ResourceError::new(ErrorType::Internal, Severity::Major, "busy");
        let full = ResourceError::new(ErrorType::Wlm, Severity::Fatal, "full");
        let stall = await_nodes(&Pass::default(), "mount", reports([Some(&busy), Some(&full)]));
        let error = stall.unwrap_err().error().unwrap();
        assert_eq!(error.driver_message(), "WLM error: on c: full");
        assert_eq!(error.driver_error(), "wlm error: Node: c: full");
    }
}
