//! Finding the Workflows that Slurm will never tear down.
//!
//! When a waiting job is cancelled, Slurm kills its hooks and starts its teardown hook, in either
//! order. It also gives up on a teardown that an outage outlasts.

use std::time::Duration;

use warren_api::dws::Workflow;
use warren_kit::{Meta, finish_all};

use crate::hooks::{JOB_LABEL, may_have_run};
use crate::{Error, Hooks, Result, controller};

const STATE: &str = "BurstBufferState";
/// Slurm starts another every 30 s.
const LONGEST: Duration = Duration::from_secs(25);

#[derive(Debug, PartialEq)]
enum Step {
    Leave,
    Delete,
    /// Keeping whatever results are unsaved.
    TearDown,
}

/// `state` is that of the job's burst buffer, or nothing if Slurm has forgotten the job.
fn plan(state: Option<&str>, is_cancelled: bool, may_have_run: bool) -> Step {
    match state {
        None | Some("complete") if may_have_run => Step::TearDown,
        None | Some("complete") => Step::Delete,
        // Any other job's hook is still at work, and knows better what to do.
        Some("teardown") if is_cancelled && !may_have_run => Step::Delete,
        Some(_) => Step::Leave,
    }
}

impl Hooks {
    pub async fn sweep(&self) -> Result<()> {
        let sweep = async {
            // Before Slurm is asked, so that none of these is newer than its answer.
            let workflows = self.matching(JOB_LABEL).await?;
            if workflows.is_empty() {
                return Ok(());
            }
            let states = controller::field_of_all(STATE).await?;
            let jobs = workflows.iter().filter_map(|workflow| {
                let id = workflow.label(JOB_LABEL)?.parse().ok()?;
                Some(self.sweep_up(workflow, id, states.get(&id).cloned()))
            });
            finish_all(jobs).await.map(drop)
        };
        tokio::time::timeout(LONGEST, sweep).await.unwrap_or(Err(Error::SweepUnfinished))
    }

    async fn sweep_up(&self, workflow: &Workflow, id: u32, listed: Option<String>) -> Result<()> {
        let state = match listed {
            // The list shows the waiting tasks of an array as one job.
            None => controller::field(id, STATE).await?,
            listed => listed,
        };
        let is_cancelled = state.as_deref() == Some("teardown")
            && controller::field(id, "State").await?.as_deref() == Some("CANCELLED");
        match plan(state.as_deref(), is_cancelled, may_have_run(workflow)) {
            Step::Leave => Ok(()),
            Step::Delete => self.delete(workflow).await,
            Step::TearDown => self.tear_down_unhurried(workflow, id).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_slurm_has_done_with_is_swept_and_results_are_never_just_deleted() {
        let cases = [
            ("its teardown was killed", Some("teardown"), true, false, Step::Delete),
            ("its stage-in failed", Some("teardown"), false, false, Step::Leave),
            ("cancelled as it ran", Some("teardown"), true, true, Step::Leave),
            ("its teardown was given up", Some("complete"), false, true, Step::TearDown),
            ("forgotten before it ran", None, false, false, Step::Delete),
            ("forgotten after it ran", None, false, true, Step::TearDown),
            ("waiting for nodes", Some("staged-in"), false, false, Step::Leave),
            ("running", Some("running"), false, true, Step::Leave),
            ("Slurm does not say", Some(""), false, false, Step::Leave),
        ];
        for (name, state, is_cancelled, may_have_run, expected) in cases {
            assert_eq!(plan(state, is_cancelled, may_have_run), expected, "{name}");
        }
    }
}
