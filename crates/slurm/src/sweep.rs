//! Finding the Workflows that Slurm will never tear down.
//!
//! When a waiting job is cancelled, Slurm kills its hooks and starts its teardown hook, in either
//! order. It also gives up on a teardown that an outage outlasts.

use std::collections::HashMap;
use std::time::Duration;

use warren_api::dws::Workflow;
use warren_client::may_have_run;
use warren_kit::{Meta, finish_all};

use crate::history::{History, LockedHistory};
use crate::hooks::JOB_LABEL;
use crate::{Error, Hooks, Result, controller};

const FIELDS: [&str; 2] = ["BurstBufferState", "State"];
const FAILED_TEARDOWN: &str = "burst_buffer/lua: teardown: ";
/// Slurm starts another every 30 s.
const LONGEST: Duration = Duration::from_secs(25);

/// `states` are those of the job's burst buffer and of the job, unless Slurm has forgotten it.
fn is_left_over(states: Option<[&str; 2]>, may_have_run: bool) -> bool {
    match states {
        None | Some(["complete", _]) => true,
        // Slurm is about to set up the next run.
        Some(["pending", _]) => may_have_run,
        // Only a cancel kills a hook. While the epilog waits, that job is still COMPLETING.
        Some(["teardown", "CANCELLED" | "COMPLETING"]) => true,
        Some(_) => false,
    }
}

impl Hooks {
    pub async fn sweep(&self) -> Result<()> {
        let sweep = async {
            self.unblock_requeued().await?;
            // The Workflows are listed before Slurm is asked, so that none is newer than its answer.
            let workflows = self.matching(JOB_LABEL).await?;
            if workflows.is_empty() {
                return Ok(());
            }
            let states =
                HashMap::<_, _>::from_iter(controller::list(FIELDS, &["--states=all"]).await?);
            let jobs = workflows.iter().filter_map(|workflow| {
                let id = workflow.label(JOB_LABEL)?.parse().ok()?;
                Some(self.sweep_one(workflow, id, states.get(&id).cloned()))
            });
            finish_all(jobs).await.map(drop)
        };
        tokio::time::timeout(LONGEST, sweep).await.unwrap_or(Err(Error::SweepUnfinished))
    }

    /// A job whose teardown had something to say may be requeued after that. Slurm takes the remark
    /// for a reason not to start it, until anything of the job is updated.
    async fn unblock_requeued(&self) -> Result<()> {
        for (id, [reason]) in controller::list(["Reason"], &["--states=PENDING"]).await? {
            if reason.starts_with(FAILED_TEARDOWN) {
                let remarks = History::read(&self.settings.folder_of(id)).all_remarks();
                controller::comment(id, &remarks).await.ok();
            }
        }
        Ok(())
    }

    async fn sweep_one(
        &self,
        workflow: &Workflow,
        id: u32,
        listed: Option<[String; 2]>,
    ) -> Result<()> {
        let states = match listed {
            // The list shows the waiting tasks of an array as one job.
            None => controller::fields(id, FIELDS).await?,
            listed => listed,
        };
        let states = states.as_ref().map(|both| both.each_ref().map(String::as_str));
        if !is_left_over(states, may_have_run(workflow)) {
            return Ok(());
        }
        // A hook that is still at work knows better what to do.
        let Some(mut locked) = LockedHistory::try_acquire(self.settings.folder_of(id)) else {
            return Ok(());
        };
        self.end_leftover(workflow, id, &mut locked).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_slurm_has_done_with_is_swept() {
        let cases = [
            ("its teardown was killed", Some(["teardown", "CANCELLED"]), false, true),
            ("the same, once it had run", Some(["teardown", "COMPLETING"]), true, true),
            ("its stage-in failed", Some(["teardown", "PENDING"]), false, false),
            ("its teardown was given up", Some(["complete", "FAILED"]), true, true),
            ("the same, and it is held", Some(["pending", "PENDING"]), true, true),
            ("forgotten", None, true, true),
            ("waiting for nodes", Some(["staged-in", "PENDING"]), false, false),
            ("running", Some(["running", "RUNNING"]), true, false),
            ("in its grace", Some(["post-run", "COMPLETING"]), true, false),
            ("Slurm does not say", Some(["", "PENDING"]), false, false),
        ];
        for (name, states, may_have_run, expected) in cases {
            assert_eq!(is_left_over(states, may_have_run), expected, "{name}");
        }
    }
}
