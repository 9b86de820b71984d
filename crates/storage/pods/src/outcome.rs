//! How the end of a pod's job went, for the container that waits for it.

use serde::{Deserialize, Serialize};
use warren_api::dws::{StateStatus, Workflow, WorkflowState};
use warren_directive::record::Record;
use warren_meta::text::abridged;
use warren_plan::ending::{has_staged_out, troubles_after_run};
use warren_plan::failure;

/// The hidden subcommand that the container runs.
pub const SUBCOMMAND: &str = "await-results";
/// Where the kubelet shows it the annotation.
pub const FOLDER: &str = "/warren";
pub const FILE: &str = "outcome";
/// The kubelet keeps this much of the log of a container that has failed.
const LONGEST_MESSAGE: usize = 2000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// Whether the pod has to fail for it. A pod whose own containers have failed does so anyway,
    /// and its Job decides as usual whether to try again.
    pub is_failure: bool,
    pub message: String,
}

impl Record for Outcome {
    const ANNOTATION: &str = "warren.internal/outcome";
    const VERSION: u32 = 1;
}

impl Outcome {
    /// That of a Workflow whose Teardown is over, or never will be.
    pub fn of(workflow: &Workflow) -> Option<Self> {
        let status =
            workflow.status.as_ref().filter(|it| it.state == Some(WorkflowState::Teardown))?;
        if !status.ready && status.status != Some(StateStatus::Error) {
            return None;
        }
        let mut troubles = troubles_after_run(workflow);
        troubles.extend(failure::cut_short(workflow));
        let verdict = status.warren.as_ref().and_then(|it| it.verdict.as_ref());
        let is_failure = !status.ready
            || !troubles.is_empty()
            || !has_staged_out(workflow)
            || verdict.is_some_and(|it| !it.unsaved.is_empty());
        let verdict =
            if is_failure { "The results were not saved." } else { "The results are safe." };
        let notes = status.warren.iter().flat_map(|it| it.notes.clone());
        let lines =
            [verdict.into(), status.message.clone()].into_iter().chain(troubles).chain(notes);
        let message = Vec::from_iter(lines.filter(|it| !it.is_empty())).join("\n");
        Some(Self { is_failure, message: abridged(&message, LONGEST_MESSAGE) })
    }

    pub fn failure(message: &str) -> Self {
        Self { is_failure: true, message: message.into() }
    }

    /// A pod's own outcome, followed by that of the storage that it shares.
    pub fn and(self, shared: &Self) -> Self {
        let message = format!("{}\nOf the shared storage: {}", self.message, shared.message);
        Self { is_failure: self.is_failure || shared.is_failure, message }
    }
}
