//! A worker's step for a checkpoint.

use serde::{Deserialize, Serialize};
use warren_api::dws::JobIdentity;
use warren_api::dws::labels::WORKFLOW_UID;
use warren_api::nnf::{
    CheckpointAction as Action, CheckpointFindings, CheckpointStep, NnfDataMovement,
    NnfDataMovementSpec,
};
use warren_kit::{Meta, Pass, time};
use warren_mover::checkpoint::{Checkpoint, Fingerprint, Members, Saved};
use warren_mover::{Error, Progress};
use warren_plan::deadline::KILL_GRACE;
use warren_storage_common::ending::{Ending, Failure};

use super::ends::full_path;
use super::protocol::{Report, send};
use super::request::CopyRequest;
use super::rules::{NotAName, check_name};
use super::{Mover, lookout};

/// The round of the save at a job's end, which comes after all the others.
const LAST_ROUND: u32 = u32::MAX;

#[derive(Clone, Serialize, Deserialize)]
pub struct CheckpointTask {
    pub action: Action,
    checkpoint: Checkpoint,
    drafted: u32,
    /// What tells the job's processes, on a compute.
    job: Option<JobIdentity>,
}

/// A watch lasts as long as its job, and copies nothing.
pub fn is_watch(spec: &NnfDataMovementSpec) -> bool {
    spec.checkpoint.as_ref().is_some_and(|step| step.action == Action::Watch)
}

impl CheckpointTask {
    pub fn new(
        mover: &Mover,
        pass: &Pass,
        movement: &NnfDataMovement,
        step: &CheckpointStep,
    ) -> Result<Self, NotAName> {
        check_name(&step.job).and(check_name(&step.diversion_folder))?;
        let checkpoint = Checkpoint {
            job: step.job.clone(),
            diversion_folder: step.diversion_folder.clone(),
            round: if movement.spec.is_live { movement.spec.round } else { LAST_ROUND },
            rank: step.rank,
            ranks: step.ranks,
            resumed: step.resumed,
            saved: step.saved.as_ref().and_then(|it| u64::from_str_radix(it, 16).ok()),
            is_live: movement.spec.is_live,
            quiet_since: step.quiet_since.as_ref().map(|time| time.0.into()),
        };
        let clients = mover.agent.client_mounts.all(pass);
        let mut jobs = clients.iter().filter_map(|client| client.spec.job.as_ref());
        let job = jobs.find(|job| movement.label(WORKFLOW_UID) == Some(&job.uid)).cloned();
        Ok(Self { action: step.action, checkpoint, drafted: step.drafted, job })
    }

    /// Whether the step has drafts to clear away if it is cancelled.
    pub fn is_copy(&self) -> bool {
        matches!(self.action, Action::Restore | Action::Save)
    }

    pub fn looks_at_processes(&self) -> bool {
        self.checkpoint.is_live
            && matches!(self.action, Action::Watch | Action::Save | Action::Publish)
    }

    fn members(&self) -> Members {
        self.job.as_ref().and_then(|job| lookout::members(job).ok()).unwrap_or_default()
    }

    pub fn run(&self, request: &CopyRequest, progress: &Progress) -> Result<Ending, Error> {
        let (checkpoint, staging) = (&self.checkpoint, &request.staging);
        let copied = |to| Ending::Copied { to, message: String::new() };
        Ok(match self.action {
            Action::Restore => {
                let (restored, summary) =
                    request.measured(progress, || checkpoint.restore(staging, progress));
                send(&Report::Figures(summary.into()));
                let restored = restored?;
                report(findings(restored.fingerprint).with_generation(restored.generation));
                match restored.from {
                    Some(_) => copied(full_path(&staging.source)),
                    None => Ending::Done("there is nothing to restore".into()),
                }
            }
            Action::Save => {
                let (saved, summary) =
                    request.measured(progress, || checkpoint.save(staging, progress));
                send(&Report::Figures(summary.into()));
                send(&Report::Warnings(progress.warnings()));
                match saved? {
                    Saved::Drafted(fingerprint) => {
                        report(findings(fingerprint));
                        copied(full_path(&staging.destination))
                    }
                    Saved::Needless(fingerprint) => {
                        report(findings(fingerprint));
                        Ending::Done("the checkpoint has nothing new to save".into())
                    }
                    Saved::Busy(cause) if checkpoint.is_live => {
                        report(findings(0).with_was_busy(true));
                        Ending::Done(cause)
                    }
                    Saved::Busy(cause) => Ending::Failed(
                        Failure::Incomplete,
                        format!("cannot save the checkpoint: {cause}"),
                    ),
                }
            }
            Action::Watch => {
                // What was seen before a crash may never have reached the drive.
                report(findings(0));
                let at_rest = |state| report(findings(state).with_seen_at(time::now()));
                match checkpoint.watch(staging, || self.members(), KILL_GRACE, at_rest)? {}
            }
            // A scheduler that is down does not say that the job has been killed.
            Action::Publish if checkpoint.is_live && self.members().is_empty() => {
                report(findings(0).with_was_busy(true));
                Ending::Done("the job had no process left".into())
            }
            Action::Publish | Action::SetAside => {
                let is_whole = self.action == Action::Publish;
                let published = checkpoint.publish(&staging.destination, self.drafted, is_whole)?;
                report(findings(0).with_is_diverted(published.is_diverted));
                copied(published.path.to_string_lossy().into())
            }
            _ => checkpoint.discard(&staging.destination).map(|()| Ending::Done(String::new()))?,
        })
    }
}

fn findings(fingerprint: Fingerprint) -> CheckpointFindings {
    let text = (fingerprint != 0).then(|| format!("{fingerprint:x}"));
    CheckpointFindings::default().with_fingerprint(text.unwrap_or_default())
}

fn report(findings: CheckpointFindings) {
    send(&Report::Checkpoint(findings));
}
