//! What every scheduler says of a job that it ends, and reads of how that went.

use warren_api::dws::WorkflowState::{DataOut, PostRun};
use warren_api::dws::{DriverEntry, DriverStatus, ErrorType, StateStatus, Workflow};

use crate::names::EXITED;

/// How a job has failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// It chose to end with a status other than 0.
    Exited,
    /// It may have been killed, and so in the middle of writing.
    Killed,
}

impl Failure {
    /// A shell ends with 128 and more if a signal has killed its last command. A launcher whose rank
    /// was killed often ends with 1, and so does an interpreter that meets an error as it writes.
    pub fn of_status(status: u8) -> Option<Self> {
        match status {
            0 => None,
            2..128 => Some(Self::Exited),
            _ => Some(Self::Killed),
        }
    }

    /// The value of [`FAILED_ANNOTATION`](crate::names::FAILED_ANNOTATION) that says so.
    pub fn mark(self) -> &'static str {
        if self == Self::Exited { EXITED } else { "true" }
    }
}

/// Whether all that DataOut had to do is done. This can be described in Teardown too.
pub fn has_staged_out(workflow: &Workflow) -> bool {
    entries(workflow).all(|entry| entry.watch_state != DataOut || entry.completed)
}

/// What has gone wrong in PostRun and DataOut and has not been mended, for people.
pub fn troubles_after_run(workflow: &Workflow) -> Vec<String> {
    let is_troubled = |entry: &&DriverEntry| {
        [PostRun, DataOut].contains(&entry.watch_state)
            && matches!(entry.status, Some(DriverStatus::Error | DriverStatus::TransientCondition))
    };
    let described = |it: &DriverEntry| {
        format!("{} failed: DW Directive {}: {}", it.watch_state, it.dwd_index, it.message)
    };
    entries(workflow).filter(is_troubled).map(described).collect()
}

fn entries(workflow: &Workflow) -> impl Iterator<Item = &DriverEntry> {
    workflow.status.iter().flat_map(|status| &status.drivers)
}

/// The directive that the Workflow's message is about, which is the first of the worst.
pub fn quoted_directive(workflow: &Workflow) -> Option<&String> {
    let status = workflow.status.as_ref()?;
    let quoted = status.drivers.iter().find(|entry| {
        Some(entry.watch_state) == status.state
            && entry.status.map(StateStatus::from) == status.status
            && !entry.message.is_empty()
    })?;
    workflow.spec.dw_directives.get(quoted.dwd_index)
}

/// Whether the job has failed in a way that only its owner can mend.
pub fn has_users_error(workflow: &Workflow) -> bool {
    let mark = format!("{} error: ", ErrorType::User);
    let mut entries = workflow.status.iter().flat_map(|status| &status.drivers);
    entries.any(|it| it.status == Some(DriverStatus::Error) && it.message.starts_with(&mark))
}
